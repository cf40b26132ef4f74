"""Replayed rewards on a scale that keeps the returns within fixed bounds."""

from collections.abc import Sequence

import numpy as np
import torch
from tensordict import TensorDictBase

from rlkit.data import ReplayBuffer
from rlkit.data.replay import relabelling_of
from rlkit.population import Row, RowHolder, Tunable
from rlkit.population.ranges import FRACTION, POSITIVE
from rlkit.trainers.rewards import discounted_returns
from rlkit.trainers.trainer import Trainer
from rlkit.transfers import to_device

# A return that is only foreseen counts for less, and so uses most of the room above `largest`.
FORESEEN = 0.8


class ScaleRewards(RowHolder):
    """Divides sampled rewards so that the largest discounted return seen so far is `largest`.

    The buffer keeps the rewards as they came, so old steps are learned on the present scale. One
    temperature and one set of atoms then suit all tasks. On-policy, use `NormalizeRewards`.

    Values run on past a time limit. So an episode that is truncated after T steps with the return
    G also counts as one of 0.8 G / (1 - gamma^T). With `Hindsight`, so does staying at a goal.

    Args:
        buffer: The one that the trainer's `Replay` samples from. Register that first. If it is
            shared, all members' returns count for each.
        gamma: The discount.
        largest: The default leaves room above it in the atoms of `DistributionalCritics`.
    """

    def __init__(
        self, buffer: ReplayBuffer, *, gamma: Tunable[float] = 0.99, largest: float = 3.5
    ) -> None:
        POSITIVE.check("The largest return", largest)
        self.buffer, self.largest, self._gamma = buffer, largest, gamma

    def register(self, trainer: Trainer) -> None:
        """Watch `trainer`'s batches, and scale its samples."""
        self._population = population = trainer.population
        self.gamma = population.setting("gamma", self._gamma, FRACTION)
        # An exported critic finds the divisor by this, to give values in the env's own rewards.
        self.scales_rewards_of = env = trainer.collector.env
        self._open = np.zeros((population.size, env.envs_per_member))
        self._covered = np.zeros_like(self._open)  # 1 - gamma^T, after T steps of an episode.
        self._peaks = np.zeros(population.size)
        population.enrol("reward_scaling", self)
        trainer.register_op("batch_process", self._observe)
        trainer.register_op("process_optim_batch", self._scale)

    def start_at(self, divisor: float) -> None:
        """Begin on the scale on which the critics have learned before."""
        self._peaks[:] = divisor * self.largest

    def _divisors(self) -> np.ndarray:
        return np.where(self._peaks > 0, self._peaks / self.largest, 1.0)

    def _observe(self, batch: TensorDictBase) -> None:
        returns = discounted_returns(batch, self.gamma.array(), self._open)
        self._open = returns[..., -1]
        with np.errstate(divide="ignore", invalid="ignore"):  # As at a gamma of 1.
            found = [returns, FORESEEN * self._endless(batch, returns)]
            if (relabelling := relabelling_of(self.buffer)) is not None:
                found.append(relabelling.returns_at_goal(batch, self.gamma.array()))
            for sizes in map(np.abs, found):
                peaks = sizes.max((1, 2), initial=0, where=np.isfinite(sizes))
                self._peaks = np.maximum(self._peaks, peaks)
        if self.buffer.shared:
            self._peaks[:] = self._peaks.max()
        if (peers := self._population.peers) is not None:
            self._peaks = peers.highest(torch.from_numpy(self._peaks)).numpy()

    def _endless(self, batch: TensorDictBase, returns: np.ndarray) -> np.ndarray:
        """Where an episode is truncated, its return if it had gone on as it was; elsewhere 0."""
        gamma = self.gamma.array()
        each = np.broadcast_to(1 - gamma[:, None, None], returns.shape)
        covered = discounted_returns(batch, gamma, self._covered, each)
        self._covered = covered[..., -1]
        is_cut = batch.get(("next", "truncated")) & ~batch.get(("next", "terminated"))
        return np.where(is_cut.squeeze(-1).cpu().numpy(), returns / covered, 0)

    def _scale(self, sample: TensorDictBase) -> TensorDictBase:
        reward = sample.get(("next", "reward"))
        divisors = self._divisors().astype(np.float32).reshape(-1, *[1] * (reward.ndim - 1))
        return sample.set(("next", "reward"), reward / to_device(divisors, reward.device))

    def read_row(self, member: int) -> Row:
        peak, divisor = float(self._peaks[member]), float(self._divisors()[member])
        returns, covered = self._open[member].tolist(), self._covered[member].tolist()
        return {"returns": returns, "covered": covered, "peak": peak, "divisor": divisor}

    def write_row(self, member: int, row: Row) -> None:
        self._open[member], self._peaks[member] = row["returns"], row["peak"]
        self._covered[member] = row["covered"]

    def keep_rows(self, members: Sequence[int]) -> None:
        self._open, self._peaks = self._open[list(members)], self._peaks[list(members)]
        self._covered = self._covered[list(members)]
