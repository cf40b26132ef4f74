"""Each member's mean fitness, with its standard error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

CLEAR_LEAD = 1.5
"""By default, a lead counts as more than noise from this many standard errors."""


@dataclass(frozen=True)
class Ratings:
    """One generation's fitness, by row.

    Attributes:
        mean: The mean fitness; NaN where the member has failed or has no samples.
        error: The standard error of `mean`; 0 where it is unknown.
        count: The number of samples behind `mean`.
        generation: Its number, from 1.
    """

    mean: np.ndarray
    error: np.ndarray
    count: np.ndarray
    generation: int = 1

    @classmethod
    def from_samples(cls, samples: Sequence[Sequence[float]], generation: int = 1) -> "Ratings":
        """Rate each member from its samples. One with a NaN or infinite sample has failed."""
        count = np.array([len(own) for own in samples])
        rated = [len(own) > 0 and bool(np.isfinite(own).all()) for own in samples]
        mean, squares, freedom = np.full(len(count), np.nan), np.zeros(len(count)), count * 0
        for row in np.flatnonzero(rated).tolist():
            mean[row] = np.mean(samples[row])
            squares[row] = np.square(np.subtract(samples[row], mean[row])).sum()
            freedom[row] = count[row] - 1
        # A variance from few episodes is unreliable, so it is shrunk towards the pooled one.
        pooled = squares.sum() / max(freedom.sum(), 1)
        variance = (squares + 2 * pooled) / (freedom + 2)
        return cls(mean, np.sqrt(variance / np.maximum(count, 1)), count, generation)

    def __len__(self) -> int:
        return len(self.mean)

    def failed(self, row: int) -> bool:
        """Whether the member has diverged, or its fitness was not finite."""
        return bool(self.count[row] and math.isnan(self.mean[row]))

    @property
    def order(self) -> list[int]:
        """The rows from best to worst: rated members, then unrated ones, then failed ones."""
        means = np.nan_to_num(self.mean, nan=-np.inf)
        return sorted(range(len(self)), key=lambda row: (self.failed(row), -means[row]))

    @property
    def noise_share(self) -> float:
        """How much of the variance between the means their errors explain; 1 if that is unknown."""
        known = np.isfinite(self.mean) & (self.count > 1)
        spread = self.mean[known].var(ddof=1) if known.sum() > 1 else 0
        return min(float(np.square(self.error[known]).mean() / spread), 1.0) if spread else 1.0

    def beats(self, row: int, other: int, margin: float = 0.0) -> bool:
        """Whether `row` leads `other` by more than `margin` standard errors of their difference."""
        if math.isnan(self.mean[row]):
            return False
        noise = math.hypot(self.error[row], self.error[other])
        return self.failed(other) or bool(self.mean[row] - self.mean[other] > margin * noise)
