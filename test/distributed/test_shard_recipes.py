import pytest
import torch
from support.cli import rlkit
from support.core import assert_same_state
from support.engines import Inline
from support.runs import assert_same_outcome, at_frame, resume, short, stop, train

from rlkit.distributed.members.trainer import ShardedTrainer
from rlkit.errors import UsageError
from rlkit.launch import scaling
from rlkit.recipes import RECIPES, build_trainer
from rlkit.runs import load_checkpoint, load_policy, read_manifest
from rlkit.settings.scheme import scheme_of


@pytest.fixture(autouse=True)
def engines(monkeypatch):
    made = []
    monkeypatch.setattr(scaling, "open_engine", lambda address: made.append(Inline()) or made[-1])
    return made


@pytest.mark.parametrize(
    ("recipe", "settings", "frame"),
    [
        ("dqn", {"prioritized": True, "n_steps": 2, "final_population": 3}, 100),
        ("ppo", {"recurrent": True, "population": 6, "fitness_episodes": 1}, 320),
        # Narrowed to one member in each worker, which must not begin to store its bonus.
        ("dqn", {"curiosity": True, "curiosity_epochs": 1, "n_steps": 2}, 320),
    ],
)
def test_a_resume_with_as_many_workers_is_bit_for_bit(tmp_path, recipe, settings, frame):
    config = short(recipe, workers=2, **settings)
    train(config, tmp_path / "unbroken")
    with at_frame(frame, stop):
        assert train(config, tmp_path / "broken").collected_frames < 640
    resume(tmp_path / "broken")
    assert_same_outcome(tmp_path / "broken", tmp_path / "unbroken")


def test_a_run_goes_on_with_any_number_of_workers(tmp_path, engines):
    settings = {"final_population": 4, "prioritized": True, "logger": "csv", "eval_every": 300}
    with at_frame(128, stop):
        trainer = train(short(**settings), tmp_path)
    for workers, frame in (2, 256), (3, 384), (1, 448), (0, 512), (4, 10_000):
        before = trainer.population.read_row(3)
        loaded = build_trainer(short(workers=workers, **settings))
        load_checkpoint(tmp_path, loaded)
        state = loaded.state_dict()
        row = state["population"]["rows"]["3"]
        assert_same_state(row | {"replay": {}}, before | {"replay": {}})
        assert state["modules"]["replay"]["size"] >= 100
        with at_frame(frame, stop):
            trainer = resume(tmp_path, workers=workers)
        assert len(getattr(trainer, "placement", [])) == workers
        assert read_manifest(tmp_path)["config"]["workers"] == workers
    assert trainer.finished_frames == 640
    assert all(engine.closed for engine in engines[1::2])
    seen = torch.randn(50, 3)
    assert load_policy(tmp_path).module(seen).equal(trainer.population.best().module()(seen))
    assert list(tmp_path.glob("logs/**/loss_qvalue/member_3.csv"))


def test_a_workers_buffer_gets_the_whole_warm_up_and_sets_the_updates(engines):
    trainer = build_trainer(
        short(workers=2, evolve=False, playoff_share=0.0, frames=320, split_batch=False)
    )
    trainer.train()
    for own in engines[0].trainers():
        assert own.collector.init_random_frames * own.population.size == 32
        # Its second batch ends the warm-up, and each of nine brings 16 frames.
        assert own.optim_steps == 9 * 16 * 0.25


def test_a_schedule_for_seeds_runs_in_the_workers(engines):
    fixed = {"depth": 1, "width": 4, "activation": "relu", "lr": 0.01}
    schedule = ({"frame": 32, "width": 9},)
    trainer = build_trainer(short(workers=2, population=1, seeds=2, schedule=schedule, **fixed))
    trainer.train()
    assert [member.values["network"].width for member in trainer.population] == [9, 9]
    assert trainer.population[1].parameter_count == 4 * 9 + 10 * 3


def test_a_competitive_game_evolves_and_resumes_without_workers(tmp_path):
    game = {"env": "rlkit.games:RockPaperScissors", "policy_sharing": "separate"}
    config = short("ppo", workers=2, generations=4, eval_every=300, eval_episodes=2, **game)
    with at_frame(480, stop):
        trainer = train(config, tmp_path)
    assert isinstance(trainer, ShardedTrainer)
    assert trainer.modules["evolution"].history[0]["members"][0]["samples"]
    assert trainer.collector.episodes.of(0)
    assert resume(tmp_path, workers=0).finished_frames == 640


def test_narrowing_below_the_workers_is_warned_of(caplog):
    build_trainer(short(workers=2))
    assert not caplog.text
    build_trainer(short(workers=3))
    assert "--final-population 3 or more" in caplog.text


def test_by_default_narrowing_leaves_no_worker_idle(tmp_path, caplog):
    def config(**settings):
        tiny = {"env": "CartPole-v1", "population": 4, "frames": 640, "logger": "none"}
        tiny |= {"shared_rollouts": False}
        return RECIPES["ppo"](**tiny, envs_per_member=2, frames_per_batch=16, **settings)

    for settings in {"workers": 3, "final_population": 1}, {"workers": 2, "split": "envs"}, {}:
        assert scheme_of(config(**settings)).final_population == 1
    assert [len(ids) for ids in train(config(workers=2), tmp_path).placement] == [1, 1]
    assert "narrows" not in caplog.text
    assert resume(tmp_path, workers=1, frames=800).population.size == 2


def test_envs_are_closed_when_workers_are_refused(monkeypatch):
    closed = []
    monkeypatch.setattr("rlkit.trainers.Trainer.close", lambda self: closed.append(self))
    with pytest.raises(UsageError, match="cannot share 2 envs"):
        build_trainer(short(workers=3, split="envs"))
    assert len(closed) == 1


def test_one_agents_workers_share_its_envs(tmp_path, engines):
    trainer = train(short("ppo", population=1, workers=2, frames=32), tmp_path)
    assert not isinstance(trainer, ShardedTrainer)
    assert (len(engines[0].workers), engines[0].living, engines[0].closed) == (2, [], True)


def test_the_command_line_changes_the_workers(tmp_path):
    with at_frame(128, stop):
        train(short(workers=2, ray="local"), tmp_path)
    assert rlkit("resume --workers many", tmp_path).status == 2
    outcome = rlkit("resume --workers 0 --json --quiet", tmp_path)
    assert outcome.json()["frames"] > 600
    assert read_manifest(tmp_path)["config"]["ray"] == ""


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ray": "local"}, "--ray does nothing without workers"),
        ({"max_lag": 1}, "--max-lag does nothing without workers"),
        ({"workers": 2, "split": "members"}, "2 workers cannot share 1 member"),
        ({"workers": 2, "seeds": 2, "max_lag": 1}, "--max-lag is for --split envs"),
        ({"learners": 2, "population": 2}, "Learners share one agent"),
    ],
)
def test_impossible_mixes_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        build_trainer(RECIPES["ppo"](env="CartPole-v1", **settings))
