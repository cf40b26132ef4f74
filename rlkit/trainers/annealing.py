"""Learning-rate schedules."""

import math
from collections.abc import Callable

from tensordict import TensorDictBase

from rlkit.errors import UsageError, suggest
from rlkit.population.ranges import FRACTION, NON_NEGATIVE
from rlkit.trainers.trainer import Trainer

SHAPES: dict[str, Callable[[float, float], float]] = {
    "linear": lambda progress, end: 1 + (end - 1) * progress,
    "cosine": lambda progress, end: end + (1 - end) * (1 + math.cos(math.pi * progress)) / 2,
    "exponential": lambda progress, end: end**progress,
}


class AnnealLR:
    """Scales every optimiser's learning rates, from 1 at the start to `end` at the budget.

    At the progress p, the factor is `1 + (end - 1) p` if linear, `end ** p` if exponential, and
    `end + (1 - end) (1 + cos(pi p)) / 2` for the cosine. A higher budget stretches the schedule.

    Args:
        end: The last factor.
        shape: "linear", "cosine" or "exponential". Or, in place of that and `end`, a function
            from the progress, 0 to 1, to the factor.
        warmup: The share of the budget in which the factor rises from 0 to the shape's first
            value. The shape is spread over the rest.
    """

    def __init__(
        self,
        end: float = 0.0,
        *,
        shape: str | Callable[[float], float] = "linear",
        warmup: float = 0.0,
    ) -> None:
        NON_NEGATIVE.check("The final learning rate scale", end)
        FRACTION.check("The learning rate's warm-up", warmup)
        if not callable(shape) and shape not in tuple(SHAPES):
            raise UsageError(f"Unknown shape {shape!r}. {suggest(str(shape), SHAPES)}")
        if callable(shape) and end:
            raise UsageError("A shape that is a function decides the last factor: leave out end.")
        if shape == "exponential" and not end:
            raise UsageError("An exponential fall cannot reach 0: set end above it.")
        self.end, self.shape, self.warmup = end, shape, warmup
        self._factor(0.0)

    def register(self, trainer: Trainer) -> None:
        """Set the factor of `trainer`'s optimisers at each `batch_process`."""
        if not all(hasattr(optimizer, "lr_scale") for optimizer in trainer.optimizers):
            raise UsageError("AnnealLR needs optimisers with an lr_scale, such as rlkit's Adam.")
        self._trainer = trainer
        trainer.register_op("batch_process", self._scale)

    def _factor(self, progress: float) -> float:
        if not callable(self.shape):
            return SHAPES[self.shape](progress, self.end)
        factor = self.shape(progress)
        NON_NEGATIVE.check(f"The learning rate's factor at progress {progress:g}", factor)
        return float(factor)

    def _scale(self, batch: TensorDictBase) -> None:
        trainer, warmup = self._trainer, self.warmup
        budget = max(trainer.total_frames - trainer.reserved_frames, 1)
        # Decay uses the batch's first frame and warm-up its last, so that no batch gets 0.
        progress = min((trainer.collected_frames - trainer.loop.batch_frames) / budget, 1)
        if progress < warmup or warmup == 1:
            factor = self._factor(0.0) * min(trainer.collected_frames / budget / warmup, 1)
        else:
            factor = self._factor((progress - warmup) / (1 - warmup))
        for optimizer in trainer.optimizers:
            optimizer.lr_scale = factor
