"""One member's torch optimisers, with their state by the name of each weight."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rlkit.errors import UsageError
from rlkit.modules.layout import Weights
from rlkit.modules.moves import move
from rlkit.modules.specs import Carry
from rlkit.modules.weights import Fill
from rlkit.population import Row
from rlkit.population.rows import copy_state

Make = Callable[..., Optimizer | Sequence[Optimizer]]

# What a new weight gets in each entry of torch's optimisers. Zero in one that divides the step
# would make its first step huge, and in Rprop's step size it would never move.
FILLS: dict[str, Fill] = dict.fromkeys(("exp_avg", "momentum_buffer", "grad_avg", "prev"), "zero")
FILLS |= dict.fromkeys(("exp_avg_sq", "max_exp_avg_sq", "exp_inf", "square_avg"), "mean")
FILLS |= dict.fromkeys(("acc_delta", "sum", "step_size"), "mean")

# Settings that decide which entries the state has.
LAYOUT_OPTIONS = ("momentum", "centered", "amsgrad")


class MemberOptimizers:
    """Trains copies of a member's weights, in their own shapes and without padding.

    An optimiser thus sees what it would in a plain module, whatever it does to its parameters, and
    outlives any change in how the members are laid out.

    Args:
        make: Builds one optimiser or several, from a list of parameters and `options`.
        weights: The member's, by name.
        options: Its values of the settings.
    """

    def __init__(self, make: Make, weights: Weights, options: Mapping[str, Any]) -> None:
        self.options = options
        self.parameters = {
            name: nn.Parameter(weight.clone(memory_format=torch.contiguous_format))
            for name, weight in weights.items()
        }
        made = make(list(self.parameters.values()), **options)
        self.optimizers = list(made) if isinstance(made, Sequence) else [made]
        if not all(isinstance(each, Optimizer) for each in self.optimizers):
            raise UsageError(f"That must make a torch optimiser, or a list of them: {made!r:.80}.")
        names = {id(parameter): name for name, parameter in self.parameters.items()}
        self._names = [
            [names[id(p)] for group in each.param_groups for p in group["params"]]
            for each in self.optimizers
        ]
        if left := self.parameters.keys() - {name for own in self._names for name in own}:
            raise UsageError(f"No optimiser takes {min(left)}, which would never learn.")
        self._first_groups = [[_entries(g) for g in each.param_groups] for each in self.optimizers]

    def fits(self, weights: Weights, options: Mapping[str, Any]) -> bool:
        own = self.parameters
        if options != self.options or own.keys() != weights.keys():
            return False
        return all(own[name].shape == weight.shape for name, weight in weights.items())

    @torch.no_grad()
    def step(self, weights: Weights, gradients: Weights, lr_scale: float) -> None:
        """Move `weights` in place. Those that have no gradient stay."""
        for name, parameter in self.parameters.items():
            parameter.copy_(weights[name])
            parameter.grad = gradients[name].contiguous() if name in gradients else None
        for optimizer in self.optimizers:
            rates = [(g, g["lr"]) for g in optimizer.param_groups if lr_scale != 1 and "lr" in g]
            for group, rate in rates:
                group["lr"] = rate * lr_scale
            optimizer.step()
            for group, rate in rates:
                group["lr"] = rate
        for name in gradients:
            weights[name].copy_(self.parameters[name])
            self.parameters[name].grad = None

    def read(self) -> list[Row]:
        """Each optimiser's state. Of its groups, only what it has itself written there."""
        rows = []
        for optimizer, names, first in self._each():
            saved = optimizer.state_dict()
            state = saved["state"]
            rows.append(
                {
                    "kind": state_kind(optimizer),
                    "weights": {names[k]: v for k, v in state.items() if isinstance(k, int)},
                    "other": {k: v for k, v in state.items() if not isinstance(k, int)},
                    "groups": list(map(_changes, saved["param_groups"], first)),
                }
            )
        return rows

    def write(self, rows: Sequence[Row]) -> None:
        """Take over all of `rows` that suits these optimisers. The rest starts afresh."""
        for (optimizer, names, _), row in zip(self._each(), rows, strict=False):
            if row["kind"] == state_kind(optimizer):
                fresh, given = optimizer.state_dict(), row["weights"]
                fresh["state"] |= {i: given[name] for i, name in enumerate(names) if name in given}
                fresh["state"] |= row["other"]
                for group, changes in zip(fresh["param_groups"], row["groups"], strict=False):
                    group.update(changes)
                optimizer.load_state_dict(fresh)

    def _each(self) -> list[tuple[Optimizer, list[str], list[Row]]]:
        return list(zip(self.optimizers, self._names, self._first_groups, strict=True))


def state_kind(optimizer: Optimizer) -> str:
    """Equal for optimisers whose states have the same entries."""
    switches = [name for name in LAYOUT_OPTIONS if optimizer.defaults.get(name)]
    return " ".join([type(optimizer).__name__, *switches])


def _entries(group: Row) -> Row:
    return {key: copy_state(value) for key, value in group.items() if key != "params"}


def _changes(group: Row, first: Row) -> Row:
    def is_same(key: str, value: Any) -> bool:
        if isinstance(value, Tensor) and isinstance(first.get(key), Tensor):
            return torch.equal(value, first[key])
        return key in first and not isinstance(value, Tensor) and value == first[key]

    return {k: v for k, v in group.items() if k != "params" and not is_same(k, v)}


def moved_state(state: Row, carry: Carry) -> Row | None:
    """A weight's state in the weight's new shape; None if it has entries of unknown meaning."""
    assert carry.source is not None
    moved: Row = {}
    for key, value in state.items():
        if value is None or isinstance(value, int | float):
            moved[key] = value
        elif isinstance(value, Tensor) and not value.ndim and key not in FILLS:
            moved[key] = value.clone()
        elif isinstance(value, Tensor) and value.ndim == carry.initial.ndim and key in FILLS:
            moved[key] = move(carry, {carry.source: value.to(carry.initial.device)}, FILLS[key])
        else:
            return None
    return moved
