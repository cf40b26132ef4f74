"""Envs that a function makes, and wrappers around them."""

import json
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest
from support.cli import TINY_PPO, rlkit
from support.engines import Inline
from support.tasks import small_settings

from rlkit import load_env
from rlkit.errors import UsageError
from rlkit.recipes import PPOConfig, resume, train

MINE = """
import gymnasium as gym
from pettingzoo.utils import BaseParallelWrapper

def make(steps=5):
    return gym.make("CartPole-v1", max_episode_steps=steps)

class Times(gym.RewardWrapper):
    def __init__(self, env, factor=2):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return reward * self.factor

def plus_one(env):
    return gym.wrappers.TransformReward(env, lambda reward: reward + 1)

def forgets(env):
    Times(env)

class PaysOne(BaseParallelWrapper):
    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        return observations, dict.fromkeys(rewards, 1.0), *rest
"""
LIMIT = "gymnasium.wrappers:TimeLimit(max_episode_steps=3)"


@pytest.fixture(autouse=True)
def mine(in_empty_directory):
    Path("mine.py").write_text(MINE)
    yield
    sys.modules.pop("mine", None)


def test_a_function_and_its_wrappers_serve_every_command(monkeypatch):
    line = f"train --wrappers mine:Times mine:plus_one ppo --env mine:make {TINY_PPO} --json"
    result = rlkit(line, "--env-kwargs", "{steps = 4}", "--out", "run").json()
    assert (result["env"], result["mean_return"]) == ("mine:make", 4 * (1 * 2 + 1))
    assert rlkit("resume run --frames 320 --json --quiet").json()["mean_return"] == 12
    assert rlkit("train --config run/config.toml --json --quiet").json()["mean_return"] == 12

    def evaluated(*more):
        return rlkit("eval run --episodes 1 --json", *more).json()["mean_return"]

    assert evaluated() == 12
    assert evaluated("--env-kwargs", "{steps = 2}") == 6
    assert evaluated("--wrappers") == 4
    assert evaluated("--wrappers", "mine:Times(factor=5)", LIMIT) == 15
    assert rlkit("collect run --episodes 2 --json").json()["mean_return"] == 12
    offline = "train cql --data run/dataset --frames 64 --evaluations 0 --json --quiet --out off"
    assert rlkit(f"{offline} --env mine:make --wrappers mine:Times").json()["mean_return"] == 8
    assert rlkit("eval off --json").json()["mean_return"] == 8
    monkeypatch.syspath_prepend(Path.cwd())
    env = load_env("run")
    env.reset(seed=0)
    assert env.step(0)[1] == 3


def test_wrappers_go_around_a_game():
    game = "--env rlkit.games:PrisonersDilemma --env-kwargs {rounds=4} --wrappers mine:PaysOne"
    assert rlkit(f"train ippo {game} {TINY_PPO} --out run --json").json()["mean_return"] == 8
    assert rlkit("eval run --json").json()["mean_return"] == 8


def test_workers_make_and_wrap_their_own_envs(monkeypatch):
    monkeypatch.setattr("rlkit.launch.scaling.open_engine", lambda address: Inline())
    line = f"train ppo --env mine:make --wrappers mine:Times {TINY_PPO} --workers 1 --out run"
    assert rlkit(line).status == 0
    assert json.loads(Path("run/curves.json").read_text())["members"][0]["return"] == 10


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--env", "mine:mkae"], "Did you mean 'make'"),
        (
            ["--env", "mine:make", "--env-kwargs", "{step = 1}"],
            "unexpected keyword argument 'step'",
        ),
        (["--env", "numpy:load"], "not known to make an env"),
        (["--env", "gymnasium:make"], "not known to make an env"),
        (["--wrappers", "Times"], "must be module:name"),
        (["--wrappers", "mine:Times(open('x', 'w'))"], "plain values"),
        (["--wrappers", "mine:Tims"], "Did you mean 'Times'"),
        (["--wrappers", "mine:forgets"], "must return an env, not None"),
        (["--wrappers", "mine:Times(size=2)"], "could not wrap CartPole-v1"),
        (["--wrappers", "numpy:save"], "not known to wrap an env"),
        (["--wrappers", "copy:copy"], "part of Python"),
    ],
)
def test_what_cannot_be_made_is_refused_before_training(flags, message):
    rlkit(f"train ppo --env CartPole-v1 {TINY_PPO} --out run", *flags).assert_refused(message)
    assert not Path("run").exists() and not Path("x").exists()


def test_a_wrapper_inside_a_run_is_not_imported():
    rlkit(f"train ppo --env CartPole-v1 --wrappers mine:Times {TINY_PPO} --out run")
    Path("run/planted.py").write_text("open('imported', 'w').close()")
    manifest = Path("run/run.json")
    manifest.write_text(manifest.read_text().replace("mine:Times", "run.planted:Times"))
    for command in "eval run", "resume run":
        rlkit(command).assert_refused("inside a run directory")
    assert not Path("imported").exists()


def test_wrappers_given_as_code_are_stored_by_name_or_asked_for_again(tmp_path):
    settings = small_settings("ppo", tmp_path, env="CartPole-v1", population=1, frames=32)
    limit = partial(gym.wrappers.TimeLimit, max_episode_steps=1)
    train(PPOConfig(**settings, wrappers=limit), "named", progress=False).close()
    assert rlkit("eval named --json").json()["mean_return"] == 1

    wrappers = [limit, lambda env: gym.wrappers.TransformReward(env, lambda reward: 7.0)]
    train(PPOConfig(**settings, wrappers=wrappers), "run", progress=False).close()
    for use in resume, load_env:
        with pytest.raises(UsageError, match="could not be stored"):
            use("run")
    with pytest.raises(UsageError, match="cannot change"):
        resume("run", wrappers=wrappers[1:])
    trainer = resume("run", frames=64, wrappers=wrappers, progress=False)
    trainer.close()
    assert trainer.collected_frames == 64 and trainer.population.best().score == 7
    env = load_env("run", wrappers=wrappers)
    env.reset(seed=0)
    assert env.step(0)[1] == 7
