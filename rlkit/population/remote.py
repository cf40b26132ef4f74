"""What a population needs from other processes: workers that hold its members, or peers."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from torch import Tensor


class Remote(Protocol):
    """The workers in which the members train. The rows in this process are copies that go stale."""

    def fetch(self, members: Sequence[int], *, whole: bool) -> None:
        """Bring these rows up to date. Their replay buffers are included only if `whole`."""

    def written(self, member: int) -> None:
        """Take note that this row has been replaced in this process."""

    def changed(self, component: str, member: int, value: Any) -> None:
        """Take note that a tuned value is about to be set in this process."""

    def finite(self) -> np.ndarray:
        """As `Population.finite`."""


class Moments(Protocol):
    """Running statistics, whose tensors are changed in place."""

    @property
    def count(self) -> Tensor: ...

    @property
    def mean(self) -> Tensor: ...

    @property
    def variance(self) -> Tensor: ...


class Peers(Protocol):
    """Data-parallel learners of one agent. All must make the same calls, in the same order."""

    def average(self, gradients: Sequence[Tensor]) -> None:
        """Replace each gradient, in place, with its mean over the learners."""

    def highest(self, values: Tensor) -> Tensor:
        """Each entry's maximum over the learners."""

    def pooling(self, moments: Moments) -> AbstractContextManager[None]:
        """When the block ends, `moments` hold what it has added to them on every learner."""
