"""A progress bar."""

import math
import sys
from typing import Any

from tqdm import tqdm

from rlkit.envs.measure import measure_of
from rlkit.errors import figure
from rlkit.trainers.hook_host import is_timed
from rlkit.trainers.trainer import Trainer


class ProgressBar:
    """Shows the frames spent and the best recent training return that any member has had.

    If the run goes by a number in `info`, that takes the return's place.
    """

    def __init__(self) -> None:
        self._best: float | None = None
        self._bar: Any = None

    def register(self, trainer: Trainer) -> None:
        """Show the bar on stderr while `trainer` trains."""
        self._trainer = trainer
        trainer.register_op("setup", self._open)
        trainer.register_op("post_batch", self._advance)
        trainer.register_op("shutdown", self._close)

    def _open(self) -> None:
        self._bar = tqdm(
            total=None if is_timed(self._trainer) else self._trainer.total_frames,
            initial=self._trainer.collected_frames,
            unit=" frames",
            unit_scale=True,
            mininterval=0.2 if sys.stderr.isatty() else 10,
        )

    def _advance(self) -> None:
        measure, episodes = measure_of(self._trainer.collector), self._trainer.collector.episodes
        scores = episodes.recent_scores() if measure.key else episodes.recent_means()
        for value in scores.tolist():
            if not math.isnan(value) and (self._best is None or value > self._best):
                self._best = value
                shown = figure(measure.value(value))
                self._bar.set_postfix_str(f"best {measure.name} {shown}", refresh=False)
        self._catch_up()

    def _catch_up(self) -> None:
        trainer, frames = self._trainer, self._trainer.collected_frames
        # A finished run may be a step over its budget, or not have needed all that it reserved.
        if frames > trainer.total_frames or trainer.finished_frames >= trainer.total_frames:
            self._bar.total = frames
        elif is_timed(trainer):
            self._bar.total = trainer.total_frames
        self._bar.update(frames - self._bar.n)

    def _close(self) -> None:
        if self._bar is not None:
            self._catch_up()
            self._bar.close()
            self._bar = None
