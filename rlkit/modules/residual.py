"""The residual MLP with layer norm: its plain module, its batched pass, and its mutations."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from rlkit.errors import UsageError
from rlkit.modules.activations import ACTIVATIONS, FUNCTIONS, check_activation
from rlkit.modules.specs import Carry, NetworkSpec, Weights, strongest
from rlkit.modules.stacked import StackedPass
from rlkit.population.ranges import COUNT, extremes_of
from rlkit.population.tuned import Searchable, searchable

# Added to the sum of squares, not to their mean, so that it counts the same at every width.
EPSILON = 1e-3


@dataclass(frozen=True)
class ResidualSpec(NetworkSpec):
    """A linear layer to `width` units, `depth` residual blocks, layer norm, and a linear layer.

    A block adds `down(activation(up(norm(x))))` to `x`, through `expansion * width` hidden units,
    as in SimBa. Each field may be a range.
    """

    depth: Searchable[int] = searchable(1)
    width: Searchable[int] = searchable(64)
    activation: Searchable[str] = searchable("relu")
    expansion: Searchable[int] = searchable(4)

    _ceilings: ClassVar[dict[str, str]] = {name: name for name in ("depth", "width", "expansion")}

    def __post_init__(self) -> None:
        COUNT.check("depth", self.depth)
        COUNT.check("width", self.width)
        COUNT.check("expansion", self.expansion)
        check_activation(self.activation)
        if min(extremes_of(self.width)) < 2:
            raise UsageError("A residual network needs a width of 2 or more: layer norm erases 1.")

    def __str__(self) -> str:
        return f"{self.depth} x {self.width} {self.activation} residual"

    def build(self, inputs: int, outputs: int) -> nn.Module:
        return ResidualMLP(self, inputs, outputs)

    def stacked_pass(self) -> type[StackedPass[Any]]:
        # A subclass may build another module, which this pass would silently ignore.
        return ResidualPass if type(self) is ResidualSpec else super().stacked_pass()

    def carry(self, new: Self, old: Weights, fresh: Weights) -> dict[str, Carry]:
        """Growing keeps the outputs the same. Shrinking drops the least useful blocks and units.

        A new block adds zero. A new unit holds the mean of the old ones, which layer norm turns
        into zero. That lowers the variance, so layer norm's gains are rescaled to make up for it.
        """
        blocks = sorted(range(self.depth), key=lambda i: -float(_uses(old, f"blocks.{i}").sum()))
        sources = [f"blocks.{index}" for index in sorted(blocks[: new.depth])]
        writers = ["embed", *(f"{source}.down" for source in sources)]
        fed = torch.cat([_affine(old, name) for name in writers], 1)
        spread = (fed - fed.mean(0)).square().sum(1) + 1e-30
        heard = old["head.weight"].square().sum(0) * old["norm.weight"].square()
        for source in sources:
            gain = old[f"{source}.norm.weight"]
            heard = heard + old[f"{source}.up.weight"].square().mean(0) * gain.square()
        units = strongest(spread * heard, new.width)
        scale = math.sqrt(float(spread[units].sum() / spread.sum()) * self.width / new.width)
        fill, plan = partial(_fill_with_mean, len(units)), {}

        def layer(name: str, source: str, picks: tuple[Tensor, ...], then: Any = None) -> None:
            for part, own in ("weight", picks), ("bias", picks[:1]):
                initial = fresh[f"{name}.{part}"]
                initial = initial * 0 if then else initial
                plan[f"{name}.{part}"] = Carry(initial, f"{source}.{part}", own, then)

        def norm(name: str, source: str) -> None:
            layer(name, source, (units,))
            plan[f"{name}.weight"] = plan[f"{name}.weight"]._replace(then=lambda w: w * scale)

        layer("embed", "embed", (units,), fill)
        for index, source in enumerate(sources):
            hidden = strongest(_uses(old, source), new.expansion * new.width)
            norm(f"blocks.{index}.norm", f"{source}.norm")
            layer(f"blocks.{index}.up", f"{source}.up", (hidden, units))
            layer(f"blocks.{index}.down", f"{source}.down", (units, hidden), fill)
        norm("norm", "norm")
        layer("head", "head", (torch.arange(len(old["head.bias"])), units))
        return {
            name: plan.get(name) or Carry(initial * 0 if ".down." in name else initial)
            for name, initial in fresh.items()
        }


def _affine(weights: Weights, name: str) -> Tensor:
    return torch.cat([weights[f"{name}.weight"], weights[f"{name}.bias"][:, None]], 1)


def _uses(weights: Weights, block: str) -> Tensor:
    """For each of a block's hidden units, the norm of its inputs' weights times its outputs'."""
    return _affine(weights, f"{block}.up").norm(dim=1) * weights[f"{block}.down.weight"].norm(dim=0)


def _fill_with_mean(kept: int, rows: Tensor) -> Tensor:
    rows[kept:] = rows[:kept].mean(0)
    return rows


class ResidualPass(StackedPass[ResidualSpec]):
    """Runs all the members that have the same `ResidualSpec`."""

    def forward(self, weights: Weights, x: Tensor) -> Tensor:
        spec = self.specs[0]

        def linear(name: str, x: Tensor) -> Tensor:
            return torch.baddbmm(weights[f"{name}.bias"][:, None], x, weights[f"{name}.weight"].mT)

        def norm(name: str, x: Tensor) -> Tensor:
            x = torch.layer_norm(x, (spec.width,), eps=EPSILON / spec.width)
            bias, gain = weights[f"{name}.bias"], weights[f"{name}.weight"]
            return torch.addcmul(bias[:, None], x, gain[:, None])

        x, activation = linear("embed", x), FUNCTIONS[spec.activation]
        for name in map("blocks.{}".format, range(spec.depth)):
            hidden = activation(linear(f"{name}.up", norm(f"{name}.norm", x)))
            x = x + linear(f"{name}.down", hidden)
        return linear("head", norm("norm", x))


class ResidualBlock(nn.Module):
    def __init__(self, spec: ResidualSpec) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(spec.width, EPSILON / spec.width)
        self.up = nn.Linear(spec.width, spec.expansion * spec.width)
        self.activation = ACTIVATIONS[spec.activation].module()
        self.down = nn.Linear(spec.expansion * spec.width, spec.width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.down(self.activation(self.up(self.norm(x))))


class ResidualMLP(nn.Module):
    """One agent's residual MLP, as a plain module."""

    def __init__(self, spec: ResidualSpec, inputs: int, outputs: int) -> None:
        super().__init__()
        self.embed = nn.Linear(inputs, spec.width)
        self.blocks = nn.Sequential(*(ResidualBlock(spec) for _ in range(spec.depth)))
        self.norm = nn.LayerNorm(spec.width, EPSILON / spec.width)
        self.head = nn.Linear(spec.width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.norm(self.blocks(self.embed(x))))
