"""Reads one copy of a script as a row, and fills a new copy from it."""

from collections.abc import Collection, Mapping
from typing import Any

from torch import nn

from rlkit.errors import UsageError
from rlkit.interop import state
from rlkit.interop.carry import Learned, Network, carry_over, learned_by
from rlkit.interop.scripts.nests import Merge, differences, same, snapshot, tensors_in
from rlkit.interop.scripts.objects import Objects
from rlkit.interop.scripts.replay import entry_shapes, read_buffer, write_buffer
from rlkit.population import Row, Spec

VERSION = 1


def initial_state(objects: Objects) -> Row:
    """What a new copy starts with, wherever a tuned value may have been put."""
    tensors = state.distinct(state.all_tensors(objects.parts))
    trained = {weight.data_ptr() for weight in objects.parts.trained}
    buffers = {
        name: tensor
        for name, tensor in tensors.items()
        if (tensor.numel() == 1 or not isinstance(tensor, nn.Parameter))
        and tensor.data_ptr() not in trained
        and name not in objects.targets
    }
    shapes = {name: list(tensor.shape) for name, tensor in tensors.items()}
    entries = {}
    if objects.buffers and objects.collectors:
        entries = entry_shapes(objects.collectors[0])
    slots = {name: slot.read() for name, slot in objects.slots.items()}
    return snapshot({"buffers": buffers, "slots": slots, "shapes": shapes, "entries": entries})


def changed_leaves(first: Row, second: Row) -> set[str]:
    """Where two results of `initial_state` differ."""
    kinds = "buffers", "slots"
    return {path for kind in kinds for path in differences(first[kind], second[kind], kind)}


def arrays_alike(first: Row, second: Row) -> set[str]:
    """The paths at which two results of `initial_state` hold several numbers, in one shape."""
    ours, theirs = (
        {(path, leaf.shape) for path, leaf in tensors_in(each, "") if leaf.numel() > 1}
        for each in (first, second)
    )
    return {path.removeprefix("/") for path, _ in ours & theirs}


def read(objects: Objects, initial: Row, *, replay: bool = True) -> Row:
    """It holds views of the weights, the moments and the replay buffers."""
    tensors, networks, moments = learned_by(objects.parts)
    distinct = state.distinct(tensors)
    first = {tensor.data_ptr(): name for name, tensor in distinct.items()}
    return {
        "version": VERSION,
        "tensors": {name: tensor.detach() for name, tensor in distinct.items()},
        "aliases": {n: first[t.data_ptr()] for n, t in tensors.items() if n not in distinct},
        "networks": {path: [spec.to_json(), *rest] for path, (spec, *rest) in networks.items()},
        "moments": [list(each) for each in moments],
        "slots": {name: snapshot(slot.read()) for name, slot in objects.slots.items()},
        "replay": {name: read_buffer(each) for name, each in objects.buffers.items() if replay},
        "initial": initial,
    }


def write(
    objects: Objects, initial: Row, row: Row, settings: Collection[str], *, is_mutated: bool
) -> None:
    """Fill a new copy, which keeps its own `settings` unless training had moved them."""
    if row["version"] > VERSION:
        raise UsageError("A later version of rlkit saved this script's state. Upgrade rlkit.")
    if not is_mutated and (differing := sorted(row["slots"].keys() ^ objects.slots.keys())):
        raise UsageError(f"The saved script named other objects, in: {', '.join(differing)}.")
    before = row["initial"]
    kept = {
        name
        for name, value in before["buffers"].items()
        if f"buffers/{name}" in settings and same(value, row["tensors"].get(name))
    }
    if is_mutated:
        carry_over(_learned(row), objects.parts, kept)
    else:
        _write_alike(objects.parts, row, kept)
    for name, slot in objects.slots.items():
        if name in row["slots"] and name in before["slots"]:
            merge = Merge(settings, slot.holds_rates)
            three = row["slots"][name], before["slots"][name], slot.read()
            slot.write(merge(*three, f"slots/{name}"))
    resized = {k: v for k, v in initial["entries"].items() if before["entries"].get(k, v) != v}
    for name, saved in row["replay"].items():
        if name in objects.buffers:
            write_buffer(objects.buffers[name], saved, resized)
    for collector in objects.collectors:
        # Unless it acts with the very module, it has a copy: in a worker, or on another device.
        if not hasattr(collector, "env") or collector.policy_device is not None:
            collector.update_policy_weights_()


def _write_alike(parts: state.Parts, row: Row, kept: Collection[str]) -> None:
    tensors = state.distinct(state.all_tensors(parts))
    state.write_tensors(tensors, row["tensors"] | {name: tensors[name] for name in kept})
    for optimizer, (_, moments) in zip(parts.optimizers, row["moments"], strict=True):
        state.write_moments(optimizer, tensors, moments)


def _learned(row: Mapping[str, Any]) -> Learned:
    tensors = row["tensors"]
    return Learned(
        tensors | {name: tensors[first] for name, first in row["aliases"].items()},
        {k: Network(Spec.from_json(spec), *rest) for k, (spec, *rest) in row["networks"].items()},
        [(kind, moments) for kind, moments in row["moments"]],
    )
