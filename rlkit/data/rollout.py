"""The latest rollout, dealt out in shuffled minibatches."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase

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
from rlkit.population import Population, RowStreams


class RolloutBuffer:
    """Holds one `[member, ...]` batch. Each member shuffles, and learns from, only its own row."""

    def __init__(self, population: Population) -> None:
        self.population = population
        self._streams = RowStreams(population, "minibatches", inherited=False)
        self._fields: Fields = {}
        self._length = 0

    def __len__(self) -> int:
        """The steps held per member."""
        return self._length

    def fill(self, batch: TensorDictBase) -> None:
        members, lead = self.population.size, batch.ndim
        check_members(batch, members)
        self._length = batch.numel() // members
        self._fields = {
            path: value.reshape(members, self._length, *value.shape[lead:])
            for path, value in to_fields(batch).items()
        }

    def counts(self, batch_size: int | Sequence[int]) -> np.ndarray:
        """The minibatches in one epoch, per member."""
        return -(-self._length // member_sizes(batch_size, self.population.size))

    def epoch(self, batch_size: int | Sequence[int]) -> Iterator[TensorDict]:
        """Every step once, in `[member, batch]` parts. Padding and filler steps get weight 0."""
        if not self._length:
            raise UsageError("The rollout buffer is empty: fill it first.")
        counts, length = self.counts(batch_size)[:, None], self._length
        steps = np.arange(counts.max())[:, None, None]
        # Dealt like cards: parts differ by one at most, so no update rests on a last few samples.
        place = steps + counts * np.arange(-(-length // counts.min()))
        real = (steps < counts) & (place < length)
        orders, active = np.tile(np.arange(length), (len(counts), 1)), self.population.active
        for member, generator in enumerate(self._streams.generators):
            if active is None or active[member]:
                generator.shuffle(orders[member])
        members, device = np.arange(len(counts))[:, None], self.population.device
        index = orders[members, place % length] + members * length
        fields = gather(self._fields, torch.from_numpy(index).to(device))
        if MASK in fields or not real.all():
            mask_out(fields, torch.from_numpy(real).to(device) & fields.pop(MASK, True))
        return unstack(fields, index.shape[1:])
