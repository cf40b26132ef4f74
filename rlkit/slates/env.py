"""The simulated users as a Gymnasium env, as a vector env, and as a collector's pool."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rlkit.envs.adapters import GymStep
from rlkit.envs.checks import Step
from rlkit.envs.pool import SEED_LIMIT, Pool
from rlkit.envs.sources import EnvSource
from rlkit.slates.users import UserModel, Users

ENV_ID = "rlkit/InterestEvolution-v0"
ALL = slice(None)


class InterestEvolution(gym.Env[dict[str, Any], np.ndarray]):
    """A simulated user of a recommender system. An episode is one session.

    The reward is the time watched. Low-quality topics draw clicks, but make the user leave sooner.
    Its Gymnasium id is `rlkit/InterestEvolution-v0`.

    The user has an interest I from -1 to 1 in each topic. The observation holds those (`user`), the
    share of the budget that is left (`time_left`), and each candidate's topic, one-hot.

    - The user chooses by a softmax over the slate and no click. An item's logit is
      `interest_weight * I - clickbait * topic quality / 3`. A repeated item leaves its place blank.
    - A click pays 4, and costs `4 * (1 - 0.9 * quality / 3.4)` of the budget. No click pays 0, and
      costs 0.5. The episode terminates when the budget is spent.
    - After a click, I moves by `drift * (1 - abs(I))`: up with the chance `(I + 1) / 2`, else down.
    - Good topics have mean qualities spread evenly from 0 to 3, and the others from -3 to 0. An
      item's quality is clipped to 3.4 either way, and is never observed.

    A session's random numbers depend only on its seed and step, so two policies can be compared on
    the same users, candidates and luck.

    The topics' qualities, the costs in time and the chance that I rises are those of RecSim's
    `interest_evolution.py`. But there, the choice is in proportion to I + 1 for an item and 2 for
    no click, whatever the quality. I's step has a further factor of 1 - I. The budget is 200 and
    hidden, and the last click is watched only for the time that is left. Quality is unbounded, and
    is reported. `time_budget=200, clickbait=0` comes nearer to it.

    Args:
        topics: How many there are. A user has an interest in each, and an item has one.
        candidates: The items on offer at each step.
        slate_size: How many of them are shown.
        time_budget: The time that a user starts with.
        good_share: The share of topics whose items give time back.
        quality_noise: The deviation of an item's quality from its topic's.
        interest_weight: The weight of the user's interest in an item's logit.
        clickbait: The weight of an item's poor quality there.
        no_click: The logit of clicking nothing.
        drift: How far a click moves the interest in its topic.
    """

    def __init__(
        self,
        *,
        topics: int = UserModel.topics,
        candidates: int = UserModel.candidates,
        slate_size: int = UserModel.slate_size,
        time_budget: float = UserModel.time_budget,
        good_share: float = UserModel.good_share,
        quality_noise: float = UserModel.quality_noise,
        interest_weight: float = UserModel.interest_weight,
        clickbait: float = UserModel.clickbait,
        no_click: float = UserModel.no_click,
        drift: float = UserModel.drift,
    ) -> None:
        self.model = UserModel(
            topics=topics,
            candidates=candidates,
            slate_size=slate_size,
            time_budget=time_budget,
            good_share=good_share,
            quality_noise=quality_noise,
            interest_weight=interest_weight,
            clickbait=clickbait,
            no_click=no_click,
            drift=drift,
        )
        self.observation_space, self.action_space = self.model.spaces()
        self.users = Users(self.model, 1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Begin a new user's session."""
        super().reset(seed=seed)
        self.users.begin(ALL, self.np_random.integers(2**63) if seed is None else seed % 2**63)
        return self._observe(), {}

    def step(self, action: Any) -> GymStep:
        """Show a slate: `slate_size` indices of the candidates."""
        reward, left = self.users.step(np.asarray(action)[None])
        return self._observe(), float(reward[0]), bool(left[0]), False, {}

    def _observe(self) -> dict[str, Any]:
        return {name: values[0] for name, values in self.users.observe().items()}


class InterestEvolutionVector(VectorEnv[Any, Any, Any]):
    """After `reset(seed=s)`, copy `i` plays the session that a single env plays for `s + i`."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, num_envs: int = 1, **options: Any) -> None:
        self.num_envs, model = num_envs, UserModel(**options)
        self.single_observation_space, self.single_action_space = model.spaces()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.users = Users(model, num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        first = self.np_random.integers(2**62) if seed is None else seed % 2**62
        self.users.begin(ALL, first + np.arange(self.num_envs))
        self._left = np.zeros(self.num_envs, bool)
        return self.users.observe(), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        (reward, left), gone = self.users.step(np.asarray(actions)), self._left
        if gone.any():
            self.users.begin(gone, self.users.state["seed"][gone] + self.num_envs)
        self._left = left & ~gone
        return self.users.observe(), reward * ~gone, self._left.copy(), np.zeros_like(left), {}


class UserPool(Pool):
    """A faster `SerialPool` for this env, which steps all slots in one array operation.

    Unlike a pool of vector envs, it keeps its open sessions through narrowing and resuming.
    """

    def __init__(self, source: EnvSource, model: UserModel, size: int) -> None:
        super().__init__(source.name, source.layouts, size)
        self._users = Users(model, size)
        self.observation = self._records()

    def _records(self) -> np.ndarray:
        records, observed = np.empty(self.size, self.observations.dtype), self._users.observe()
        for index, field in enumerate(self.observations.fields):
            records[f"f{index}"] = observed[field.name]
        return records

    def reset(self, seeds: Sequence[int]) -> None:
        self.steps = 0
        self._users.begin(ALL, seeds)
        self.observation = self._records()

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Step:
        self.steps += 1
        reward, left = self._users.step(actions.reshape(self.size, -1))
        self.observation = reached = self._records()
        if left.any():
            self._users.begin(left, (self._users.state["seed"][left] + 1) % SEED_LIMIT)
            self.observation = self._records()
        return Step(reached, reward, left, np.zeros_like(left))

    def keep(self, slots: Sequence[int]) -> bool:
        self.size = len(slots)
        self._users.state = {key: each[list(slots)] for key, each in self._users.state.items()}
        self.observation = self._records()
        return True

    def close(self) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        users = {key: torch.tensor(each) for key, each in self._users.state.items()}
        return {"steps": self.steps, "users": users}

    def restore(self, state: dict[str, Any]) -> np.ndarray:
        self.steps = state["steps"]
        self._users.state = {key: each.numpy().copy() for key, each in state["users"].items()}
        self.observation = self._records()
        return np.ones(self.size, bool)
