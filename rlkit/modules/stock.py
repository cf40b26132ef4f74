"""Whether modules do just what rlkit wrote, so that a compiled kernel may stand in for them."""

import inspect
from collections.abc import Mapping
from functools import cache, partial
from typing import Any, cast

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from rlkit.envs.normalizer import CLIP, MemberNormalizer
from rlkit.kernels import Unserved, why_uncompiled
from rlkit.modules.encoder import Encoder
from rlkit.modules.fused_mlp import Stack, threads_are_faster
from rlkit.modules.layer_norm import LayerNormPass
from rlkit.modules.network import Network
from rlkit.modules.stacked_mlp import MLPPass
from rlkit.modules.weights import ONLINE, TARGET
from rlkit.torch_internals import has_hooks, is_intercepted

STOCK = ("rlkit.", "torch.nn.modules.container")

Gradients = list[tuple[nn.Parameter, Tensor]]
"""Parameters, each with its gradient."""

Scaling = tuple[Tensor, Tensor, float]
"""What a kernel subtracts and divides by, per member or for all, and the size that it clips to."""

Scaled = tuple[Tensor, Scaling | None]


@cache
def _methods(kind: type) -> frozenset[str]:
    return frozenset(name for name, _ in inspect.getmembers(kind, inspect.isfunction))


def is_stock_callable(function: Any) -> bool:
    """Whether a callable is rlkit's own: a function, or a method of an object of rlkit's class."""
    if isinstance(function, partial):
        return is_stock_callable(function.func)
    if inspect.ismethod(function):
        return type(function.__self__).__module__.startswith(STOCK) and is_stock_callable(
            function.__func__
        )
    if not inspect.isfunction(function):
        return type(function).__module__.startswith(STOCK)
    # A wrapper takes over the `__module__` of what it wraps, but not the globals.
    home = function.__globals__.get("__name__", "")
    return str(function.__module__).startswith(STOCK) and home.startswith(("rlkit.", "torch."))


class _ClassWatch:
    """Notices a method that has been replaced on one of rlkit's classes, or on its bases."""

    def __init__(self, kind: type) -> None:
        self._live = [vars(base) for base in kind.__mro__ if base.__module__.startswith("rlkit.")]
        self._seen: list[Mapping[str, Any]] = []
        self._is_patched = False

    def is_patched(self) -> bool:
        if self._live != self._seen:
            self._seen = [dict(each) for each in self._live]
            values = (value for each in self._seen for value in each.values())
            functions = (getattr(value, "__func__", value) for value in values)
            self._is_patched = not all(map(is_stock_callable, filter(callable, functions)))
        return self._is_patched


_watch = cache(_ClassWatch)


def require_stock(root: nn.Module) -> None:
    """Raise `Unserved` unless it is rlkit's own modules, unchanged, with MLPs as its networks."""
    if is_intercepted():
        raise Unserved("torch is tracing operators, or autocast is on")
    for module in root.modules():
        kind: type = type(module)
        if not kind.__module__.startswith(STOCK):
            raise Unserved(f"{kind.__name__} is not one of rlkit's own modules")
        is_patched = _watch(kind).is_patched() or not _methods(kind).isdisjoint(vars(module))
        if is_patched or has_hooks(module):
            raise Unserved(f"a {kind.__name__} has a hook or a replaced method")
        if isinstance(module, Encoder) and module.learns:
            raise Unserved("the encoder has a CNN or a memory")
        if isinstance(module, Network):
            if reason := why_uncompiled(module.population):
                raise Unserved(reason)
            if kind is not Network:
                raise Unserved(f"{module.name} is a {kind.__name__}")


def is_raw(encoder: Encoder) -> bool:
    """Whether it only flattens a Box of floats, and applies `scaling_of` to it."""
    layout = encoder.env.observations
    is_box = layout.is_plain and isinstance(layout.space, Box) and layout.dtype == np.float32
    is_ours = type(encoder) is Encoder and type(encoder.env.normalizer) is MemberNormalizer
    return is_box and is_ours and not (encoder.learns or encoder.previous.size)


def scaling_of(encoder: Encoder) -> Scaling | None:
    applied = encoder.env.normalizer.applied()
    return None if applied is None else (*applied, CLIP)


def stacks(
    network: Network, gradients: Gradients | None = None, *, target: bool = False
) -> list[Stack]:
    """The network's blocks for a kernel. With `gradients`, it adds a tensor for each to fill."""
    result = []
    for block in network.blocks:
        stacked, online = network._pass(block, 1), block.planes[ONLINE]
        if type(stacked) not in (MLPPass, LayerNormPass):
            raise Unserved(f"{network.name} has a spec that is no MLPSpec or LayerNormSpec")
        if threads_are_faster(block.shapes["head.weight"][1]):
            raise Unserved("torch's threads are faster for so wide a network")
        gradient = None if gradients is None else new_gradient(block.parameter, gradients)
        targets = block.planes[TARGET] if target else None
        planes = online, targets, gradient
        layout = cast(MLPPass | LayerNormPass, stacked).layout
        result.append(Stack(layout, block.member_array, *planes, block.copies))
    return result


def new_gradient(parameter: nn.Parameter, gradients: Gradients) -> Tensor:
    """An empty gradient for `parameter`, which is added to `gradients`."""
    if not parameter.requires_grad:
        raise Unserved("some weights are frozen")
    gradients.append((parameter, gradient := torch.empty_like(parameter)))
    return gradient
