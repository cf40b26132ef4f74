"""A budget in seconds, kept by estimating how many frames will fit into it."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic
from typing import Any

from rlkit.population.ranges import POSITIVE
from rlkit.trainers.hook_host import follow_progress
from rlkit.trainers.ordering import move_first
from rlkit.trainers.trainer import Trainer

log = logging.getLogger(__name__)

# Imports take seconds, and a short run should still train.
MOST_START_UP_SHARE = 0.5
# Saving, the closing evaluation and the exit are slow where starting is: about a third as long.
WIND_DOWN_PER_START_UP, MOST_WIND_DOWN_SHARE = 1 / 3, 0.08
NOTABLY_EARLY = 0.9

_began: ContextVar[float | None] = ContextVar("began", default=None)


@contextmanager
def counting_from(moment: float | None = None) -> Iterator[None]:
    """In this block, a new run's seconds count from `moment`, or from now. The outermost holds."""
    moments = _began.get(), moment, monotonic()
    token = _began.set(next(each for each in moments if each is not None))
    try:
        yield
    finally:
        _began.reset(token)


class TimeBudget:
    """Fits a run into `seconds`, with all that is spread over its budget.

    After each batch it sets `total_frames` so that the share of the frames that is spent equals
    the share of the time. Learning-rate schedules, generations, narrowing and the play-off thereby
    follow the clock. The `total_frames` that the trainer was built with stays as an upper limit.

    Args:
        seconds: Of wall-clock time. They add up over resumes.

    Attributes:
        seconds: As given. Raise it, and `train()` goes on.
        elapsed: How many have been spent.
    """

    name = "time_budget"

    def __init__(self, seconds: float) -> None:
        POSITIVE.check("seconds", seconds)
        self.seconds, self.elapsed = seconds, 0.0
        self._start_up = 0.0
        # In the last batch the budget stops growing, or ever shorter batches would follow.
        self._is_closing = False

    def register(self, trainer: Trainer) -> None:
        """Keep `trainer` to the time."""
        self._trainer, self._limit = trainer, trainer.total_frames
        self._planned_for = [self.seconds, self._limit]
        trainer.register_module(self.name, self)
        trainer.register_op("setup", self._start)
        move_first(trainer.register_op("post_steps", self._after_updates))
        trainer.register_op("finish", self._finish)

    def _start(self) -> None:
        self._since, self._is_first_batch = monotonic(), True
        if not self._trainer.collected_frames:
            began = _began.get()
            waited = 0.0 if began is None else self._since - began
            self.elapsed = self._start_up = min(waited, MOST_START_UP_SHARE * self.seconds)
        elif self._planned_for != [self.seconds, self._limit]:
            self._is_closing = False
            self._estimate(0.0)
        self._planned_for = [self.seconds, self._limit]
        follow_progress(self._trainer)

    def _tick(self) -> float:
        before, self._since = self._since, monotonic()
        self.elapsed += self._since - before
        return self._since - before

    def _after_updates(self) -> None:
        lasted = self._tick()
        # An ending holds only until the budget is raised.
        if self._trainer.ending is None:
            # The first batch also waits for workers to start, so it says little of the next.
            self._estimate(0.0 if self._is_first_batch else lasted)
        self._is_first_batch = False

    def _estimate(self, batch_seconds: float) -> None:
        wind_down = min(
            WIND_DOWN_PER_START_UP * self._start_up, MOST_WIND_DOWN_SHARE * self.seconds
        )
        trainer, allowed = self._trainer, self.seconds - self._start_up - wind_down
        reserved = trainer.reserved_frames / trainer.total_frames
        spent = (self.elapsed - self._start_up) / allowed
        # What is reserved for the end is kept, even if training has overrun.
        share = min(max(spent, 1 / self._limit), 1 - reserved)
        most = trainer.total_frames if self._is_closing else self._limit
        total = min(math.ceil(trainer.collected_frames / share), most)
        self._is_closing |= (1 - reserved - spent) * allowed <= batch_seconds
        if total != trainer.total_frames:
            is_over = spent >= 1 - reserved
            left = max(total - trainer.collected_frames, 0)
            trainer.reserved_frames = left if is_over else int(reserved * total)
            trainer.total_frames = total

    def _finish(self) -> None:
        self._tick()
        trainer = self._trainer
        is_limited = trainer.total_frames == self._limit and trainer.ending is None
        if is_limited and self.elapsed < NOTABLY_EARLY * self.seconds:
            log.warning(
                f"The limit of {self._limit:,} frames ended the run after {self.elapsed:.0f} of "
                f"its {self.seconds:g} seconds."
            )

    def state_dict(self) -> dict[str, Any]:
        return {
            "elapsed": self.elapsed,
            "start_up": self._start_up,
            "is_closing": self._is_closing,
            "planned_for": self._planned_for,
            "frames": [self._trainer.total_frames, self._trainer.reserved_frames],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.elapsed, self._start_up = state["elapsed"], state["start_up"]
        self._is_closing, self._planned_for = state["is_closing"], list(state["planned_for"])
        self._trainer.total_frames, self._trainer.reserved_frames = state["frames"]
