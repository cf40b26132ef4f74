"""Noticing an env that draws from the global random generators, which no seed of a run reaches."""

import logging
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

log = logging.getLogger(__name__)


def global_states(*, with_torch: bool = True) -> dict[str, Any]:
    """For each of the host's global generators, what changes when it is drawn from."""
    numpy: Any = np.random.get_state()
    keys = repr(numpy) if isinstance(numpy, dict) else (numpy[1].tobytes(), *numpy[2:])
    states: dict[str, Any] = {"np.random": keys, "Python's random": random.getstate()}
    if with_torch:
        states["torch's random generator"] = torch.get_rng_state().numpy().tobytes()
    return states


class GlobalDraws:
    """Warns once if a global generator moves inside a `watch` block.

    Args:
        name: The env's.
        is_on: False for an env that is known to draw from its own generator.
        with_torch: False if a user's policy, which may draw from torch's, runs in the block too.
    """

    def __init__(self, name: str, *, is_on: bool = True, with_torch: bool = True) -> None:
        self._name, self._is_on, self._with_torch = name, is_on, with_torch

    @contextmanager
    def watch(self) -> Iterator[None]:
        before = global_states(with_torch=self._with_torch) if self._is_on else None
        yield
        if before is not None and (after := global_states(with_torch=self._with_torch)) != before:
            self._is_on = False
            used = " and ".join(name for name in before if before[name] != after[name])
            log.warning(
                f"{self._name} draws from {used}, which is global and which --seed does not set, "
                "so results may not repeat. Draw from self.np_random, after "
                "super().reset(seed=seed)."
            )
