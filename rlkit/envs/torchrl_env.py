"""A TorchRL environment, batched or not, dressed as a Gymnasium vector env."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from tensordict import TensorDictBase
from torchrl.data import Bounded, Categorical, OneHot, Unbounded
from torchrl.envs import EnvBase

from rlkit.errors import UsageError

# Entries that TorchRL's transforms add for bookkeeping, not for the policy.
BOOKKEEPING = {"step_count", "is_init", "episode_reward", "traj_count"}


class TorchRLEnv(VectorEnv[Any, Any, Any]):
    """The policy sees `observation`, or, where there is none, all entries concatenated."""

    def __init__(self, env: EnvBase) -> None:
        if len(env.action_keys) != 1 or len(env.reward_keys) != 1:
            raise UsageError(f"{type(env).__name__} must have one action and one reward.")
        self._env = env
        self._rng_state = torch.get_rng_state()
        self.num_envs = math.prod(env.batch_size)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        specs = env.observation_spec_unbatched
        keys = [key for key in specs.keys(True, True) if key not in BOOKKEEPING]
        self._keys = ["observation"] if "observation" in keys else keys
        shape = specs[self._keys[0]].shape
        self._is_index = len(self._keys) == 1 and type(specs[self._keys[0]]) is Categorical
        self._is_index &= math.prod(shape) == 1
        if self._is_index:
            self.single_observation_space = Discrete(int(specs[self._keys[0]].n))
        else:
            if len(self._keys) > 1:
                shape = (sum(math.prod(specs[key].shape) for key in self._keys),)
            self.single_observation_space = Box(-np.inf, np.inf, tuple(shape), np.float32)
        self._action_spec = env.full_action_spec_unbatched[env.action_key]
        self.single_action_space = _action_space(self._action_spec)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        with self._own_rng():
            if seed is not None:
                torch.default_generator.manual_seed(seed)
                self._env.set_seed(seed)
            self._current = self._env.reset()
        return self._observe(self._current), {}

    def step(self, actions: np.ndarray) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        env, spec = self._env, self._action_spec
        action = torch.as_tensor(actions, device=env.device)
        if isinstance(spec, OneHot):
            action = torch.nn.functional.one_hot(action, spec.shape[-1])
        self._current[env.action_key] = action.to(spec.dtype).view((*env.batch_size, *spec.shape))
        with self._own_rng():
            stepped, self._current = env.step_and_maybe_reset(self._current)
        result = stepped["next"]
        reward, done, terminated = (
            result[key].reshape(self.num_envs).cpu().numpy()
            for key in (env.reward_key, "done", "terminated")
        )
        info = {"final_obs": self._observe(result)}
        return self._observe(self._current), reward, terminated, done & ~terminated, info

    def close_extras(self, **kwargs: Any) -> None:
        self._env.close(raise_if_closed=False)

    @contextmanager
    def _own_rng(self) -> Iterator[None]:
        """TorchRL envs and their specs often draw from the global generator: give each its own."""
        outside = torch.get_rng_state()
        torch.set_rng_state(self._rng_state)
        try:
            yield
        finally:
            self._rng_state = torch.get_rng_state()
            torch.set_rng_state(outside)

    def _observe(self, data: TensorDictBase) -> np.ndarray:
        parts = [data[key].reshape(self.num_envs, -1).cpu().numpy() for key in self._keys]
        shape = self.single_observation_space.shape or ()
        return np.concatenate(parts, axis=1).reshape(self.num_envs, *shape)


def _action_space(spec: Any) -> Box | Discrete:
    if type(spec) is OneHot and spec.ndim == 1:
        return Discrete(spec.shape[-1])
    if type(spec) is Categorical and math.prod(spec.shape) == 1:
        return Discrete(int(spec.n))
    if isinstance(spec, Bounded) and spec.dtype.is_floating_point:
        low, high = (end.expand(spec.shape).float().cpu().numpy() for end in (spec.low, spec.high))
        return Box(low, high)
    if isinstance(spec, Unbounded) and spec.dtype.is_floating_point:
        return Box(-np.inf, np.inf, tuple(spec.shape), np.float32)
    raise UsageError(f"The action spec {type(spec).__name__} is neither continuous nor one choice.")
