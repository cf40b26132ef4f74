"""Gives all members the weights of one stored network, which may have another shape or head."""

from typing import NamedTuple

import torch
from torch import Tensor

from rlkit.envs.actions import ActionLayout
from rlkit.modules.heads import HeadSpec, LikeliestHead, SquashedHead, ValueHead
from rlkit.modules.layout import Weights, shapes_of
from rlkit.modules.moves import move_copies
from rlkit.modules.network import Network
from rlkit.modules.noisy import NoisyNetwork
from rlkit.modules.specs import NetworkSpec
from rlkit.modules.weights import ONLINE, TARGET, Entry, MemberWeights
from rlkit.population import Row
from rlkit.population.spec import decode_value

# The spread of a policy that was deterministic, before tanh.
FIRST_LOG_STD = -1.5
# Equal critics would stay equal, since they learn from the same samples.
JITTER = 0.01


class Misfit(Exception):
    """Why stored weights cannot be taken."""


class OutputMap(NamedTuple):
    """`matrix @ outputs + offset` turns one head's outputs into another's.

    Attributes:
        caveat: What changes about the policy, if anything does.
    """

    matrix: Tensor
    offset: Tensor
    caveat: str | None


def map_outputs(old: HeadSpec, new: HeadSpec, layout: ActionLayout) -> OutputMap | None:
    """How a network for the `old` head comes to choose the same actions with the `new` one."""
    if old == new:
        return None
    heads = old, new
    if not all(type(head) in (LikeliestHead, SquashedHead, ValueHead) for head in heads):
        raise Misfit(f"its head is {old}, and not {new}")
    atoms, new_atoms = (getattr(head, "atoms", 1) for head in heads)
    if atoms != new_atoms:
        advice = "--no-distributional" if atoms == 1 else f"dqn --distributional --atoms {atoms}"
        raise Misfit(f"it has {atoms} outputs per action, and not {new_atoms} (use {advice})")
    if type(old) is not type(new) and len(layout.choices) > 1:
        raise Misfit("with several choices in an action, values and probabilities do not convert")
    count = old.build(layout).size // atoms
    count = count // 2 if getattr(old, "spread", False) else count - getattr(old, "dueling", False)
    # Both go by way of one number for each action or continuous entry.
    same, mean = torch.eye(count), torch.full((1, count), 1 / count)
    decide, expand, offset = same, same, None
    if getattr(old, "spread", False):
        decide = torch.cat([same, 0 * same], 1)
    elif getattr(old, "dueling", False):
        decide = torch.cat([same - mean, torch.ones(count, 1)], 1)
    if getattr(new, "spread", False):
        expand = torch.cat([same, 0 * same])
        offset = torch.cat([torch.zeros(count), torch.full((count,), FIRST_LOG_STD)])
    elif getattr(new, "dueling", False):
        expand = torch.cat([same, mean])
    matrix = torch.kron(expand @ decide, torch.eye(atoms))
    offset = torch.zeros(len(matrix)) if offset is None else offset
    return OutputMap(matrix, offset, _caveat(old, new))


def _caveat(old: HeadSpec, new: HeadSpec) -> str | None:
    if isinstance(old, ValueHead) and isinstance(new, ValueHead):
        is_rescaled = old.atoms > 1 and (old.v_min, old.v_max) != (new.v_min, new.v_max)
        return "had another v_min or v_max, so its values are rescaled" if is_rescaled else None
    if isinstance(old, ValueHead):
        return "gave action values, which now serve as logits: the best action is the same"
    if isinstance(new, ValueHead):
        return "gave logits, which now serve as action values: the best action is the same"
    if type(old) is type(new):
        return None
    was, now = ("tanh", "clipping") if isinstance(old, SquashedHead) else ("clipping", "tanh")
    return f"was bounded by {was} and is now by {now}, so its larger actions differ"


def stored_entry(
    store: MemberWeights, row: Row, outputs: OutputMap | None = None, *, is_noisy: bool = False
) -> Entry:
    """The online weights in `row`, with the outputs and the copies that `store` has.

    Raises `Misfit` unless a network of the stored spec could take `store`'s place.
    """
    device = store.population.device
    weights = {name: each.to(device) for name, each in row["planes"][ONLINE].items()}
    buffers = {n: each.to(device) for n, each in row.get("buffers", {}).get(ONLINE, {}).items()}
    spec, own = decode_value(row["spec"]), store._member_entry(0)
    if type(spec) is not type(own.spec):
        raise Misfit(f"it is a {type(spec).__name__}, and not a {type(own.spec).__name__}")
    wanted = own.shapes()
    if isinstance(store, Network):
        fresh = store._fresh_weights(spec)[0]
        wanted = {name: tuple(each.shape) for name, each in fresh.items()}
        if outputs is not None:
            weights = _with_outputs(weights, list(fresh)[-2:], outputs)
    if (found := shapes_of(weights)).keys() != wanted.keys():
        raise Misfit(f"it has other parameters: {min(found.keys() ^ wanted.keys())}")
    for name, shape in wanted.items():
        if tuple(found[name]) != tuple(shape):
            raise Misfit(f"its {name} has the shape {list(found[name])}, and not {list(shape)}")
    # A noisy network's second copy holds its noise's scales, which fit only the same weights.
    keeps_noise = is_noisy and isinstance(store, NoisyNetwork) and outputs is None
    if (is_noisy or isinstance(store, NoisyNetwork)) and not keeps_noise:
        copies = 1
    else:
        copies = store.blocks[0].copies
    weights = {name: _copies(store, each, copies, JITTER) for name, each in weights.items()}
    buffers = {name: _copies(store, each, copies, 0.0) for name, each in buffers.items()}
    return Entry(spec, {ONLINE: weights}, {ONLINE: buffers} if buffers else {})


def _with_outputs(weights: Weights, last: list[str], outputs: OutputMap) -> Weights:
    matrix, offset = (each.to(next(iter(weights.values()))) for each in outputs[:2])
    layer = [weights[name] for name in last if name in weights]
    if [each.ndim for each in layer] != [3, 2] or layer[1].shape[1] != matrix.shape[1]:
        raise Misfit("it has another head, and does not end in a linear layer that could adapt")
    return weights | {last[0]: matrix @ layer[0], last[1]: layer[1] @ matrix.T + offset}


def _copies(store: MemberWeights, stored: Tensor, count: int, jitter: float) -> Tensor:
    result = stored[torch.arange(count) % len(stored)]
    if jitter and count > len(stored):
        added = result[len(stored) :]
        noise = store.population.rng(f"{store.name}/init").standard_normal(tuple(added.shape))
        added.mul_(1 + jitter * torch.from_numpy(noise).to(added))
    return result


def starting_spec(network: Network, member: int, stored: NetworkSpec) -> NetworkSpec:
    """The stored spec, but for the fields that are fixed, or have a default, at another value."""
    wanted = network.spec[member].fields()
    for name, search in getattr(network.spec.range, "space", stored).ranges().items():
        wanted[name] = wanted[name] if search.default is None else search.default
    if wanted.get("skips") == 0:
        del wanted["skips"]  # Those are left by mutations, and are nobody's choice.
    changes = {name: value for name, value in wanted.items() if value != stored.fields()[name]}
    return stored.changed(**changes) if changes else stored


@torch.no_grad()
def transplant(store: MemberWeights, entry: Entry) -> None:
    """Write a `stored_entry` to every member and its target, carried to each one's own spec."""
    fitted = {entry.spec: entry}
    for member in range(store.population.size):
        own = store._member_entry(member)
        if own.spec not in fitted:
            assert isinstance(store, Network)
            fitted[own.spec] = _carried(store, entry, own.spec)
        new = fitted[own.spec]
        for into, given in (own.planes, new.planes), (own.buffers, new.buffers):
            for name, values in given.get(ONLINE, {}).items():
                into[ONLINE][name][: len(values)] = values
        if TARGET in store.fills:
            store.copy_to_target(member)


def _carried(network: Network, entry: Entry, spec: NetworkSpec) -> Entry:
    weights, buffers = entry.planes[ONLINE], entry.buffers.get(ONLINE, {})
    copies = 1 if isinstance(network, NoisyNetwork) else len(next(iter(weights.values())))
    plans = [network._carry_plan(entry, spec, copy) for copy in range(copies)]
    weights = move_copies([plan.weights for plan in plans], weights, "weights")
    buffers = move_copies([plan.buffers for plan in plans], buffers, "weights") if buffers else {}
    return Entry(spec, {ONLINE: weights}, {ONLINE: buffers})
