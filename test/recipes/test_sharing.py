"""Shared rollouts and the control, as recipes set them up."""

import json
from contextlib import closing
from pathlib import Path

import pytest
from support.cli import rlkit
from support.core import assert_same_state
from support.training import poison

from rlkit.distributed import CollectorWorkers
from rlkit.launch.sharing import shared_if_possible, warn_if_never_shared
from rlkit.recipes import RECIPES, build_trainer, resume, train
from rlkit.settings.scheme import scheme_of

SMALL = {"population": 4, "width": 8, "depth": 1}
SMALL |= {"envs_per_member": 8, "frames_per_batch": 64, "frames": 256, "playoff_share": 0}
CASES = {
    "ppo": ("ppo", {"env": "CartPole-v1", "curiosity": True, "max_kl": 0.1}),
    "penalty": ("ppo", {"env": "Pendulum-v1", "kl_penalty": True}),
    "a2c": ("a2c", {"env": "CartPole-v1", "recurrent": True}),
    "pg": ("pg", {"env": "CartPole-v1", "vectorize": True}),
    "mappo": ("mappo", {"env": "rlkit.games:CartPoles", "recurrent": True}),
    "turns": ("ippo", {"env": "pettingzoo.classic:tictactoe_v3", "competitive": "no"}),
}


def config(case, **changes):
    recipe, settings = CASES[case]
    return RECIPES[recipe](**SMALL | settings | changes)


@pytest.mark.parametrize("case", CASES)
def test_each_member_makes_the_updates_of_one_agent_on_the_same_budget(case):
    updates = []
    for size in 1, 4:
        with closing(build_trainer(config(case, population=size))) as trainer:
            shapes = set()
            learner = trainer.loop.learners()[0]
            learner.register_op("batch_process", lambda b, seen=shapes: seen.add(b.shape[1:]))
            trainer.train()
            assert trainer.collector.env.envs_per_member == 8 // size
            assert trainer.population.finite().all()
            updates.append((shapes, trainer.collected_frames, trainer.optim_steps > 0))
    assert updates[0] == updates[1]


@pytest.mark.parametrize("case", ["a2c", "mappo"])
def test_a_run_resumes_bit_for_bit(case, tmp_path):
    with (
        closing(build_trainer(config(case))) as whole,
        closing(build_trainer(config(case))) as part,
    ):
        whole.train()
        part.register_op("post_batch", part.request_stop, every_frames=128)
        part.train()
        with closing(build_trainer(config(case))) as rest:
            rest.load_state_dict(part.state_dict())
            rest.train()
            assert part.collected_frames < rest.collected_frames
            assert_same_state(rest.population.state_dict(), whole.population.state_dict())


@pytest.mark.parametrize(("split", "first", "then"), [("members", 0, 2), ("envs", 2, 0)])
def test_a_run_goes_on_with_other_workers(split, first, then, tmp_path):
    began = config("a2c", envs_per_member=4, split=split, workers=first)
    train(began, tmp_path / "run", progress=False).close()
    with closing(resume(tmp_path / "run", frames=512, workers=then, progress=False)) as trainer:
        assert trainer.collected_frames == 512
        assert "shared_rollouts" in trainer.population.components


@pytest.mark.parametrize(
    ("recipe", "settings", "expected"),
    [
        ("ppo", {}, ("advantages", "truncation", 0, 8)),
        ("ppo", {"workers": 2}, ("returns", "truncation", 0, 8)),
        ("ppo", {"workers": 1}, ("returns", "truncation", 0, 8)),
        ("ppo", {"final_population": 3}, ("advantages", "truncation", 0, 3)),
        ("ppo", {"shared_rollouts": False}, ("returns", "tournament", 1.5, 1)),
        ("impala", {}, ("returns", "tournament", 1.5, 1)),
        ("dqn", {"selection": "tournament"}, ("returns", "tournament", 0, 3)),
        ("dqn", {"shared_replay": False, "workers": 4}, ("returns", "tournament", 1.5, 4)),
    ],
)
def test_what_members_share_decides_the_settings_that_are_not_given(recipe, settings, expected):
    own = scheme_of(RECIPES[recipe](env="CartPole-v1", population=8, **settings))
    assert (own.fitness, own.selection, own.selection_margin, own.final_population) == expected


@pytest.mark.parametrize(("split_batch", "envs"), [(True, 2), (False, 8)])
def test_members_that_share_a_buffer_split_one_agents_envs(split_batch, envs):
    settings = RECIPES["dqn"](env="CartPole-v1", population=4, split_batch=split_batch)
    with closing(build_trainer(settings)) as trainer:
        assert trainer.collector.collect().shape == (4, envs, 32)


@pytest.mark.parametrize(("inherit", "ratio"), [(True, 0.1 * 7 / 2), (False, 0.1)])
def test_the_leaders_make_the_updates_of_the_members_that_were_dropped(inherit, ratio):
    small = {"width": 8, "batch_size": 8, "init_random_frames": 64, "frames_per_batch": 64}
    small |= {"frames": 2400, "updates_per_frame": 0.1, "inherit_updates": inherit}
    with closing(
        build_trainer(RECIPES["dqn"](env="CartPole-v1", population=8, **small))
    ) as trainer:
        trainer.train()
    ratios = [member.values["updates_per_frame"] for member in trainer.population]
    assert trainer.population.ids[0] == 0 and ratios == pytest.approx([0.1, ratio, ratio])


def narrowed_dqn(**changes):
    """After one batch of the 3 members that are left of 8."""
    small = {"width": 8, "frames_per_batch": 8, "updates_per_frame": 0.3, "population": 8}
    trainer = build_trainer(RECIPES["dqn"](env="CartPole-v1", **small | changes))
    trainer.population.keep([0, 1, 2])
    trainer.loop.train_on_batch()
    return trainer


def test_the_leaders_of_a_larger_population_inherit_no_more_updates():
    with closing(narrowed_dqn(population=16)) as trainer:
        ratio = trainer.population.tuned["updates_per_frame"]
        assert ratio.values == pytest.approx([0.3, 1.05, 1.05])


def test_the_clone_that_replaces_a_diverged_control_shares_the_updates_as_any_other():
    with closing(narrowed_dqn()) as trainer:
        ratio, evolution = (
            trainer.population.tuned["updates_per_frame"],
            trainer.modules["evolution"],
        )
        assert evolution.control_id == 0 and ratio.values == pytest.approx([0.3, 1.05, 1.05])
        poison(trainer.population, 0)
        trainer.loop.train_on_batch()
        assert evolution.control_id is None and ratio.values == pytest.approx([0.8] * 3)


def test_members_with_buffers_of_their_own_inherit_no_updates(caplog):
    with closing(narrowed_dqn(shared_replay=False, inherit_updates=True)) as trainer:
        assert trainer.population.tuned["updates_per_frame"].values == [0.3] * 3
    assert "inherit_updates does nothing" in caplog.text


def test_workers_added_by_hand_make_do_with_the_envs_that_a_member_has(caplog):
    with closing(build_trainer(config("pg", vectorize=False))) as trainer:
        (workers := CollectorWorkers(4)).register(trainer)
    assert workers.workers == 2 and "leaves work for 2 of the 4 workers" in caplog.text


def test_a_recipe_that_cannot_share_says_so(caplog):
    build_trainer(RECIPES["impala"](env="CartPole-v1", population=2, workers=0)).close()
    assert "only from its own rollouts, since impala cannot share them" in caplog.text


def test_a_policy_that_cannot_share_runs_and_is_stored_with_the_other_scheme(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("rlkit.launch.sharing.Actor", type("AnotherActor", (), {}))
    with closing(train(config("pg", frames=1024), tmp_path, progress=False)) as trainer:
        assert trainer.loop.sharing is None and trainer.collector.env.envs_per_member == 8
    stored = json.loads((tmp_path / "run.json").read_text())["config"]
    assert (stored["shared_rollouts"], stored["selection"]) == (False, "tournament")
    assert "only from its own rollouts, since its policy is a" in caplog.text


@pytest.mark.parametrize("evolve", ["--control", "--no-evolve"])
def test_the_result_sets_the_winner_beside_the_defaults(evolve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line = "train ppo --env CartPole-v1 --population 4"
    result = rlkit(f"{line} --frames 2048 --eval-episodes 4 {evolve} --json --out run").json()
    versus = result["versus_defaults"]
    assert versus["winner"] == pytest.approx(result["mean_return"])
    assert versus["interval"][0] <= versus["winner"] - versus["defaults"] <= versus["interval"][1]
    assert "Defaults:" in rlkit("resume run").out
    if evolve == "--control":
        final = json.loads(Path("run/lineage.jsonl").read_text().splitlines()[-1])
        assert final["versus_defaults"] == versus
        rlkit("report run")
        assert "Lead over the control, member 0" in Path("run/report.html").read_text()


def test_members_with_a_worker_each_fall_back_to_their_own_rollouts(caplog):
    started = shared_if_possible(lambda own: own, config("ppo", workers=4))
    assert not started.shared_rollouts and "each has one member" in caplog.text
    assert shared_if_possible(lambda own: own, config("ppo", workers=2)).shared_rollouts


@pytest.mark.parametrize(("workers", "warnings"), [(3, 0), (4, 1)])
def test_a_buffer_that_only_one_member_fills_is_warned_of(workers, warnings, caplog):
    given = RECIPES["dqn"](env="CartPole-v1", population=4, workers=workers)
    assert shared_if_possible(lambda own: own, given) is given
    warn_if_never_shared(given)
    assert caplog.text.count("each has one member") == warnings
