"""The latest rollout, dealt out in shuffled minibatches."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase

from rlkit.data.batches import MASK, WEIGHT, Fields, gather, to_fields, unstack, weights_from_mask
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
        members, lead = batch.shape[0], batch.ndim
        self._length = batch.numel() // members
        self._fields = {
            path: value.reshape(members, self._length, *value.shape[lead:])
            for path, value in to_fields(batch).items()
        }

    def _even_sizes(self, batch_size: int | Sequence[int]) -> np.ndarray:
        # Equal parts, so that no update rests on a last few samples.
        counts = _ceil_divide(self._length, np.broadcast_to(batch_size, self.population.size))
        return _ceil_divide(self._length, counts)

    def counts(self, batch_size: int | Sequence[int]) -> np.ndarray:
        """The minibatches in one epoch, per member."""
        return _ceil_divide(self._length, self._even_sizes(batch_size))

    def epoch(self, batch_size: int | Sequence[int]) -> Iterator[TensorDict]:
        """Every step once, in `[member, batch]` parts. Padding and filler steps get weight 0."""
        sizes, length, device = self._even_sizes(batch_size), self._length, self.population.device
        steps = np.arange(self.counts(batch_size).max())[:, None, None]
        slots = np.arange(sizes.max())
        place = steps * sizes[:, None] + slots
        real = (slots < sizes[:, None]) & (place < length)
        orders = np.stack([rng.permutation(length) for rng in self._streams.generators])
        members = np.arange(len(sizes))[:, None]
        index = orders[members, place % length] + members * length
        fields = gather(self._fields, torch.from_numpy(index).to(device))
        if MASK in fields or not real.all():
            mask = torch.from_numpy(real).to(device) & fields.pop(MASK, True)
            fields[WEIGHT,] = weights_from_mask(mask)
        return unstack(fields, index.shape[1:])


def _ceil_divide(total: int, parts: np.ndarray) -> np.ndarray:
    return -(-total // parts)
