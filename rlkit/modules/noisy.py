"""Networks whose linear layers have learned, factorised noise (Fortunato et al., 2018)."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.errors import UsageError
from rlkit.modules.layout import Shapes, Weights
from rlkit.modules.moves import move
from rlkit.modules.network import Network
from rlkit.modules.specs import Carry, NetworkSpec
from rlkit.modules.stacked import BoundPass, StackedPass
from rlkit.modules.weights import ONLINE, TARGET, Block, Entry, Fill
from rlkit.population import Population, Tunable
from rlkit.population.ranges import NON_NEGATIVE
from rlkit.transfers import to_device

MEAN, SCALE = 0, 1


class NoisyNetwork(Network):
    """A network whose linear layers add learned noise to their weights.

        weight[i, j] = mean[i, j] + scale[i, j] f(e[i]) f(e[j]),  f(x) = sign(x) sqrt(|x|)

    Each output i and each input j has its own standard normal e. Means and scales are stored as two
    copies of one network, so that targets, optimisers, clones and saved runs treat them alike.
    Without noise, the weights are the means.

    Args:
        noise_init: A layer's first scales, times the square root of its number of inputs.
    """

    def __init__(
        self,
        population: Population,
        spec: Tunable[NetworkSpec],
        inputs: int,
        outputs: int,
        *,
        name: str = "network",
        noise_init: float = 0.5,
    ) -> None:
        NON_NEGATIVE.check("noise_init", noise_init)
        super().__init__(population, spec, inputs, outputs, name=name, copies=2)
        for member in range(population.size):
            entry = self._member_entry(member)
            if not (layers := _linear_layers(entry.shapes())):
                raise UsageError(f"{entry.spec} has no linear layer to make noisy.")
            for key, tensor in entry.planes[ONLINE].items():
                shape = layers.get(key.removesuffix("weight").removesuffix("bias"))
                tensor[SCALE] = 0 if shape is None else noise_init / shape[1] ** 0.5

    def draw(self, streams: Iterable[tuple[int, np.random.Generator]], passes: int) -> Tensor:
        """`[member, pass, factor]` noise, from each given member's stream; zero for the others."""
        noise = np.zeros((len(self._factors), passes, max(self._factors)), np.float32)
        for member, generator in streams:
            count = self._factors[member]
            noise[member, :, :count] = generator.standard_normal((passes, count), np.float32)
        factors = np.copysign(np.sqrt(np.abs(noise)), noise)
        return to_device(factors, self.population.device)

    def forward(
        self,
        x: Tensor,
        *,
        target: bool = False,
        frozen: bool = False,
        subset: Tensor | None = None,
        training: bool | None = None,
        noise: Tensor | None = None,
    ) -> Tensor:
        """As `Network.forward`. `noise` is one pass of `draw`, and holds for all of `x`."""
        if subset is not None:
            raise UsageError("A noisy network is no ensemble, so it has no subset.")
        rows, parts = x.reshape(len(x), -1, x.shape[-1]), []
        learns = not (target or frozen) and torch.is_grad_enabled()
        plane = TARGET if target else ONLINE
        training = self._modes.is_training(learns and self.training, training)
        for block, layout in zip(self.blocks, self._layouts, strict=True):
            both = block.parameter if learns else block.planes[plane]
            flat, scales = both.chunk(2, 1)
            if noise is not None:
                flat = torch.addcmul(flat, scales, layout.spread(noise))
            own = rows if self._restore_order is None else rows.index_select(0, block.index)
            is_modal = block in self._modal
            with self._in_mode(block, plane, slice(1), training) if is_modal else nullcontext():
                parts.append(layout.run(flat, own))
        y = parts[0] if self._restore_order is None else torch.cat(parts)[self._restore_order]
        return y.view(*x.shape[:-1], self.outputs)

    def weight_groups(self, member: int) -> list[list[Tensor]]:
        return [[tensor[:SCALE] for tensor in group] for group in super().weight_groups(member)]

    def _lay_out(self, entries: list[Entry]) -> None:
        super()._lay_out(entries)
        layers = [_linear_layers(entry.shapes()) for entry in entries]
        self._factors = [sum(map(sum, own.values())) for own in layers]
        self._layouts = [_Layout(block, layers, self._pass(block, 1)) for block in self.blocks]

    def _reshape(self, member: int, spec: Any) -> None:
        """The means decide which units stay, and each scale goes where its mean goes."""
        old = self._member_entry(member)
        plan = self._carry_plan(old, spec, MEAN)
        planes = {
            plane: {
                name: _move_both(how, old.planes[plane], fill) for name, how in plan.weights.items()
            }
            for plane, fill in self.fills.items()
        }
        self._settle_as(member, Entry(spec, planes), [plan, plan])


def _move_both(carry: Carry, old: Weights, fill: Fill) -> Tensor:
    means, scales = ({name: both[copy] for name, both in old.items()} for copy in (MEAN, SCALE))
    # New units get the noise that their layer has learned. An added layer starts with none.
    level = 0.0 if carry.source is None else float(scales[carry.source].abs().mean())
    for_scales = carry._replace(initial=torch.full_like(carry.initial, level))
    return torch.stack([move(carry, means, fill), move(for_scales, scales, fill)])


def _linear_layers(shapes: Shapes) -> Shapes:
    """Each weight matrix's shape, by the prefix that it shares with its bias."""
    return {
        name.removesuffix("weight"): shape
        for name, shape in shapes.items()
        if name.endswith("weight") and len(shape) == 2
    }


class _Layout:
    """Maps the members' noise onto a block's padded weights, and runs the block.

    A member draws only for its own units, so its noise does not depend on the other members.
    Padding may read any draw, since its scales are zero.
    """

    def __init__(self, block: Block, layers: list[Shapes], stacked: StackedPass[Any]) -> None:
        self._block, self._layers = block, _linear_layers(block.shapes)
        self._sizes = [size for shape in self._layers.values() for size in shape]
        rows = []
        for member in block.members:
            start, row = 0, []
            for name, padded in self._layers.items():
                for own, size in zip(layers[member].get(name, (0, 0)), padded, strict=True):
                    row += [*range(start, start + own), *[0] * (size - own)]
                    start += own
            rows.append(row)
        self._places = torch.tensor(rows, dtype=torch.long, device=block.index.device)
        self._members = block.index[:, None]
        self._stacked = stacked
        self._scratch = torch.zeros_like(block.planes[ONLINE][:, :1]).contiguous()
        self._on_scratch: BoundPass | None = None

    def run(self, flat: Tensor, x: Tensor) -> Tensor:
        """The block's outputs with the weights `flat`, of shape `[member, 1, parameter]`."""
        if flat.requires_grad or x.requires_grad:
            # The backward pass reads these weights, so no later pass may overwrite them.
            return self._stacked.bind(flat)(x, flat if flat.requires_grad else None)
        if self._on_scratch is None:
            self._on_scratch = self._stacked.bind(self._scratch)
        self._scratch.copy_(flat)
        return self._on_scratch(x, None)

    def spread(self, noise: Tensor) -> Tensor:
        """From `[member, factor]` to each weight's noise, as `[member, 1, parameter]`."""
        factors = noise[self._members, self._places].split(self._sizes, 1)
        sides = dict(zip(self._layers, zip(factors[::2], factors[1::2], strict=True), strict=True))
        count, parts = len(self._places), []
        for name, shape in self._block.shapes.items():
            own = sides.get(name.removesuffix("weight").removesuffix("bias"))
            if own is None:
                parts.append(noise.new_zeros(count, *shape).view(count, -1))
            elif name.endswith("weight"):
                parts.append((own[0].unsqueeze(2) * own[1].unsqueeze(1)).flatten(1))
            else:
                parts.append(own[0])
        return torch.cat([*parts, noise.new_zeros(count, self._block.padding)], 1).unsqueeze(1)
