"""Rewards on a scale that suits a critic, whatever the task's own."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from rlkit.data.batches import MASK
from rlkit.envs.normalizer import CLIP, RunningMoments
from rlkit.population import Population, Row, RowHolder, Tunable
from rlkit.population.ranges import FRACTION
from rlkit.trainers.trainer import Trainer


def discounted_returns(
    batch: TensorDictBase, gamma: np.ndarray, before: np.ndarray, rewards: np.ndarray | None = None
) -> np.ndarray:
    """G[t] = r[t] + gamma G[t-1] within each episode, from each env slot's G `before` the batch.

    Any `rewards` take the place of the batch's.
    """
    if rewards is None:
        rewards = batch.get(("next", "reward")).squeeze(-1).cpu().numpy()
    returns = rewards.astype(float)
    carried = gamma[:, None, None] * ~batch.get("is_init").squeeze(-1).cpu().numpy()
    if (mask := batch.get(MASK, None)) is not None:
        # A masked step leaves its env slot's open return as it is.
        present = mask.cpu().numpy()
        returns, carried = np.where(present, returns, 0), np.where(present, carried, 1)
    for time in range(returns.shape[-1]):
        returns[..., time] += carried[..., time] * before
        before = returns[..., time]
    return returns


class NormalizeRewards(RowHolder):
    """Divides each member's rewards by the running standard deviation of its discounted return.

    Nothing is clipped, so rewards keep their ratios. If the return hardly varies, the divisor is
    raised so that the root mean square of the rewards is about 10.

    It is meant for on-policy learning. Register it before the advantages are computed.
    """

    def __init__(self, gamma: Tunable[float] = 0.99) -> None:
        self._gamma = gamma

    def register(self, trainer: Trainer) -> None:
        """Scale the rewards at `trainer`'s `batch_process`."""
        self._attach(trainer.population, trainer.collector.env.envs_per_member)
        # An exported critic finds the divisor by this, to give values in the env's own rewards.
        self.scales_rewards_of = trainer.collector.env
        trainer.register_op("batch_process", self)

    def _attach(self, population: Population, slots: int) -> None:
        self._population = population
        self.gamma = population.setting("gamma", self._gamma, FRACTION)
        self.moments = RunningMoments(population, "return_moments", 1)
        self._open = np.zeros((population.size, slots))
        self._divisors = np.ones(population.size)
        population.enrol("open_returns", self)

    def __call__(self, batch: TensorDictBase) -> None:
        reward, mask = batch.get(("next", "reward")), batch.get(MASK, None)
        if mask is not None:
            reward = reward.where(mask.unsqueeze(-1), 0)
        self._fit(reward.shape[1])
        returns = discounted_returns(batch, self.gamma.array(), self._open)
        self._open = returns[..., -1]
        values = torch.from_numpy(returns).view(len(returns), -1, 1)
        # The scale includes these very rewards, so learners must pool their statistics at once.
        peers = self._population.peers
        with nullcontext() if peers is None else peers.pooling(self.moments):
            self.moments.update(values, None if mask is None else mask.flatten(1))
        deviation = self.moments.deviation().to(reward).unsqueeze(-1)
        # Returns that hardly vary would blow the rewards up. Clipping would make payouts equal.
        if mask is not None:
            values = values * mask.cpu().reshape(values.shape)
        least = self._usual_reward(reward, values).to(reward)[..., None, None] / CLIP
        is_scale_free = self.moments.is_scale_free.to(reward.device).unsqueeze(-1)
        divisors = torch.maximum(deviation, least * is_scale_free)
        scaled, self._divisors = reward / divisors, divisors.flatten().cpu().numpy().astype(float)
        batch.set(("next", "reward"), scaled.where(is_scale_free, scaled.clamp(-CLIP, CLIP)))

    def _fit(self, slots: int) -> None:
        """A pool of shared rollouts has more env slots than a member, and fewer after narrowing."""
        if self._open.shape[1] != slots:
            self._open = np.zeros((len(self._open), slots))

    def _usual_reward(self, reward: Tensor, returns: Tensor) -> Tensor:
        """Each member's root mean square reward, from that of all its returns so far.

        A batch gives only its ratio of rewards to returns. If it gave their size, a lone payout
        would be scaled by itself, and every such payout would come out the same.
        """
        squares = reward.cpu().double().flatten(1).square().sum(1, keepdim=True)
        ratio = (squares / returns.square().sum(1)).nan_to_num(0).clamp(max=1)
        square = self.moments.variance + self.moments.mean.square()
        return (ratio * square[:, 0]).sqrt()

    def read_row(self, member: int) -> Row:
        return {"returns": self._open[member].tolist(), "divisor": float(self._divisors[member])}

    def write_row(self, member: int, row: Row) -> None:
        self._fit(len(row["returns"]))
        self._open[member] = row["returns"]
        # An older run's row lacks it.
        self._divisors[member] = row.get("divisor") or float(self.moments.deviation()[member])

    def keep_rows(self, members: Sequence[int]) -> None:
        self._open, self._divisors = self._open[list(members)], self._divisors[list(members)]
