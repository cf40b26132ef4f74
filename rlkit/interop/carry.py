"""Moves what an agent has learned into one built with other settings."""

from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from tensordict.nn import TensorDictParams
from torch import Tensor, nn

from rlkit.interop import state
from rlkit.interop.agent import Agent
from rlkit.modules.layout import corner
from rlkit.modules.moves import move, plan_buffers
from rlkit.modules.specs import Carry, NetworkSpec, Weights, carry_overlap
from rlkit.modules.weights import Fill
from rlkit.optim.member_state import FILLS, state_kind


class Network(NamedTuple):
    """A module that a spec built. If `stacked`, its weights lead with an ensemble dimension."""

    spec: NetworkSpec
    names: list[str]
    stacked: bool

    def weights(self, path: str, tensors: Weights) -> list[Weights]:
        own = {name: tensors[f"{path}.{name}"].detach() for name in self.names}
        if not self.stacked:
            return [own]
        copies = range(len(own[self.names[0]]))
        return [{name: tensor[copy] for name, tensor in own.items()} for copy in copies]

    def buffers(self, path: str, tensors: Weights) -> list[Weights]:
        inside = [name.removeprefix(f"{path}.") for name in tensors if name.startswith(f"{path}.")]
        names = [name for name in inside if name not in self.names]
        return self._replace(names=names).weights(path, tensors) if names else []


class Plan(NamedTuple):
    """How one new tensor is filled from the old weights.

    It has a `Carry` for each network of an ensemble, whose source names are relative to `prefix`.
    """

    carries: list[Carry]
    prefix: str = ""
    stacked: bool = False

    @property
    def source(self) -> str | None:
        name = self.carries[0].source
        return None if name is None else self.prefix + name

    def apply(self, old: Weights, fill: Fill) -> Tensor:
        parts = []
        for copy, carry in enumerate(self.carries):
            own = {}
            if carry.source is not None:
                tensor = old[self.prefix + carry.source].detach()
                own[carry.source] = tensor[copy % len(tensor)] if self.stacked else tensor
            parts.append(move(carry, own, fill if own or fill == "weights" else "zero"))
        return torch.stack(parts) if self.stacked else parts[0]


class Learned(NamedTuple):
    """What an agent has learned, apart from its objects."""

    tensors: Weights
    """Under every name that they have."""
    networks: dict[str, Network]
    moments: list[tuple[str, state.Moments]]
    """For each optimiser, its kind and its state."""


def learned_by(agent: state.Learner) -> Learned:
    tensors = state.all_tensors(agent)
    moments = [(state_kind(each), state.read_moments(each, tensors)) for each in agent.optimizers]
    return Learned(tensors, find_networks(agent), moments)


def spec_of(module: nn.Module) -> NetworkSpec | None:
    spec = vars(module).get("spec")
    return spec if isinstance(spec, NetworkSpec) else None


def find_networks(agent: state.Learner) -> dict[str, Network]:
    modules, found = dict(state.walk(agent)), {}
    for path, module in modules.items():
        inner, stacked = [("", module)], False
        if isinstance(module, TensorDictParams):
            owner, _, name = path.rpartition(".")
            template = vars(modules[owner]).get(
                name.removeprefix("target_").removesuffix("_params")
            )
            inner = list(template.named_modules()) if isinstance(template, nn.Module) else []
            stacked = bool(module.batch_size)
        for below, each in inner:
            names = [name for name, _ in each.named_parameters()]
            if (spec := spec_of(each)) is not None and names:
                found[f"{path}.{below}" if below else path] = Network(spec, names, stacked)
    return found


def find_targets(agent: state.Learner) -> dict[str, str]:
    """Map the name of each target weight in a new agent to that of the weight that it copies."""
    tensors = state.all_tensors(agent)
    held = {parameter.data_ptr() for parameter in agent.trained}
    trained = {name: tensor for name, tensor in tensors.items() if tensor.data_ptr() in held}
    targets, copied = {}, set()
    for name, tensor in state.distinct(tensors).items():
        if name not in trained and state.online_name(name) in trained:
            targets[name] = state.online_name(name)
        elif name not in trained and isinstance(tensor, nn.Parameter):
            # Outside TorchRL a target is a deep copy: equal values, under the nearest name.
            equal = [
                other
                for other, weight in state.distinct(trained).items()
                if other not in copied and torch.equal(weight, tensor)
            ]
            if equal:
                targets[name] = max(equal, key=lambda other: _common_ending(name, other))
                copied.add(targets[name])
    return targets


def weight_groups(agent: state.Learner, targets: dict[str, str]) -> list[list[Tensor]]:
    """Views of each trained weight, followed by its targets. Temperatures are left out."""
    tensors = state.all_tensors(agent)
    groups = {weight.data_ptr(): [weight.data] for weight in agent.trained if weight.ndim}
    for target, online in targets.items():
        groups.get(tensors[online].data_ptr(), []).append(tensors[target].data)
    return list(groups.values())


def _common_ending(first: str, second: str) -> int:
    pairs = zip(first.split(".")[::-1], second.split(".")[::-1], strict=False)
    return [*(a == b for a, b in pairs), False].index(False)


def differing_buffers(first: Agent, second: Agent) -> set[str]:
    """The buffers, other than targets, that differ where the two agents overlap."""
    ours, theirs = state.all_tensors(first), state.all_tensors(second)
    differing = set()
    for name in ours.keys() & theirs.keys():
        if not isinstance(ours.get(state.online_name(name)), nn.Parameter):
            a, b = ours[name], theirs[name]
            shared = corner(tuple(map(min, a.shape, b.shape)))
            if a.ndim != b.ndim or not torch.equal(a[shared], b[shared]):
                differing.add(name)
    return differing


def carry_over(old: Learned, new: state.Learner, settings: Collection[str]) -> None:
    """Fill the fresh agent `new` from `old`, except for the buffers named in `settings`."""
    before, after = old.tensors, state.all_tensors(new)
    plans = _plan(old.networks, new, before, after)
    for name, tensor in state.distinct(after).items():
        if name not in settings:
            state.assign(tensor, plans[name].apply(before, "weights"))
    for (kind, source), optimizer in zip(old.moments, new.optimizers, strict=False):
        if kind == state_kind(optimizer):
            by_weight = {before[name].data_ptr(): own for name, own in source.items()}
            by_name = {name: by_weight.get(each.data_ptr(), {}) for name, each in before.items()}
            moments = state.read_moments(optimizer, after)
            for name in state.named_weights(optimizer, after):
                if moved := _move_moments(by_name, before, plans[name]):
                    moments[name] = moved
            state.write_moments(optimizer, after, moments)


def _plan(
    earlier: dict[str, Network], new: state.Learner, before: Weights, after: Weights
) -> dict[str, Plan]:
    fresh = {name: tensor.detach() for name, tensor in after.items()}
    plans = {name: Plan([carry]) for name, carry in carry_overlap(before, fresh).items()}
    networks, targets = find_networks(new), find_targets(new)
    # A target must keep the same units as the network that it follows.
    carries: dict[str, list[Carry]] = {}
    for path, network in networks.items():
        was = earlier.get(path)
        if was is None or was.spec == network.spec or type(was.spec) is not type(network.spec):
            continue
        copies = zip(was.weights(path, before), network.weights(path, after), strict=False)
        each = [was.spec.carry(network.spec, *pair) for pair in copies]
        if len(each) == len(network.weights(path, after)) and all(map(_fits, each)):
            for name in network.names:
                carries[f"{path}.{name}"] = [plan[name] for plan in each]
                plans[f"{path}.{name}"] = Plan(
                    carries[f"{path}.{name}"], f"{path}.", network.stacked
                )
    for target, online in targets.items():
        if target in carries and online in carries:
            plans[target] = plans[target]._replace(carries=carries[online])
    for path, network in networks.items():
        if f"{path}.{network.names[0]}" in carries:
            plans |= _plan_buffers(path, earlier[path], network, plans, before, after)
    return plans


def _plan_buffers(
    path: str, was: Network, now: Network, plans: dict[str, Plan], before: Weights, after: Weights
) -> dict[str, Plan]:
    """Running statistics keep the same units as the weights of their layer."""
    pairs = zip(was.buffers(path, before), now.buffers(path, after), strict=False)
    each = [
        plan_buffers({name: plans[f"{path}.{name}"].carries[copy] for name in now.names}, *pair)
        for copy, pair in enumerate(pairs)
    ]
    return {
        f"{path}.{name}": Plan([own[name] for own in each], f"{path}.", now.stacked)
        for name in (each[0] if each else ())
    }


def _fits(plan: dict[str, Carry]) -> bool:
    """False if the network's inputs or outputs have shrunk, which its spec does not plan for."""
    return all(
        len(picks) <= size
        for carry in plan.values()
        for picks, size in zip(carry.picks, carry.initial.shape, strict=False)
    )


def _move_moments(moments: state.Moments, before: Weights, plan: Plan) -> dict[str, Any]:
    """One weight's optimiser state in its new shape; empty if it has to start afresh."""
    if plan.source is None:
        return {}
    weight, moved = before[plan.source], {}
    for key, value in moments[plan.source].items():
        if not isinstance(value, Tensor) or not value.ndim:
            moved[key] = value
        elif value.shape == weight.shape:
            sources = {
                plan.prefix + carry.source: moments[plan.prefix + carry.source][key]
                for carry in plan.carries
                if carry.source is not None
            }
            moved[key] = plan.apply(sources, FILLS.get(key, "mean"))
        elif plan.carries[0].initial.shape == weight.shape[plan.stacked :]:
            moved[key] = value
        else:
            return {}
    return moved
