"""Gives sampled steps a goal that their episode went on to reach."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from rlkit.data.batches import Fields
from rlkit.data.links import Links
from rlkit.data.rings import Rings
from rlkit.envs.goals import ACHIEVED, DESIRED, Goals
from rlkit.population import Tuned

REACHED = ("next", "observation", ACHIEVED)
GOAL = ("observation", DESIRED)
REWARD, TERMINATED = ("next", "reward"), ("next", "terminated")


@dataclass(frozen=True)
class Relabelling:
    """How a replay buffer relabels: by the strategy `future` of Andrychowicz et al. (2017).

    Attributes:
        goals: The env's functions.
        share: Each member's chance that a step is relabelled.
        learned_reward: From the env's rewards to those that batches hold.
    """

    goals: Goals
    share: Tuned[float]
    learned_reward: Callable[[np.ndarray], np.ndarray]

    def returns_at_goal(self, batch: TensorDictBase, gamma: np.ndarray) -> np.ndarray:
        """Per step, the return for having what it reached as the goal, and for staying there."""
        reached = batch.get(REACHED).flatten(0, batch.ndim - 1).numpy(force=True)
        reward = self.learned_reward(self.goals.reward(reached, reached)).reshape(batch.shape)
        endless = reward / (1 - gamma).reshape(-1, *[1] * (batch.ndim - 1))
        if self.goals.terminated is None:
            return endless
        return np.where(
            self.goals.terminated(reached, reached).reshape(batch.shape), reward, endless
        )


class NewGoals:
    """Those of some `[sample, member, step]` slots, from two uniform numbers for each."""

    def __init__(
        self, how: Relabelling, rings: Rings, links: Links, slots: np.ndarray, noise: np.ndarray
    ) -> None:
        self._how, self._rings = how, rings
        self._is_new = noise[..., 0] < how.share.array()[:, None]
        self._goals = rings.gather(links.later(slots, noise[..., 1]), [REACHED])[REACHED]
        self._where = torch.from_numpy(self._is_new).to(self._goals.device)

    def outcomes(self, trail: np.ndarray) -> tuple[Tensor, Tensor]:
        """The rewards and terminations along each step's `trail`, under its goal."""
        stored = self._rings.gather(trail, [REACHED, GOAL, REWARD, TERMINATED])
        desired = np.repeat(self._goals[self._where].numpy(force=True), trail.shape[-1], 0)
        if len(desired):
            goals, reached = self._how.goals, self._chosen(stored[REACHED]).reshape(desired.shape)
            self._fill(stored[REWARD], self._how.learned_reward(goals.reward(reached, desired)))
            if goals.terminated is not None:
                # An end that the old goal does not explain, such as a fall, comes under any goal.
                if (stays := self._chosen(stored[TERMINATED]).ravel()).any():
                    old = self._chosen(stored[GOAL]).reshape(desired.shape)
                    stays[stays.copy()] = goals.terminated(reached[stays], old[stays]) == 0
                self._fill(stored[TERMINATED], stays | (goals.terminated(reached, desired) != 0))
        return stored[REWARD], stored[TERMINATED]

    def _chosen(self, stored: Tensor) -> np.ndarray:
        return stored[self._where].numpy(force=True)

    def _fill(self, stored: Tensor, values: np.ndarray) -> None:
        stored[self._where] = torch.tensor(values).to(stored).view(-1, *stored.shape[3:])

    def write(self, fields: Fields) -> None:
        """Put the goals into the steps' observations, and make `done` agree with `terminated`."""
        for path in GOAL, ("next", *GOAL):
            fields[path][self._where] = self._goals[self._where].to(fields[path])
        if ("next", "done") in fields:
            fields["next", "done"] = fields[TERMINATED] | fields.get(("next", "truncated"), False)
