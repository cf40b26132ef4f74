"""Training and acting passes of networks that have buffers or draw random numbers."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlkit.modules.builder import ModuleBuilder
from rlkit.modules.draws import GLOBAL_SEED_LIMIT
from rlkit.modules.layout import Weights, stack_copies
from rlkit.modules.specs import NetworkSpec
from rlkit.modules.stacked import Call, StackedPass
from rlkit.modules.traits import CPU, Draws, Traits, find_traits, has_stock_class
from rlkit.modules.weights import ONLINE, TARGET, Block, MemberWeights
from rlkit.population import Population, Row
from rlkit.population.spec import decode_value
from rlkit.transfers import to_device

log = logging.getLogger(__name__)


class Modes:
    """What one `Network` needs for users' modules: their traits, and a stream for each member.

    A member gets its stream when it first has a spec that draws. A clone inherits it.
    """

    def __init__(self, population: Population, name: str, inputs: Any, outputs: int) -> None:
        self._population, self._name = population, name
        self._builder = ModuleBuilder(inputs, outputs, CPU)
        self._input_shape = inputs if isinstance(inputs, tuple) else (inputs,)
        self._traits: dict[NetworkSpec, Traits] = {}
        self._streams: list[np.random.Generator | None] = [None] * population.size
        # False in a run that was stored before networks had modes, and goes on as it began.
        self._is_on = True

    def is_training(self, by_default: bool, asked: bool | None) -> bool:
        return self._is_on and (by_default if asked is None else asked)

    def traits(self, spec: NetworkSpec) -> Traits:
        if has_stock_class(spec):
            return Traits()
        if spec not in self._traits:
            self._traits[spec] = find_traits(self._builder.build(spec, seed=0), self._input_shape)
        return self._traits[spec]

    def draws_of(self, block: Block) -> list[Draws] | None:
        """How the block draws when it acts and when it trains; None if its specs are rlkit's."""
        if all(map(has_stock_class, block.specs)):
            return None
        return [max(self.traits(spec).draws[mode] for spec in block.specs) for mode in (0, 1)]

    def open_stream(self, member: int, spec: NetworkSpec) -> None:
        if any(self.traits(spec).draws) and self._streams[member] is None:
            self._streams[member] = self._new_stream(member)

    def _new_stream(self, member: int) -> np.random.Generator:
        return self._population.new_rng(f"{self._name}/draws/{self._population.ids[member]}")

    @contextmanager
    def lending(
        self,
        store: MemberWeights,
        block: Block,
        stacked: StackedPass[Any],
        plane: str,
        chosen: Tensor | slice,
        draws: Draws,
    ) -> Iterator[None]:
        """Give `stacked` the buffers and seeds of the `chosen` copies, for one call."""
        takes_part = _taking_part(store, block, stacked.training)
        call = Call(_lent_buffers(block, plane, chosen))
        if draws and self._is_on:
            copies = len(stacked.specs) // len(block.members)
            call.draws, call.seeds = draws, self._seeds(block, takes_part, copies)
        stacked._pass_call = call
        try:
            yield
        finally:
            del stacked._pass_call
        if stacked.training and plane == ONLINE and isinstance(chosen, slice):
            _keep_buffers(store, block, call.buffers, takes_part)

    def _seeds(self, block: Block, takes_part: np.ndarray, copies: int) -> list[int]:
        """One for each network of a pass. Only the members that take part use up their streams."""
        seeds = np.zeros((len(block.members), copies), np.int64)
        for own, member, draws in zip(seeds, block.members, takes_part, strict=True):
            if draws and (stream := self._streams[member]) is not None:
                own[:] = stream.integers(GLOBAL_SEED_LIMIT, size=copies)
        return seeds.flatten().tolist()

    def read_row(self, member: int, row: Row) -> Row:
        """The network's `row`, as it is to be cloned or saved."""
        if not self._is_on:
            row.pop("buffers", None)
        elif (stream := self._streams[member]) is not None:
            row["stream"] = stream.bit_generator.state
        return row

    def write_row(self, member: int, row: Row, copies: int) -> Row:
        """Take the member's stream from the network's `row`. Returns what to write of the rest."""
        self._streams[member] = None
        if "stream" in row:
            self._streams[member] = stream = self._new_stream(member)
            stream.bit_generator.state = row["stream"]
        traits = self.traits(spec := decode_value(row["spec"]))
        if ("buffers" in row or not traits.state) and ("stream" in row or not any(traits.draws)):
            return row
        if self._is_on:
            log.warning(
                f"This run began without a training mode, so {self._name} goes on without dropout "
                "or running statistics. A new run would have them."
            )
        self._is_on, module = False, self._builder.build(spec, seed=0)
        first = stack_copies([{name: module.get_buffer(name) for name in traits.state}] * copies)
        first = {name: each.to(self._population.device) for name, each in first.items()}
        return row | {"buffers": dict.fromkeys((ONLINE, TARGET), first) if first else {}}

    def keep_rows(self, members: Sequence[int]) -> None:
        self._streams = [self._streams[member] for member in members]


def _taking_part(store: MemberWeights, block: Block, training: bool) -> np.ndarray:
    """Per member of `block`, whether a pass counts for it. Others are only carried along."""
    if training:
        return np.array([store.is_learning(member) for member in block.members])
    active = store.population.active
    return np.ones(len(block.members), bool) if active is None else active[block.member_array]


def _lent_buffers(block: Block, plane: str, copies: Tensor | slice) -> Weights:
    """The buffers of some `copies` as `[network, ...]`, in memory that a pass may write to."""
    own = block.buffers.get(plane, {})
    if isinstance(copies, slice):
        return {name: each[:, copies].flatten(0, 1).clone() for name, each in own.items()}
    rows = torch.arange(len(copies), device=copies.device)[:, None]
    return {name: each[rows, copies].flatten(0, 1) for name, each in own.items()}


@torch.no_grad()
def _keep_buffers(store: MemberWeights, block: Block, new: Weights, keeps: np.ndarray) -> None:
    """Store what a training pass has made of the buffers, for each member that `keeps` it."""
    mask = None if keeps.all() else to_device(keeps, block.index.device)
    if store.absent is not None:
        present = ~store.absent[block.index]
        mask = present if mask is None else mask & present
    for name, held in block.buffers.get(ONLINE, {}).items():
        value = new[name].reshape(len(held), -1, *held.shape[2:])
        if mask is not None:
            value = value.where(mask.view(-1, *[1] * (held.ndim - 1)), held)
        held.copy_(value)


@contextmanager
def acting(root: nn.Module) -> Iterator[None]:
    """In this block, no network inside `root` is in training mode."""
    stores = [each for each in root.modules() if isinstance(each, MemberWeights) and each.training]
    for store in stores:
        store.training = False
    try:
        yield
    finally:
        for store in stores:
            store.training = True
