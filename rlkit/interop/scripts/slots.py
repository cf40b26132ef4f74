"""How the state of each kind of object is read and written, apart from modules' tensors."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torchrl.envs import ParallelEnv, SerialEnv, TransformedEnv

from rlkit.interop.scripts.nests import snapshot

POLICY_STATE, ENV_STATE = "policy_state_dict", "env_state_dict"


class Slot(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]
    holds_rates: bool = False


def has_state_dict(value: Any) -> bool:
    methods = (getattr(value, name, None) for name in ("state_dict", "load_state_dict"))
    return not isinstance(value, type) and all(map(callable, methods))


def slot_of(value: Any) -> Slot | None:
    """None if `value` is of no kind that can be changed in place."""
    if isinstance(value, Optimizer):
        return Slot(partial(_read_groups, value), partial(_write_groups, value), True)
    if has_state_dict(value):
        return Slot(value.state_dict, value.load_state_dict, isinstance(value, LRScheduler))
    if isinstance(value, MutableMapping):
        return Slot(lambda: dict(value), partial(_refill, value, value.update))
    if isinstance(value, list | deque):
        return Slot(lambda: list(value), partial(_refill, value, value.extend))
    if isinstance(value, np.ndarray):
        return Slot(value.copy, partial(np.copyto, value))
    if isinstance(value, torch.Generator):
        return Slot(value.get_state, value.set_state)
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return Slot(lambda: bits.state, partial(setattr, bits, "state"))
    return None


def _refill(container: Any, fill: Callable[[Any], None], state: Any) -> None:
    container.clear()
    fill(state)


def _read_groups(optimizer: Optimizer) -> list[dict[str, Any]]:
    held = ("params", "param_names")
    return [{k: v for k, v in group.items() if k not in held} for group in optimizer.param_groups]


def _write_groups(optimizer: Optimizer, groups: list[dict[str, Any]]) -> None:
    for group, options in zip(optimizer.param_groups, groups, strict=False):
        group.update(options)


def extra_state_slot(module: nn.Module) -> Slot | None:
    if type(module).get_extra_state is nn.Module.get_extra_state:
        return None
    return Slot(module.get_extra_state, module.set_extra_state)


def inner_env_slots(name: str, env: Any) -> Iterator[tuple[str, Slot]]:
    """A `TransformedEnv`'s state leaves out the transforms below it, as in a `SerialEnv`'s envs."""
    while isinstance(env, TransformedEnv):
        env, name = env.base_env, f"{name}.base_env"
        if isinstance(env, TransformedEnv | SerialEnv | ParallelEnv):
            own = env if isinstance(env, TransformedEnv) else BatchState(env)
            yield name, Slot(own.state_dict, own.load_state_dict)


class BatchState:
    """The transforms in a `SerialEnv` or `ParallelEnv`, as they were last seen before it closed.

    A collector closes it with its last batch, and a read would then start it with new envs.
    """

    def __init__(self, batch: Any) -> None:
        self._batch, self._has_closed = batch, False
        self._latest: dict[str, Any] = {}

    def state_dict(self) -> dict[str, Any]:
        self._has_closed |= bool(self._latest) and self._batch.is_closed
        if not self._has_closed:
            self._latest = snapshot(self._batch.state_dict())
        return self._latest

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._batch.load_state_dict(state)
        self._latest = snapshot(state)


class CollectorState:
    """A TorchRL collector's counts and its env's transforms. The weights move with the modules."""

    def __init__(self, collector: Any) -> None:
        self._collector, env = collector, getattr(collector, "env", None)
        self._batch = BatchState(env) if isinstance(env, SerialEnv | ParallelEnv) else None
        self._latest: dict[str, Any] = {}

    def state_dict(self) -> dict[str, Any]:
        # A script may shut its collector down after the loop, which deletes the env.
        if not getattr(self._collector, "closed", False):
            envs = {} if self._batch is None else {ENV_STATE: self._batch.state_dict()}
            self._latest = snapshot(_without_policy(self._collector.state_dict()) | envs)
        return self._latest

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._collector.load_state_dict(_with_policy(state, self._collector.state_dict()))
        self._latest = snapshot(state)
        if self._batch is not None:
            self._batch.load_state_dict(state[ENV_STATE])


def _without_policy(state: Any) -> Any:
    if not isinstance(state, Mapping):
        return state
    return {key: _without_policy(value) for key, value in state.items() if key != POLICY_STATE}


def _with_policy(state: Any, whole: Any) -> Any:
    if not (isinstance(state, Mapping) and isinstance(whole, Mapping)):
        return state
    return {**whole, **{key: _with_policy(value, whole.get(key)) for key, value in state.items()}}


class Attributes:
    """The numbers and tensors among an object's attributes, such as a trainer's counts."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def state_dict(self) -> dict[str, Any]:
        kinds = (int, float, Tensor)
        return {key: value for key, value in vars(self.owner).items() if type(value) in kinds}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        own = vars(self.owner)
        for key, value in state.items():
            held = own.get(key)
            if isinstance(held, Tensor) and held.shape == getattr(value, "shape", None):
                held.data.copy_(value)
            else:
                own[key] = value
