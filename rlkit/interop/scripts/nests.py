"""State as nests of dicts, lists, tensors and numbers, and how a new copy of a script takes it.

A leaf may be a setting, such as a learning rate, or something learned, such as a count. It is a
setting if the new copy was built with another value than the old one was.
"""

import copy
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import is_tensor_collection
from torch import Tensor

BASE_RATE = "initial_lr"
"""Where a scheduler keeps the rate that it scales, in each of an optimiser's groups."""


def snapshot(nest: Any) -> Any:
    """A copy that shares no memory with `nest`."""
    if isinstance(nest, Tensor):
        return nest.detach().clone()
    if is_tensor_collection(nest):
        return nest.clone()
    if isinstance(nest, Mapping):
        return {key: snapshot(value) for key, value in nest.items()}
    if type(nest) in (list, tuple):
        return type(nest)(map(snapshot, nest))
    return copy.deepcopy(nest)


def same(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return torch.equal(first, second.to(first.device))
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    if _is_dict(first) and _is_dict(second):
        return set(first) == set(second) and all(same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(same, first, second))
    plain = (type(None), bool, int, float, str, np.generic, torch.device)
    return isinstance(first, plain) and isinstance(second, plain) and bool(first == second)


def _is_dict(value: Any) -> bool:
    return isinstance(value, Mapping) or is_tensor_collection(value)


def _are_lists_alike(*values: Any) -> bool:
    return all(type(each) in (list, tuple) and len(each) == len(values[0]) for each in values)


def tensors_in(nest: Any, path: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(nest, Tensor):
        yield path, nest
    elif isinstance(nest, Mapping | list | tuple):
        for key, value in nest.items() if isinstance(nest, Mapping) else enumerate(nest):
            yield from tensors_in(value, f"{path}/{key}")


def differences(first: Any, second: Any, path: str) -> Iterator[str]:
    """The paths of the leaves that both have, with unequal values."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        for key in first.keys() & second.keys():
            yield from differences(first[key], second[key], f"{path}/{key}")
    elif _are_lists_alike(first, second):
        for index, pair in enumerate(zip(first, second, strict=True)):
            yield from differences(*pair, f"{path}/{index}")
    elif not same(first, second):
        yield path


class Merge(NamedTuple):
    """Decides, leaf by leaf, between what an old copy had learned and what a new one starts with.

    Attributes:
        settings: The paths of the leaves that the new copy's values have changed.
        scales: Whether a setting that training has moved, as a scheduler moves a rate, keeps the
            factor by which it has moved. If not, it keeps its value.
    """

    settings: Collection[str]
    scales: bool

    def __call__(self, learned: Any, initial: Any, fresh: Any, path: str) -> Any:
        """`initial` is what the old copy started with, and `fresh` what the new one does."""
        if all(isinstance(each, Mapping) for each in (learned, initial, fresh)):
            merged = copy.copy(fresh)  # Of the same type, with any attributes.
            for key in initial.keys() - learned.keys():
                merged.pop(key, None)
            for key, value in learned.items():
                if key not in initial:
                    merged[key] = snapshot(value)
                elif key in fresh:
                    merged[key] = self(value, initial[key], fresh[key], f"{path}/{key}")
            if self.scales and _is_scheduled(learned, initial, merged):
                # A warm-up starts below the base rate, or at 0, so the first rate is no guide.
                merged["lr"] = learned["lr"] * float(merged[BASE_RATE] / learned[BASE_RATE])
            return merged
        if _are_lists_alike(learned, initial, fresh):
            leaves = enumerate(zip(learned, initial, fresh, strict=True))
            return type(fresh)(self(*three, f"{path}/{index}") for index, three in leaves)
        if path in self.settings:
            is_tensor = isinstance(learned, Tensor) and isinstance(fresh, Tensor)
            if same(learned, initial) or (is_tensor and learned.shape != fresh.shape):
                return fresh
            if self.scales and all(map(_is_rate, (learned, initial, fresh))) and initial:
                return fresh * float(learned / initial)
        return snapshot(learned)


def _is_scheduled(learned: Any, initial: Any, merged: Any) -> bool:
    """Whether these are an optimiser's group, whose rate a scheduler has moved."""
    rates = learned.get("lr"), learned.get(BASE_RATE), merged.get(BASE_RATE)
    return all(map(_is_rate, rates)) and bool(rates[1]) and not same(rates[0], initial.get("lr"))


def _is_rate(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, Tensor) and value.numel() == 1)
