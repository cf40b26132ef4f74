"""Users' policies, one per member, as the one policy that a collector needs."""

import math
from functools import partial

import numpy as np
import torch
from gymnasium.spaces import Box
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from rlkit.data.batches import Fields
from rlkit.envs.spaces import flat_size
from rlkit.errors import UsageError
from rlkit.interop.acting import ACTION, Layout, run_policy, standard_actions
from rlkit.interop.agent import Agent
from rlkit.interop.export import OneHot, export
from rlkit.interop.members import MemberAgents
from rlkit.modules import Policy
from rlkit.modules.actions import ActionScale
from rlkit.modules.draws import GLOBAL_SEED_LIMIT
from rlkit.population import RowStreams


class LoopedPolicy(Policy):
    """Runs each member's policy in turn, and adds what they write to the batch.

    An entry whose shape differs among `layouts`, such as a hidden layer's, cannot be in a batch.
    """

    def __init__(self, agents: MemberAgents, layouts: list[Layout]) -> None:
        super().__init__(agents.env)
        self._agents = agents
        self._entries = {
            key: blank
            for key, blank in layouts[0].entries.items()
            if all(
                key in each.entries and each.entries[key].shape == blank.shape for each in layouts
            )
        }
        self._rollout: list[Fields] = []
        self._is_one_hot = layouts[0].one_hot

    @property
    def action_encoding(self) -> nn.Module | None:
        """For `Member.policy`: a one-hot TorchRL env would misread indices without an error."""
        if self._is_one_hot and isinstance(self._agents[0].policy, TensorDictModuleBase):
            return OneHot(self.env.action_space)
        return None

    def draw_noise(self, streams: RowStreams, steps: int, envs: int) -> Tensor:
        """A seed for each member and step."""
        self._rollout = []
        seeds = [rng.integers(GLOBAL_SEED_LIMIT, size=steps) for rng in streams.generators]
        return torch.from_numpy(np.stack(seeds))

    def act(self, observation: Tensor, noise: Tensor | None = None) -> Tensor:
        fields = self._run(self.env.normalizer(observation), noise)
        actions = fields.pop(ACTION)
        if noise is not None:
            self._rollout.append(fields)
        return actions

    def annotate(self, batch: TensorDictBase) -> None:
        steps, self._rollout = self._rollout, []
        if steps:
            fields = {key: torch.stack([step[key] for step in steps], 2) for key in self._entries}
        else:
            fields = self._for_random_actions(batch)
        for key in self._entries:
            batch.set(key, fields[key])
        for agent in self._agents:
            _anneal(agent.policy, batch.shape[1:].numel())

    def export(self, member: int) -> nn.Module:
        return export(self._agents[member].policy, self.env, member)

    def _run(self, features: Tensor, seeds: Tensor | None) -> Fields:
        rows = []
        for row, own in enumerate(features.flatten(1, -2)):
            work = partial(self._run_one, own, seeds is not None)
            fields = self._agents.run(row, work, 0 if seeds is None else int(seeds[row]))
            rows.append(fields or self._blank(own))
        return {
            key: torch.stack([fields[key] for fields in rows]).unflatten(1, features.shape[1:-1])
            for key in rows[0]
        }

    def _run_one(self, features: Tensor, explore: bool, agent: Agent) -> Fields:
        written = run_policy(agent.policy, features, explore=explore)
        for key, blank in self._entries.items():
            if key not in written or written[key].shape[1:] != blank.shape:
                raise UsageError(
                    f"The policy's entry {'.'.join(key)!r} has changed its shape, or is gone. "
                    "Leave it out with policy.select_out_keys(...)."
                )
        action = standard_actions(self.env.action_space, written[ACTION])
        return {ACTION: action, **{key: written[key] for key in self._entries}}

    def _blank(self, features: Tensor) -> Fields:
        """Stands in for a diverged member, with NaN so that no replay buffer stores the step."""
        space, count = self.env.action_space, len(features)
        action = features.new_zeros(count, dtype=torch.long)
        if isinstance(space, Box):
            action = features.new_full((count, flat_size(space)), math.nan)
        fields = {
            key: blank.new_full((count, *blank.shape), math.nan if blank.is_floating_point() else 0)
            for key, blank in self._entries.items()
        }
        return {ACTION: action, **fields}

    def _for_random_actions(self, batch: TensorDictBase) -> Fields:
        """The same entries for a warm-up batch, with the log-probability of a uniform action."""
        if not self._entries:
            return {}
        seeds = torch.zeros(len(batch), dtype=torch.long)
        fields = self._run(self.env.normalizer(batch.get("observation")), seeds)
        space = self.env.action_space
        volume = ActionScale(space).radius * 2 if isinstance(space, Box) else flat_size(space)
        parts = -torch.as_tensor(volume).log()
        for key, blank in self._entries.items():
            if key[-1].endswith("log_prob"):
                fields[key][:] = parts if blank.numel() > 1 else parts.sum()
        return fields


def _anneal(policy: nn.Module, frames: int) -> None:
    """Step TorchRL's exploration modules, such as `EGreedyModule`."""
    for module in policy.modules():
        if hasattr(module, "annealing_num_steps") and hasattr(module, "step"):
            module.step(frames)  # type: ignore[operator]
