"""The stacked pass of MLPs as one call of a compiled kernel, and its backward pass as another.

Each member's network runs at its own depth and width, so padding costs no time here.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlkit.errors import UsageError
from rlkit.kernels import compiled
from rlkit.modules.activations import ACTIVATIONS
from rlkit.modules.layout import Shapes
from rlkit.modules.stacked import BoundPass
from rlkit.torch_internals import direct_apply, is_intercepted

# The kernels have one thread. With more threads than this, torch is faster for wider layers.
MOST_THREADS, WIDEST_WITH_THREADS = 2, 128
NO_SECOND_DERIVATIVE = "Stacked MLPs have no second derivative: use a spec of your own."


class Stack(NamedTuple):
    """A block of MLPs, as the kernels take it. The planes are `[member, copy, parameter]`."""

    layout: np.ndarray
    members: np.ndarray
    weights: Tensor
    target: Tensor | None
    gradient: Tensor | None
    copies: int


def layout_of(specs: Sequence[Any], shapes: Shapes, bf16: bool, layer_norm: bool) -> np.ndarray:
    """A row for each MLP, with the first fields of the struct `Mlp` in `kernels/c/kernels.h`."""
    (width, inputs), (outputs,) = shapes["hidden.0.weight"], shapes["head.bias"]
    common = inputs, outputs, len(shapes) // 2 - 1, width, bf16, layer_norm
    codes = list(ACTIVATIONS)
    rows = [(s.depth, s.width, s.skips, codes.index(s.activation), *common) for s in specs]
    return np.array(rows, np.int64)


def threads_are_faster(width: int) -> bool:
    return width > WIDEST_WITH_THREADS and torch.get_num_threads() > MOST_THREADS


class FusedMLP:
    """The pass over the weights in `flat`. `eager` makes the one that torch runs."""

    def __init__(self, layout: np.ndarray, flat: Tensor, eager: Callable[[], BoundPass]) -> None:
        self.flat, self._make_eager = flat, eager
        self._layout = np.ascontiguousarray(layout[:: flat.shape[1]])
        self._members = np.arange(len(flat))
        self._networks, self._copies = len(layout), len(layout) // len(flat)
        self._inputs, self._outputs, _, self._width = layout[0, 4:8].tolist()

    @cached_property
    def _eager(self) -> BoundPass:
        return self._make_eager()

    def run(self, x: Tensor, parameter: Tensor | None) -> Tensor:
        """`[network, batch, inputs]` to outputs. The weights' gradient goes to `parameter`."""
        if is_intercepted():
            return self._make_eager()(x, parameter)  # A new one, since its views may be fakes.
        fits = x.dtype == torch.float32 and x.shape[::2] == (self._networks, self._inputs)
        # A pickled network may be loaded where there are no kernels.
        if not (fits and x.is_cpu and compiled) or threads_are_faster(self._width):
            return self._eager(x, parameter)
        if (parameter is not None or x.requires_grad) and torch.is_grad_enabled():
            return _apply_pass(x, parameter, self)
        return self.forward(x, None)

    def _arguments(self, count: int, gradient: Tensor | None = None) -> dict[str, Any]:
        stack = Stack(self._layout, self._members, self.flat, None, gradient, self._copies)
        return {"network": (stack,), "members": len(self._members), "count": count}

    def new_tapes(self, count: int) -> Tensor:
        """Room for what the backward pass needs to keep of `count` inputs per network."""
        return torch.empty(compiled.tape_floats(**self._arguments(count)))

    def forward(self, x: Tensor, tapes: Tensor | None) -> Tensor:
        count = x.shape[1]
        y = torch.empty(self._networks, count, self._outputs)
        compiled.forward(x=x.contiguous(), y=y, tapes=tapes, **self._arguments(count))
        return y

    def backward(
        self, grad: Tensor, tapes: Tensor, for_input: bool, for_weights: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        count = grad.shape[1]
        below = torch.empty(self._networks, count, self._inputs) if for_input else None
        flat = torch.empty_like(self.flat) if for_weights else None
        compiled.backward(
            tapes=tapes,
            dy=grad.contiguous(),
            dx=below,
            **self._arguments(count, flat),
        )
        return below, flat


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, parameter: Tensor | None, mlp: FusedMLP) -> Tensor:
        ctx.mlp, tapes = mlp, mlp.new_tapes(x.shape[1])
        ctx.save_for_backward(tapes)
        return mlp.forward(x, tapes)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise UsageError(NO_SECOND_DERIVATIVE)
        return *ctx.mlp.backward(grad, *ctx.saved_tensors, *ctx.needs_input_grad[:2]), None


_apply_pass = direct_apply(_Pass)
