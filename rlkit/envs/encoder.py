"""From raw observations to a network's input, with running statistics per member."""

from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from rlkit.envs.spaces import flat_size
from rlkit.population import Population, RowTensors

CLIP = 10.0


class Encoder(nn.Module):
    """One agent's input layer: flattens an observation and, if `normalize`, standardises it."""

    loc: Tensor
    scale: Tensor

    def __init__(self, space: Space[Any], normalize: bool) -> None:
        super().__init__()
        self.size = flat_size(space)
        self.normalize = normalize
        self._start = int(space.start) if isinstance(space, Discrete) else None
        self._rank = len(space.shape or ())
        self._is_image = space.dtype == np.uint8 and self._start is None
        if normalize:
            self.register_buffer("loc", torch.zeros(self.size))
            self.register_buffer("scale", torch.ones(self.size))

    def flatten(self, observation: Tensor) -> Tensor:
        if self._start is not None:
            values = torch.arange(self._start, self._start + self.size, device=observation.device)
            return (observation.unsqueeze(-1) == values).float()
        if self._rank != 1:
            observation = observation.flatten(-self._rank) if self._rank else observation[..., None]
        return observation / 255 if self._is_image else observation.float()

    def forward(self, observation: Tensor) -> Tensor:
        flat = self.flatten(observation)
        return _standardize(flat, self.loc, self.scale) if self.normalize else flat


def _standardize(flat: Tensor, loc: Tensor, scale: Tensor) -> Tensor:
    return ((flat - loc) / scale).clamp_(-CLIP, CLIP)


class RunningMoments:
    """The mean and variance of everything that each member has seen, kept in float64."""

    def __init__(self, population: Population, name: str, size: int) -> None:
        # On the CPU whatever the device, because not every accelerator has float64.
        zeros = torch.zeros(1, size, dtype=torch.float64)
        self._rows = RowTensors(
            population, name, count=zeros[:, :1], mean=zeros, variance=zeros + 1
        )

    @property
    def count(self) -> Tensor:
        return self._rows["count"]

    @property
    def mean(self) -> Tensor:
        return self._rows["mean"]

    @property
    def variance(self) -> Tensor:
        return self._rows["variance"]

    def update(self, values: Tensor, mask: Tensor | None = None) -> None:
        """Take in `[member, n, size]` values, less those where the `[member, n]` mask is False."""
        values = values.cpu().double()
        weight = (
            torch.ones_like(values[..., :1]) if mask is None else mask.cpu().double()[..., None]
        )
        count = weight.sum(1, keepdim=True)
        mean = (values * weight).sum(1, keepdim=True) / count.clamp(min=1)
        variance = ((values - mean).square() * weight).sum(1, keepdim=True) / count.clamp(min=1)
        share = count / self.count.add_(count).clamp(min=1)
        shift = mean - self.mean
        self.variance.lerp_(variance, share).add_(share * (1 - share) * shift.square())
        self.mean.add_(share * shift)


class MemberEncoder:
    """Every member's `Encoder`. Batches hold raw observations, so members can share them.

    New statistics take effect at `refresh`, which the collector calls before a rollout. So an
    update sees a batch exactly as the policy did when it acted.
    """

    def __init__(self, population: Population, space: Space[Any], normalize: bool) -> None:
        self._space = space
        self.normalize = normalize and not isinstance(space, Discrete)
        self._flatten = Encoder(space, False).flatten
        self.size = flat_size(space)
        if self.normalize:
            self.moments = RunningMoments(population, "observation_moments", self.size)
            zeros = torch.zeros(1, self.size, device=population.device)
            self._applied = RowTensors(population, "observation_scale", loc=zeros, scale=zeros + 1)

    def __call__(self, observation: Tensor) -> Tensor:
        """From `[member, ..., *shape]` to `[member, ..., size]`."""
        flat = self._flatten(observation)
        if not self.normalize:
            return flat
        loc, scale = self._applied["loc"], self._applied["scale"]
        if flat.ndim != 3:
            shape = (-1, *[1] * (flat.ndim - 2), self.size)
            loc, scale = loc.view(shape), scale.view(shape)
        return _standardize(flat, loc, scale)

    def observe(self, observation: Tensor, mask: Tensor | None = None) -> None:
        if self.normalize:
            flat = self._flatten(observation).flatten(1, -2)
            self.moments.update(flat, None if mask is None else mask.flatten(1))

    def refresh(self, upcoming: Tensor) -> None:
        """Apply what has been observed; until there is enough, just centre on `upcoming`."""
        if self.normalize:
            moments = self.moments
            known = (moments.count >= 32).to(upcoming.device)
            loc, scale = self._applied["loc"], self._applied["scale"]
            centre = self._flatten(upcoming).mean(1, keepdim=True)
            loc.copy_(torch.where(known, moments.mean.to(loc), centre))
            scale.copy_(torch.where(known, (moments.variance + 1e-8).sqrt().to(scale), 1.0))

    def export(self, member: int) -> Encoder:
        encoder = Encoder(self._space, self.normalize)
        if self.normalize:
            encoder.loc.copy_(self._applied["loc"][member, 0])
            encoder.scale.copy_(self._applied["scale"][member, 0])
        return encoder
