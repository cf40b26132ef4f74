"""Learning does not depend on units, and a run that cannot learn says so."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from support.runs import assert_same_outcome, at_frame, resume, stop, train
from support.stored import inline_workers

from rlkit.collectors.episodes import EpisodeLog
from rlkit.envs import make_env
from rlkit.population import Integer, LogUniform, Population
from rlkit.recipes import RECIPES, build_trainer
from rlkit.trainers.scale_check import Scales


class Match(gym.Env):
    """Pays `pay + base` for naming the sign of the observation, and `base` otherwise."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,), np.float32), Discrete(2)

    def __init__(self, length=10, unit=1.0, pay=1.0, base=0.0, every=1):
        self.length, self.unit, self.pay, self.base, self.every = length, unit, pay, base, every

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        self.steps += 1
        reward = (self.base + self.pay * (action == (self.x > 0))) * (self.steps % self.every == 0)
        return self._observe(), float(reward), False, self.steps == self.length, {}

    def _observe(self):
        self.x = self.np_random.uniform(-1, 1)
        return np.float32([self.x * self.unit, 3 * self.unit])


gym.register("Match-v0", Match)


def config(recipe="ppo", env=None, **settings):
    usual = {"frames": 3200, "frames_per_batch": 160, "width": 8, "depth": 1, "lr": 0.02}
    usual |= {"num_epochs": 2} if recipe == "ppo" else {"updates_per_frame": 0.01}
    return RECIPES[recipe](env="Match-v0", env_kwargs=env or {}, logger="none", **usual | settings)


def trained(*arguments, **settings):
    trainer = build_trainer(config(*arguments, **settings))
    trainer.train()
    return trainer


@pytest.fixture(scope="module")
def usual_score():
    return trained(gamma=0.5).population.best().score


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("what", ["unit", "pay"])
def test_with_normalisation_any_scale_is_learned_alike(what, scale, usual_score, caplog):
    score = trained(env={what: scale}, gamma=0.5).population.best().score
    assert usual_score > 8  # Chance gets 5.
    assert score / (scale if what == "pay" else 1) == pytest.approx(usual_score, abs=0.3)
    assert not caplog.text


def learned_rewards(trainer):
    seen = []
    trainer.register_op("pre_steps_log", lambda batch: seen.append(batch["next", "reward"]))
    trainer.train()
    return [each[each != 0].unique().tolist() for each in seen if each.any()]


@pytest.mark.parametrize(
    ("env", "ratio"),
    [({"base": 1, "every": 400, "length": 400}, 2), ({"base": 100, "length": 1}, 1.01)],
    ids=["sparse", "offset"],
)
def test_different_payouts_keep_their_ratio(env, ratio):
    low, high = learned_rewards(build_trainer(config(env=env, envs_per_member=8)))[-1]
    assert high / low == pytest.approx(ratio)


def test_a_constant_reward_stays_of_a_modest_size():
    trainer = build_trainer(config(env={"base": 1, "pay": 0, "length": 1}, frames=320))
    assert learned_rewards(trainer)[-1] == [pytest.approx(10)]


def test_a_run_that_began_with_clipped_rewards_goes_on_with_them():
    old = config(env={"base": 100, "length": 1, "unit": 1e-7}, frames=480)
    state = build_trainer(old).state_dict()
    for name in "return_moments", "observation_moments":
        del state["population"]["rows"]["0"][name]["scale_free"]
    (trainer := build_trainer(old)).load_state_dict(state)
    assert learned_rewards(trainer)[-1] == [10]
    scale = trainer.population.best().module().normalizer.scale
    torch.testing.assert_close(scale, torch.full((2,), 1e-4))


@pytest.mark.parametrize(
    ("env", "settings", "advice"),
    [
        ({"pay": 1e4}, {}, "--reward-scale 0.0001."),
        ({"pay": 1e-6, "every": 150, "length": 150}, {}, "--reward-scale 1e+06."),
        ({"pay": 1e4}, {"reward_scale": 1e-4}, None),
        ({"unit": 1e-6}, {"normalize_observations": False}, "--normalize-observations"),
        ({"unit": 1e6}, {"normalize_observations": False}, "--normalize-observations"),
        ({"unit": 1e6}, {}, None),
    ],
)
def test_without_it_an_extreme_scale_is_named_once(env, settings, advice, caplog):
    trained("dqn", env, frames=1760, **settings)
    warnings = scale_warnings(caplog)
    assert len(warnings) == bool(advice) and all(advice in each for each in warnings)


def scale_warnings(caplog):
    return [message for message in caplog.messages if "so far from 1" in message]


@pytest.mark.parametrize(("recipe", "warnings"), [("maddpg", 1), ("ippo", 0)])
def test_a_games_extreme_rewards_are_named_unless_they_are_normalised(recipe, warnings, caplog):
    maddpg = pytest.importorskip("support.maddpg")
    sizes = {"frames": 1000, "frames_per_batch": 1000, "envs_per_member": 50, "width": 4}
    sizes |= {"updates_per_frame": 0.002} if recipe == "maddpg" else {"num_epochs": 1}
    game = partial(maddpg.Hints, ["push_0"])
    build_trainer(RECIPES[recipe](env=game, reward_scale=1e6, **sizes)).train()
    assert sum("--reward-scale" in each for each in scale_warnings(caplog)) == warnings


def test_a_datasets_extreme_rewards_are_named(tmp_path, caplog):
    data = pytest.importorskip("support.offline").dataset(tmp_path)
    build_trainer(RECIPES["cql"](data=data))
    assert not scale_warnings(caplog)
    build_trainer(RECIPES["cql"](data=data, reward_scale=1e-9))
    assert "--reward-scale" in scale_warnings(caplog)[0]


def test_rewards_that_are_scaled_or_ignored_are_not_named(tmp_path, caplog):
    offline = pytest.importorskip("support.offline")
    (episode := offline.episode()).rewards[:] = 1e6
    build_trainer(RECIPES["bc"](data=offline.dataset(tmp_path, [episode])))
    trained("sac", {"pay": 1e4}, frames=1760, scale_rewards=True)
    assert not scale_warnings(caplog)


def test_images_of_extreme_floats_are_named(caplog):
    def depths():
        space = Box(0, np.inf, (10, 10))
        return gym.wrappers.TransformObservation(Match(), lambda _: np.full((10, 10), 1e6), space)

    scales = Scales(make_env(depths, Population(), images=True, normalize_observations=True))
    scales.take_inputs(torch.full((1, 2, 10, 10), 1e6))
    scales.warn_of_inputs()
    assert "scale them in the env" in scale_warnings(caplog)[0]


def test_a_rare_reward_that_is_normalised_gets_no_advice(caplog):
    trainer = build_trainer(config(env={"base": 1, "every": 9}, frames=1120, num_epochs=1))
    trainer.register_op("batch_process", lambda batch: batch["next", "reward"].mul_(1e4))
    trainer.train()
    assert not scale_warnings(caplog)


def test_a_run_that_learns_nothing_says_so_also_after_a_resume(tmp_path, caplog):
    with at_frame(2500, stop):
        train(config(lr=0.0), tmp_path / "idle")
        train(config(gamma=0.5), tmp_path / "learning")
    resume(tmp_path / "learning")
    assert "no better" not in caplog.text
    resume(tmp_path / "idle")
    assert "no better than it began" in caplog.text


@pytest.mark.parametrize("workers", [0, 2])
def test_members_of_an_endless_env_evolve_by_reward_per_step(workers, tmp_path, caplog):
    search = {"lr": LogUniform(1e-5, 0.05, default=1e-5), "width": Integer(4, 8), "gamma": 0.5}
    search |= {"population": 4, "final_population": 2, "envs_per_member": 8, "workers": workers}
    search |= {"shared_rollouts": False}
    endless = config(env={"length": 0}, frames=16_000, frames_per_batch=200, **search)
    with inline_workers():
        trainer = train(endless, tmp_path / "whole")
        assert caplog.text.count("No episode of Match-v0 has ended") == 1
        with at_frame(9000, stop):
            train(endless, tmp_path / "parts")
        resume(tmp_path / "parts")
    assert_same_outcome(tmp_path / "whole", tmp_path / "parts")
    assert 0.8 < trainer.population.best().score <= 1 and trainer.population.size == 2
    assert trainer.collector.episodes.of(0) == [] and "arbitrary" not in caplog.text


@pytest.mark.parametrize(("limit", "is_endless"), [(None, True), (5000, False)])
def test_a_time_limit_among_the_envs_arguments_counts(limit, is_endless, caplog):
    trained("dqn", {"length": 0} | ({"max_episode_steps": limit} if limit else {}), frames=1000)
    assert ("No episode of" in caplog.text) == is_endless


def test_the_first_episode_to_end_replaces_every_reward_per_step():
    log, steps = EpisodeLog(Population(2), 1), np.ones((2, 1, 300), bool)
    log.rates_steps = True
    log.record(steps * 0.5, ~steps, steps, 0)
    assert log.recent_means().tolist() == [0.5, 0.5]
    done = ~steps
    done[0, 0, -1] = True
    log.record(steps * 0.5, done, steps, 300)
    np.testing.assert_equal(log.recent_means(), [300, np.nan])


def test_an_evaluation_says_when_it_cuts_an_episode(caplog):
    collector = build_trainer(config(env={"length": 0})).collector
    evaluator = collector.evaluator(max_episode_steps=7)
    evaluator(2), evaluator(2)
    assert caplog.text.count("had not ended after 7 steps") == 1
