"""Gives the gradient steps of dropped members to those that are left."""

from collections.abc import Callable

from rlkit.population import Tuned
from rlkit.trainers import Trainer

# What 8 members come to. With 8 times its updates, one agent diverges on some tasks.
MOST_FACTOR = 3.5


class UpdateBudget:
    """Keeps the sum of the members' update ratios as it began, while a population narrows.

    On a shared buffer every member sees all frames, so what a poor member wastes is computation.
    One agent with more updates per frame often learns far more from the same frames.
    No ratio rises above `MOST_FACTOR` times the first.

    Args:
        ratio: Each member's `updates_per_frame`, which begins alike for all.
        spared: Gives the id of a member that keeps its first ratio, such as the control, or None.
    """

    def __init__(self, ratio: Tuned[float], *, spared: Callable[[], int | None]) -> None:
        self._ratio, self._first, self._spared = ratio, ratio[0], spared

    def register(self, trainer: Trainer) -> None:
        """Register it after `Evolution`."""
        self._population = trainer.population
        trainer.register_op("post_steps", self._share_out)

    def _share_out(self) -> None:
        population = self._population
        if population.size == population.first_size:
            return
        spared = self._spared()
        heirs = [member for member in population if member.id != spared]
        factor = 1 + (population.first_size - population.size) / max(len(heirs), 1)
        ratio = self._first * min(factor, MOST_FACTOR)
        for member in heirs:
            if self._ratio[member.index] != ratio:
                member.set(self._ratio.name, ratio)
