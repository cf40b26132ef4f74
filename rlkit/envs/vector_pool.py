"""A pool over Gymnasium vector envs, in any autoreset mode."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from rlkit.envs.pool import Pool, Step
from rlkit.errors import EnvError

Vector = VectorEnv[Any, Any, Any]


class VectorPool(Pool):
    """Lanes are laid over as many vector envs as it takes; surplus copies are ignored."""

    def __init__(self, name: str, first: Vector, make: Callable[[int], Any], size: int) -> None:
        super().__init__(name, first.single_observation_space, size)
        self._make = make
        self._fill(first)

    def _fill(self, first: Vector) -> None:
        self._envs = [first]
        while len(self._envs) * first.num_envs < self.size:
            self._envs.append(self._make(first.num_envs))
        self._total = len(self._envs) * first.num_envs
        mode = AutoresetMode(first.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        # A bare SyncVectorEnv can reset single copies, which saves the filler step.
        if mode == AutoresetMode.NEXT_STEP and type(first) is SyncVectorEnv:
            mode = AutoresetMode.DISABLED
        self._mode = mode

    def reset(self, seeds: Sequence[int]) -> None:
        self.steps = 0
        width = self._envs[0].num_envs
        try:
            parts = [env.reset(seed=int(seeds[i * width]))[0] for i, env in enumerate(self._envs)]
        except Exception as error:
            raise self._raised("reset", error) from error
        self.observation = self._observations(np.concatenate(parts)[: self.size])
        self._resetting = np.zeros(self.size, bool)

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Step:
        self.steps += 1
        if self._total > self.size:
            actions = np.resize(actions, (self._total, *actions.shape[1:]))
        shares = actions.reshape(len(self._envs), -1, *actions.shape[1:])
        try:
            parts = [self._step_one(env, own) for env, own in zip(self._envs, shares, strict=True)]
        except EnvError:
            raise
        except Exception as error:
            raise self._raised("step", error) from error
        fields = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        current, *results = (field[: self.size] for field in fields)
        step = self._result(*results)
        if self._mode != AutoresetMode.NEXT_STEP:
            self.observation = self._observations(current)
            return step
        self.observation = step.observation
        valid, self._resetting = ~self._resetting, step.terminated | step.truncated
        return step._replace(valid=valid)

    def _step_one(self, env: Vector, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        """The observation to act on next, then the transition's own fields."""
        current, reward, terminated, truncated, info = env.step(actions)
        final = current
        if self._mode != AutoresetMode.NEXT_STEP and (done := terminated | truncated).any():
            final, reward, terminated, truncated = map(
                np.copy, (final, reward, terminated, truncated)
            )
            if self._mode == AutoresetMode.SAME_STEP:
                final[done] = self._observations(list(info["final_obs"][done]))
            else:
                current = env.reset(options={"reset_mask": done})[0]
        return current, final, reward, terminated, truncated

    def keep(self, lanes: Sequence[int]) -> bool:
        self.close()
        self.size = len(lanes)
        self._fill(self._make(self.size))
        return False

    def close(self) -> None:
        for env in self._envs:
            env.close()
