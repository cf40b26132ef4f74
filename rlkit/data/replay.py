"""A ring of past transitions, shared by all members or kept per member."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from rlkit.data.batches import (
    MASK,
    Fields,
    check_members,
    gather,
    mask_out,
    member_sizes,
    to_fields,
    unstack,
)
from rlkit.errors import UsageError
from rlkit.memory import require_memory
from rlkit.population import Population, Row, RowHolder, RowStreams
from rlkit.population.ranges import COUNT

# Samples for many updates are drawn at once, up to about the size of a core's cache.
CHUNK_BYTES = 2**20


class ReplayBuffer(RowHolder):
    """Keeps every entry of the latest `capacity` transitions, and samples them uniformly.

    Args:
        capacity: Transitions in all if `shared`, else per member.
        shared: Let each member learn from what all have seen. If not, a clone gets a copy of its
            parent's transitions.
        population: Whose it is. The `Replay` hook fills this in.
    """

    def __init__(
        self, capacity: int, *, shared: bool = True, population: Population | None = None
    ) -> None:
        COUNT.check("The replay capacity", capacity)
        self.capacity = capacity
        self.shared = shared
        self._population: Population | None = None
        self._fields: Fields = {}
        self._sizes = [0]
        self._cursors = [0]
        if population is not None:
            self.attach(population)

    def attach(self, population: Population) -> None:
        if self._population is None:
            self._population = population
            name = population.enrol("replay", self)
            self._streams = RowStreams(population, f"{name}/sampling", inherited=False)
            rings = 1 if self.shared else population.size
            self._sizes, self._cursors = [0] * rings, [0] * rings
        elif self._population is not population:
            raise UsageError("This ReplayBuffer already belongs to another population.")

    @property
    def population(self) -> Population:
        if self._population is None:
            raise UsageError("Give the ReplayBuffer a population, or register it through Replay.")
        return self._population

    def __len__(self) -> int:
        """The transitions that every member can sample from."""
        return min(self._sizes)

    def can_sample(self) -> np.ndarray:
        """Per member, whether it has any transition to learn from."""
        return np.broadcast_to(self._sizes, self.population.size) > 0

    @property
    def nbytes(self) -> int:
        """Its size when full; 0 until the first batch shows what a transition holds."""
        return sum(value.nbytes for value in self._fields.values())

    def extend(self, batch: TensorDictBase) -> None:
        """Store a `[member, ...]` batch, less filler steps and anything not finite."""
        rings, lead = len(self._sizes), batch.ndim
        if not self.shared:
            check_members(batch, self.population.size)
        fields = {
            path: value.reshape(rings, -1, *value.shape[lead:])
            for path, value in to_fields(batch).items()
        }
        usable = _usable(fields, fields.pop(MASK, None))
        self._allocate(fields)
        self._check_alike(fields)
        if usable is None and len(set(self._cursors)) == 1:
            self._write(slice(None), fields)
            return
        for ring in range(rings):
            rows = slice(None) if usable is None else usable[ring]
            own = {path: value[ring][rows][None] for path, value in fields.items()}
            self._write(slice(ring, ring + 1), own)

    def _allocate(self, like: Fields) -> None:
        if self._fields or not like:
            return
        rings, device = len(self._sizes), self.population.device
        each = sum(math.prod(value.shape[2:]) * value.itemsize for value in like.values())
        what = f"A replay buffer of {rings * self.capacity:,} transitions"
        require_memory(what, each * rings * self.capacity, device, "Lower its capacity.")
        self._fields = {
            path: value.new_empty((rings, self.capacity, *value.shape[2:]), device=device)
            for path, value in like.items()
        }
        for store in self._fields.values():
            store[:, 0] = 0  # What a member samples while its ring is empty.

    def _check_alike(self, fields: Fields) -> None:
        given, held = (
            {(".".join(path), tuple(value.shape[2:])) for path, value in each.items()}
            for each in (fields, self._fields)
        )
        if given != held:
            raise UsageError(
                "Every batch in a ReplayBuffer needs the same entries, of the same shapes, but "
                f"these differ: {sorted(given ^ held)}."
            )

    def _write(self, rings: slice, fields: Fields) -> None:
        count = min(next(iter(fields.values())).shape[1], self.capacity)
        start = self._cursors[rings][0]
        fits = min(count, self.capacity - start)
        for path, value in fields.items():
            store, first = self._fields[path], value.shape[1] - count
            store[rings, start : start + fits] = value[:, first : first + fits]
            if fits < count:
                store[rings, : count - fits] = value[:, first + fits :]
        for ring in range(len(self._sizes))[rings]:
            self._cursors[ring] = (start + count) % self.capacity
            self._sizes[ring] = min(self._sizes[ring] + count, self.capacity)

    def sample(self, batch_size: int | Sequence[int]) -> TensorDict:
        """A `[member, batch]` sample. Unequal sizes, one per member, are padded with weight 0."""
        return next(self.samples(batch_size, 1))

    def samples(
        self, batch_size: int | Sequence[int], count: int | Sequence[int]
    ) -> Iterator[TensorDict]:
        """`count` samples, which costs far less than as many calls of `sample`.

        With a count per member, a row is a placeholder once that member's count has run out.
        """
        if not any(self._sizes):
            raise UsageError("The replay buffer is empty: extend it before sampling.")
        members, device = self.population.size, self.population.device
        sizes = member_sizes(batch_size, members)
        width = int(sizes.max())
        each = members * width * self.nbytes // (len(self._sizes) * self.capacity)
        chunk = max(CHUNK_BYTES // each, 1)
        counts = np.broadcast_to(count, members)
        for done in range(0, counts.max(), chunk):
            index = torch.from_numpy(self._draw(sizes, (counts - done).clip(0, chunk))).to(device)
            fields = gather(self._fields, index)
            if sizes.min() < width:
                mask = torch.from_numpy(np.arange(width) < sizes[:, None]).to(device)
                mask_out(fields, mask.expand(index.shape))
            yield from unstack(fields, (members, width))

    def _draw(self, sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        index = np.zeros((counts.max(), len(sizes), sizes.max()), np.int64)
        for member, generator in enumerate(self._streams.generators):
            ring, count, size = 0 if self.shared else member, counts[member], sizes[member]
            index[:count, member, :size] = generator.random((count, size)) * self._sizes[ring]
            index[:, member] += ring * self.capacity
        return index

    def _read_ring(self, ring: int) -> Row:
        size = self._sizes[ring]
        entries = {_to_name(path): value[ring, :size] for path, value in self._fields.items()}
        return {"cursor": self._cursors[ring], "size": size, "entries": entries}

    def _write_ring(self, ring: int, row: Mapping[str, Any]) -> None:
        size = row["size"]
        if size > self.capacity:
            raise UsageError(f"{size:,} saved transitions exceed the capacity, {self.capacity:,}.")
        fields = {_to_path(name): value[None] for name, value in row["entries"].items()}
        if fields:
            self._allocate(fields)
            self._check_alike(fields)
        for path, value in fields.items():
            self._fields[path][ring, :size] = value[0]
        self._sizes[ring] = size
        self._cursors[ring] = row["cursor"] if size == self.capacity else size

    def read_row(self, member: int) -> Row:
        return {} if self.shared else self._read_ring(member)

    def write_row(self, member: int, row: Row) -> None:
        if not self.shared:
            self._write_ring(member, row)

    def keep_rows(self, members: Sequence[int]) -> None:
        if not self.shared:
            rows = [self._read_ring(member) for member in members]
            self._fields, self._sizes, self._cursors = {}, [0] * len(rows), [0] * len(rows)
            for ring, row in enumerate(rows):
                self._write_ring(ring, row)

    def state_dict(self) -> dict[str, Any]:
        """The shared transitions. A member's own are saved as its row."""
        return self._read_ring(0) if self.shared else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self.shared:
            self._write_ring(0, state)


def _to_name(path: tuple[str, ...]) -> str:
    return ".".join(key.replace("%", "%25").replace(".", "%2E") for key in path)


def _to_path(name: str) -> tuple[str, ...]:
    return tuple(map(unquote, name.split(".")))


def _usable(fields: Fields, mask: Tensor | None) -> Tensor | None:
    """Which transitions to store; None for all."""
    for value in fields.values():
        if value.is_floating_point() and not math.isfinite(value.sum()):
            finite = value.isfinite().reshape(*value.shape[:2], -1).all(-1)
            mask = finite if mask is None else mask & finite
    return mask
