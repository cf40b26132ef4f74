"""Builds a spec's plain module from a seed."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from rlkit.errors import UsageError
from rlkit.modules.draws import seeded
from rlkit.modules.specs import NetworkSpec
from rlkit.modules.traits import CPU


@contextmanager
def seeded_init(seed: int) -> Iterator[None]:
    """Modules built in here draw their weights from `seed`, and leave the global streams alone."""
    with seeded(seed, CPU), CPU:
        yield


def checked(spec: NetworkSpec, module: Any) -> nn.Module:
    """What `spec` has built, unless no network can be made of that."""
    if not isinstance(module, nn.Module):
        raise UsageError(f"{spec} must build a torch module, not {module!r:.80}.")
    parameters = list(module.parameters())
    if not parameters:
        raise UsageError(f"{spec} builds a module with no parameters, which cannot learn.")
    if any(map(nn.parameter.is_lazy, parameters)):
        raise UsageError(f"{spec} builds a lazy layer. Give each layer the size of its input.")
    return module


class ModuleBuilder:
    """Builds plain modules with one network's inputs and outputs."""

    def __init__(self, inputs: Any, outputs: int, device: torch.device) -> None:
        self._inputs, self._outputs, self._device = inputs, outputs, device
        self._shared: dict[NetworkSpec, nn.Module] = {}

    def build(self, spec: NetworkSpec, seed: int, gain: float | None = None) -> nn.Module:
        """A new module on the CPU. With a `gain` for the last one, linear layers are orthogonal."""
        with seeded_init(seed):
            module = checked(spec, spec.build(self._inputs, self._outputs))
            if gain is not None:
                layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
                for layer in layers:
                    nn.init.orthogonal_(layer.weight, gain if layer is layers[-1] else math.sqrt(2))
                    if layer.bias is not None:
                        nn.init.zeros_(layer.bias)
        return module.eval()

    def shared(self, spec: NetworkSpec) -> nn.Module:
        """The one module for `spec` on the device, to be called with any member's weights."""
        if (module := self._shared.get(spec)) is None:
            module = self._shared[spec] = self.build(spec, seed=0).to(self._device)
        return module
