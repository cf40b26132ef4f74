"""Holds a trained policy still while new critics learn its values."""

import torch
from torch import Tensor

from rlkit.modules.weights import ONLINE, TARGET, find_weights
from rlkit.population import Population, RowTensors
from rlkit.trainers.ordering import move_first
from rlkit.trainers.trainer import Trainer

NAME = "critic_warm_up"


class CriticWarmUp:
    """Undoes each batch's changes to the policy, for the frames that `hold_policy` has set.

    An untrained critic's gradients would wreck a good policy. Undoing them, unlike skipping them,
    works with any loss and any update.

    Args:
        pooled: Count all members' frames, and not each one's own.
    """

    def __init__(self, *, pooled: bool) -> None:
        self._pooled = pooled
        self._held: list[tuple[Tensor, Tensor]] = []

    def register(self, trainer: Trainer) -> None:
        self._trainer = trainer
        # In the rows, so that it reaches workers and checkpoints with the members.
        self._left = RowTensors(trainer.population, NAME, frames=torch.tensor(0))
        trainer.register_op("pre_optim_steps", self._remember)
        move_first(trainer.register_op("post_steps", self._restore))

    def _remember(self) -> None:
        trainer, left = self._trainer, self._left["frames"]
        if left.max() > 0:
            left.sub_(trainer.loop.batch_frames // (1 if self._pooled else len(left)))
            blocks = [b for store in find_weights(trainer.collector.policy) for b in store.blocks]
            planes = [b.planes[name] for b in blocks for name in b.planes.keys() & {ONLINE, TARGET}]
            self._held = [(plane, plane.clone()) for plane in planes]

    def _restore(self) -> None:
        while self._held:
            plane, before = self._held.pop()
            plane.copy_(before)


def hold_policy(population: Population, frames: int) -> None:
    """Have the population's `CriticWarmUp` last for so many frames of learning."""
    for member in range(population.size):
        population.components[NAME].write_row(member, {"frames": frames})
