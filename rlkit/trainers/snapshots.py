"""Playing copies of the members' policies, which share nothing with the training."""

from collections.abc import Sequence
from concurrent.futures import CancelledError
from threading import Event

import numpy as np
from torch import nn

from rlkit.collectors.play import PolicyAgent, episode_seeds, play_episodes
from rlkit.envs.checks import Step
from rlkit.envs.env import open_pool
from rlkit.envs.info import InfoTable, fill_in
from rlkit.envs.sources import EnvSource
from rlkit.errors import UsageError
from rlkit.modules.plain import PlainPolicy
from rlkit.population import Member


def plain_copy(member: Member, user: str) -> PlainPolicy:
    """The member's policy on the CPU. `user` says what needs it, should there be none."""
    try:
        module: nn.Module | None = member.module()
    except NotImplementedError:
        module = None
    if not isinstance(module, PlainPolicy):
        raise UsageError(f"{user} needs one agent's policy, made of rlkit's own networks.")
    return module.cpu()


class SnapshotEvaluator:
    """An `Evaluator` of copied policies, one after the other. A policy that is None gets NaN."""

    def __init__(
        self,
        policies: Sequence[PlainPolicy | None],
        source: EnvSource,
        slots: int,
        cancelled: Event,
    ) -> None:
        self._policies, self._cancelled = policies, cancelled
        self._pool = open_pool(source, slots)
        self.lengths = np.zeros((0, 0), np.int64)
        self.info: InfoTable = {}

    def __call__(
        self, episodes: int, *, seed: int = 0, members: Sequence[int] | None = None
    ) -> np.ndarray:
        pool, returns = self._pool, np.full((len(self._policies), episodes), np.nan)
        self.lengths, self.info = np.zeros(returns.shape, np.int64), {}
        for row, policy in enumerate(self._policies):
            if policy is None or (members is not None and row not in members):
                continue
            for first in range(0, episodes, pool.size):
                wave = np.arange(first, first + pool.size)
                wanted, seeds = wave < episodes, episode_seeds(seed + first, pool.size)
                agent = PolicyAgent(policy, replace_nan=True)
                played = play_episodes(
                    agent, pool, seeds, wanted=wanted, on_step=self._stop_if_cancelled
                )
                returns[row, wave[wanted]] = played.returns[wanted]
                self.lengths[row, wave[wanted]] = played.lengths[wanted]
                for episode, own in zip(wave[wanted], played.info, strict=False):
                    fill_in(self.info, returns.shape, (row, episode), own)
        return returns

    def _stop_if_cancelled(self, step: Step, live: np.ndarray) -> None:
        if self._cancelled.is_set():
            raise CancelledError

    def close(self) -> None:
        self._pool.close()
