"""A budget in seconds, on a clock that moves only as the env is stepped."""

import json
from itertools import pairwise
from pathlib import Path
from unittest.mock import Mock

import gymnasium as gym
import pytest
from support.cli import TINY_PPO, rlkit
from support.engines import Inline
from support.tasks import small_settings

from rlkit.evolution import Evolution, Halving
from rlkit.recipes import RECIPES, resume, train
from rlkit.trainers import Log

POPULATION = {"population": 4, "final_population": 2, "narrow_by": 0.5, "playoff_share": 0.1}


class Clock:
    now, per_step = 0.0, 0.1


class Ticking(gym.Wrapper):
    def step(self, action):
        Clock.now += Clock.per_step
        return self.env.step(action)


def cartpole():
    return Ticking(gym.make("CartPole-v1", max_episode_steps=4))


@pytest.fixture(autouse=True)
def clock(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Clock, "now", 0.0)
    monkeypatch.setattr(Clock, "per_step", 0.1)
    for module in "rlkit.trainers.time_budget", "rlkit.cli.entry":
        monkeypatch.setattr(f"{module}.monotonic", lambda: Clock.now)
    monkeypatch.setattr("rlkit.launch.scaling.open_engine", lambda address: Inline())


def timed(recipe, hooks=(), **changes):
    usual = {
        "env": cartpole,
        "seconds": 60,
        "population": 1,
        "frames_per_batch": 8,
        "num_epochs": 1,
        "logger": "none",
    }
    settings = small_settings(recipe, Path(), **usual | {"control": False} | changes)
    if "frames" not in changes:
        del settings["frames"]
    trainer = train(RECIPES[recipe](**settings), "run", progress=False, hooks=hooks)
    trainer.close()
    return trainer


def curves():
    return json.loads(Path("run/curves.json").read_text())


def each_batch(op):
    return lambda trainer: trainer.register_op("post_batch", op, trainer=trainer)


@pytest.mark.parametrize("later", [0.1, 0.35])
def test_the_learning_rate_follows_the_clock_when_the_speed_changes(later):
    seen = []

    def watch(trainer):
        seen.append((Clock.now, trainer.optimizer.lr_scale))
        Clock.per_step = 0.2 if Clock.now < 20 else later

    logger = Mock(["log_scalar"])
    trainer = timed("ppo", [each_batch(watch), Log(logger)])
    assert Clock.now == pytest.approx(60, rel=0.04) and trainer.ending is None
    for (began, _), (_, scale) in pairwise(seen):
        assert scale == pytest.approx(1 - began / 60, abs=0.01)
    assert seen[-1][1] < 0.05 and curves()["finished"]
    logged = [call for call in logger.log_scalar.call_args_list if call[0][0] == "return/member_0"]
    assert len(logged) > min(len(seen), 200) / 2


@pytest.mark.parametrize(
    ("recipe", "scale"),
    [("dqn", {"workers": 2}), ("impala", {"workers": 1, "frames_per_batch": 8})],
)
def test_generations_narrowing_and_the_play_off_fit_into_the_time(recipe, scale):
    times = {}
    note = each_batch(
        lambda trainer: times.setdefault(len(trainer.modules["evolution"].history), Clock.now)
    )
    trainer = timed(recipe, [note], seconds=80, fitness="returns", **POPULATION | scale)
    *generations, final = trainer.modules["evolution"].history
    assert [times[number] for number in range(1, 5)] == pytest.approx([16, 32, 48, 64], abs=5)
    assert len(generations) == 4 and final["kind"] == "final"
    assert Clock.now == pytest.approx(80, rel=0.05)
    # The play-off had its frames, and the learning rate had run its course before.
    assert trainer.collected_frames - curves()["points"][-1]["frames"] > 0.05 * trainer.total_frames
    assert curves()["points"][-1]["lr_scale"] < 0.1


def test_narrowing_goes_by_the_clock():
    sizes = []

    def evolve(trainer):
        narrowing = Halving(2, by=0.5)
        by_id = Evolution(trainer.population, fitness=lambda m: m.id, narrowing=narrowing)
        by_id.register(trainer)

    watch = each_batch(lambda trainer: sizes.append((Clock.now, trainer.population.size)))
    timed("ppo", [evolve, watch], population=4, evolve=False, playoff_share=0.0)
    assert next(now for now, size in sizes if size == 2) == pytest.approx(30, abs=4)


def test_the_seconds_add_up_over_resumes_and_can_be_raised():
    def pause(trainer):
        if Clock.now >= 25:
            trainer.request_stop()

    Clock.per_step = 0.2
    assert timed("dqn", [each_batch(pause)]).stop_reason
    paused, Clock.now = Clock.now, 1000
    for seconds, total in (None, 60), (None, 60), (90, 90), (None, 90):
        trainer = resume("run", env=cartpole, seconds=seconds, progress=False)
        trainer.close()
        assert paused + Clock.now - 1000 == pytest.approx(total, abs=4)
        assert trainer.finished_frames == trainer.total_frames == curves()["total_frames"]


def test_frames_that_are_given_are_a_limit_and_a_stop_ends_it_for_good(caplog):
    trainer = timed("ppo", frames=160)
    assert trainer.collected_frames == 160 and trainer.optimizer.lr_scale < 0.06
    assert "ended the run after 16 of its 60 seconds" in caplog.text
    Path("run").rename("first")
    frames = timed("ppo", stop_frames=80).collected_frames
    resume("run", env=cartpole, progress=False).close()
    assert frames == curves()["frames"] == 80


def test_the_command_counts_its_start_and_says_how_long_it_took(monkeypatch):
    moments = iter([-6.0, -100.0, 0.0, 0.0, 0.0, 0.0, 0.0])
    monkeypatch.setattr("rlkit.cli.entry.monotonic", lambda: Clock.now + next(moments))
    tiny = TINY_PPO.replace("--frames 256", "")
    line = f"train ppo --env {__name__}:cartpole {tiny} --seconds 40 --json"
    result = rlkit(f"{line} --out run").json()
    # The start took 6 seconds, so 2 are left for the end.
    assert result["seconds"] == pytest.approx(38, abs=0.5)
    assert result["frames"] == pytest.approx(320, abs=5)
    # However long it took, it counts for at most half.
    assert rlkit(line).json()["frames"] == pytest.approx(200 - 32, abs=5)
    rlkit("resume run --seconds 30").assert_refused("can only rise")
    rlkit("resume run --frames 1M").assert_refused("Raise --seconds")
    assert rlkit("resume run --seconds 50 --json --quiet").json()["frames"] == pytest.approx(
        420, abs=5
    )
