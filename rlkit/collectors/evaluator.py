"""Measures every member's deterministic policy on the same episodes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlkit.collectors.borrowing import Spread, few_copies
from rlkit.collectors.play import (
    MAX_EPISODE_STEPS,
    episode_seeds,
    play_episodes,
    warn_of_cut_episode,
)
from rlkit.collectors.stepping import stepper_for
from rlkit.envs import PopulationEnv
from rlkit.envs.calls import ask_for_checkpoint
from rlkit.envs.copies import copies_of
from rlkit.envs.info import InfoTable, as_table, fill_in, is_total
from rlkit.envs.measure import measure_of
from rlkit.envs.pool import Pool
from rlkit.errors import RlkitError, UsageError
from rlkit.modules import Policy
from rlkit.population.ranges import COUNT


class Evaluator:
    """Plays episodes in environments of its own, and changes nothing that a member owns.

    Where the env may allow no further copy, as when training has a single one, it plays in those
    of training, which afterwards return to their open episodes.

    Args:
        policy: Whose deterministic actions to take.
        env: Where to play, if not in the policy's own env. Its spaces must have the same shapes.
        envs_per_member: Episodes that each member plays side by side.
        max_episode_steps: Ends episodes that would go on for longer.

    Attributes:
        frames: The steps that the last call took, over all members.
        lengths: The steps of each of its episodes, as `[member, episode]`.
        info: By key, the numbers in their last `info`, likewise. NaN where an episode had none.
    """

    def __init__(
        self,
        policy: Policy,
        env: PopulationEnv | None = None,
        *,
        envs_per_member: int = 5,
        max_episode_steps: int = MAX_EPISODE_STEPS,
    ) -> None:
        COUNT.check("envs_per_member", envs_per_member)
        COUNT.check("max_episode_steps", max_episode_steps)
        self.policy = policy
        self.env = env or policy.env
        if isinstance(policy.env, PopulationEnv):
            _check_alike(self.env, policy.env)
        check_keeps_measure(self.env, policy)
        self.frames = 0
        self.info: InfoTable = {}
        self.lengths = np.zeros((0, 0), np.int64)
        self._envs = envs_per_member
        self._max_steps = max_episode_steps
        self._pool: Pool | None = None
        self._has_cut = False

    def __call__(
        self,
        episodes: int,
        *,
        seed: int = 0,
        members: Sequence[int] | None = None,
        max_frames: float = math.inf,
    ) -> np.ndarray:
        """Play `episodes` episodes per member, and give their returns as `[member, episode]`.

        Episode `i` has the seed `seed + i` for every member. An entry is NaN if that member is not
        among `members`, or if `max_frames` ran out first.
        """
        COUNT.check("episodes", episodes)
        rows = list(range(self.policy.population.size) if members is None else members)
        try:
            if (pool := self._own_pool()) is not None:
                return self._play(pool, episodes, seed, rows, max_frames)
            return self._play_in_few_copies(episodes, seed, rows, max_frames)
        except RlkitError as error:
            ask_for_checkpoint(error)
            raise

    def _own_pool(self) -> Pool | None:
        """Copies for all episodes that run side by side; None if the env may not allow them."""
        copies, size = copies_of(self.env), self.policy.population.size * self._envs
        if copies.must_borrow or (not copies.is_stock and copies_of(self.policy.env).at_limit):
            self.close()
        elif self._pool is None or self._pool.size != size:
            self.close()
            source, stepper = self.env.source.unvectorized(), stepper_for(self.policy, self._envs)
            try:
                self._pool = stepper.open_pool(source, size)
            except UsageError:
                if copies.is_stock:
                    raise
                copies.is_scarce = True
                if self.env.name == self.policy.env.name:
                    copies_of(self.policy.env).is_scarce = True
        return self._pool

    def _play_in_few_copies(
        self, episodes: int, seed: int, rows: list[int], max_frames: float
    ) -> np.ndarray:
        """Each member plays one episode at a time, and members take turns if copies are few."""
        size, open_pool = self.policy.population.size, stepper_for(self.policy, 1).open_pool
        returns = np.full((size, episodes), np.nan)
        frames, lengths, info = 0, np.zeros(returns.shape, np.int64), InfoTable()
        with few_copies(self.env, self.policy.env, max(len(rows), 1), open_pool) as pool:
            for first in range(0, len(rows), pool.size):
                turn = rows[first : first + pool.size]
                spread = Spread(pool.part(len(turn)), turn, size)
                returns[turn] = self._play(spread, episodes, seed, turn, max_frames - frames)[turn]
                frames, lengths[turn] = frames + self.frames, self.lengths[turn]
                fill_in(info, returns.shape, turn, {k: v[turn] for k, v in self.info.items()})
        self.frames, self.lengths, self.info = frames, lengths, info
        return returns

    def _play(
        self, pool: Pool, episodes: int, seed: int, rows: list[int], max_frames: float
    ) -> np.ndarray:
        size = self.policy.population.size
        envs = pool.size // size
        wanted = np.zeros((size, -(-episodes // envs) * envs), bool)
        wanted[rows, :episodes] = True
        returns = np.full(wanted.shape, np.nan)
        self.frames, lengths, info = 0, np.zeros(wanted.shape, np.int64), InfoTable()
        for first in range(0, episodes, envs):
            wave = slice(first, first + envs)
            played = play_episodes(
                stepper_for(self.policy, envs),
                pool,
                episode_seeds(seed + first, envs) * size,
                wanted=wanted[:, wave].flatten(),
                max_steps=self._max_steps,
                max_frames=max_frames - self.frames,
            )
            self.frames += int(played.lengths.sum())
            totals = np.where(played.unfinished & played.out_of_frames, np.nan, played.returns)
            returns[:, wave] = totals.reshape(size, -1)
            lengths[:, wave] = played.lengths.reshape(size, -1)
            ends = {name: own.reshape(size, -1) for name, own in as_table(played.info).items()}
            fill_in(info, wanted.shape, np.s_[:, wave], ends)
            if played.out_of_frames:
                break
            if played.unfinished.any() and not self._has_cut:
                self._has_cut = True
                warn_of_cut_episode(self._max_steps)
        self.lengths = lengths[:, :episodes]
        self.info = {name: values[:, :episodes] for name, values in info.items()}
        return returns[:, :episodes]

    def close(self) -> None:
        """Close its environments. The next call opens new ones."""
        if self._pool is not None:
            self._pool.close()
            self._pool = None


def check_keeps_measure(env: Any, policy: Any) -> None:
    """Refuse an env to evaluate in that does not add up the total which the run goes by."""
    if is_total(key := measure_of(policy).key) and key not in env.source.info_totals:
        raise UsageError(f"The run goes by {key}, so make {env.name} with info_totals=[{key!r}].")


def _check_alike(env: PopulationEnv, usual: PopulationEnv) -> None:
    own, other = env.observations, usual.observations
    if (own.signature(), own.dtype) != (other.signature(), other.dtype):
        raise UsageError(f"{env.name} and {usual.name} differ in observation_space.")
    if len({(each.continuous, each.choices) for each in (env.actions, usual.actions)}) > 1:
        raise UsageError(f"{env.name} and {usual.name} differ in action_space.")
