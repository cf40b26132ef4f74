"""Hooks that finish a run before its budget is spent."""

import math
import time
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from rlkit.collectors.episodes import KEPT
from rlkit.envs.measure import Measure, measure_of
from rlkit.envs.pool import SEED_LIMIT
from rlkit.errors import UsageError, figure
from rlkit.population.ranges import COUNT, NON_NEGATIVE, NUMBER, POSITIVE, Limits
from rlkit.trainers.ordering import move_last
from rlkit.trainers.run_return import evaluation_return, training_return
from rlkit.trainers.trainer import Trainer

EPISODES = Limits(2, KEPT, integer=True)
SCREENING_EPISODES = 5
EVALUATIONS_IN_A_RUN = 20
# After a failed evaluation, training gets this many frames for each that it took.
REST_PER_FRAME = 4


class _Stop:
    """Checks after each batch, and saves the attributes that `_kept` names."""

    name: ClassVar[str]
    _kept: ClassVar[tuple[str, ...]]

    def register(self, trainer: Trainer, name: str | None = None) -> None:
        """Check after each of `trainer`'s batches. `name` is its key in checkpoints."""
        self._trainer = trainer
        trainer.register_module(name or self.name, self)
        trainer.register_op("post_batch", self._after_batch)

    def _after_batch(self) -> None:
        if self._trainer.ending is None and self._trainer.frames_left:
            self._check()

    def _check(self) -> None:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._kept}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name in self._kept:
            setattr(self, name, state[name])


class StopAfter(_Stop):
    """Finishes the run after the batch that passes `frames`, or `seconds` of training.

    Learning-rate schedules still follow `total_frames`. The seconds add up over resumes, and the
    time between those is left out.
    """

    name = "stop_after"
    _kept = ("frames_passed", "elapsed")

    def __init__(self, *, frames: int | None = None, seconds: float | None = None) -> None:
        if frames is None and seconds is None:
            raise UsageError("StopAfter needs frames, seconds or both.")
        if frames is not None:
            COUNT.check("The frames to stop after", frames)
        if seconds is not None:
            POSITIVE.check("The seconds to stop after", seconds)
        self.frames, self.seconds = frames, seconds
        self.frames_passed, self.elapsed = False, 0.0

    def register(self, trainer: Trainer, name: str | None = None) -> None:
        super().register(trainer, name)
        trainer.register_op("setup", self._start_clock)

    def _start_clock(self) -> None:
        self._since = time.monotonic()

    def _check(self) -> None:
        trainer = self._trainer
        if self.seconds is not None:
            before, self._since = self._since, time.monotonic()
            self.elapsed += self._since - before
            if self.elapsed >= self.seconds:
                self.elapsed = 0.0
                trainer.request_finish(f"the limit of {self.seconds:g} seconds")
        if self.frames and not self.frames_passed and trainer.collected_frames >= self.frames:
            self.frames_passed = True
            trainer.request_finish(f"the limit of {self.frames:,} frames")


class _ReturnStop(_Stop):
    """Looks at the best member or, if `pooled`, at the mean of all that have not diverged.

    Its means and targets are in the terms of the run's measure, where a lower one may be better.
    """

    def __init__(self, episodes: int, pooled: bool) -> None:
        EPISODES.check("The episodes that a stop rests on", episodes)
        self.episodes, self.pooled = episodes, pooled

    @property
    def _measure(self) -> Measure:
        return measure_of(self._trainer.collector)

    def _meets(self, mean: float | None, target: float) -> bool:
        return mean is not None and self._measure.sign * (mean - target) >= 0

    def _training_return(self) -> float | None:
        score = training_return(self._trainer, self.episodes, self.pooled)
        return None if score is None else self._measure.value(score)

    def _evaluate(self, episodes: int) -> tuple[float, int]:
        seed = int(self._trainer.population.rng(self.name).integers(SEED_LIMIT))
        score, steps = evaluation_return(self._trainer, episodes, self.pooled, seed)
        return self._measure.value(score), steps

    def _named(self, mean: float) -> str:
        key = self._measure.key
        return f"{key} at {figure(mean)}" if key else f"a return of {figure(mean)}"


class StopOnReturn(_ReturnStop):
    """Finishes the run when the best member's deterministic policy averages `target`.

    That member is then the winner. It is evaluated when its training return reaches the target,
    every `every_frames`, and at the end. These episodes are outside the budget, and an evaluation
    that misses the target leaves training unchanged.

    During training, up to five screening episodes come first, and do not count towards the mean.
    After a miss of n steps, a high training return triggers no evaluation for 4n frames. Once the
    target is reached, it does not fire again in a run that goes on.

    Args:
        target: The mean return to reach. If the env was made with `maximize` or `minimize`, it is
            that number's mean, here and in the other stops.
        episodes: The fresh episodes that the mean is over.
        every_frames: The most frames between evaluations; by default a twentieth of the budget.
        pooled: Use the mean of all members, as suits independent agents.

    Attributes:
        reached_at: The frame at which the target was reached; None if it has not been.
        last_mean: The result of the latest evaluation.
    """

    name = "stop_on_return"
    _kept = ("reached_at", "last_mean", "tried_at", "rest")

    def __init__(
        self,
        target: float,
        *,
        episodes: int = 20,
        every_frames: int | None = None,
        pooled: bool = False,
    ) -> None:
        super().__init__(episodes, pooled)
        NUMBER.check("The return to stop on", target)
        if every_frames is not None:
            COUNT.check("every_frames", every_frames)
        self.target, self.every_frames = target, every_frames
        self.reached_at: int | None = None
        self.last_mean: float | None = None
        self.tried_at = self.rest = 0

    def register(self, trainer: Trainer, name: str | None = None) -> None:
        super().register(trainer, name)
        # Last, so that it is the winner that is evaluated.
        last = trainer.register_op("finish", self._evaluate_winner)
        trainer.register_op("setup", move_last, handle=last)

    def _check(self) -> None:
        trainer, population = self._trainer, self._trainer.population
        if self.reached_at is not None or not trainer.optim_steps or not self._is_due():
            return
        # A few episodes rule out most policies cheaply. They do not count in the final mean.
        self.last_mean, steps = self._evaluate(min(SCREENING_EPISODES, self.episodes))
        if self._meets(self.last_mean, self.target):
            steps += self._confirm()
        self.tried_at, self.rest = trainer.collected_frames, REST_PER_FRAME * steps
        if self.reached_at is not None:
            if not self.pooled:
                is_winner = np.arange(population.size) == population.best().index
                population.scores = np.where(
                    is_winner, self._measure.sign * self.last_mean, math.nan
                )
            reason = f"{self._named(self.last_mean)} over {self.episodes} episodes"
            trainer.request_finish(reason, rated=not self.pooled)

    def _is_due(self) -> bool:
        waited = self._trainer.collected_frames - self.tried_at
        if waited >= (self.every_frames or self._trainer.total_frames / EVALUATIONS_IN_A_RUN):
            return True
        recent = self._training_return() if waited >= self.rest else None
        return self._meets(recent, self.target)

    def _confirm(self) -> int:
        self.last_mean, steps = self._evaluate(self.episodes)
        if self._meets(self.last_mean, self.target):
            self.reached_at = self._trainer.collected_frames
        return steps

    def _evaluate_winner(self) -> None:
        if self.reached_at is None:
            self._confirm()


class StopOnPlateau(_ReturnStop):
    """Finishes the run when the training return has set no record for `frames`.

    The count begins when updates have, and there are `episodes` to average.

    Args:
        frames: How long to wait, over all members.
        margin: How far a mean must pass the record to be a new one.
        episodes: The latest training episodes that a mean is over.
        pooled: Use the mean of all members, not the best one.
    """

    name = "stop_on_plateau"
    _kept = ("record", "set_at")

    def __init__(
        self, frames: int, *, margin: float = 0.0, episodes: int = 20, pooled: bool = False
    ) -> None:
        super().__init__(episodes, pooled)
        COUNT.check("The plateau's frames", frames)
        NON_NEGATIVE.check("The plateau's margin", margin)
        self.frames, self.margin = frames, margin
        self.record: float | None = None
        self.set_at = 0

    def _check(self) -> None:
        trainer, recent = self._trainer, self._training_return()
        if recent is None or not trainer.optim_steps:
            return
        if self.record is None or self._measure.sign * (recent - self.record) > self.margin:
            self.record, self.set_at = recent, trainer.collected_frames
        elif trainer.collected_frames - self.set_at >= self.frames:
            reason = f"a plateau: no gain on {self._named(self.record)} in {self.frames:,} frames"
            trainer.request_finish(reason)
            self.record = None


class StopIfBelow(_ReturnStop):
    """Finishes the run at `frame`, unless the return has reached `target` by then.

    The target counts as reached if the mean of `episodes` training episodes met it at any time, or
    if an evaluation at `frame` meets it.
    """

    name = "stop_if_below"
    _kept = ("settled",)

    def __init__(
        self, target: float, *, frame: int, episodes: int = 20, pooled: bool = False
    ) -> None:
        super().__init__(episodes, pooled)
        NUMBER.check("The return to reach", target)
        COUNT.check("The frame to reach it by", frame)
        self.target, self.frame, self.settled = target, frame, False

    def _check(self) -> None:
        if self.settled:
            return
        if self._meets(self._training_return(), self.target):
            self.settled = True
        elif self._trainer.collected_frames >= self.frame:
            self.settled = True
            if not self._meets(mean := self._evaluate(self.episodes)[0], self.target):
                self._trainer.request_finish(
                    f"a missed threshold: {figure(mean)}, not {self.target:g}, "
                    f"by frame {self.frame:,}"
                )
