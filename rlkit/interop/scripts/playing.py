"""A script's policy outside training: as an export, and in episodes that rate it."""

import copy
import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from tensordict.nn import (
    InteractionType,
    TensorDictModule,
    TensorDictModuleBase,
    set_interaction_type,
)
from torch import nn

from rlkit.collectors.play import MAX_EPISODE_STEPS, episode_seeds, play_episodes
from rlkit.envs.checks import Step
from rlkit.interop.scripts.returns import steps_of
from rlkit.interop.scripts.running import Copy
from rlkit.population import Population
from rlkit.population.ranges import COUNT


class Deterministic(TensorDictModuleBase):
    """A user's TensorDict policy, with its keys, that never explores."""

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy
        self.in_keys = list(getattr(policy, "in_keys", []))
        self.out_keys = list(getattr(policy, "out_keys", ["action"]))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        with set_interaction_type(InteractionType.DETERMINISTIC):
            return self.policy(tensordict)

    def tensordict_module(self) -> "Deterministic":
        return self


def _takes_tensordict(policy: nn.Module) -> bool:
    first = next(iter(inspect.signature(policy.forward).parameters), None)
    return hasattr(policy, "in_keys") or first in ("td", "tensordict")


def export(policy: nn.Module) -> nn.Module:
    own = copy.deepcopy(policy).eval()
    own.zero_grad()
    return Deterministic(own).eval() if _takes_tensordict(own) else own


class _ScriptPlayer:
    """A script's env and policy, as the envs and the agent of `play_episodes`.

    Attributes:
        returns: Counted here, since the sum of a `RewardSum` holds where the env has one.
    """

    def __init__(self, env: Any, policy: nn.Module) -> None:
        self._env, self._env_device = env, env.device or torch.device("cpu")
        self._device = next((each.device for each in policy.parameters()), torch.device("cpu"))
        if not _takes_tensordict(policy):
            policy = TensorDictModule(policy, ["observation"], ["action"])
        self._policy = policy

    def reset(self, seeds: Sequence[int]) -> None:
        self._env.set_seed(seeds[0])  # TorchRL derives those of the other copies.
        self._current, self.returns = self._env.reset(), np.zeros(len(seeds))

    def step(self, envs: "_ScriptPlayer", live: np.ndarray) -> Step:
        if self._device == self._env_device:
            acted = self._policy(self._current)
        else:
            acted = self._policy(self._current.to(self._device)).to(self._env_device)
        stepped, self._current = self._env.step_and_maybe_reset(acted)
        steps, count = steps_of(stepped), len(live)
        reward, done = steps.reward[:count].numpy(), steps.done[:count].numpy()
        total = self.returns + reward if steps.total is None else steps.total[:count].numpy()
        self.returns = np.where(live, total, self.returns)
        return Step(np.empty((count, 0)), reward, done, np.zeros_like(done))


class ScriptEvaluator:
    """Plays in a further copy of each member's script, so that training is left as it is.

    It has the interface of `Evaluator`. `spare(row)` starts such a copy, or gives None if the
    script has no env to play in.
    """

    def __init__(
        self,
        population: Population,
        spare: Callable[[int], Copy | None],
        max_episode_steps: int = MAX_EPISODE_STEPS,
    ) -> None:
        self._population, self._spare, self._max_steps = population, spare, max_episode_steps
        self.frames, self.lengths = 0, np.zeros((0, 0), np.int64)

    def __call__(
        self,
        episodes: int,
        *,
        seed: int = 0,
        members: Sequence[int] | None = None,
        max_frames: float = math.inf,
    ) -> np.ndarray:
        COUNT.check("episodes", episodes)
        size, finite = self._population.size, self._population.finite()
        returns = np.full((size, episodes), np.nan)
        self.frames, self.lengths = 0, np.zeros(returns.shape, np.int64)
        with ExitStack() as stack:
            spares = {}
            for row in range(size) if members is None else members:
                if finite[row] and max_frames > 0 and (spare := self._spare(row)) is not None:
                    spares[row] = stack.enter_context(closing(spare))
            played = dict.fromkeys(spares, 0)
            # Episode by episode, so that all have played about as many when the frames run out.
            while self.frames < max_frames and min(played.values(), default=episodes) < episodes:
                row = min(played, key=played.__getitem__)
                first = played[row]
                totals, lengths = self._play(
                    spares[row], seed + first, episodes - first, max_frames
                )
                played[row] += len(totals)
                returns[row, first : played[row]] = totals
                self.lengths[row, first : played[row]] = lengths
        return returns

    def _play(
        self, spare: Copy, seed: int, most: int, max_frames: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """One episode in each of the env's copies, or in the first `most`."""
        env: Any = spare.objects.env
        seeds = episode_seeds(seed, min(env.batch_size.numel(), most))
        player = _ScriptPlayer(env, spare.objects.policy.eval())
        with spare.turn(seeds[0]), set_interaction_type(InteractionType.DETERMINISTIC):
            played = play_episodes(
                player,
                player,
                seeds,
                max_steps=self._max_steps,
                max_frames=max_frames - self.frames,
            )
        self.frames += int(played.lengths.sum())
        lost = played.unfinished & played.out_of_frames
        return np.where(lost, np.nan, player.returns), played.lengths

    def close(self) -> None:
        """It holds nothing between calls."""
