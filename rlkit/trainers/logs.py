"""Writing a run's metrics through a TorchRL logger."""

import math
from collections.abc import Iterator, Mapping
from numbers import Real
from statistics import fmean
from typing import Any, Protocol

from tensordict import TensorDictBase

from rlkit.trainers.trainer import Trainer

POINTS = 200
# The CSV logger holds a file open per series, and a process may hold only so many.
MOST_MEMBERS_APART = 32


class Logger(Protocol):
    def log_scalar(self, name: str, value: float, step: int | None = None) -> None: ...


class Log:
    """Writes the trainer's metrics after each batch, and adds returns and losses to them.

    A metric with a value per member becomes `NAME/member_ID` (for up to 32 members) and, if there
    are several, `NAME/mean` and `NAME/max`. The step is `collected_frames`.

    Args:
        logger: Such as TorchRL's `CSVLogger` or `TensorboardLogger`.
        every_frames: How often to add returns and losses. By default, 200 times in a run.
    """

    def __init__(self, logger: Logger, *, every_frames: int | None = None) -> None:
        self.logger = logger
        self._every_frames = every_frames

    def register(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._apart = trainer.population.size <= MOST_MEMBERS_APART
        self._summarised = trainer.population.size > 1
        period = self._every_frames or max(trainer.total_frames // POINTS, 1)
        trainer.register_op("pre_steps_log", self._returns, every_frames=period)
        trainer.register_op("post_optim_complete_log", self._losses, every_frames=period)
        trainer.register_op("post_batch", self._write)

    def _returns(self, batch: TensorDictBase) -> dict[str, Any]:
        return {"return": self._trainer.collector.episodes.recent_means()}

    def _losses(self, optim_steps: int, average_losses: TensorDictBase) -> TensorDictBase:
        return average_losses

    def _write(self) -> None:
        for name, value in self._series(self._trainer.metrics):
            self.logger.log_scalar(name, value, step=self._trainer.collected_frames)

    def _series(self, metrics: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
        for name, value in metrics.items():
            if isinstance(value, Real):
                yield name, float(value)
            elif isinstance(value, dict):
                known = {
                    m: v for m, v in value.items() if isinstance(v, Real) and not math.isnan(v)
                }
                if self._apart:
                    yield from ((f"{name}/member_{m}", float(v)) for m, v in known.items())
                if self._summarised and known:
                    yield f"{name}/mean", fmean(map(float, known.values()))
                    yield f"{name}/max", max(map(float, known.values()))
