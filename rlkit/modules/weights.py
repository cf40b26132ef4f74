"""Storage for the members' weights, and for the targets and optimiser moments that go with them.

Each of these is kept in a plane: a flat parameter buffer of shape `[member, copy, parameter]`.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlkit.errors import UsageError
from rlkit.modules.layout import Shapes, Weights, corner, flat_sizes, largest, shapes_of, splitter
from rlkit.population import Population, Row, RowHolder
from rlkit.population.rows import copy_state
from rlkit.population.spec import decode_value, encode_value
from rlkit.torch_internals import UnmovableModule
from rlkit.transfers import to_device

ONLINE = "online"
TARGET = "target"

Fill = Literal["weights", "zero", "mean"]
"""What a plane gets where a mutation adds weights: their values, 0, or their layer's mean."""


class Entry(NamedTuple):
    """One member's spec and its tensors in each plane, without padding. Each is `[copy, ...]`.

    If its module has buffers that change, `buffers` holds them for the online and target planes.
    """

    spec: Any
    planes: dict[str, Weights]
    buffers: dict[str, Weights] = {}  # noqa: RUF012 (Never written to.)

    def shapes(self) -> Shapes:
        return shapes_of(self.planes[ONLINE])


class Block:
    """The planes of a group of members, each padded with zeros to the same shapes.

    A plane is one tensor, so an optimiser step or a target update treats a whole network as a
    single vector. Buffers have types of their own, so each is a tensor of `[member, copy, ...]`.
    """

    def __init__(
        self, members: list[int], entries: list[Entry], shapes: Shapes, device: torch.device
    ) -> None:
        self.assign(members, device)
        self.specs = [entry.spec for entry in entries]
        self.shapes = shapes
        self._own_shapes = [entry.shapes() for entry in entries]
        self.copies = len(next(iter(entries[0].planes[ONLINE].values())))
        self.split, sizes = splitter(shapes), flat_sizes(shapes)
        self.padding, size = sizes[-1], (len(members), self.copies, sum(sizes))
        self.planes: dict[str, Tensor] = {}
        self.rows: dict[str, tuple[Tensor, ...]] = {}
        self._own_buffers = [shapes_of(entry.buffers.get(ONLINE, {})) for entry in entries]
        self.buffers: dict[str, Weights] = {}
        if like := {
            name: each for e in entries for name, each in e.buffers.get(ONLINE, {}).items()
        }:
            self.buffers[ONLINE] = {
                name: torch.zeros(*size[:2], *shape, dtype=like[name].dtype, device=device)
                for name, shape in largest(self._own_buffers).items()
            }
        for plane in entries[0].planes:
            self.add_plane(plane, torch.zeros(size, device=device))
        for position, entry in enumerate(entries):
            self.write(position, entry)
        self.parameter = nn.Parameter(self.planes[ONLINE])

    def assign(self, members: list[int], device: torch.device) -> None:
        """Say which rows of the population its own rows are."""
        self.members, self.member_array = members, np.array(members, np.int64)
        self.index = torch.tensor(members, device=device)

    def add_plane(self, name: str, values: Tensor) -> None:
        self.planes[name] = values
        self.rows[name] = values.unbind()
        if name == TARGET and self.buffers:
            self.buffers[TARGET] = copy_state(self.buffers[ONLINE])

    def unpadded(self, position: int, row: Tensor) -> Weights:
        views = self.split(row)
        shapes = self._own_shapes[position]
        return {name: views[name][(slice(None), *corner(shape))] for name, shape in shapes.items()}

    def read(self, position: int) -> Entry:
        planes = {name: self.unpadded(position, rows[position]) for name, rows in self.rows.items()}
        return Entry(self.specs[position], planes, self._buffers_of(position))

    def _buffers_of(self, position: int) -> dict[str, Weights]:
        shapes = self._own_buffers[position]
        return {
            plane: {n: own[n][position][(slice(None), *corner(s))] for n, s in shapes.items()}
            for plane, own in self.buffers.items()
            if shapes
        }

    def write(self, position: int, entry: Entry) -> None:
        for plane, rows in self.rows.items():
            # A new row: `entry` may view the old one, and divergence leaves NaN in its padding.
            row = torch.zeros_like(rows[position])
            for name, view in self.unpadded(position, row).items():
                view.copy_(entry.planes[plane][name])
            rows[position].copy_(row)
        for plane, views in self._buffers_of(position).items():
            given = copy_state(entry.buffers[plane])
            for name, view in views.items():
                self.buffers[plane][name][position].zero_()
                view.copy_(given[name])


class Replaced(nn.Parameter):
    """What a block's parameter becomes when its members move to another block."""

    def _refuse(self, *_: Any) -> Any:
        raise UsageError(
            "An optimiser holds weights that a mutation, a narrowing or a resume has replaced, so "
            "it would learn nothing more. Use rlkit.optim.TorchOptimizer(loss, torch.optim.NAME, "
            "lr=...), which follows them."
        )

    grad = property(_refuse, _refuse)


class MemberWeights(UnmovableModule, RowHolder):
    """Each member's trainable weights, with their targets and optimiser moments.

    Each of these is a plane: a flat parameter buffer with a row per member. They are stored
    together so that cloning and mutation always move all of them.

    Attributes:
        resting: True for each member whose weights the optimiser's next step skips; or None.
    """

    def __init__(self, population: Population, name: str) -> None:
        super().__init__()
        self.population = population
        self.name = population.enrol(name, self)
        self.fills: dict[str, Fill] = {ONLINE: "weights"}
        self.resting: np.ndarray | None = None
        # On an accelerator: further members to skip, as a mask that was computed there.
        self.absent: Tensor | None = None
        self.blocks: list[Block] = []
        # Each is called with a member and each copy's plan, when its weights move to a new shape.
        self.on_move: list[Callable[[int, list[Any]], None]] = []
        self._pending: dict[int, Entry] = {}
        self._places: list[tuple[Block, int]] = []

    def _group(self, entries: list[Entry]) -> list[list[int]]:
        """Which members share a block, and in what order."""
        return [list(range(len(entries)))]

    def _padded(self, entries: list[Entry]) -> Shapes:
        """Shapes that hold the weights of any member of one block."""
        return entries[0].shapes()

    def _lay_out(self, entries: list[Entry]) -> None:
        self.blocks = []
        for group in self._group(entries):
            own = [entries[member] for member in group]
            self.blocks.append(Block(group, own, self._padded(own), self.population.device))
        self.flat = nn.ParameterList(block.parameter for block in self.blocks)
        places = {m: (block, i) for block in self.blocks for i, m in enumerate(block.members)}
        self._places = [places[member] for member in range(len(entries))]
        self._pending = {}

    def _member_entry(self, member: int) -> Entry:
        block, position = self._places[member]
        return self._pending[member] if member in self._pending else block.read(position)

    def _replace(self, member: int, entry: Entry) -> None:
        block, position = self._places[member]
        if entry.spec == block.specs[position]:
            if (given := entry.shapes()) != (own := block.read(position).shapes()):
                raise UsageError(f"Those {self.name} weights have shapes {given}, not {own}.")
            self._pending.pop(member, None)
            block.write(position, entry)
        else:
            self._pending[member] = Entry(entry.spec, *copy_state([entry.planes, entry.buffers]))

    def add_plane(self, name: str, fill: Fill) -> None:
        """Store one more value for every weight, such as an optimiser's moment.

        With the `fill` "weights", the plane starts as a copy of them, and follows them where a
        mutation adds weights. Otherwise it starts at 0, and added weights get 0 ("zero") or the
        mean of their layer ("mean").
        """
        if name not in self.fills:
            self.fills[name] = fill
            for block in self.blocks:
                online = block.planes[ONLINE]
                block.add_plane(
                    name, online.clone() if fill == "weights" else torch.zeros_like(online)
                )

    def is_learning(self, member: int) -> bool:
        """Whether the optimiser's next step moves this member's weights here."""
        active, resting = self.population.active, self.resting
        return bool((active is None or active[member]) and (resting is None or not resting[member]))

    def add_target(self) -> None:
        """Keep a target copy of the weights, for `SoftUpdate` or `HardUpdate` to move."""
        self.add_plane(TARGET, "weights")

    def copy_to_target(self, member: int) -> None:
        """Set one member's target to its online weights."""
        block, position = self._places[member]
        block.rows[TARGET][position].copy_(block.rows[ONLINE][position])
        for name, target in block.buffers.get(TARGET, {}).items():
            target[position].copy_(block.buffers[ONLINE][name][position])

    def weights(self, member: int, plane: str = ONLINE) -> Weights:
        """Views of one member's tensors, each of shape `[copy, ...]`."""
        return self._member_entry(member).planes[plane]

    def gradients(self, member: int) -> Weights | None:
        """Like `weights`, for the gradient of the last backward pass, if there is one."""
        block, position = self._places[member]
        grad = block.parameter.grad
        return None if grad is None else block.unpadded(position, grad[position])

    def read_row(self, member: int) -> Row:
        entry = self._member_entry(member)
        row = {"spec": encode_value(entry.spec), "planes": entry.planes}
        return row | {"buffers": entry.buffers} if entry.buffers else row

    def write_row(self, member: int, row: Row) -> None:
        self._replace(
            member, Entry(decode_value(row["spec"]), row["planes"], row.get("buffers", {}))
        )

    def keep_rows(self, members: Sequence[int]) -> None:
        old = self.blocks
        self._lay_out([self._member_entry(member) for member in members])
        for block in old:
            block.parameter.__class__ = Replaced
        self.absent = None
        if self.resting is not None:
            self.resting = self.resting[list(members)]

    def settle(self) -> None:
        if self._pending:
            self.keep_rows(range(len(self._places)))

    def finite_rows(self) -> np.ndarray:
        finite = np.ones(len(self._places), bool)
        sums = [block.planes[ONLINE].sum((1, 2)) for block in self.blocks]
        for total, block in zip(sums, self.blocks, strict=True):
            for buffer in block.buffers.get(ONLINE, {}).values():
                # Only NaN counts, since a running minimum may start at infinity.
                total.masked_fill_(buffer.isnan().flatten(1).any(1), torch.nan)
        # Read back together, so that the host waits for a device only once.
        joined = sums[0] if len(sums) == 1 else torch.cat(sums)
        order = [member for block in self.blocks for member in block.members]
        finite[order] = np.isfinite(joined.tolist())
        return finite


class MemberParameter(MemberWeights):
    """A trainable tensor per member. Calling it gives `[member, *initial.shape]`.

    Args:
        population: The members that own it.
        name: Its name in saved runs.
        initial: Every member's first value.
    """

    def __init__(self, population: Population, name: str, initial: Tensor) -> None:
        super().__init__(population, name)
        self._shape = initial.shape
        self._lay_out([Entry(None, {ONLINE: {"value": initial[None]}})] * population.size)

    def forward(self) -> Tensor:
        """All members' values, with a gradient."""
        return self.blocks[0].parameter[:, 0, : self._shape.numel()].view(-1, *self._shape)


def find_weights(modules: nn.Module | Iterable[nn.Module]) -> Iterator[MemberWeights]:
    """The distinct `MemberWeights` inside `modules`."""
    root = modules if isinstance(modules, nn.Module) else nn.ModuleList(modules)
    return (module for module in root.modules() if isinstance(module, MemberWeights))


def move_target_buffers(stores: Iterable[MemberWeights], shares: Callable[[], np.ndarray]) -> None:
    """Move each member's target buffers by its share of the way to the online ones."""
    for store in stores:
        for block in store.blocks:
            if TARGET in block.buffers:
                own = shares()[block.member_array].astype(np.float32)
                sent = to_device(own, block.index.device)
                for name, target in block.buffers[TARGET].items():
                    online, share = (
                        block.buffers[ONLINE][name],
                        sent.view(-1, *[1] * (target.ndim - 1)),
                    )
                    if target.is_floating_point():
                        online = online.where(
                            share == 1, target.lerp(online, share.to(target.dtype))
                        )
                    target.copy_(online.where(share > 0, target))


def running_statistics(stores: Iterable[MemberWeights]) -> list[Tensor]:
    """The online buffers that hold floats."""
    buffers = (block.buffers.get(ONLINE, {}) for store in stores for block in store.blocks)
    return [each for own in buffers for each in own.values() if each.is_floating_point()]


def own_tensors(module: nn.Module) -> Weights:
    """The parameters and buffers of `module` itself, without those of its children."""
    # Called on the base class, because TorchRL's losses override it to hide their targets.
    parameters = nn.Module.named_parameters(module, recurse=False, remove_duplicate=False)
    buffers = nn.Module.named_buffers(module, recurse=False, remove_duplicate=False)
    return dict([*parameters, *buffers])


def set_entries(weights: MemberWeights, entries: list[Entry]) -> None:
    """Replace all of the weights, with an entry for each member."""
    weights._lay_out(entries)


def online_only(weights: MemberWeights) -> MemberWeights:
    """A copy without targets and optimiser moments, for a worker that only acts."""
    slim = copy.copy(weights)
    # A shallow copy shares its table of submodules, which laying it out would write to.
    vars(slim).update({k: v.copy() for k, v in vars(weights).items() if isinstance(v, dict)})
    slim.fills, slim.on_move = {ONLINE: "weights"}, []
    entries = map(weights._member_entry, range(weights.population.size))
    slim._lay_out([entry._replace(planes={ONLINE: entry.planes[ONLINE]}) for entry in entries])
    return slim


def learning_mask(store: MemberWeights) -> np.ndarray | None:
    """`is_learning` for each member. None stands for all of them."""
    active, resting = store.population.active, store.resting
    if resting is None:
        return None if active is None else np.ascontiguousarray(active, bool)
    return ~resting if active is None else np.logical_and(active, ~resting)
