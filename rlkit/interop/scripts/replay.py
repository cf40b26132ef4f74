"""Moves the contents of a TorchRL replay buffer to another one.

Its own `state_dict` holds the whole capacity, filled or not, and would undo a tuned batch size.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from tensordict import TensorDictBase, is_tensor_collection
from torchrl.data import ListStorage, PrioritizedSampler, ReplayBuffer, TensorStorage

from rlkit.collectors.acting import fitted
from rlkit.data.batches import to_fields
from rlkit.interop.scripts.nests import snapshot
from rlkit.interop.scripts.slots import Slot

TREES = "_sum_tree", "_min_tree"

Shapes = Mapping[str, list[int]]
"""The shape of each entry of one collected step, by its dotted path."""


def is_plain_buffer(value: Any) -> bool:
    return isinstance(value, ReplayBuffer) and isinstance(
        getattr(value, "storage", None), TensorStorage | ListStorage
    )


def read_buffer(buffer: ReplayBuffer) -> dict[str, Any]:
    if not len(buffer):
        return {}
    data = buffer.storage.get(slice(None))
    if isinstance(data, list) and all(isinstance(each, TensorDictBase) for each in data):
        data = torch.stack(data) if len({each.shape for each in data}) == 1 else data
    return {
        "data": data,
        "capacity": buffer.storage.max_size,
        "writer": buffer.writer.state_dict(),
        "sampler": _read_sampler(buffer),
    }


def write_buffer(buffer: ReplayBuffer, saved: Mapping[str, Any], resized: Shapes) -> None:
    """Fill it. The entries named in `resized` are cut, or padded with zeros, to those shapes."""
    if len(buffer):
        buffer.empty()
    if not saved:
        return
    data, capacity = saved["data"], buffer.storage.max_size
    if isinstance(data, TensorDictBase):
        data = data.copy()
        for path, value in to_fields(data).items():
            if shape := resized.get(".".join(path)):
                data.set(path, fitted(value, shape))
    if capacity != saved["capacity"]:
        data = _latest(data, saved["writer"].get("_cursor", 0), capacity, buffer.storage.ndim)
    if isinstance(buffer.storage, ListStorage):
        data = snapshot(data)  # It keeps the very objects that it is given.
    # Through the writer, since the buffer's transforms have already been applied.
    buffer.sampler.extend(buffer.writer.extend(data))
    if capacity == saved["capacity"]:
        buffer.writer.load_state_dict(snapshot(saved["writer"]))
        # Another sampler's options may be tuned, and a pass without replacement starts anew.
        if isinstance(buffer.sampler, PrioritizedSampler) and saved["sampler"]:
            _write_priorities(buffer.sampler, saved["sampler"])


def exponents_slot(buffer: ReplayBuffer) -> Slot | None:
    """A prioritised sampler's `alpha` and `beta`, which may be tuned, annealed or both."""
    if not isinstance(sampler := buffer.sampler, PrioritizedSampler):
        return None
    return Slot(partial(_read_exponents, sampler), partial(_write_exponents, sampler))


def _read_exponents(sampler: PrioritizedSampler) -> dict[str, float]:
    return {"alpha": sampler.alpha, "beta": sampler.beta}


def _write_exponents(sampler: PrioritizedSampler, exponents: Mapping[str, float]) -> None:
    sampler.alpha, sampler.beta = exponents["alpha"], exponents["beta"]


def _read_sampler(buffer: ReplayBuffer) -> dict[str, Any]:
    """With the leaves of each priority tree in place of the tree, which no checkpoint can hold."""
    if not isinstance(buffer.sampler, PrioritizedSampler):
        return {}
    state = buffer.sampler.state_dict()
    filled = torch.arange(len(buffer), device=buffer.sampler.device)
    return state | {name: torch.as_tensor(state[name][filled]) for name in TREES}


def _write_priorities(sampler: PrioritizedSampler, saved: Mapping[str, Any]) -> None:
    own, exponents = sampler.state_dict(), _read_exponents(sampler)
    for name in TREES:
        leaves = saved[name].to(sampler.device)
        own[name][torch.arange(len(leaves), device=sampler.device)] = leaves
    sampler.load_state_dict({**saved, **{name: own[name] for name in (*TREES, "_eps")}})
    _write_exponents(sampler, exponents)  # Under a new alpha, it rescales the priorities.


def _latest(data: Any, cursor: int, capacity: int, ndim: int) -> Any:
    """As much as fits, from old to new."""
    order = torch.arange(len(data)).roll(-cursor)
    width = data.shape[1:ndim].numel() if is_tensor_collection(data) else 1
    order = order[-max(capacity // width, 1) :]
    return [data[index] for index in order.tolist()] if isinstance(data, list) else data[order]


def entry_shapes(collector: Any) -> dict[str, list[int]]:
    """Those of a collector's steps; none if it cannot tell."""
    if not hasattr(collector, "env"):
        return {}
    batch = collector.fake_tensordict()
    return {".".join(path): list(v.shape[batch.ndim :]) for path, v in to_fields(batch).items()}
