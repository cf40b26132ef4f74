"""The objects that a script names, sorted by how their state moves."""

from collections.abc import Iterator, Mapping
from typing import Any

from tensordict import TensorDictBase
from torch import Tensor, nn
from torch.optim import Optimizer
from torchrl.collectors import BaseCollector
from torchrl.envs import EnvBase, TransformedEnv

from rlkit.errors import UsageError, suggest
from rlkit.interop import state
from rlkit.interop.building import finish_lazy_parts
from rlkit.interop.carry import find_targets
from rlkit.interop.scripts.replay import exponents_slot, is_plain_buffer
from rlkit.interop.scripts.slots import (
    Attributes,
    CollectorState,
    Slot,
    extra_state_slot,
    has_state_dict,
    inner_env_slots,
    slot_of,
)

EXAMPLE = 'yield {"policy": actor, "loss": loss, "optimizer": optimizer, "collector": collector}'


class Objects:
    """What one copy of a script has named.

    Attributes:
        named: As the script gave them, with lists and dicts of such objects taken apart.
        parts: The modules and optimisers.
        slots: All other state but the contents of replay buffers.
        policy: What plays episodes, and is exported.
        env: Where episodes can be played; None if that is in other processes, or not named.
        targets: The name of the weight that each target weight follows.
    """

    def __init__(self, named: Any) -> None:
        is_table = isinstance(named, Mapping) and not isinstance(named, TensorDictBase)
        if not (is_table and all(isinstance(name, str) for name in named)):
            raise UsageError(
                "A script's first yield, before its loop, must name the objects that hold its "
                f"state, as in `{EXAMPLE}`. This one gave a {type(named).__name__}."
            )
        self._given = dict(named)
        self.named = dict(each for pair in named.items() for each in _taken_apart(*pair))
        self.parts = state.Parts({}, [])
        self.slots: dict[str, Slot] = {}
        self.buffers: dict[str, Any] = {}
        self.collectors: list[Any] = []
        self.envs: list[EnvBase] = []
        for name, value in self.named.items():
            self._sort(name, value)
        acting = next((each for each in self.collectors if hasattr(each, "env")), None)
        self.env = named.get("env") if acting is None else acting.env
        if not isinstance(self.env, EnvBase):
            self.env = None
        policy = named.get("policy", getattr(next(iter(self.collectors), None), "policy", None))
        if not isinstance(policy, nn.Module):
            raise UsageError(f'A script must name an nn.Module as its "policy": `{EXAMPLE}`.')
        self.policy: nn.Module = policy
        for path, module in state.walk(self.parts):
            if (slot := extra_state_slot(module)) is not None:
                self.slots[path] = slot
        finish_lazy_parts(self.parts)
        self._check_weights()
        self.targets = find_targets(self.parts)

    def _sort(self, name: str, value: Any) -> None:
        if isinstance(value, BaseCollector):
            self.collectors.append(value)
            # It may wrap the named policy in exploration, which has state of its own.
            if isinstance(policy := getattr(value, "policy", None), nn.Module):
                self.parts.modules[f"{name}.policy"] = policy
            self.slots.update(inner_env_slots(f"{name}.env", getattr(value, "env", None)))
            value = CollectorState(value)
        elif isinstance(value, EnvBase):
            self.envs.append(value)
            self.slots.update(inner_env_slots(name, value))
        elif isinstance(value, nn.Module | Tensor):
            self.parts.modules[name] = value if isinstance(value, nn.Module) else _holding(value)
            return
        elif isinstance(value, Optimizer):
            self.parts.optimizers.append(value)
        elif is_plain_buffer(value):
            self.buffers[name] = value
            if (exponents := exponents_slot(value)) is not None:
                self.slots[f"{name}.sampler"] = exponents
            value = value.transform
        if (slot := slot_of(value)) is None:
            raise UsageError(
                f"The script names {name!r}, a {type(value).__name__}, whose state cannot be moved "
                "to another copy. Put numbers in a dict that the script updates, and give any "
                "other object state_dict() and load_state_dict()."
            )
        self.slots[name] = slot

    def _check_weights(self) -> None:
        tensors = state.all_tensors(self.parts)
        if lazy := [name for name, tensor in tensors.items() if nn.parameter.is_lazy(tensor)]:
            raise UsageError(
                f"{lazy[0]} has no shape yet. Call its module once, as on env.reset(), before the "
                "first yield."
            )
        known = {tensor.data_ptr() for tensor in tensors.values()}
        if unknown := [each for each in self.parts.trained if each.data_ptr() not in known]:
            raise UsageError(
                f"An optimiser trains a weight of shape {list(unknown[0].shape)} that is in none "
                f"of the named objects ({', '.join(self._given)}). Name the loss, or that weight's "
                "module, in the first yield."
            )

    def get(self, name: str) -> Any:
        known = {"policy": self.policy, **self._given}
        known |= {} if self.env is None or "env" in known else {"env": self.env}
        if name not in known:
            raise UsageError(f"The script names no {name!r}. {suggest(str(name), known)}")
        return known[name].owner if isinstance(known[name], Attributes) else known[name]

    def reseed(self, seed: int) -> None:
        """Begin new episodes. With the script's own seed, every copy would play the same ones."""
        for env in self.envs:
            env.set_seed(seed)
        for collector in self.collectors:
            collector.set_seed(seed)
            collector.reset()

    def close(self) -> None:
        for collector in self.collectors:
            collector.shutdown()
        for env in self.envs:
            env.close(raise_if_closed=False)


def _taken_apart(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if type(value) in (list, tuple, dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        inner = [each for key, item in items for each in _taken_apart(f"{name}.{key}", item)]
        if any(has_state_dict(item) or isinstance(item, nn.Parameter) for _, item in inner):
            yield from inner
            return
    yield name, value


def _holding(tensor: Tensor) -> nn.Module:
    module = nn.Module()
    if isinstance(tensor, nn.Parameter):
        module.register_parameter("value", tensor)
    else:
        module.register_buffer("value", tensor)
    return module


def check_separate(first: Objects, second: Objects) -> None:
    """Refuse objects that two calls of the script have in common."""
    theirs = {id(each) for each in second.named.values()}
    shared = [name for name, each in first.named.items() if id(each) in theirs]
    weights = {each.data_ptr() for each in second.parts.trained}
    tensors = state.all_tensors(first.parts)
    shared += [name for name, each in tensors.items() if each.data_ptr() in weights]
    if first.env is not None and _base_of(first.env) is _base_of(second.env):
        shared.append("env")
    for name, buffer in first.buffers.items():
        folder = _folder_of(buffer)
        if folder is not None and folder in map(_folder_of, second.buffers.values()):
            raise UsageError(
                f"Every call of the script keeps its {name} in {folder}, so members would write "
                "over each other's steps. Leave scratch_dir out, or make a new one in the function."
            )
    if shared:
        raise UsageError(
            f"Two calls of the script gave the same {shared[0]}, so members would share it. Create "
            "it inside the function."
        )


def _folder_of(buffer: Any) -> str | None:
    return getattr(buffer.storage, "scratch_dir", None)


def _base_of(env: Any) -> Any:
    return env.base_env if isinstance(env, TransformedEnv) else env
