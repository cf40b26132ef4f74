"""A setting with one value per member."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor

from rlkit.population.ranges import Limits, Range
from rlkit.population.rows import Row, RowHolder
from rlkit.population.spec import decode_value, encode_value

T = TypeVar("T")


class Tuned(RowHolder, Generic[T]):
    """One value per member, made by `Population.tune`. Evolution may move it within `range`."""

    def __init__(
        self, name: str, values: list[T], search: Range[T] | None, device: torch.device
    ) -> None:
        self.name = name
        self.range = search
        self._values = values
        self._device = device
        self._limits: list[Limits] = []
        self._watchers: list[Callable[[int, T], None]] = []
        self._columns: dict[int, Tensor] = {}

    def __repr__(self) -> str:
        return f"Tuned({self.name!r}, {self._values})"

    def __getitem__(self, member: int) -> T:
        return self._values[member]

    def __setitem__(self, member: int, value: T) -> None:
        """Change one member's value. Whatever was built from it follows at once."""
        if isinstance(value, np.generic):
            value = value.item()
        for limits in self._limits:
            limits.check(self.name, value)
        if value != self._values[member]:
            for watcher in self._watchers:
                watcher(member, value)
            self._values[member] = value
            self._columns.clear()

    @property
    def values(self) -> list[T]:
        return list(self._values)

    def array(self) -> np.ndarray:
        return np.array(self._values)

    def tensor(self, ndim: int = 1) -> Tensor:
        """The values as floats of shape `[member, 1, ...]`, to broadcast over `ndim` dimensions."""
        if ndim not in self._columns:
            column = torch.tensor(self._values, dtype=torch.float32, device=self._device)
            self._columns[ndim] = column.view(-1, *[1] * (ndim - 1))
        return self._columns[ndim]

    def watch(self, watcher: Callable[[int, T], None]) -> None:
        """Call `watcher(member, value)` when a value is set. Cloning and loading do not call it."""
        self._watchers.append(watcher)

    def restrict(self, limits: Limits) -> None:
        """Refuse values outside `limits`, now and later."""
        for value in self._values if self.range is None else [self.range]:
            limits.check(self.name, value)
        self._limits.append(limits)

    def read_row(self, member: int) -> Row:
        return {"value": encode_value(self._values[member])}

    def write_row(self, member: int, row: Row) -> None:
        self._values[member] = decode_value(row["value"])
        self._columns.clear()

    def keep_rows(self, members: Sequence[int]) -> None:
        self._values = [self._values[member] for member in members]
        self._columns.clear()


Tunable: TypeAlias = T | Range[Any] | Tuned[T]
"""What a setting accepts: one value for all members, a range to search, or a tuned value."""
