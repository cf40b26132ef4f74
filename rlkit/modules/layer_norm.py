"""The MLP with layer norm: its plain module, its batched pass, and its mutations."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from rlkit.errors import UsageError
from rlkit.modules.activations import FUNCTIONS
from rlkit.modules.fused_mlp import FusedMLP, layout_of
from rlkit.modules.mlp import MLP, MLPSpec
from rlkit.modules.specs import Carry, Weights
from rlkit.modules.stacked import BoundPass, StackedPass
from rlkit.population.ranges import extremes_of
from rlkit.population.tuned import Searchable, searchable

EPSILON = 1e-5


@dataclass(frozen=True)
class LayerNormSpec(MLPSpec, stored_as="rlkit.LayerNormSpec"):
    """An `MLPSpec` with layer norm before each activation. The norm has no gain or offset.

    The last `skips` hidden layers are residual and have no norm, so that a network can grow deeper
    without changing its outputs. Growing wider changes them a little: new units are copies of old
    ones, which keeps about the mean and variance that the norm goes by.

    Ba et al. (2016), "Layer Normalization".
    """

    # Declared again, since mypy sees an inherited `Searchable` field only as what it may be set to.
    depth: Searchable[int] = searchable(2)
    width: Searchable[int] = searchable(64)
    activation: Searchable[str] = searchable("relu")

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(extremes_of(self.width)) < 2:
            raise UsageError("Layer norm needs a width of 2 or more: it erases a single unit.")

    def __str__(self) -> str:
        return f"{super().__str__()} layer norm"

    def build(self, inputs: int, outputs: int) -> nn.Module:
        return LayerNormMLP(self, inputs, outputs)

    def stacked_pass(self) -> type[StackedPass[Any]]:
        # A subclass may build another module, which this pass would silently ignore.
        return LayerNormPass if type(self) is LayerNormSpec else super().stacked_pass()

    def changed(self, **fields: Any) -> Self:
        fields.setdefault(
            "skips", max(self.skips + fields.get("depth", self.depth) - self.depth, 0)
        )
        return replace(self, **fields)

    def carry(self, new: Self, old: Weights, fresh: Weights) -> dict[str, Carry]:
        plan, added = super().carry(new, old, fresh), new.width - self.width
        if added <= 0:
            return plan
        units = torch.cat([torch.arange(self.width), torch.arange(added) * self.width // added])
        for layer in range(new.depth - new.skips):
            for name in f"hidden.{layer}.weight", f"hidden.{layer}.bias":
                if (own := plan[name]).source is not None:
                    # The copies' outputs have zero weights, which is what sets them apart.
                    plan[name] = Carry(own.initial * 0, own.source, (units, *own.picks[1:]))
        return plan

    def _layer(self, index: int, x: Tensor, linear: Tensor) -> Tensor:
        """A hidden layer's output, from its input and the linear map of that."""
        activation = FUNCTIONS[self.activation]
        if self._is_skip(index):
            return x + activation(linear)
        return activation(torch.layer_norm(linear, (self.width,), eps=EPSILON))


class LayerNormMLP(MLP):
    """One agent's MLP with layer norm, as a plain module."""

    spec: LayerNormSpec

    def forward(self, x: Tensor) -> Tensor:
        for index, layer in enumerate(self.hidden):
            x = self.spec._layer(index, x, layer(x))
        return self.head(x)


class LayerNormPass(StackedPass[LayerNormSpec]):
    """Runs all the members that have the same `LayerNormSpec`, by the kernels if it may."""

    def forward(self, weights: Weights, x: Tensor) -> Tensor:
        def linear(name: str, x: Tensor) -> Tensor:
            return torch.baddbmm(weights[f"{name}.bias"][:, None], x, weights[f"{name}.weight"].mT)

        spec = self.specs[0]
        for index in range(spec.depth):
            x = spec._layer(index, x, linear(f"hidden.{index}", x))
        return linear("head", x)

    def bind(self, flat: Tensor) -> BoundPass:
        if not self.fused:
            return super().bind(flat)
        flat = (flat.detach() if flat.requires_grad else flat).contiguous()
        return FusedMLP(self.layout, flat, partial(super().bind, flat)).run

    @cached_property
    def layout(self) -> np.ndarray:
        return layout_of(self.specs, self.shapes, self.bf16, layer_norm=True)
