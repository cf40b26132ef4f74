"""Any torch optimiser, with each member as if it had one of its own."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn

from rlkit.errors import UsageError
from rlkit.modules.layout import Weights
from rlkit.modules.network import frozen_weights
from rlkit.modules.specs import Carry
from rlkit.modules.weights import MemberWeights
from rlkit.optim.coverage import refuse_closure, stores_in
from rlkit.optim.member_state import Make, MemberOptimizers, moved_state
from rlkit.population import Range, Row, RowHolder, Tunable, Tuned
from rlkit.population.ranges import NON_NEGATIVE, POSITIVE
from rlkit.population.rows import copy_state


@dataclass
class _Slot:
    """A member's optimisers; or only their state, until they are built for the next step."""

    live: MemberOptimizers | None = None
    saved: list[Row] = field(default_factory=list)
    shapes: dict[str, list[int]] = field(default_factory=dict)

    def state(self) -> list[Row]:
        return self.saved if self.live is None else self.live.read()

    def put_away(self) -> None:
        self.saved, self.live = self.state(), None


class TorchOptimizer(RowHolder):
    """Trains every `Network` and `MemberParameter` inside `modules`, with an optimiser per member.

    Each optimiser gets its member's weights in the shapes of the plain module. Its state is cloned,
    saved and dropped with the member, and follows the weights to a new shape. `Adam` is faster,
    since it steps all members at once.

    A new weight's momentum is 0, and its second moment is its layer's mean. State of another kind,
    such as Adafactor's or ASGD's, starts afresh in a network whose shape changes. State stays when
    an option changes, unless `momentum`, `centered` or `amsgrad` is switched on or off. `Rprop`
    reads its rate only at its first step.

    Args:
        modules: A loss, or any module or list of modules.
        optimizer: A class such as `torch.optim.RMSprop`. Or a function from a list of parameters
            and the options to an optimiser, or to several that share the parameters out.
        lr: The learning rate; by default, the optimiser's own.
        max_grad_norm: Clips each member's gradient, over all its weights, to this norm.
        **options: The optimiser's other arguments. Each may be a range or a tuned value, and so may
            each entry of a tuple such as `betas`.

    Attributes:
        lr_scale: A factor on every member's rate, for schedules.
    """

    def __init__(
        self,
        modules: nn.Module | Iterable[nn.Module],
        optimizer: Make,
        lr: Tunable[float] | None = None,
        *,
        max_grad_norm: Tunable[float] | None = None,
        **options: Any,
    ) -> None:
        if not callable(optimizer):
            raise UsageError(
                "Give TorchOptimizer the optimiser's class, such as torch.optim.SGD, and not "
                f"{optimizer!r:.40}: it makes one for each member."
            )
        self._stores, self._make = stores_in(modules, "TorchOptimizer"), optimizer
        self.population = population = self._stores[0].population
        self._options = {name: self._setting(name, value) for name, value in options.items()}
        if lr is not None:
            self._options["lr"] = population.setting("lr", lr, NON_NEGATIVE)
        self.max_grad_norm = None
        if max_grad_norm is not None:
            self.max_grad_norm = population.setting("max_grad_norm", max_grad_norm, POSITIVE)
        self.lr_scale = 1.0
        self._try_out()
        self._slots = [_Slot() for _ in range(population.size)]
        population.enrol("torch_optimizer", self)
        for store in self._stores:
            store.on_move.append(partial(self._follow, store))

    def _setting(self, name: str, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(self._setting(f"{name}_{i + 1}", each) for i, each in enumerate(value))
        return self.population.setting(name, value) if isinstance(value, Range | Tuned) else value

    def _try_out(self) -> None:
        """Make a step on copies, with each range at its ends, so that what fails does so now."""
        weights = {name: each.clone() for name, each in self._weights(0).items()}
        gradients = {name: torch.ones_like(each) for name, each in weights.items()}
        trials = [self._values(0), *(self._values(0, end) for end in (0, -1))]
        for options in (each for i, each in enumerate(trials) if each not in trials[:i]):
            try:
                trial = MemberOptimizers(self._make, weights, options)
                for optimizer in trial.optimizers:
                    refuse_closure(optimizer)
                trial.step(weights, gradients, 1.0)
            except UsageError:
                raise
            except Exception as error:
                name = getattr(self._make, "__name__", "The optimiser")
                raise UsageError(f"{name} cannot train these weights: {error}") from error

    def _values(self, member: int, end: int | None = None) -> dict[str, Any]:
        """The member's options; or, with `end`, each range at that one of its extremes."""

        def value(option: Any) -> Any:
            if type(option) is tuple:
                return tuple(map(value, option))
            if not isinstance(option, Tuned):
                return option
            return (
                option[member]
                if end is None or option.range is None
                else option.range.extremes()[end]
            )

        return {name: value(option) for name, option in self._options.items()}

    def _weights(self, member: int) -> Weights:
        pairs = (_by_copy(store, member, store.weights(member)) for store in self._stores)
        return {name: weight for own in pairs for name, weight in own}

    def _gradients(self, member: int) -> Weights:
        found: Weights = {}
        for store in self._stores:
            if store.is_learning(member) and (store.absent is None or not store.absent[member]):
                found.update(_by_copy(store, member, store.gradients(member) or {}))
        return found

    def parameters(self) -> list[nn.Parameter]:
        """The live parameters. A change of architecture replaces them."""
        return [block.parameter for store in self._stores for block in store.blocks]

    def zero_grad(self) -> None:
        """Drop the gradients."""
        for parameter in self.parameters():
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        """Move every active member whose weights have a gradient."""
        for member in range(self.population.size):
            if not (gradients := self._gradients(member)):
                continue
            if self.max_grad_norm is not None:
                norm = nn.utils.get_total_norm(gradients.values())
                scale = (self.max_grad_norm[member] / (norm + 1e-6)).clamp(max=1)
                gradients = {name: each * scale for name, each in gradients.items()}
            weights = self._weights(member)
            self._optimizers(member, weights).step(weights, gradients, self.lr_scale)

    def _optimizers(self, member: int, weights: Weights) -> MemberOptimizers:
        slot, options = self._slots[member], self._values(member)
        if slot.live is None or not slot.live.fits(weights, options):
            slot.put_away()
            shapes = {name: list(weight.shape) for name, weight in weights.items()}
            for row in slot.saved:
                kept = row["weights"].items()
                row["weights"] = {n: s for n, s in kept if slot.shapes.get(n) == shapes.get(n)}
            slot.live = MemberOptimizers(self._make, weights, options)
            slot.live.write(slot.saved)
            slot.saved, slot.shapes = [], shapes
        return slot.live

    def _follow(self, store: MemberWeights, member: int, plans: list[dict[str, Carry]]) -> None:
        """Move the state of the member's weights in `store` as those have moved."""
        slot = self._slots[member]
        slot.put_away()
        for row in slot.saved:
            old = row["weights"]
            row["weights"] = {n: s for n, s in old.items() if n.rsplit("/", 2)[0] != store.name}
            for copy, plan in enumerate(plans):
                for name, carry in plan.items():
                    key, state = _key(store, copy, name), old.get(_key(store, copy, carry.source))
                    if state is not None and (moved := moved_state(state, carry)) is not None:
                        row["weights"][key], slot.shapes[key] = moved, list(carry.initial.shape)

    def read_row(self, member: int) -> Row:
        slot = self._slots[member]
        return {"optimizers": slot.state(), "shapes": slot.shapes}

    def write_row(self, member: int, row: Row) -> None:
        self._slots[member] = _Slot(None, copy_state(row["optimizers"]), copy_state(row["shapes"]))

    def keep_rows(self, members: Sequence[int]) -> None:
        self._slots = [self._slots[member] for member in members]


def _key(store: MemberWeights, copy: int, name: str | None) -> str:
    return f"{store.name}/{copy}/{name}"


def _by_copy(store: MemberWeights, member: int, own: Weights) -> Iterator[tuple[str, torch.Tensor]]:
    """Each network of an ensemble has parameters of its own. Frozen ones are left out."""
    frozen = frozen_weights(store, member)
    for name, copies in own.items():
        if name not in frozen:
            for copy, tensor in enumerate(copies.unbind()):
                yield _key(store, copy, name), tensor
