"""Calls a user's build function, and checks what it returns."""

import copy
import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from rlkit.errors import UsageError
from rlkit.interop import state
from rlkit.interop.agent import Agent
from rlkit.interop.carry import carry_over, differing_buffers, learned_by
from rlkit.modules.draws import GLOBAL_SEED_LIMIT, seeded
from rlkit.modules.specs import NetworkSpec
from rlkit.modules.weights import own_tensors

Settings = Mapping[str, Any]


class Builder:
    """Makes agents from settings. The same settings and seed give the same agent."""

    def __init__(
        self, build: Callable[..., Agent], names: Collection[str], device: torch.device
    ) -> None:
        try:
            inspect.signature(build).bind(**dict.fromkeys(names))
        except TypeError as error:
            call = ", ".join(f"{name}=..." for name in names)
            raise UsageError(f"The build function is called as build({call}): {error}.") from None
        self._build, self._device = build, device

    def fresh(self, settings: Settings, seed: int) -> Agent:
        arguments = {name: tagged(value) for name, value in settings.items()}
        with seeded(seed, self._device), self._device, torch.enable_grad():
            agent = self._build(**arguments)
            if not isinstance(agent, Agent):
                raise UsageError(
                    "The build function must return Agent(policy, loss, optimizer), but it "
                    f"returned a {type(agent).__name__}."
                )
            finish_lazy_parts(agent)
        _check_wiring(agent)
        return agent

    def hand_over(self, agent: Agent, old: Settings, successor: Agent, seed: int) -> None:
        """Move what `agent` has learned into `successor`.

        `agent` was built with the settings `old`, and `successor` has just been built from `seed`.
        """
        # A buffer may be a coefficient or a running statistic. Only a coefficient starts out
        # differently under the new settings.
        reference = self.fresh(old, seed)
        coefficients = differing_buffers(successor, reference)
        if coefficients and _shapes(successor) != _shapes(reference):
            # A random buffer also differs now, as the draws before it have changed in number.
            coefficients -= differing_buffers(
                reference, self.fresh(old, (seed + 1) % GLOBAL_SEED_LIMIT)
            )
        carry_over(learned_by(agent), successor, coefficients)
        if type(agent.target_updater) is type(successor.target_updater):
            state.write_updater(successor, state.read_updater(agent))


def check_separate(first: Agent, second: Agent) -> None:
    def stateful(agent: Agent) -> set[int]:
        modules = (m for _, m in state.walk(agent) if own_tensors(m))
        return {*map(id, modules), *map(id, agent.trained)}

    if stateful(first) & stateful(second):
        raise UsageError(
            "Two calls of the build function returned the same module, so members would share it. "
            "Create all modules inside the function."
        )


def _shapes(agent: Agent) -> list[torch.Size]:
    return [tensor.shape for tensor in state.all_tensors(agent).values()]


def tagged(value: Any) -> Any:
    """A copy of a spec whose modules get it as `.spec`, so that it can plan their mutations."""
    if not isinstance(value, NetworkSpec):
        return value

    def build(inputs: int, outputs: int) -> nn.Module:
        module = value.build(inputs, outputs)
        if not hasattr(module, "spec"):
            vars(module)["spec"] = value
        return module

    tagging = copy.copy(value)
    object.__setattr__(tagging, "build", build)
    return tagging


def finish_lazy_parts(agent: state.Learner) -> None:
    """TorchRL's losses create some buffers on first use; a clone needs them before that."""
    for _, module in list(state.walk(agent)):
        if hasattr(module, "convert_to_functional"):
            getattr(module, "target_entropy", None)
            if module.default_value_estimator is not None:
                with suppress(NotImplementedError):
                    getattr(module, "value_estimator", None)


def _check_wiring(agent: Agent) -> None:
    tensors = state.all_tensors(agent)
    if lazy := [name for name, tensor in tensors.items() if nn.parameter.is_lazy(tensor)]:
        raise UsageError(f"{lazy[0]} has no shape yet. Give each layer the size of its input.")
    known = set(map(id, tensors.values()))
    if not all(id(parameter) in known for parameter in agent.trained):
        raise UsageError(
            "The optimiser holds weights that are in neither the policy nor the loss. Build it "
            "from loss.parameters(): a TorchRL loss trains copies of the critics that it is given."
        )
    acting = {parameter.data_ptr() for parameter in agent.policy.parameters()}
    if acting.isdisjoint(t.data_ptr() for name, t in tensors.items() if name.startswith("loss.")):
        raise UsageError("The loss holds none of the policy's weights: build it on that policy.")
    if acting.isdisjoint(parameter.data_ptr() for parameter in agent.trained):
        raise UsageError("No optimiser holds any of the policy's weights, so it would never learn.")
