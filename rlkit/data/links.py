"""Which stored step follows which, within an episode."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from rlkit.data.batches import Fields
from rlkit.errors import UsageError
from rlkit.population import Row

ENDINGS = [("next", name) for name in ("done", "terminated", "truncated")]


class Segments(NamedTuple):
    """Which of a batch's new steps continue one another, or may continue stored steps.

    A position is an index into the steps that one ring buffer takes from the batch.

    Attributes:
        follows: Per step, whether it continues the one before it.
        heads: By env slot, the position of a first step that may continue a stored one, and the
            checksum of its observation.
        tails: By env slot, the position of a last step that a later batch may continue, and the
            checksum of its next observation.
        idle: The env slots that took no step.
    """

    follows: np.ndarray
    heads: dict[str, tuple[int, int]]
    tails: dict[str, tuple[int, int]]
    idle: list[str]


def find_segments(
    fields: Fields, env_slots: Sequence[str], real: np.ndarray, kept: np.ndarray
) -> Segments:
    """Find the `Segments` of flat `fields`, which hold one env slot's steps after another's.

    A step continues the last `real` step of its env slot if no episode ends or begins between them,
    both are `kept`, and it starts from the observation that the other reached.
    """
    steps = np.flatnonzero(real)

    def rows(path: tuple[str, ...]) -> np.ndarray:
        values = fields[path].numpy(force=True).reshape(len(real), -1)
        return values if len(steps) == len(real) else values[steps]

    def flagged(paths: Sequence[tuple[str, ...]]) -> np.ndarray:
        flags = [rows(path).any(1) for path in paths if path in fields]
        return np.any([~kept[steps], *flags], 0)

    if not any(path in fields for path in ENDINGS):
        raise UsageError(
            "n-step returns and sequences need to know where episodes end, but the batch has no "
            "done, terminated or truncated under 'next'."
        )
    observed = [path for path in fields if path[0] == "observation" and ("next", *path) in fields]
    now, then = ([rows((*at, *path)) for path in sorted(observed)] for at in ((), ("next",)))
    begins, ends = flagged([("is_init",)]), flagged(ENDINGS)
    env_slot, places = steps // (len(real) // len(env_slots)), kept[steps].cumsum() - 1
    first, last = np.diff(env_slot, prepend=-1) > 0, np.diff(env_slot, append=len(env_slots)) > 0
    follows = ~(first | begins | np.roll(ends, 1))
    for seen, reached in zip(now, then, strict=True):
        follows[1:] &= (seen[1:] == reached[:-1]).all(1)

    def by_env_slot(where: np.ndarray, values: list[np.ndarray]) -> dict[str, tuple[int, int]]:
        return {
            env_slots[env_slot[i]]: (
                int(places[i]),
                zlib.crc32(b"".join(v[i].tobytes() for v in values)),
            )
            for i in np.flatnonzero(where)
        }

    idle = [env_slots[index] for index in np.setdiff1d(np.arange(len(env_slots)), env_slot[first])]
    heads, tails = by_env_slot(first & ~begins, now), by_env_slot(last & ~ends, then)
    return Segments(follows[kept[steps]], heads, tails, idle)


class Links:
    """A doubly linked list through the steps of each stored episode.

    `after[ring, slot]` and `before[ring, slot]` are the slots of the next and the previous step.
    Where there is none, they are the slot itself.
    """

    def __init__(self, rings: int, capacity: int) -> None:
        self._capacity = capacity
        self.after = np.tile(np.arange(capacity, dtype=np.int32), (rings, 1))
        self.before = self.after.copy()
        # Per ring, source and env slot: the slot and checksum of a step that awaits its successor.
        self._open: list[dict[str, dict[str, list[int]]]] = [{} for _ in range(rings)]

    def add(self, ring: int, start: int, segments: Segments, source: str) -> None:
        """Link new steps, written from the slot `start` on. If too many, only the latest count."""
        capacity, after, before = self._capacity, self.after[ring], self.before[ring]
        count = min(len(segments.follows), capacity)
        skipped, slots = len(segments.follows) - count, np.arange(start, start + count) % capacity
        later, earlier = after[slots], before[slots]
        before[later], after[earlier] = later, earlier
        after[slots] = before[slots] = slots
        sources = self._open[ring]
        for name, own in sources.items():
            sources[name] = {k: v for k, v in own.items() if (v[0] - start) % capacity >= count}

        joined = np.flatnonzero(segments.follows[skipped + 1 :])
        after[slots[joined]], before[slots[joined + 1]] = slots[joined + 1], slots[joined]
        waiting = sources.get(source, {})
        for env_slot, (place, checksum) in segments.heads.items():
            if env_slot in waiting and waiting[env_slot][1] == checksum:
                old, new = waiting[env_slot][0], slots[place]
                after[old], before[new] = new, old
        sources[source] = {
            env_slot: waiting[env_slot] for env_slot in segments.idle if env_slot in waiting
        } | {
            env_slot: [int(slots[place - skipped]), checksum]
            for env_slot, (place, checksum) in segments.tails.items()
            if place >= skipped
        }

    def walk(self, slots: np.ndarray, steps: int, *, back: bool = False) -> np.ndarray:
        """Follow the links from `[sample, member, ...]` slots, for `steps` steps.

        The slots visited, the first included, form a new last dimension. A walk that reaches the
        end of its episode stays there.
        """
        links = self.before if back else self.after
        rings = np.arange(len(links)).reshape(-1, *[1] * (slots.ndim - 2))
        trail = [slots]
        for _ in range(steps):
            trail.append(links[rings, trail[-1]])
        return np.stack(trail, -1)

    def later(self, slots: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """For each slot, one of the stored steps from it to its episode's end, picked evenly."""
        rings = np.arange(len(self.after)).reshape(-1, *[1] * (slots.ndim - 2))
        offsets = np.broadcast_to(rings * self._capacity, slots.shape).ravel()
        after, here, levels = self.after.ravel(), slots.ravel(), []
        counts, going = np.zeros(slots.size, int), np.arange(slots.size)
        while len(going):
            levels.append((going, here))
            counts[going] += 1
            then = after[offsets[going] + here]
            going, here = going[then != here], then[then != here]
        wanted, found = (uniform.ravel() * counts).astype(int), slots.flatten()
        for level, (going, here) in enumerate(levels):
            is_wanted = wanted[going] == level
            found[going[is_wanted]] = here[is_wanted]
        return found.reshape(slots.shape)

    def read(self, ring: int, size: int) -> Row:
        return {"after": torch.from_numpy(self.after[ring, :size]), "open": self._open[ring]}

    def load(self, ring: int, row: Mapping[str, Any] | None) -> None:
        # Copied first, since the row may be a view of this very ring.
        after = np.zeros(0, np.int32) if row is None else row["after"].numpy(force=True).copy()
        linked = np.flatnonzero(after != np.arange(len(after)))
        self.after[ring] = self.before[ring] = np.arange(self._capacity)
        self.after[ring, linked], self.before[ring, after[linked]] = after[linked], linked
        self._open[ring] = {} if row is None else {k: dict(v) for k, v in row["open"].items()}

    def keep(self, rings: Sequence[int]) -> None:
        self.after, self.before = self.after[list(rings)], self.before[list(rings)]
        self._open = [self._open[ring] for ring in rings]
