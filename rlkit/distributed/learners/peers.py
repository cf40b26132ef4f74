"""The arithmetic that learners do together: sums, mean gradients and pooled statistics."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from tensordict import TensorDictBase
from torch import Tensor

from rlkit.collectors import Collector
from rlkit.distributed.learners.group import LearnerGroup
from rlkit.population import Population, RowTensors
from rlkit.population.remote import Moments


@dataclass
class MomentsRow:
    count: Tensor
    mean: Tensor
    variance: Tensor


class LearnerPeers:
    """A population's `peers`. `Adam` and the hooks that scale rewards call it."""

    def __init__(self, group: LearnerGroup) -> None:
        self.group = group

    def sums(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Each tensor's sum over the learners, in float64 on the CPU."""
        flat = self.group.sum(torch.cat([each.cpu().double().flatten() for each in tensors]))
        parts = flat.split([each.numel() for each in tensors])
        return [part.view(each.shape) for part, each in zip(parts, tensors, strict=True)]

    def average(self, gradients: Sequence[Tensor]) -> None:
        if gradients:
            flat = self.group.sum(torch.cat([each.flatten() for each in gradients]))
            parts = flat.div_(self.group.size).split([each.numel() for each in gradients])
            for gradient, part in zip(gradients, parts, strict=True):
                gradient.copy_(part.view_as(gradient))

    def highest(self, values: Tensor) -> Tensor:
        return -self.group.least(-values)

    @contextmanager
    def pooling(self, *moments: Moments) -> Iterator[None]:
        before = [(m.count.clone(), m.mean.clone(), m.variance.clone()) for m in moments]
        yield
        for own, (old_count, old_mean, old_variance) in zip(moments, before, strict=True):
            count, mean, variance = own.count, own.mean, own.variance
            # Sums around the old mean, which lose no precision to a large offset.
            shift, old_squares = mean - old_mean, old_count * old_variance
            squares = count * (variance + shift.square()) - old_squares
            added, moved, squares = self.sums([count - old_count, count * shift, squares])
            if added.any():
                count.copy_(old_count + added)
                mean.copy_(old_mean + moved / count)
                spread = (old_squares + squares) / count - (moved / count).square()
                variance.copy_(spread.clamp(min=0))

    def collect(self, collector: Collector, frames_left: int) -> tuple[TensorDictBase, int]:
        """This learner's part of a batch, and the frames in all learners' parts.

        The observation statistics take in every part.
        """
        population, size = collector.population, self.group.size
        rows = _rows_named(population, "observation_moments")
        moments = [MomentsRow(row["count"], row["mean"], row["variance"]) for row in rows]
        with self.pooling(*moments):
            batch = collector.collect(-(-frames_left // size))
        # Learners differ in the observations' scale until there are statistics, and in the KL
        # coefficient after every rollout.
        rows = _rows_named(population, "observation_scale", "kl_penalty")
        averaged = [tensor for row in rows for tensor in row.values()]
        frames, *sums = self.sums([torch.tensor(batch.numel()), *averaged])
        for tensor, total in zip(averaged, sums, strict=True):
            tensor.copy_(total / size)
        return batch, int(frames)


def _rows_named(population: Population, *names: str) -> list[dict[str, Tensor]]:
    """Views of the agent's tensors in the `RowTensors` that were enrolled under these names."""
    return [
        part.read_row(0)
        for name, part in population.components.items()
        if isinstance(part, RowTensors) and name.startswith(names)
    ]
