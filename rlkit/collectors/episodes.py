"""The returns of each member's latest training episodes, and the numbers in their `info`."""

import json
import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch

from rlkit.envs.info import Info, InfoTable, as_table, mean_info
from rlkit.envs.measure import RETURN, Measure
from rlkit.population import Population, Row, RowHolder

KEPT = 100
RECENT = 20
FIRST = 50
STRETCH_STEPS = 200


class _Counts(NamedTuple):
    ended_at: int
    """The member's frame count when the episode ended."""
    length: int
    """0 for a stretch of an episode that does not end, whose `total` is its reward per step."""
    total: float


class Episode(_Counts):
    """It unpacks as three values. `info`, the numbers at its end, is only an attribute."""

    info: Mapping[str, float] = MappingProxyType({})

    @classmethod
    def of(cls, record: Sequence[Any], info: Mapping[str, float] | None = None) -> "Episode":
        episode = record if isinstance(record, cls) else cls(*record)
        if info:
            episode.info = info
        return episode


class EpisodeLog(RowHolder):
    """Records the length and the unscaled return of each member's latest episodes.

    A clone starts with its parent's record. Episodes that were under way when it was cloned are not
    counted, since another agent began them, unless `counts_begun` is set.

    While `rates_steps` is set and no member has ended an episode, stretches of at least 200 steps
    are recorded in their place. The first episode to end removes them all.
    """

    def __init__(
        self, population: Population, envs_per_member: int, measure: Measure = RETURN
    ) -> None:
        population.enrol("episodes", self)
        self.measure = measure
        # Per member, the means of its recent episodes' info; None until they are next asked for.
        self._info: list[Info | None] = [None] * population.size
        shape = (population.size, envs_per_member)
        self._episodes: list[deque[Episode]] = [deque(maxlen=KEPT) for _ in population.ids]
        # The episodes that a member's line began with; None if they are not known.
        self._first: list[list[Episode] | None] = [[] for _ in population.ids]
        self._means = np.full(population.size, np.nan)
        self.rates_steps = self.has_episodes = self.counts_begun = False
        self._stretch = np.zeros((population.size, 2))  # The reward and the steps so far.
        self._open = {
            "total": np.zeros(shape),
            "length": np.zeros(shape, np.int64),
            "own": np.ones(shape, bool),
        }

    @property
    def is_endless(self) -> bool:
        """Whether stretches stand in for episodes, since none ends."""
        return self.rates_steps and not self.has_episodes

    def of(self, member: int) -> list[Episode]:
        """A member's latest episodes, at most 100, oldest first."""
        return list(self._episodes[member]) if self.has_episodes else []

    def records(self, member: int) -> list[Episode]:
        """What a member is rated on: its episodes, or else the stretches in their place."""
        return list(self._episodes[member])

    def scores(self, episodes: Iterable[Episode]) -> list[float]:
        """Of those among `episodes` that have the measure."""
        scores = (self.measure.score(each.total, each.info) for each in episodes)
        return [each for each in scores if not (self.measure.key and math.isnan(each))]

    def first_and_last(self, member: int) -> tuple[list[float], list[float]]:
        """Equally many scores from the start and from the end of a member's line."""
        if not (first := self._first[member]):
            return [], []
        later = [each for each in self.of(member) if each.ended_at > first[-1].ended_at]
        totals = self.scores(first + later)
        count = min(FIRST, len(totals) // 3)
        return totals[:count], totals[len(totals) - count :]

    def recent_means(self) -> np.ndarray:
        """Per member, the mean return of up to the latest 20; NaN if there are none."""
        return self._means.copy()

    def recent_info(self) -> InfoTable:
        """By key of `info`, each member's mean over those episodes; NaN if none had the key."""
        return as_table([self._recent_info(member) for member in range(len(self._info))])

    def _recent_info(self, member: int) -> Info:
        if (known := self._info[member]) is None:
            known = mean_info(each.info for each in self.records(member)[-RECENT:])
            self._info[member] = known
        return known

    def recent_scores(self) -> np.ndarray:
        """`recent_means` of the measure, with the sign that makes a higher one better."""
        if not self.measure.key:
            return self.recent_means()
        infos = map(self._recent_info, range(len(self._info)))
        return np.array([self.measure.score(math.nan, info) for info in infos])

    def record(
        self,
        reward: np.ndarray,
        done: np.ndarray,
        valid: np.ndarray,
        frames: int,
        stale: np.ndarray | None = None,
        info: Mapping[tuple[int, int, int], Info] | None = None,
    ) -> None:
        """Take in a `[member, env, time]` rollout that began at a member's frame `frames`.

        Where the `[member]` mask `stale` is True, no episode with a step in it counts. `info` is
        by the step at which an episode ends.
        """
        total, length, own = self._open.values()
        totals, lengths = (reward * valid).cumsum(-1), valid.cumsum(-1)
        ends = np.argwhere(done.transpose(2, 0, 1)).tolist()
        ended: dict[int, list[Episode]] = {}
        for time, member, env in ends:
            slot, step = (member, env), (member, env, time)
            if own[slot] and (stale is None or not stale[member]):
                ended_at = frames + (time + 1) * own.shape[1]
                steps, value = int(length[slot] + lengths[step]), float(total[slot] + totals[step])
                episode = Episode.of((ended_at, steps, value), info.get(step) if info else None)
                ended.setdefault(member, []).append(episode)
            total[slot], length[slot], own[slot] = -totals[step], -lengths[step], True
        total += totals[..., -1]
        length += lengths[..., -1]
        if stale is not None:
            own[stale] = length[stale] == 0
        for member, episodes in ended.items():
            self.extend(member, episodes)
        if self.is_endless:
            self._stretch += np.stack([totals[..., -1].sum(1), lengths[..., -1].sum(1)], 1)
            for member in np.flatnonzero(self._stretch[:, 1] >= STRETCH_STEPS).tolist():
                rate = float(self._stretch[member, 0] / self._stretch[member, 1])
                self.extend(member, [Episode(frames + done[0].size, 0, rate)])
                self._stretch[member] = 0

    def extend(self, member: int, records: Iterable[Sequence[Any]], *, anew: bool = False) -> None:
        """Add episodes or stretches to a member's, or if `anew` put them in their place."""
        new = list(map(Episode.of, records))
        if not self.has_episodes and any(each.length for each in new):
            self.has_episodes, self._means[:], self._stretch[:] = True, np.nan, 0
            for own in self._episodes:
                own.clear()
        if self.has_episodes:
            new = [each for each in new if each.length]
            if (first := self._first[member]) is not None and len(first) < FIRST:
                known = first[-1].ended_at if first else -1
                first += [each for each in new if each.ended_at > known][: FIRST - len(first)]
        if anew:
            self._episodes[member].clear()
        self._episodes[member].extend(new)
        self._info[member] = None
        recent = [each.total for each in self.records(member)[-RECENT:]]
        self._means[member] = fmean(recent) if recent else np.nan

    def restart(self, slots: np.ndarray) -> None:
        """Forget the open episodes where the `[member, env]` mask is True."""
        total, length, own = self._open.values()
        total[slots], length[slots], own[slots] = 0, 0, True

    def read_row(self, member: int) -> Row:
        row, first = _stored("episodes", self._episodes[member]), self._first[member]
        return row if first is None else row | _stored("first", first)

    def write_row(self, member: int, row: Row) -> None:
        self._first[member] = None
        self.extend(member, _restored("episodes", row), anew=True)
        self._first[member] = _restored("first", row) if "first" in row else None
        self._stretch[member] = 0
        self._open["own"][member] = self.counts_begun | (self._open["length"][member] == 0)

    def keep_rows(self, members: Sequence[int]) -> None:
        self._episodes = [self._episodes[member] for member in members]
        self._first = [self._first[member] for member in members]
        self._info = [self._info[member] for member in members]
        self.has_episodes = self.has_episodes and any(self._episodes)
        self._means, self._stretch = self._means[list(members)], self._stretch[list(members)]
        self._open = {key: value[list(members)] for key, value in self._open.items()}

    def state_dict(self) -> dict[str, Any]:
        """The open episodes, which belong to the environments and not to a member's row."""
        open_ = self._open | ({"stretch": self._stretch} if self._stretch.any() else {})
        return {key: torch.from_numpy(value.copy()) for key, value in open_.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._open = {key: state[key].numpy().copy() for key in self._open}
        if "stretch" in state:
            self._stretch = state["stretch"].numpy().copy()


def _stored(name: str, episodes: Sequence[Episode]) -> Row:
    row: Row = {name: [list(episode) for episode in episodes]}
    if any(episode.info for episode in episodes):
        # One string, so that a checkpoint need not walk thousands of small values.
        row[f"{name}_info"] = json.dumps([dict(episode.info) for episode in episodes])
    return row


def _restored(name: str, row: Row) -> list[Episode]:
    infos = json.loads(row[f"{name}_info"]) if f"{name}_info" in row else [None] * len(row[name])
    return list(map(Episode.of, row[name], infos))
