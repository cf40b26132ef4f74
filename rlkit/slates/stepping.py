"""Steps in a slate env: random slates have no repeats, and all candidates are scaled alike."""

from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.collectors.acting import Acting
from rlkit.collectors.stepping import Stepper
from rlkit.envs.checks import Step
from rlkit.envs.observations import ACTION_MASK
from rlkit.envs.pool import Pool
from rlkit.errors import EnvError
from rlkit.modules import Policy
from rlkit.modules.actions import Actions
from rlkit.modules.items import ItemColumns
from rlkit.modules.slates import available_in
from rlkit.population import RowStreams
from rlkit.slates.env import ENV_ID, InterestEvolution, UserPool


class Slates(Actions):
    def random(self, uniform: Tensor, mask: Tensor | None = None) -> Tensor:
        """A uniformly drawn slate of different, available candidates."""
        items = torch.arange(self.choices[0], device=uniform.device)
        free = available_in(mask, len(self.choices))
        if free is None:
            free = uniform.new_ones(*uniform.shape[:-1], len(items), dtype=torch.bool)
        chosen = []
        for draw in uniform.unbind(-1):
            ranks = free.cumsum(-1)
            rank = torch.minimum((draw * ranks[..., -1]).long(), ranks[..., -1] - 1)
            chosen.append((ranks <= rank[..., None]).sum(-1))
            free = free & (items != chosen[-1][..., None])
        return self.join(None, chosen)


class _SlateActing(Acting):
    def __init__(self, policy: Policy, envs: int, columns: ItemColumns) -> None:
        super().__init__(policy, envs, Slates)
        self._columns = columns

    def prepare(
        self, observation: np.ndarray, streams: RowStreams, steps: int, at_random: bool
    ) -> Tensor | None:
        noise = super().prepare(observation, streams, steps, at_random)
        # One network scores every row of the candidates, so the rows pool their statistics.
        self.policy.env.normalizer.share_among(self._columns.span, self._columns.candidates)
        return noise


class SlateStepper(Stepper):
    def __init__(self, policy: Policy, envs: int, columns: ItemColumns) -> None:
        super().__init__(_SlateActing(policy, envs, columns))

    def open_pool(self, source: Any, size: int) -> Pool:
        if source.name.endswith(ENV_ID) and not self.policy.env.variation.tuned:
            with closing(source.unvectorized().make()) as env:
                if type(env) is InterestEvolution:
                    return UserPool(source, env.model, size)
        return super().open_pool(source, size)

    def step(self, pool: Pool, live: np.ndarray | None = None) -> Step:
        if pool.observations.mask_size:
            size = len(pool.actions.choices)
            counts = pool.observation[ACTION_MASK].reshape(pool.size, size, -1).all(1).sum(1)
            # A vector env that is about to reset ignores its slate.
            short = (counts < size) & ~pool.resetting
            if short.any():
                raise EnvError(
                    f"Env {pool.name} failed at step {pool.steps}: a slate needs {size} candidates "
                    f"that are legal at every position, but its action mask has {counts[short][0]}."
                )
        return super().step(pool, live)
