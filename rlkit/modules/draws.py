"""The random numbers of a user's module, drawn for each member from a stream of its own."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from rlkit.transfers import to_device

# NumPy's global generator takes no higher seed.
GLOBAL_SEED_LIMIT = 2**32


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's, NumPy's and Python's global generators, and put them back afterwards."""
    accelerators = [] if device.type == "cpu" else [device]
    kind = device.type if accelerators else "cuda"
    numpy_state, python_state = np.random.get_state(), random.getstate()
    with torch.random.fork_rng(accelerators, device_type=kind):
        torch.default_generator.manual_seed(seed)
        if accelerators:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        np.random.seed(seed % GLOBAL_SEED_LIMIT)
        random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)


class Masks:
    """The dropout masks of one pass. Each network's follow from its seed alone."""

    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        self._device = device
        self._source = device if device.type == "cuda" else torch.device("cpu")
        # Not the seed itself, which the global generators may get in the same pass.
        self._generators = [torch.Generator(self._source).manual_seed(seed + 1) for seed in seeds]

    def draw(self, shape: Sequence[int], p: float) -> Tensor:
        """`[network, *shape]` factors: 0 with the chance `p`, and otherwise 1 / (1 - p)."""
        noise = torch.empty(len(self._generators), *shape, device=self._source)
        for generator, row in zip(self._generators, noise.unbind(), strict=True):
            row.uniform_(generator=generator)
        return to_device(noise, self._device).ge_(p).mul_(1 / (1 - p) if p < 1 else 0)


class MemberDropout(TorchFunctionMode):
    """In this block, dropout uses the masks of one network.

    Args:
        masks: Those of all networks in the pass.
        index: Under `vmap`, the network's number as `[1]`. None if the pass has only one.
    """

    def __init__(self, masks: Masks, index: Tensor | None = None) -> None:
        super().__init__()
        self._masks, self._index = masks, index
        self.has_drawn = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (self._dropout if func is functional.dropout else func)(*args, **kwargs or {})

    def _dropout(self, x: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
        if not (training and 0 < p <= 1):
            return functional.dropout(x, p, training, inplace)
        self.has_drawn = True
        masks = self._masks.draw(x.shape, p).to(x.dtype)
        mask = (masks if self._index is None else masks.index_select(0, self._index))[0]
        return x.mul_(mask) if inplace else x * mask
