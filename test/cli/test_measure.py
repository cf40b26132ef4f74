"""`--maximize` and `--minimize`, and where the numbers in `info` are shown."""

import json
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from support.cli import TINY_PPO, rlkit
from support.metrics import LEVER, Lever, Levers, always, small

from rlkit.errors import UsageError
from rlkit.evolution import Control
from rlkit.recipes import build_trainer, train
from rlkit.runs import write_report
from rlkit.trainers import info_check

TRAIN = f"train ppo --env {LEVER} {TINY_PPO}"


def test_info_is_printed_logged_and_reported(tmp_path):
    flags = "--minimize sum:cost --logger csv --eval-every 128 --json --out"
    result = rlkit(f"{TRAIN} {flags}", tmp_path).json()
    assert result["info"]["time"] == 4 and "name" not in result["info"]
    assert result["info"]["sum:cost"] == result["info"]["pulls"] == result["mean_return"]
    assert rlkit("resume --json --quiet", tmp_path).json() == result
    assert "sum:cost = " in (text := rlkit("resume --quiet", tmp_path).out) and "minimised" in text
    played = rlkit("eval --json --info-totals mean:time", tmp_path).json()
    assert played["info"]["sum:cost"] == played["mean_return"]
    assert played["info"]["mean:time"] == 2.5
    assert "time = 4.00" in rlkit("eval", tmp_path).out
    logs = tmp_path / "logs" / "scalars"
    for info, total in ("info", "return"), ("eval_info", "eval_return"):
        same = (logs / name / "member_0.csv" for name in (f"{info}/sum_cost", total))
        assert len({path.read_text() for path in same}) == 1
    page = write_report(tmp_path).read_text()
    assert "<h2>sum:cost</h2>" in page and "minimises" in page and "<b>env.pay</b>" in page


class OddKeys(gym.Wrapper):
    def step(self, action):
        *result, _ = self.env.step(action)
        return *result, {"../../../<b>up": 1, **{f"id{i}": i for i in range(60)}, "z": 2}


def test_an_envs_keys_stay_text_and_few(tmp_path):
    config = small(env=lambda: OddKeys(Lever()), frames=24, logger="csv", maximize="z")
    train(config, run := tmp_path / "run", progress=False).close()
    folders = [path.parent for path in tmp_path.rglob("*.csv") if "info" in path.parts]
    assert {path.parent for path in folders} == {run / "logs" / "scalars" / "info"}
    assert len(folders) == 33 and "z" in {path.name for path in folders}
    assert "&lt;b&gt;up" in (page := write_report(run).read_text()) and "<b>up" not in page


@pytest.mark.parametrize("flag", ["--maximize pull", "--minimize name", "--info-totals sum:pull"])
def test_a_key_that_never_appears_is_refused_before_training(flag, tmp_path):
    outcome = rlkit(f"{TRAIN} {flag} --out", tmp_path / "run")
    outcome.assert_refused("had no number", "'cost', 'env.level', 'env.pay', 'idle', 'pulls'")
    assert not (tmp_path / "run").exists()


def test_it_is_refused_in_training_if_no_trial_episode_ends(monkeypatch):
    monkeypatch.setattr(info_check, "MOST_TRIAL_FRAMES", 3)
    with closing(build_trainer(small(maximize="pull"))) as trainer:
        with pytest.raises(UsageError, match="no number 'pull'"):
            trainer.train()
        assert 0 < trainer.collected_frames < 100


def test_a_resumed_run_is_not_refused_for_an_event_that_has_become_rare():
    with closing(build_trainer(small(minimize="sum:crash"))) as trainer:
        trainer.loop.train_on_batch()
        trainer.train()
    assert trainer.population.scores.tolist() == [0]


class Silent(gym.Wrapper):
    def step(self, action):
        *result, info = self.env.step(action)
        return *result, {} if self.np_random.random() < 0.5 else info


def test_episodes_without_the_key_are_left_out_with_a_warning(caplog):
    with closing(build_trainer(small(env=lambda: Silent(Lever()), maximize="time"))) as trainer:
        trainer.train()
    assert trainer.population.scores.tolist() == [4]
    assert caplog.text.count("no number for 'time'") == 1


@pytest.mark.parametrize(
    ("recipe", "settings"), [("ppo", {}), ("ppo", {"fitness_episodes": 2}), ("dqn", {})]
)
def test_selection_and_the_play_off_go_by_the_measure(recipe, settings):
    """Its cost is its return, so by the return no fitness would be negative."""
    sizes = {"population": 4, "final_population": 4, "frames": 800, "playoff_share": 0.1}
    with closing(build_trainer(small(recipe, minimize="pulls", **sizes, **settings))) as trainer:
        trainer.train()
    history = trainer.modules["evolution"].history
    for kind in "generation", "final":
        members = [m for record in history if record["kind"] == kind for m in record["members"]]
        rated = [each["fitness"] for each in members if each["samples"] > 1]
        assert min(rated) < 0 and max(rated) <= 0
    versus = trainer.modules["evolution"].versus_defaults
    assert versus["measure"] == "pulls" and min(versus["winner"], versus["defaults"]) >= 0
    assert versus["difference"] == pytest.approx(versus["defaults"] - versus["winner"])
    assert trainer.population.best().score == np.nanmax(trainer.population.scores) <= 0


def test_the_winners_lead_is_positive_where_its_cost_is_lower():
    with closing(build_trainer(small(population=2, minimize="pulls"))) as trainer:
        for row, action in enumerate([1, 0]):
            always(trainer, action, row)
        trainer.population.scores[:] = 0, 1
        versus = Control(3).compare(trainer, trainer.population[0])
    assert (versus["winner"], versus["defaults"], versus["difference"]) == (0, 4, 4)


def test_no_fitness_goes_by_the_reward_under_a_measure():
    with pytest.raises(UsageError, match="goes by pulls"):
        build_trainer(small(population=2, maximize="pulls", fitness="advantages"))
    rivals = {"env": Levers, "env_kwargs": {"rivals": True}, "population": 2}
    with closing(build_trainer(small("ippo", minimize="fee", **rivals))) as trainer:
        trainer.train()
    assert -3 <= trainer.population.best().score <= -1


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--minimize time --stop-return 5", "time at 4.00 over 2 episodes"),
        ("--minimize time --stop-return 3", None),
        ("--maximize time --stop-return 5", None),
        ("--minimize time --stop-below 3 --stop-below-at 64", "a missed threshold: 4.00"),
        ("--minimize time --stop-below 5 --stop-below-at 64", None),
        ("--maximize time --stop-plateau 32", "no gain on time at 4.00"),
    ],
)
def test_the_stops_go_by_the_measure(flags, reason, tmp_path):
    line = f"{TRAIN} {flags} --frames 128 --stop-episodes 2 --json --out"
    stopped_by = rlkit(line, tmp_path).json()["stopped_by"]
    assert stopped_by is None if reason is None else reason in stopped_by


def test_an_offline_run_goes_by_the_measure_and_keeps_its_best(tmp_path):
    from support.offline import dataset

    data = dataset(tmp_path / "set")
    line = f"train cql --env {LEVER} --minimize time --frames 256 --batch-size 4 --width 4"
    line += " --logger none --evaluations 2 --env-kwargs {size=4} --json --quiet --data"
    result = rlkit(line, data, "--out", run := tmp_path / "run").json()
    assert result["info"]["time"] == result["best"]["value"] == 4
    assert json.loads((run / "curves.json").read_text())["members"][0]["score"] == -4
    assert rlkit("eval --policy best --json", run).json()["info"]["time"] == 4
