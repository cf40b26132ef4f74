"""What a replay buffer holds: steps, their order, and the members' priorities for them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tensordict import TensorDictBase
from torch import Tensor

from rlkit.data.batches import INDEX, MASK, TD_ERROR, Fields, to_fields
from rlkit.data.links import Links, find_segments
from rlkit.data.priorities import Priorities
from rlkit.data.rings import Rings
from rlkit.data.storage import Storage
from rlkit.errors import UsageError
from rlkit.population import Population, Row

# One member's memory means nothing to another, nor to itself after more updates.
NEVER_STORED = [("recurrent_state",), ("next", "recurrent_state")]


class Store:
    """Keeps steps, links and priorities consistent through writes, clones, narrowing and loads.

    Attributes:
        links: None until `link` is called, since uniform single steps have no use for them.
    """

    def __init__(
        self,
        population: Population,
        capacity: int,
        shared: bool,
        storage: Storage,
        priorities: Priorities | None,
    ) -> None:
        self._population, self._shared = population, shared
        self.rings = Rings(1 if shared else population.size, capacity, storage)
        self.priorities = priorities
        self.links: Links | None = None

    def link(self) -> Links:
        """Record from now on which step follows which."""
        if self.links is None:
            self.links = Links(len(self.rings.sizes), self.rings.capacity)
        return self.links

    def extend(self, batch: TensorDictBase, source: str, *, linked: bool) -> None:
        rings, lead = self.rings, batch.ndim
        if not batch.numel():
            return
        fields = {
            path: value.reshape(len(rings.sizes), -1, *value.shape[lead:])
            for path, value in to_fields(batch).items()
            if path not in NEVER_STORED
        }
        mask, errors = fields.pop(MASK, None), None
        if self.priorities is not None:
            fields.pop((INDEX,), None)
            errors = fields.pop((TD_ERROR,), None)
            if errors is not None and errors.numel() != batch.numel():
                raise UsageError(f"{TD_ERROR!r} must hold one number for each step of the batch.")
        if rings.is_loaded:
            # Buffers that were saved before batches had a TorchRL env's other entries lack them.
            for path in [p for p in fields if p not in rings.layout and ("next", *p) in fields]:
                del fields[path], fields["next", *path]
        usable = _usable(fields, mask)
        rings.prepare(fields, usable)
        if linked:
            self.link()  # Only now, since `prepare` refuses a capacity that does not fit.
        if self.links is not None or self.priorities is not None:
            self._index(batch.shape, fields, mask, usable, errors, source)
        if usable is None and len(set(rings.cursors)) == 1:
            rings.write(slice(None), fields)
            return
        for ring in range(len(rings.sizes)):
            rows = slice(None) if usable is None else usable[ring]
            own = {path: value[ring][rows][None] for path, value in fields.items()}
            rings.write(slice(ring, ring + 1), own)

    def _index(
        self,
        shape: Sequence[int],
        fields: Fields,
        mask: Tensor | None,
        usable: Tensor | None,
        errors: Tensor | None,
        source: str,
    ) -> None:
        """Give links and priorities to the steps that are about to be written."""
        capacity, count = self.rings.capacity, len(self.rings.sizes)
        every = np.ones((count, math.prod(shape) // count), bool)
        real, kept = (every if each is None else each.numpy(force=True) for each in (mask, usable))
        env_slots = np.array(self._env_slots(shape)).reshape(count, -1).tolist()
        for ring, start in enumerate(self.rings.cursors):
            if self.links is not None:
                own = {path: value[ring] for path, value in fields.items()}
                segments = find_segments(own, env_slots[ring], real[ring], kept[ring])
                self.links.add(ring, start, segments, source)
            if self.priorities is not None:
                members = np.arange(self._population.size) if self._shared else np.array([ring])
                steps = np.flatnonzero(kept[ring])[-capacity:]
                known = None if errors is None else errors[ring].float().cpu().flatten().numpy()
                slots = np.arange(start, start + len(steps)) % capacity
                self.priorities.add(members, slots, None if known is None else known[steps])

    def _env_slots(self, shape: Sequence[int]) -> list[str]:
        """A name for each env slot of a batch. It has the member's id, which survives narrowing."""
        ids, env_slots = self._population.ids, math.prod(shape[:-1])
        if shape[0] != len(ids) or (len(shape) == 1 and self._shared):
            return [str(env_slot) for env_slot in range(env_slots)]
        return [f"{member}/{env}" for member in ids for env in range(math.prod(shape[1:-1]))]

    def read_ring(self, ring: int) -> Row:
        row = self.rings.read(ring)
        if self.links is not None:
            row["links"] = self.links.read(ring, row["size"])
        return row

    def load_ring(self, ring: int, row: Mapping[str, Any]) -> None:
        self.rings.load(ring, row)
        if "links" in row or self.links is not None:
            self.link().load(ring, row.get("links"))

    def read_row(self, member: int) -> Row:
        row = {} if self._shared else self.read_ring(member)
        if self.priorities is not None:
            size = self.rings.sizes[0 if self._shared else member]
            row["priorities"] = self.priorities.read(member, size)
        return row

    def write_row(self, member: int, row: Row) -> None:
        if ("priorities" in row) != (self.priorities is not None):
            raise UsageError("Only one of the saved replay buffer and this one is prioritized.")
        if not self._shared:
            self.load_ring(member, row)
        if self.priorities is not None:
            self.priorities.load(member, row["priorities"])

    def keep_rows(self, members: Sequence[int]) -> None:
        own = () if self._shared else (self.rings, self.links)
        for part in (*own, self.priorities):
            if part is not None:
                part.keep(members)


def _usable(fields: Fields, mask: Tensor | None) -> Tensor | None:
    """Which transitions to store; None for all."""
    for value in fields.values():
        if value.is_floating_point() and not math.isfinite(value.sum()):
            finite = value.isfinite().reshape(*value.shape[:2], -1).all(-1)
            mask = finite if mask is None else mask & finite
    return mask
