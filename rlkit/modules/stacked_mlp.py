"""MLPs of different width, depth and activation as one pass of batched matrix products.

Narrow members are padded with zero weights. A padded unit then gives 0 and receives no gradient,
so it needs no mask. Members are sorted deepest first, so each layer runs on a leading slice.
The backward pass is written out: one autograd node and in-place activations cost far less than
a graph of small operators, and the gradient arrives as one flat tensor.
"""

from collections.abc import Hashable, Sequence
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from rlkit.errors import UsageError
from rlkit.modules.activations import ACTIVATIONS, Activation
from rlkit.modules.cpu_ops import affine_for, gradient_product
from rlkit.modules.fused_mlp import NO_SECOND_DERIVATIVE, FusedMLP, layout_of
from rlkit.modules.layout import Shapes, Weights, flat_sizes
from rlkit.modules.stacked import BoundPass, StackedPass
from rlkit.torch_internals import direct_apply
from rlkit.transfers import to_device

# The fixed cost of one more pass, in the time that this many weights take at a usual batch size.
PASS_COST = 12_000


class MLPFields(Protocol):
    """What the pass reads of an `MLPSpec`."""

    depth: int
    width: int
    activation: str
    skips: int


class LayerPlan(NamedTuple):
    """What one hidden layer does, apart from its weights."""

    networks: int
    """How many networks, counted from the first, are deep enough to have this layer."""
    runs: list[tuple[Activation, slice | None]]
    needs_input: bool
    skip: Tensor | None


class MLPPass(StackedPass[MLPFields]):
    """Groups MLPs by width, and runs each group as a `FusedMLP` or a `StackedMLP`."""

    @classmethod
    def key(cls, spec: MLPFields) -> Hashable:
        """None, because only `group` sorts the members as the pass needs them."""
        return None

    @classmethod
    def group(
        cls, specs: Sequence[MLPFields], inputs: Any, outputs: int, copies: int
    ) -> list[list[int]]:
        """Split by width wherever a further pass costs less than the padding that it saves."""
        widths = sorted({spec.width for spec in specs})
        best: list[tuple[int, list[list[int]]]] = [(0, [])]
        for end, width in enumerate(widths):
            options = []
            for start, (cost, groups) in enumerate(best[: end + 1]):
                group = [i for i, spec in enumerate(specs) if widths[start] <= spec.width <= width]
                per_unit = sum(inputs + outputs + width * (specs[i].depth - 1) for i in group)
                options.append((cost + PASS_COST + copies * width * per_unit, [*groups, group]))
            best.append(min(options))
        return [
            sorted(group, key=lambda i: (-specs[i].depth, specs[i].activation))
            for group in best[-1][1]
        ]

    @classmethod
    def pad(cls, shapes: Sequence[Shapes]) -> Shapes:
        """The shapes of an MLP as deep as the first member and as wide as the widest."""
        width = max(own["hidden.0.bias"][0] for own in shapes)
        padded = {name: (width,) * len(shape) for name, shape in shapes[0].items()}
        inputs, outputs = shapes[0]["hidden.0.weight"][1], shapes[0]["head.bias"][0]
        ends = {"hidden.0.weight": (width, inputs), "head.weight": (outputs, width)}
        return padded | ends | {"head.bias": (outputs,)}

    def bind(self, flat: Tensor) -> BoundPass:
        if not self.fused:
            return self._bind_eager(flat)
        flat = (flat.detach() if flat.requires_grad else flat).contiguous()
        return FusedMLP(self.layout, flat, partial(self._bind_eager, flat)).run

    def _bind_eager(self, flat: Tensor) -> BoundPass:
        return self.on(flat).run

    @cached_property
    def layout(self) -> np.ndarray:
        return layout_of(self.specs, self.shapes, self.bf16, layer_norm=False)

    def on(self, flat: Tensor) -> "StackedMLP":
        flat = (flat.detach() if flat.requires_grad else flat).contiguous()
        return StackedMLP(self._split(flat), flat.shape, self._plans, self._unused)

    @cached_property
    def _plans(self) -> list[LayerPlan]:
        plans = []
        for index in range(self.specs[0].depth):
            reaching = [spec for spec in self.specs if spec.depth > index]
            runs = _activation_runs(reaching)
            needs_input = any(activation.needs_input for activation, _ in runs)
            skips = [float(index >= spec.depth - spec.skips) for spec in reaching]
            skip = (
                to_device(torch.tensor(skips), self.device).view(-1, 1, 1) if any(skips) else None
            )
            plans.append(LayerPlan(len(reaching), runs, needs_input, skip))
        return plans

    @cached_property
    def _unused(self) -> Tensor:
        """The gradient of the unused entries at the end of each network's flat weights."""
        return torch.zeros(len(self.specs), flat_sizes(self.shapes)[-1], device=self.device)


class Layer(NamedTuple):
    """One layer of the first `len(weight)` networks."""

    weight: Tensor
    transposed: Tensor
    bias: Tensor
    runs: list[tuple[Activation, slice | None]]
    needs_input: bool
    skip: Tensor | None
    partial: bool
    """Whether some networks are too shallow to have it."""


class StackedMLP:
    """The forward and backward pass over one set of weights, which lie in a tensor of `shape`."""

    def __init__(
        self, views: Weights, shape: torch.Size, plans: list[LayerPlan], unused: Tensor
    ) -> None:
        self._shape, self._unused = shape, unused
        self._hidden = []
        for index, (networks, runs, needs_input, skip) in enumerate(plans):
            weight, bias = (views[f"hidden.{index}.{p}"][:networks] for p in ("weight", "bias"))
            is_partial = networks < plans[0].networks
            self._hidden.append(
                Layer(weight, weight.mT, bias[:, None], runs, needs_input, skip, is_partial)
            )
        weight, bias = views["head.weight"], views["head.bias"]
        self._head = Layer(weight, weight.mT, bias[:, None], [], False, None, False)
        self._affine = affine_for(weight.shape[-1], weight.device)

    def run(self, x: Tensor, parameter: Tensor | None) -> Tensor:
        """`[network, batch, inputs]` to outputs. The weights' gradient goes to `parameter`."""
        if (parameter is not None or x.requires_grad) and torch.is_grad_enabled():
            return _apply_pass(x, parameter, self)
        return self.forward(x, None)

    def forward(self, x: Tensor, saved: list[Tensor] | None) -> Tensor:
        for _, transposed, bias, runs, needs_input, skip, is_partial in self._hidden:
            inputs = x[: bias.shape[0]] if is_partial else x
            y = self._affine(bias, inputs, transposed)
            if saved is not None:
                saved += inputs, y, y.clone() if needs_input else y
            for activation, part in runs:
                activation.apply_(y if part is None else y[part])
            if skip is not None:
                y = torch.addcmul(y, skip, inputs)
            x = torch.cat([y, x[y.shape[0] :]]) if is_partial else y
        if saved is not None:
            saved.append(x)
        return torch.baddbmm(self._head.bias, x, self._head.transposed)

    def backward(
        self, grad: Tensor, saved: list[Tensor], for_input: bool, for_weights: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        grad = grad.contiguous()
        parts, last = [self._unused], saved.pop()
        if for_weights:
            parts += _weight_gradients(grad, last)
        grad = torch.bmm(grad, self._head.weight)
        for layer in reversed(self._hidden):
            before, after, inputs = saved.pop(), saved.pop(), saved.pop()
            own = grad[: inputs.shape[0]] if layer.partial else grad
            bypass = None if layer.skip is None else own * layer.skip
            for activation, part in layer.runs:
                at = before if activation.needs_input else after
                activation.backward_(*((own, at) if part is None else (own[part], at[part])))
            if for_weights and layer.partial:
                rows = (0, 0, 0, grad.shape[0] - own.shape[0])
                parts += (torch.constant_pad_nd(g, rows) for g in _weight_gradients(own, inputs))
            elif for_weights:
                parts += _weight_gradients(own, inputs)
            if saved or for_input:
                below = gradient_product(own, layer.weight)
                if bypass is not None:
                    below += bypass
                if layer.partial:
                    own.copy_(below)
                else:
                    grad = below
        flat = torch.cat(parts[::-1], 1).view(*self._shape) if for_weights else None
        return grad if for_input else None, flat


def _weight_gradients(grad: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Of a layer's bias, then of its weight, each as `[network, values]`."""
    return grad.sum(1), gradient_product(grad.mT, inputs).flatten(1)


def _activation_runs(specs: list[MLPFields]) -> list[tuple[Activation, slice | None]]:
    runs: list[tuple[Activation, slice | None]] = []
    start = 0
    for name, run in groupby(spec.activation for spec in specs):
        count = len(list(run))
        runs.append(
            (ACTIVATIONS[name], None if count == len(specs) else slice(start, start + count))
        )
        start += count
    return runs


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, parameter: Tensor | None, mlp: StackedMLP) -> Tensor:
        saved: list[Tensor] = []
        output = mlp.forward(x, saved)
        ctx.mlp = mlp
        ctx.save_for_backward(*saved)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise UsageError(NO_SECOND_DERIVATIVE)
        return *ctx.mlp.backward(grad, list(ctx.saved_tensors), *ctx.needs_input_grad[:2]), None


# `Function.apply` first looks for functorch transforms, at a third of the cost of a small pass.
_apply_pass = direct_apply(_Pass)
