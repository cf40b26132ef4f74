"""Evaluating in the copies of an env that training holds, or else in a single one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from rlkit.envs.checks import Step
from rlkit.envs.copies import copies_of
from rlkit.envs.pool import Pool
from rlkit.envs.sources import Layouts


@contextmanager
def few_copies(
    env: Any, training_env: Any, count: int, open_pool: Callable[[Any, int], Pool]
) -> Iterator[Pool]:
    """A pool of at most `count` copies of `env`, which adds none to those that are open."""
    if (lender := copies_of(env).lender) is not None:
        yield lender.lend(min(count, lender.size))
        return
    if env.name == training_env.name:
        copies_of(training_env).make_room()
    with closing(open_pool(env.source.unvectorized(), 1)) as pool:
        yield pool


class Spread(Pool):
    """Shows a small pool as one with a slot per member, which a population's policy needs.

    The members in `rows` each have a copy. The others see the first one's, and never act.
    """

    def __init__(self, pool: Pool, rows: Sequence[int], size: int) -> None:
        super().__init__(pool.name, Layouts(pool.observations, pool.actions), size)
        self._pool, self._rows = pool, list(rows)
        self._shown = np.zeros(size, np.int64)
        self._shown[self._rows] = range(len(rows))

    @property
    def resetting(self) -> np.ndarray:
        return np.asarray(self._pool.resetting[self._shown])

    def reset(self, seeds: Sequence[int]) -> None:
        self._pool.reset([seeds[row] for row in self._rows])
        self.observation = self._pool.observation[self._shown]

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Step:
        step = self._pool.step(actions[self._rows], None if live is None else live[self._rows])
        self.observation, self.steps = self._pool.observation[self._shown], self._pool.steps
        *arrays, ends = step
        shown: Any = (None if field is None else field[self._shown] for field in arrays)
        info = ends and {self._rows[slot]: own for slot, own in ends.items()}
        return Step(*shown)._replace(info=info)

    def keep(self, slots: Sequence[int]) -> bool:
        raise NotImplementedError("A borrowed pool cannot be narrowed.")

    def close(self) -> None:
        """Do nothing, since the copies belong to the small pool."""
