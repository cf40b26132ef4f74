"""Who is replaced by a clone of whom.

A selection is any `selection(ratings, rng)` that returns `{child: parent}`, by row. It may have
`check(size)`, which raises `UsageError` for a population that it cannot work on.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from rlkit.errors import UsageError
from rlkit.evolution.ratings import CLEAR_LEAD, Ratings
from rlkit.population.ranges import COUNT, NON_NEGATIVE, Limits

Selection = Callable[[Ratings, np.random.Generator], Mapping[int, int]]


def _require_members(strategy: str, needed: int, size: int) -> None:
    if size < needed:
        raise UsageError(f"{strategy} needs at least {needed} members, but there are {size}.")


@dataclass(frozen=True)
class Tournament:
    """Each member meets random rivals, and is replaced by the best if that one is clearly better.

    Args:
        size: The members in one tournament, itself included.
        elite: How many of the best are never replaced.
        margin: The lead, in standard errors, that counts as clear.
    """

    size: int = 2
    _: KW_ONLY
    elite: int = 1
    margin: float = CLEAR_LEAD

    def __post_init__(self) -> None:
        Limits(2, integer=True).check("The tournament size", self.size)
        COUNT.check("elite", self.elite)
        NON_NEGATIVE.check("margin", self.margin)

    def check(self, size: int) -> None:
        """Raise a `UsageError` if `size` members are too few for it."""
        name = f"Tournament(size={self.size}, elite={self.elite})"
        _require_members(name, max(self.size, self.elite + 1), size)

    def __call__(self, ratings: Ratings, rng: np.random.Generator) -> dict[int, int]:
        order, parents = ratings.order, {}
        for row in order[self.elite :]:
            others = [other for other in order if other != row]
            rival = others[rng.choice(len(others), self.size - 1, replace=False).min()]
            if ratings.failed(row):
                rival = order[0]
            if ratings.beats(rival, row, self.margin):
                parents[row] = rival
        return parents


@dataclass(frozen=True)
class Truncation:
    """Each of the worst `share` is replaced by one of the best `share` that is clearly better.

    Args:
        share: Of the population, at most a half.
        parents: The share of the best that may be cloned, if it is not `share`.
        margin: The lead, in standard errors, that counts as clear.
    """

    share: float = 0.25
    _: KW_ONLY
    parents: float | None = None
    margin: float = CLEAR_LEAD

    def __post_init__(self) -> None:
        Limits(0, 0.5, above_low=True).check("The truncation share", self.share)
        if self.parents is not None:
            Limits(0, 0.5, above_low=True).check("The share of parents", self.parents)
        NON_NEGATIVE.check("margin", self.margin)

    def check(self, size: int) -> None:
        """Raise a `UsageError` if `size` members are too few for it."""
        _require_members("Truncation", 2, size)

    def __call__(self, ratings: Ratings, rng: np.random.Generator) -> dict[int, int]:
        order = [row for row in ratings.order if ratings.count[row]]
        children, parents = (
            min(math.ceil(share * len(ratings)), len(order) // 2)
            for share in (self.share, self.parents or self.share)
        )
        pairs = [(row, order[rng.integers(parents)]) for row in order[len(order) - children :]]
        return {row: best for row, best in pairs if ratings.beats(best, row, self.margin)}


@dataclass(frozen=True)
class MultiFrequency:
    """MF-PBT (Doulazmi et al., 2025): sub-populations that evolve at different intervals.

    Rows are split evenly, one group per period. In its turn, a group replaces its worst quarter
    with mutated clones of its best, and opens its third quarter to better members of other groups.
    A migrant from a faster group brings its weights only, and takes the hyperparameters of the
    group's best, so that short-sighted settings do not spread. Use it with `narrowing=None`.

    Args:
        periods: For each group, the generations between its turns. It needs four members.
        margin: The lead, in standard errors, that counts as clear.
    """

    periods: Sequence[int] = (1, 4)
    _: KW_ONLY
    margin: float = CLEAR_LEAD

    def __post_init__(self) -> None:
        NON_NEGATIVE.check("margin", self.margin)
        for period in self.periods:
            COUNT.check("A period", period)
        if len(set(self.periods)) < max(len(self.periods), 2):
            raise UsageError(
                f"MultiFrequency needs two or more distinct periods, not {self.periods}."
            )
        object.__setattr__(self, "periods", tuple(sorted(self.periods)))

    def check(self, size: int) -> None:
        """Raise a `UsageError` if `size` members are too few for it."""
        name = f"MultiFrequency with {len(self.periods)} periods"
        _require_members(name, 4 * len(self.periods), size)

    def __call__(self, ratings: Ratings, rng: np.random.Generator) -> dict[int, int]:
        group_of = np.arange(len(ratings)) * len(self.periods) // len(ratings)
        order = [row for row in ratings.order if ratings.count[row]]
        parents: dict[int, int] = {}
        for group, period in enumerate(self.periods):
            own = [row for row in order if group_of[row] == group]
            quarter = len(own) // 4
            if ratings.generation % period or not quarter:
                continue
            for row in own[-quarter:]:
                if ratings.beats(parent := own[rng.integers(quarter)], row, self.margin):
                    parents[row] = parent
            contenders = [row for row in order if group_of[row] != group]
            for row in own[-2 * quarter : -quarter]:
                if contenders and ratings.beats(contenders[0], row, self.margin):
                    migrant = contenders.pop(0)
                    parents[row] = Migrant(
                        migrant, own[0] if group_of[migrant] < group else migrant
                    )
        return parents


class Migrant(int):
    """A parent's row, marking a child that gets its weights but is not mutated.

    The child takes its hyperparameters from the row `settings_from`.
    """

    settings_from: int

    def __new__(cls, row: int, settings_from: int) -> "Migrant":
        migrant = super().__new__(cls, row)
        migrant.settings_from = settings_from
        return migrant
