"""One network per member, each built from that member's spec, behind one call."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.errors import UsageError
from rlkit.kernels import is_compiled
from rlkit.memory import naming_exhaustion, require_memory
from rlkit.modules.builder import ModuleBuilder
from rlkit.modules.draws import seeded
from rlkit.modules.footprint import activation_bytes, count_weights, recording_layer_sizes
from rlkit.modules.layout import Shapes, Weights, stack_copies
from rlkit.modules.modes import Modes
from rlkit.modules.moves import Plan, move_copies, plan_buffers
from rlkit.modules.specs import NetworkSpec
from rlkit.modules.stacked import BoundPass, StackedPass, group_by_key, row_of
from rlkit.modules.traits import CPU
from rlkit.modules.weights import ONLINE, TARGET, Block, Entry, MemberWeights
from rlkit.population import Population, Row, Tunable
from rlkit.population.ceilings import are_lifted, check_ceiling
from rlkit.population.tuned import add_check

# The weight, its gradient, two moments and a target, in fp32.
BYTES_PER_WEIGHT = 20
# Of those, what is not yet allocated when a network has just been built: all but the weight.
BYTES_TO_COME = 12
SIZING_SAMPLE = 32


class Network(MemberWeights):
    """Maps `[member, ..., inputs]` to `[member, ..., outputs]`.

    Each spec's `stacked_pass` says which members run together, and how.
    When a member's spec is set, its weights, targets and optimiser moments move to the new shape.

    A pass is in training mode, where dropout draws and batch norm updates its statistics, if it
    gives the weights a gradient and `eval()` has not been called. Any other is in acting mode.

    Args:
        population: The members, each of which gets a network.
        spec: The architecture, fixed or tuned.
        inputs: The size of an input; or its shape, for a spec that takes images.
        outputs: The size of an output.
        name: Its name in saved runs.
        copies: Makes each member an ensemble. Outputs are then `[member, copy, ..., outputs]`.
        output_gain: If given, linear layers start orthogonal, and the last one has this gain.
    """

    # A critic's `CriticInputs`, by which a policy's export finds it.
    _critic_inputs: Any = None

    def __init__(
        self,
        population: Population,
        spec: Tunable[NetworkSpec],
        inputs: Any,
        outputs: int,
        *,
        name: str = "network",
        copies: int | None = None,
        output_gain: float | None = None,
    ) -> None:
        super().__init__(population, name)
        self.inputs, self.outputs, self.copies = inputs, outputs, copies
        self._input_shape = inputs if isinstance(inputs, tuple) else (inputs,)
        self._output_gain = output_gain
        self._builder = ModuleBuilder(inputs, outputs, population.device)
        self.spec = population.setting(f"{name}_spec", spec)
        if not isinstance(self.spec[0], NetworkSpec):
            raise UsageError(f"{name} needs a spec such as MLPSpec(), not {self.spec[0]!r}.")
        self._rng = population.rng(f"{self.name}/init")
        self._layer_sizes: dict[NetworkSpec, list[int]] = {}
        self._modes = Modes(population, self.name, inputs, outputs)
        self._is_unlimited = are_lifted()
        self._check_ceilings()
        self._check_fits()
        with naming_exhaustion(f"building the {self.name} networks"):
            entries, made = [], {}
            for member, own in enumerate(self.spec.values):
                if not (population.start_alike and own in made):
                    made[own] = [self._fresh_weights(own) for _ in range(copies or 1)]
                weights, buffers = map(stack_copies, zip(*made[own], strict=True))
                entries.append(Entry(own, {ONLINE: weights}, {ONLINE: buffers} if buffers else {}))
                self._modes.open_stream(member, own)
            self._lay_out(entries)
        add_check(self.spec, self._check_new)
        self.spec.watch(self._reshape)

    def _check_ceilings(self) -> None:
        specs, search = self.spec.values, self.spec.range
        for spec in {*specs, *(search.extremes() if search else ())}:
            spec._check_ceilings()
        if self.copies:
            check_ceiling("critics", self.copies, f"The size of the ensemble {self.name}")
        layers = (self.copies or 1) * sum(spec._layer_count() for spec in specs)
        check_ceiling("layers", layers, f"The number of layers in all members' {self.name}")
        check_ceiling("inputs", math.prod(self._input_shape), f"The input size of {self.name}")

    def _count_weights(self, spec: NetworkSpec) -> int:
        build = partial(self._builder.build, spec, seed=0)
        return (self.copies or 1) * count_weights(spec, self.inputs, self.outputs, build)

    def _check_fits(self) -> None:
        size, sample = self.population.size, Counter(self.spec.values[:SIZING_SAMPLE])
        weights = sum(members * self._count_weights(spec) for spec, members in sample.items())
        needed = BYTES_PER_WEIGHT * weights * max(size / SIZING_SAMPLE, 1)
        for other in self.population.components.values():
            if isinstance(other, Network) and other.fills.keys() <= {ONLINE, TARGET}:
                needed += BYTES_TO_COME * sum(block.parameter.numel() for block in other.blocks)
        what = f"Training the {self.name} networks of {size:,} member{'s' * (size > 1)}"
        advice = "Use fewer or smaller ones."
        require_memory(what, needed, self.population.device, advice, on_top=True)
        if size > 1 and self.spec.range is not None and not self._is_unlimited:
            # Better now than when a mutation gets there.
            for spec in self.spec.range.extremes():
                self._check_new(spec)

    def forward(
        self,
        x: Tensor,
        *,
        target: bool = False,
        frozen: bool = False,
        subset: Tensor | None = None,
        training: bool | None = None,
    ) -> Tensor:
        """Run every member on its own row of `x`.

        Args:
            x: The inputs.
            target: Use the target weights, which get no gradient.
            frozen: Let the gradient reach `x` but not the weights.
            subset: `[member, k]` indices of the copies to run, without a gradient to the weights.
            training: Choose the mode. A pass of the target, or of a subset, changes no buffer.
        """
        lead = x.shape[: -len(self._input_shape)]
        if len(lead) != 2:
            x = x.reshape(lead[0], -1, *self._input_shape)
        plane = TARGET if target else ONLINE
        learns = not (target or frozen) and subset is None
        has_gradient = learns and torch.is_grad_enabled()
        check_rows(self, x.shape[1], learns=has_gradient)
        training = self._modes.is_training(has_gradient and self.training, training)
        if self._restore_order is None:
            y = self._run(self.blocks[0], x, plane, learns, subset, training)
        else:
            parts = [
                self._run(block, x.index_select(0, block.index), plane, learns, subset, training)
                for block in self.blocks
            ]
            y = torch.cat(parts).index_select(0, self._restore_order)
        return y if len(lead) == 2 else y.view(*y.shape[:-2], *lead[1:], self.outputs)

    def _run(
        self,
        block: Block,
        x: Tensor,
        plane: str,
        learns: bool,
        subset: Tensor | None,
        training: bool,
    ) -> Tensor:
        flat = block.planes[plane]
        if subset is not None:
            subset = subset[block.index]
            flat = flat[torch.arange(len(flat), device=x.device)[:, None], subset]
        copies = flat.shape[1]
        if copies > 1:
            x = x.unsqueeze(1).expand(-1, copies, *x.shape[1:]).flatten(0, 1)
        if subset is not None:
            run = self._pass(block, copies).bind(flat)
        elif (key := (id(block), plane)) in self._bound:
            run = self._bound[key]
        else:
            run = self._bound[key] = self._pass(block, copies).bind(flat)
        parameter = block.parameter if learns else None
        if block in self._modal:
            chosen = slice(copies) if subset is None else subset
            with self._in_mode(block, plane, chosen, training):
                y = run(x, parameter)
        else:
            y = run(x, parameter)
        return y if self.copies is None else y.view(-1, copies, *y.shape[1:])

    def _in_mode(
        self, block: Block, plane: str, chosen: Tensor | slice, training: bool
    ) -> AbstractContextManager[None]:
        """In this block, the pass of the `chosen` copies has its mode, buffers and seeds."""
        stacked = self._pass(block, chosen.stop if isinstance(chosen, slice) else chosen.shape[1])
        stacked.training = training
        if not (draws := self._modal[block][training]) and not block.buffers:
            return nullcontext()
        return self._modes.lending(self, block, stacked, plane, chosen, draws)

    def _pass(self, block: Block, copies: int) -> StackedPass[Any]:
        """The pass that runs `copies` networks for each member of `block`."""
        if (key := (id(block), copies)) not in self._passes:
            specs = [spec for spec in block.specs for _ in range(copies)]
            kind = specs[0].stacked_pass()
            self._passes[key] = kind(specs, block.shapes, block.index.device, self._builder.shared)
            self._passes[key].fused = is_compiled(self.population)
            self._passes[key].bf16 = self.population.bf16
        return self._passes[key]

    def export(self, member: int, copy: int = 0) -> nn.Module:
        """One member's network as a plain module on the CPU, with its own copy of the weights."""
        entry = self._member_entry(member)
        module = self._builder.build(entry.spec, seed=0)
        module.load_state_dict(row_of(entry.planes[ONLINE], copy), strict=False)
        for name, value in entry.buffers.get(ONLINE, {}).items():
            module.get_buffer(name).copy_(value[copy])
        return module

    def weight_groups(self, member: int) -> list[list[Tensor]]:
        """For each parameter that the member trains, a view of it and of any target."""
        planes = [self.weights(member, plane) for plane in (ONLINE, TARGET) if plane in self.fills]
        frozen = frozen_weights(self, member)
        return [[plane[name] for plane in planes] for name in planes[0] if name not in frozen]

    def read_row(self, member: int) -> Row:
        return self._modes.read_row(member, super().read_row(member))

    def write_row(self, member: int, row: Row) -> None:
        super().write_row(member, self._modes.write_row(member, row, self.copies or 1))

    def keep_rows(self, members: Sequence[int]) -> None:
        super().keep_rows(members)
        self._modes.keep_rows(members)

    def _group(self, entries: list[Entry]) -> list[list[int]]:
        specs = [entry.spec for entry in entries]
        passes = [_pass_class(spec) for spec in specs]
        if len(set(passes)) > 1:
            return group_by_key(specs, passes)
        return passes[0].group(specs, self.inputs, self.outputs, self.copies or 1)

    def _padded(self, entries: list[Entry]) -> Shapes:
        return entries[0].spec.stacked_pass().pad([entry.shapes() for entry in entries])

    def _lay_out(self, entries: list[Entry]) -> None:
        super()._lay_out(entries)
        self._passes: dict[tuple[int, int], StackedPass[Any]] = {}
        self._bound: dict[tuple[int, str], BoundPass] = {}
        self._modal = {b: own for b in self.blocks if (own := self._modes.draws_of(b)) is not None}
        # The largest batch checked so far, without and with a gradient to the weights.
        self._rows_that_fit = [0, 0]
        # A new one, which drops the modules of specs that no member has any more.
        self._builder = ModuleBuilder(self.inputs, self.outputs, self.population.device)
        order = [member for block in self.blocks for member in block.members]
        self._restore_order = None
        if len(self.blocks) > 1 or order != sorted(order):
            self._restore_order = torch.tensor(order, device=self.population.device).argsort()

    def _fresh_weights(self, spec: NetworkSpec) -> tuple[Weights, Weights]:
        """The weights and the buffers of a new network."""
        module = self._builder.build(spec, int(self._rng.integers(2**62)), self._output_gain)
        device, traits = self.population.device, self._modes.traits(spec)
        buffers = {name: module.get_buffer(name).to(device, copy=True) for name in traits.state}
        is_new = spec not in self._layer_sizes
        with (
            torch.no_grad(),
            seeded(0, CPU) if traits.draws[0] else nullcontext(),
            recording_layer_sizes(module, 2) if is_new else nullcontext() as sizes,
        ):
            shape = tuple(module(torch.zeros(2, *self._input_shape)).shape)
        if sizes is not None:
            self._layer_sizes[spec] = sizes
        if shape != (2, self.outputs):
            raise UsageError(
                f"{spec} maps a batch of 2 to the shape {shape}, but {self.name} needs "
                f"{self.outputs} outputs."
            )
        return {name: each.detach().to(device) for name, each in module.named_parameters()}, buffers

    def _carry_plan(self, old: Entry, new: NetworkSpec, copy: int) -> Plan:
        """How one copy moves to the new spec. A change of class gets the default plan."""
        planner = old.spec if type(new) is type(old.spec) else NetworkSpec()
        weights, buffers = self._fresh_weights(new)
        plan = planner.carry(new, row_of(old.planes[ONLINE], copy), weights)
        return Plan(plan, plan_buffers(plan, row_of(old.buffers.get(ONLINE, {}), copy), buffers))

    def _check_new(self, spec: NetworkSpec) -> None:
        if spec in self._layer_sizes or not isinstance(spec, NetworkSpec):
            return
        if not self._is_unlimited:
            spec._check_ceilings()
        needed, advice = BYTES_PER_WEIGHT * self._count_weights(spec), "Use a smaller one."
        require_memory(f"Training {self.name} as {spec}", needed, self.population.device, advice)

    def _reshape(self, member: int, spec: Any) -> None:
        old = self._member_entry(member)
        plans = [self._carry_plan(old, spec, copy) for copy in range(self.copies or 1)]
        weights = [plan.weights for plan in plans]
        planes = {
            name: move_copies(weights, old.planes[name], fill) for name, fill in self.fills.items()
        }
        self._settle_as(member, Entry(spec, planes), plans)

    def _settle_as(self, member: int, new: Entry, plans: list[Plan]) -> None:
        """Give the member its moved weights, and have all else that goes with them follow."""
        old, carries = self._member_entry(member).buffers, [plan.buffers for plan in plans]
        if carries[0]:
            kept = [plane for plane in (ONLINE, TARGET) if plane in self.fills]
            new = new._replace(
                buffers={p: move_copies(carries, old.get(p, {}), "weights") for p in kept}
            )
        self._replace(member, new)
        self._modes.open_stream(member, new.spec)
        for follow in self.on_move:
            follow(member, [plan.weights for plan in plans])
        self.population.settle()


def frozen_weights(store: MemberWeights, member: int) -> Sequence[str]:
    """The names of the member's weights that take no gradient."""
    return store._modes.traits(store.spec[member]).frozen if isinstance(store, Network) else ()


def frozen_views(store: MemberWeights) -> list[Tensor]:
    """Those weights of all members. Only a user's spec can have any."""
    blocks = store._modal if isinstance(store, Network) else ()
    members = (member for block in blocks for member in block.members)
    return [store.weights(m)[name] for m in members for name in frozen_weights(store, m)]


def check_rows(network: Network, rows: int, *, learns: bool) -> None:
    """`check_batch_fits`, unless as large a batch has passed it before."""
    if rows > network._rows_that_fit[learns]:
        check_batch_fits(network, rows, learns=learns)
        network._rows_that_fit[learns] = rows


def check_batch_fits(network: Network, rows: int, *, learns: bool) -> None:
    """Refuse a batch of `rows` per member whose activations would not fit in memory."""
    members = Counter(spec for block in network.blocks for spec in block.specs)
    sizes, copies = network._layer_sizes, network.copies or 1
    # A spec that was loaded from a checkpoint has not been measured, and counts as nothing.
    each = sum(n * activation_bytes(sizes.get(spec, []), learns) for spec, n in members.items())
    what = f"Passing {members.total() * rows:,} inputs at once through {network.name}"
    advice = "Lower batch_size or frames_per_batch, or use fewer members or a smaller network."
    require_memory(what, rows * copies * each, network.population.device, advice, on_top=True)


def _pass_class(spec: NetworkSpec) -> type[StackedPass[Any]]:
    kind = spec.stacked_pass()
    if not (isinstance(kind, type) and issubclass(kind, StackedPass)):
        raise UsageError(
            f"{type(spec).__name__}.stacked_pass() must return a subclass of StackedPass, but it "
            f"returned {kind!r}."
        )
    return kind
