"""The collector and the evaluator that the driver's hooks see when members are split."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlkit.collectors import Collector
from rlkit.collectors.play import cuts_are_meant
from rlkit.collectors.scores import info_of
from rlkit.distributed.members.driver_copy import DriverCopy
from rlkit.envs.info import InfoTable, fill_in
from rlkit.errors import UsageError
from rlkit.population.ranges import COUNT

_keys = itertools.count()


class ShardedCollector:
    """Has the attributes of the driver's `Collector`, which itself steps no env."""

    def __init__(self, collector: Collector, driver_copy: DriverCopy) -> None:
        self._collector, self._driver_copy = collector, driver_copy

    def __getattr__(self, name: str) -> Any:
        return getattr(self._collector, name)

    def collect(self, max_frames: int | None = None) -> Any:
        raise UsageError("With the members split, batches stay in the workers. Add ops in build().")

    def close(self) -> None:
        """Its own envs were closed as soon as it was built."""

    def evaluator(self, env: Any = None, **options: Any) -> "ShardedEvaluator":
        return ShardedEvaluator(self._collector, self._driver_copy, env, options)


class ShardedEvaluator:
    """An `Evaluator` whose members play in their workers. `max_frames` is split among those."""

    def __init__(
        self, collector: Collector, driver_copy: DriverCopy, env: Any, options: dict[str, Any]
    ) -> None:
        self._population, self._driver_copy, self._key = (
            collector.population,
            driver_copy,
            next(_keys),
        )
        self._here = collector.evaluator(env, **options)
        self._setup = {
            "source": None if env is None else env.source,
            "seats": getattr(collector.policy, "seats", None),
            "options": options,
        }
        self.frames, self.lengths = 0, np.zeros((0, 0), np.int64)
        self.info: InfoTable = {}

    def __call__(
        self,
        episodes: int,
        *,
        seed: int = 0,
        members: Sequence[int] | None = None,
        max_frames: float = math.inf,
    ) -> np.ndarray:
        COUNT.check("episodes", episodes)
        population, driver_copy = self._population, self._driver_copy
        if not driver_copy.workers.is_running:
            population.fetch(members)
            returns = self._here(episodes, seed=seed, members=members, max_frames=max_frames)
            self.frames, self.lengths = self._here.frames, self._here.lengths
            self.info = info_of(self._here)
            return returns
        driver_copy.flush()
        row_of = {population.ids[row]: row for row in range(population.size)}
        wanted = set(row_of if members is None else (population.ids[row] for row in members))
        own, requests = driver_copy.by_shard(wanted), {}
        setup = self._setup | {"cuts_are_meant": cuts_are_meant.get()}
        for shard, ids in own.items():
            most = max_frames if max_frames == math.inf else max_frames * len(ids) // len(wanted)
            requests[shard] = ("evaluate", self._key, setup, ids, episodes, seed, most)
        returns = np.full((population.size, episodes), np.nan)
        self.frames, self.lengths, self.info = 0, np.zeros(returns.shape, np.int64), {}
        for shard, (totals, lengths, info, frames) in driver_copy.workers.ask(
            "evaluation", requests
        ).items():
            rows = [row_of[member] for member in own[shard]]
            returns[rows], self.lengths[rows] = totals, lengths
            fill_in(self.info, returns.shape, rows, info)
            self.frames += frames
        return returns

    def close(self) -> None:
        """The workers close their envs when they next train."""
        self._here.close()
