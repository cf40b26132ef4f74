"""Keeping one open copy of an env at the arguments and attributes that its slot should have."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rlkit.envs.calls import FAILURES, close_env, described
from rlkit.errors import UsageError

AT_RESET = -1


class Setup:
    """What a slot's episode runs under, and what its copy has at present.

    The two differ while the copy is lent to an evaluation, and while the episode is replayed.

    Attributes:
        arguments: Laid over the common ones, when the copy is made.
        history: The attributes from each of the episode's steps at which they changed.
    """

    def __init__(self) -> None:
        self.arguments: dict[str, Any] = {}
        self.history: list[tuple[int, dict[str, Any]]] = [(AT_RESET, {})]
        self.forget_copy()

    def forget_copy(self) -> None:
        """Call it when the slot has got a new copy of the common env."""
        self._made_with: dict[str, Any] = {}
        self._set: dict[str, Any] = {}
        self._originals: dict[str, Any] = {}

    def change(self, arguments: dict[str, Any], attributes: dict[str, Any], step: int) -> bool:
        """Take these on, `step` steps into the episode. True if it cannot go on under them."""
        if attributes != self.history[-1][1]:
            self.history.append((step, copy.deepcopy(attributes)))
        is_other, self.arguments = arguments != self.arguments, arguments
        return is_other

    def begin_episode(self) -> None:
        self.history = [(AT_RESET, self.history[-1][1])]

    def as_of(self, step: float, env: Any, make: Callable[..., Any]) -> Any:
        """`env`, or a new copy in its place, as it should be before that step of the episode."""
        attributes = next(each for since, each in reversed(self.history) if since <= step)
        return self._brought(env, make, self.arguments, attributes)

    def as_common(self, env: Any, make: Callable[..., Any]) -> Any:
        """Likewise, as an evaluation needs it."""
        return self._brought(env, make, {}, {})

    def _brought(
        self,
        env: Any,
        make: Callable[..., Any],
        arguments: dict[str, Any],
        attributes: Mapping[str, Any],
    ) -> Any:
        if arguments != self._made_with:
            close_env(env)  # First, since a simulator may allow only one.
            env = make(**arguments)
            self.forget_copy()
            self._made_with = arguments
        for name in self._set.keys() - attributes.keys():
            _write(env, name, self._originals.pop(name))
        for name, value in attributes.items():
            if name not in self._set:
                self._originals[name] = _read(env, name)
            if name not in self._set or value != self._set[name]:
                _write(env, name, copy.deepcopy(value))
        self._set = dict(attributes)
        return env

    def state_dict(self) -> dict[str, Any]:
        return {"arguments": self.arguments, "history": list(self.history)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.arguments, self.history = dict(state["arguments"]), list(state["history"])


def _holder(env: Any) -> Any:
    """A game or a TorchRL env lies behind an adapter, which names it."""
    return getattr(env.unwrapped, "attribute_holder", env.unwrapped)


def _read(env: Any, name: str) -> Any:
    holder = _holder(env)
    try:
        if isinstance(holder, SyncVectorEnv | AsyncVectorEnv):
            if all(holder.call("has_wrapper_attr", name)):
                return holder.get_attr(name)[0]
            raise AttributeError(name)
        if isinstance(holder, gym.Env):
            return env.get_wrapper_attr(name)
        # A proxy would pass the lookup on to the env that it holds, but not the new value.
        inspect.getattr_static(holder, name)
        return getattr(holder, name)
    except AttributeError:
        raise UsageError(f"{type(holder).__name__} has no attribute {name!r} to set.") from None


def _write(env: Any, name: str, value: Any) -> None:
    holder = _holder(env)
    try:
        if isinstance(holder, SyncVectorEnv | AsyncVectorEnv):
            holder.set_attr(name, [copy.deepcopy(value) for _ in range(holder.num_envs)])
        elif isinstance(holder, gym.Env):
            env.set_wrapper_attr(name, value)
        else:
            setattr(holder, name, value)
    except FAILURES as error:
        raise UsageError(
            f"Setting {name} = {value!r:.80} on {type(holder).__name__} raised {described(error)}"
        ) from error
