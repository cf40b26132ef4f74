"""A learning rate that falls over the run."""

from tensordict import TensorDictBase

from rlkit.errors import UsageError
from rlkit.population.ranges import NON_NEGATIVE
from rlkit.trainers.trainer import Trainer


class AnnealLR:
    """Scales every member's learning rate linearly, from 1 at the start to `end` at the budget."""

    def __init__(self, end: float = 0.0) -> None:
        NON_NEGATIVE.check("The final learning rate scale", end)
        self.end = end

    def register(self, trainer: Trainer) -> None:
        if not all(hasattr(optimizer, "lr_scale") for optimizer in trainer.optimizers):
            raise UsageError("AnnealLR needs optimisers with an lr_scale, such as rlkit's Adam.")
        self._trainer = trainer
        trainer.register_op("batch_process", self._scale)

    def _scale(self, batch: TensorDictBase) -> None:
        trainer = self._trainer
        # As of the batch's start, so that the last batch is still learned from.
        spent = trainer.collected_frames - batch.numel()
        progress = min(spent / max(trainer.total_frames - trainer.reserved_frames, 1), 1)
        for optimizer in trainer.optimizers:
            optimizer.lr_scale = 1 + (self.end - 1) * progress
