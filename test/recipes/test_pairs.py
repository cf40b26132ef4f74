"""The parts combine: every pair of them, and all at once, through a run's whole life."""

from dataclasses import replace
from functools import partial
from itertools import combinations

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from support.runs import Crash, at_frame, resume, train
from support.training import same_state

import rlkit
from rlkit.envs.actions import ActionLayout
from rlkit.errors import UsageError
from rlkit.population import Integer
from rlkit.recipes import RECIPES, build_trainer


class Everything(gym.Env):
    """Has the spaces that it is told to, and refuses any action that is not legal."""

    def __init__(self, continuous, pixels=False, fields=False, masks=False, parts=False):
        main = Box(0, 255, (10, 10, 1), np.uint8) if pixels else Box(-1, 1, (3,))
        others = Tuple((Discrete(2, start=3), Box(-1, 1, (2,))))
        self.observation_space = Dict(main=main, others=others) if fields else main
        simple = Box(-1, 2, (2,)) if continuous else Discrete(3, start=-1)
        extra = Box(0, 1, (1, 2)) if continuous else MultiDiscrete([2, 2])
        self.action_space = Tuple((simple, extra)) if parts else simple
        self.options, self.masks = sum(ActionLayout(self.action_space).choices), masks

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.left = int(self.np_random.integers(3, 8))
        return self.observation_space.sample(), self.info()

    def info(self):
        self.barred = int(self.np_random.integers(3))
        return {"action_mask": np.arange(self.options) != self.barred} if self.masks else {}

    def step(self, action):
        assert self.action_space.contains(action)
        first = np.sum(action[0] if isinstance(action, tuple) else action)
        assert not (self.masks and first + 1 == self.barred)
        self.left -= 1
        return self.observation_space.sample(), float(first), not self.left, False, self.info()


OF_THE_ENV = ("pixels", "fields", "masks", "parts")
SETTINGS = {
    "memory": {"recurrent": True},
    "previous": {"previous_action": True, "previous_reward": True},
    "residual": {"network": "residual"},
    "curiosity": {"curiosity": True},
    "prioritized": {"prioritized": True},
    "n_steps": {"n_steps": 3},
}
SMALL = {
    **{"frames": 144, "population": 3, "final_population": 2, "generations": 4, "logger": "none"},
    **{"selection": "truncation", "selection_margin": 0, "checkpoint_every": 48, "workers": 0},
    **{"frames_per_batch": 12, "envs_per_member": 2, "batch_size": 8, "num_epochs": 1},
    **{"init_random_frames": 24, "updates_per_frame": 0.05, "sequence_length": 4, "burn_in": 1},
    **{"width": Integer(4, 8, default=4), "memory_width": Integer(3, 6, default=4)},
    **{"cnn_channels": Integer(1, 3, default=2), "cnn_features": 4, "critics": 2, "max_lag": 0},
}
SINGLE = ["dqn", "rainbow", "apex", "ppo", "a2c", "pg", "impala", "appo"]
SINGLE += ["sac", "redq", "ddpg", "td3"]


def features_of(recipe):
    known = RECIPES[recipe].settings()
    discrete = "discrete" in RECIPES[recipe].recipe.actions
    of_the_env = [name for name in OF_THE_ENV if discrete or name != "masks"]
    return of_the_env + [name for name, own in SETTINGS.items() if own.keys() <= known.keys()]


def config_with(recipe, features):
    continuous = "discrete" not in RECIPES[recipe].recipe.actions
    env = partial(Everything, continuous, **{name: name in features for name in OF_THE_ENV})
    small = {name: value for name, value in SMALL.items() if name in RECIPES[recipe].settings()}
    own = {key: value for name in features for key, value in SETTINGS.get(name, {}).items()}
    return RECIPES[recipe](env=env, **small | own)


def play(policy, env):
    (observation, info), reward, over = env.reset(seed=0), 0.0, False
    policy.reset()
    while not over:
        action = policy.act(observation, action_mask=info.get("action_mask"), reward=reward)
        observation, reward, over, _, info = env.step(action)


PAIRS = [
    (recipe, *pair) for recipe in ("dqn", "ppo") for pair in combinations(features_of(recipe), 2)
]


@pytest.mark.parametrize(("recipe", "first", "second"), PAIRS)
def test_a_pair_trains_every_network_and_gives_a_legal_policy(recipe, first, second, tmp_path):
    config = config_with(recipe, (first, second))
    trainer = train(config, tmp_path)
    assert trainer.population.finite().all()
    for part in trainer.population.components.values():
        if hasattr(part, "fills"):
            (moments,) = [plane for plane in part.fills if plane.endswith("exp_avg")]
            assert any(each.any() for each in part.weights(0, moments).values()), part.name
    play(rlkit.load_policy(tmp_path), config.env())


DISTRIBUTIONAL_SAC = {"env": partial(Everything, True), "network": "layer_norm"}
DISTRIBUTIONAL_SAC |= {"distributional": True, "atoms": 5}


@pytest.mark.parametrize(
    ("recipe", "changes"), [*((recipe, {}) for recipe in SINGLE), ("sac", DISTRIBUTIONAL_SAC)]
)
def test_all_at_once_evolve_and_resume_bit_for_bit(recipe, changes, tmp_path):
    # Beside the control, two must be left, so that one of them is sure to be replaced.
    config = replace(config_with(recipe, features_of(recipe)), population=4, final_population=3)
    config = replace(config, **changes)
    whole = train(config, tmp_path / "whole")

    def crash(trainer):
        raise Crash

    with at_frame(100, crash), pytest.raises(Crash):
        train(config, tmp_path / "broken")
    resumed = resume(tmp_path / "broken", env=config.env)

    history = whole.modules["evolution"].history
    assert any(member["mutations"] for record in history for member in record["members"])
    for row in range(whole.population.size):
        own, other = (each.population[row].module().state_dict() for each in (whole, resumed))
        assert same_state(dict(own), dict(other))
        assert all(torch.isfinite(value).all() for value in own.values())
    play(rlkit.load_policy(tmp_path / "broken"), config.env())


@pytest.mark.parametrize(
    ("recipe", "space", "message"),
    [
        ("dqn", Tuple((Discrete(2), Box(0, 1))), "which are mixed. Use ppo"),
        ("td3", Tuple((Discrete(2), Box(0, 1))), "which are mixed. Use ppo"),
        ("dqn", MultiDiscrete([10] * 4), "10,000, over the limit"),
        ("sac", Box(-np.inf, np.inf), "needs bounded actions"),
    ],
)
def test_what_is_unsupported_is_refused_when_the_trainer_is_built(recipe, space, message):
    def env():
        made = Everything(False)
        made.action_space = space
        return made

    with pytest.raises(UsageError, match=message):
        build_trainer(RECIPES[recipe](env=env))


def test_a_critic_with_a_memory_of_its_own_is_refused():
    with pytest.raises(UsageError, match="must share"):
        build_trainer(RECIPES["ppo"](env="CartPole-v1", recurrent=True, share_encoder=False))
