"""When the next checkpoint is due."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

LEAST_SECONDS = 30.0
# Training goes on for this many times as long as the last save took, which makes saves 2%.
PATIENCE = 50


class Cadence:
    """At each multiple of `every_frames`, or without that by the clock.

    Attributes:
        seconds: The time spent on checkpoints so far.
        count: How many were saved or loaded in that time.
    """

    def __init__(self, every_frames: int | None, clock: Callable[[], float] = monotonic) -> None:
        self.seconds, self.count = 0.0, 0
        self._every_frames, self._clock = every_frames, clock
        self._due_at = clock() + LEAST_SECONDS

    def is_due(self, frames: int, saved_frames: int) -> bool:
        if self._every_frames is None:
            return self._clock() >= self._due_at
        return frames // self._every_frames > saved_frames // self._every_frames

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Around a save, or a load, which is the best guess at the cost of the next save."""
        start = self._clock()
        yield
        end = self._clock()
        self.seconds += end - start
        self.count += 1
        self._due_at = end + max(LEAST_SECONDS, PATIENCE * (end - start))
