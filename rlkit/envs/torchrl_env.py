"""A TorchRL environment, batched or not, behind Gymnasium's vector env interface."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate
from tensordict import TensorDictBase
from torchrl.data import (
    Binary,
    Bounded,
    Categorical,
    MultiCategorical,
    NonTensor,
    OneHot,
    Unbounded,
)
from torchrl.envs import EnvBase, TransformedEnv

from rlkit.envs.observations import ACTION_MASK
from rlkit.errors import UsageError

# Entries that TorchRL's transforms add for bookkeeping, not for the policy.
BOOKKEEPING = {"step_count", "is_init", "episode_reward", "traj_count"}
# The collector writes the first two itself. A rendering that the policy does not see would only
# fill a replay buffer.
NOT_PASSED_ON = {"is_init", ACTION_MASK, "pixels"}


class TorchRLEnv(VectorEnv[Any, Any, Any]):
    """The policy sees `observation`, or, where there is none, all entries concatenated.

    Grids of bytes and `action_mask` stay apart, as fields of a Dict.

    Attributes:
        other_entries: By path, the latest step's entries that the policy does not see, such as
            those of transforms: as they were before it, and under `next`.
    """

    def __init__(self, env: EnvBase) -> None:
        if len(env.action_keys) != 1 or len(env.reward_keys) != 1:
            raise UsageError(f"{type(env).__name__} must have one action and one reward.")
        _check_single_agent(env)
        self._env = env
        self._rng_state = torch.get_rng_state()
        self.num_envs = math.prod(env.batch_size)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        specs = env.observation_spec_unbatched
        keys = [key for key in specs.keys(True, True) if key not in BOOKKEEPING]
        shown = ["observation"] if "observation" in keys else [k for k in keys if k != ACTION_MASK]
        _check_entries(type(env).__name__, {key: specs[key] for key in shown})
        self._others = {
            key: tuple(spec.shape)
            for key, spec in specs.items(True, True)
            if key not in {*shown, *NOT_PASSED_ON} and _is_fixed_tensor(spec)
        }
        self.other_entries: dict[tuple[str, ...], np.ndarray] = {}
        self._fields: dict[str, list[Any]] = {}
        for key in shown:
            name = key if isinstance(key, str) else ".".join(key)
            self._fields.setdefault(name if _is_grid(specs[key]) else "observation", []).append(key)
        self._spaces = {name: _space([specs[k] for k in own]) for name, own in self._fields.items()}
        if ACTION_MASK in keys:
            self._fields[ACTION_MASK] = [ACTION_MASK]
            self._spaces[ACTION_MASK] = MultiBinary(math.prod(specs[ACTION_MASK].shape))
        spaces = list(self._spaces.values())
        self.single_observation_space = Dict(self._spaces) if len(spaces) > 1 else spaces[0]
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self._action_spec = env.full_action_spec_unbatched[env.action_key]
        self.single_action_space = _action_space(self._action_spec)

    @property
    def attribute_holder(self) -> Any:
        """Where `set_attr` writes: beneath any transforms."""
        return self._env.base_env if isinstance(self._env, TransformedEnv) else self._env

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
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
        before = self._read_others(self._current, ())
        with self._own_rng():
            stepped, self._current = env.step_and_maybe_reset(self._current)
        result = stepped["next"]
        self.other_entries = before | self._read_others(result, ("next",))
        reward, done, terminated = (
            result[key].reshape(self.num_envs).cpu().numpy()
            for key in (env.reward_key, "done", "terminated")
        )
        final = self._observe(result)
        if isinstance(final, dict):
            final = np.fromiter(iterate(self.observation_space, final), object)
        after = {".".join(p[1:]): v for p, v in self.other_entries.items() if p[0] == "next"}
        info = {**after, "final_obs": final, "final_info": after}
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

    def _read_others(self, data: TensorDictBase, root: tuple[str, ...]) -> dict[Any, np.ndarray]:
        entries = {}
        for key, shape in self._others.items():
            value = data[key].reshape(self.num_envs, *shape)
            if value.is_floating_point():  # A replay buffer would drop a step that holds a NaN.
                value = value.float().nan_to_num()
            path = (*root, key) if isinstance(key, str) else (*root, *key)
            entries[path] = value.numpy(force=True).copy()
        return entries

    def _observe(self, data: TensorDictBase) -> Any:
        fields = {}
        for name, keys in self._fields.items():
            parts = [data[key].reshape(self.num_envs, -1).cpu().numpy() for key in keys]
            shape = self._spaces[name].shape
            fields[name] = np.concatenate(parts, axis=1).reshape(self.num_envs, *shape)
        return fields if len(fields) > 1 else fields[name]


def _check_single_agent(env: EnvBase) -> None:
    name = type(env).__name__
    shape = tuple(env.full_reward_spec_unbatched[env.reward_key].shape)
    if math.prod(shape) != 1:
        raise UsageError(
            f"The reward {env.reward_key!r} of {name} has the shape {shape}, but rlkit needs one "
            "number per step. Sum it with a transform, or give several agents as a PettingZoo env."
        )
    if "done" not in env.done_keys:
        raise UsageError(f"{name} needs a top-level entry 'done', but has only {env.done_keys}.")


def _check_entries(name: str, specs: dict[Any, Any]) -> None:
    if not specs:
        raise UsageError(f"The observation_spec of {name} has no entry for a policy to see.")
    for key, spec in specs.items():
        if isinstance(spec, NonTensor) or spec.dtype is None:
            raise UsageError(
                f"The entry {key!r} of {name} is no tensor, so no network can take it. Leave it "
                "out with an ExcludeTransform, or name the policy's input 'observation'."
            )
        if any(size < 0 for size in spec.shape):
            raise UsageError(
                f"The entry {key!r} of {name} has the varying shape {tuple(spec.shape)}, but a "
                "network needs a fixed one. Pad it."
            )


def _is_fixed_tensor(spec: Any) -> bool:
    is_tensor = not isinstance(spec, NonTensor) and spec.dtype is not None
    return is_tensor and all(size >= 0 for size in spec.shape)


def _is_grid(spec: Any) -> bool:
    return bool(spec.dtype == torch.uint8 and spec.ndim > 1)


def _space(specs: list[Any]) -> Any:
    shape = tuple(specs[0].shape)
    if len(specs) > 1:
        shape = (sum(math.prod(spec.shape) for spec in specs),)
    elif type(specs[0]) is Categorical and math.prod(shape) == 1:
        return Discrete(int(specs[0].n))
    elif _is_grid(specs[0]):
        return Box(0, 255, shape, np.uint8)
    return Box(-np.inf, np.inf, shape, np.float32)


def _action_space(spec: Any) -> Any:
    if any(size < 0 for size in spec.shape):
        raise UsageError(
            f"The action has the varying shape {tuple(spec.shape)}: give it a fixed one."
        )
    if type(spec) is Binary:
        return MultiBinary(tuple(spec.shape))
    if type(spec) is MultiCategorical:
        return MultiDiscrete(spec.nvec.expand(spec.shape).cpu().numpy())
    if type(spec) is Categorical and math.prod(spec.shape) > 1:
        return MultiDiscrete(np.full(spec.shape, int(spec.n)))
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
