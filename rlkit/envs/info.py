"""The numbers in an env's `info`: at an episode's end, or summed or averaged over it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Real
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
from torch import Tensor

from rlkit.envs.adapters import GymStep
from rlkit.envs.calls import BAD_STEP, ContractError
from rlkit.errors import UsageError

Info = dict[str, float]
"""One episode's numbers. A nested key is `outer.inner`, and a total `sum:KEY` or `mean:KEY`."""
InfoTable = dict[str, np.ndarray]
"""Many episodes' numbers, as an array for each name. It has NaN where an episode lacks one."""

SUM, MEAN = "sum:", "mean:"
MOST_LEVELS = 3
# Asking for these first is several times faster than `isinstance(value, Real)`.
PLAIN = frozenset({float, int, bool, np.float64})
# Beyond this, the squares in a variance overflow.
LARGEST = 1e100


def as_number(value: Any) -> float | None:
    """None unless it is one finite number or truth value."""
    if type(value) not in PLAIN:
        if isinstance(value, np.generic) or (
            isinstance(value, np.ndarray | Tensor) and value.shape in ((), (1,))
        ):
            value = value.item()
        if type(value) not in PLAIN and not isinstance(value, Real):
            return None
    return float(value) if -LARGEST < value < LARGEST else None


def numbers_in(info: Any, prefix: str = "", levels: int = MOST_LEVELS) -> Info:
    found: Info = {}
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if (number := as_number(value)) is not None:
            found[f"{prefix}{key}"] = number
        elif levels > 1:
            found |= numbers_in(value, f"{prefix}{key}.", levels - 1)
    return found


def of_copy(info: Any, index: int) -> dict[Any, Any]:
    """One copy's part of a vector env's `info`, where `_KEY` says which copies have `KEY`."""
    own = {}
    for key, values in info.items() if isinstance(info, Mapping) else ():
        is_mask = isinstance(key, str) and key.startswith("_") and key[1:] in info
        mask = info.get(f"_{key}")
        if is_mask or (isinstance(mask, np.ndarray) and not mask[index]):
            continue
        if isinstance(values, Mapping):
            own[key] = of_copy(values, index)
        elif isinstance(values, list) or getattr(values, "ndim", 0) > 0:
            own |= {key: values[index]} if index < len(values) else {}
    return own


def is_total(name: str) -> bool:
    return name.startswith((SUM, MEAN))


def checked_totals(names: str | Iterable[str]) -> tuple[str, ...]:
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        if not (isinstance(name, str) and is_total(name) and name.partition(":")[2]):
            raise UsageError(
                f"info_totals takes names such as sum:cost and mean:speed, not {name!r:.80}. A "
                "key's value at an episode's end is logged without being asked for."
            )
    return tuple(dict.fromkeys(names))


class Totals:
    """Sums and means of some keys over one episode. A step that lacks a key adds nothing to it."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._sums = dict.fromkeys((name.partition(":")[2] for name in names), 0.0)
        self._counts = dict.fromkeys(self._sums, 0)

    def add(self, info: Any) -> None:
        if type(info) is not dict and not isinstance(info, Mapping):
            return
        for key in self._sums:
            if key in info:
                number = as_number(info[key])
            else:
                number = numbers_in(info).get(key) if "." in key else None
            if number is not None:
                self._sums[key] += number
                self._counts[key] += 1

    def read(self) -> Info:
        totals = {SUM + key: total for key, total in self._sums.items()}
        totals |= {MEAN + key: self._sums[key] / n for key, n in self._counts.items() if n}
        return {name: totals[name] for name in self._names if name in totals}


class KeepTotals(gym.Wrapper[Any, Any, Any, Any]):
    """Adds `Totals` to an episode's last `info`.

    As a wrapper, it sees the steps that a frame skip hides, and those that a resume replays.
    """

    def __init__(self, env: gym.Env[Any, Any], names: Collection[str]) -> None:
        super().__init__(env)
        self._names, self._totals = names, Totals(names)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._totals = Totals(self._names)
        return self.env.reset(**options)

    def step(self, action: Any) -> GymStep:
        result = self.env.step(action)
        try:
            observation, reward, terminated, truncated, info = result
        except (TypeError, ValueError):
            raise ContractError(BAD_STEP) from None
        self._totals.add(info)
        if not (terminated or truncated):
            return result
        info = {**(info if isinstance(info, Mapping) else {}), **self._totals.read()}
        return observation, reward, terminated, truncated, info


def mean_info(infos: Iterable[Mapping[str, float]]) -> Info:
    """For each name, in order, the mean over the episodes that have it."""
    values: dict[str, list[float]] = {}
    for info in infos:
        for name, value in info.items():
            values.setdefault(name, []).append(value)
    return {name: fmean(values[name]) for name in sorted(values)}


def as_table(infos: Sequence[Mapping[str, float]]) -> InfoTable:
    names = sorted({name for info in infos for name in info})
    return {name: np.array([info.get(name, np.nan) for info in infos]) for name in names}


def fill_in(table: InfoTable, shape: tuple[int, ...], where: Any, part: Mapping[str, Any]) -> None:
    """Write `part` to `table[name][where]`. A name that is new gets an array of `shape`."""
    for name, values in part.items():
        if name not in table:
            table[name] = np.full(shape, np.nan)
        table[name][where] = values


def means_of(table: InfoTable, where: Any = ...) -> Info:
    """`mean_info` of the episodes at `where` in a table."""
    known = {name: table[name][where] for name in sorted(table)}
    known = {name: values[~np.isnan(values)] for name, values in known.items()}
    return {name: fmean(values.tolist()) for name, values in known.items() if values.size}
