"""The axes of a grid: options that are dealt to the members in turn, and not drawn."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

from rlkit.population.ranges import Choice, Range
from rlkit.population.spec import SpecRange

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, init=False)
class Axis(Choice[T]):
    """Each option goes to `stride` members in a row, and then the next one does."""

    stride: int

    def __init__(self, choice: Choice[T], stride: int) -> None:
        options: Any = choice.options  # As one argument, since an option may be a tuple.
        super().__init__(options, default=choice.default)
        object.__setattr__(self, "stride", stride)

    def option_of(self, member: int) -> T:
        return self.options[member // self.stride % len(self.options)]


def dealt_values(search: Range[Any] | None, ids: Sequence[int]) -> list[Any] | None:
    """Each member's value of an axis, or of a spec that searches only axes. Otherwise None."""
    if isinstance(search, Axis):
        return [search.option_of(member) for member in ids]
    if not isinstance(search, SpecRange):
        return None
    fields = {name: dealt_values(each, ids) for name, each in search.space.ranges().items()}
    columns = {name: values for name, values in fields.items() if values is not None}
    if len(columns) < len(fields):
        return None
    rows = zip(*columns.values(), strict=True)
    return [
        dataclasses.replace(search.space, **dict(zip(columns, row, strict=True))) for row in rows
    ]
