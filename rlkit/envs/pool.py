"""Many copies of an environment stepped as one, with every result checked."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from rlkit.envs.checks import Checks, Step
from rlkit.envs.setups import Setup
from rlkit.envs.sources import Layouts
from rlkit.errors import UsageError

SEED_LIMIT = 2**31


class Pool(Checks, ABC):
    """Several copies of one environment, called env slots, that are stepped together.

    Each slot resets itself when its episode ends. Observations are laid out by an
    `ObservationLayout`, and actions by an `ActionLayout`.

    Attributes:
        observation: What each env slot should act on next.
        steps: Steps taken by each env slot since `reset`.
    """

    observation: np.ndarray

    def __init__(self, name: str, layouts: Layouts, size: int) -> None:
        super().__init__(name, layouts)
        self.size = size
        self._envs: list[Any] = []
        # One for each of `_envs`, from the first call of `adjust` on.
        self._setups: list[Setup] = []

    @property
    def resetting(self) -> np.ndarray:
        """Per env slot, whether its next step only resets it, and so ignores the action."""
        return np.zeros(self.size, bool)

    def other_entries(self) -> dict[tuple[str, ...], np.ndarray]:
        """By path, what else the latest step has for the batch, as `[slot, ...]` arrays."""
        return {}

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> None:
        """Start an episode in every slot. A slot's seed decides all its episodes from here on."""

    @abstractmethod
    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Step:
        """Step each slot. Slots that are not `live` may be skipped: ignore their results."""

    @abstractmethod
    def keep(self, slots: Sequence[int]) -> bool:
        """Keep only these slots. Returns False if their episodes were lost: then call `reset`."""

    @abstractmethod
    def close(self) -> None: ...

    def adjust(self, arguments: Sequence[dict[str, Any]], attributes: dict[str, Any]) -> np.ndarray:
        """Give each slot its own `arguments`, and set `attributes` in all.

        Returns a mask of the slots whose arguments have changed. They need a new episode, from
        `reset` or from `replay` without an attempt.
        """
        raise UsageError(f"The copies of {self.name} have no attributes to set.")

    def part(self, count: int) -> "Pool":
        """A pool over the first `count` copies, unadjusted, to `reset` and step but not to close.

        This pool keeps its record of their open episodes, which `replay` returns to.
        """
        raise NotImplementedError(f"{type(self).__name__} cannot lend its copies.")

    def replay(self, slots: np.ndarray, *, attempt: bool = True) -> np.ndarray | None:
        """Return to the open episodes in the masked `slots`, or else begin new ones there.

        Gives a mask of the slots whose episode was lost; or None if all were: then call `reset`.
        """
        return None

    def take_envs(self, fresh: Self) -> None:
        """Go on with the copies of `fresh`, after this pool's own were closed."""
        self._envs = fresh._envs
        for setup in self._setups:
            setup.forget_copy()

    def state_dict(self) -> dict[str, Any]:
        return {}

    def restore(self, state: dict[str, Any]) -> np.ndarray:
        """Return to the saved open episodes. Says per env slot whether that worked."""
        return np.zeros(self.size, bool)
