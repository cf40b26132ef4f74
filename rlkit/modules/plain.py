"""One agent's deterministic policy as a plain module, and its description as data."""

import math
from functools import partial
from typing import Any

import torch
from tensordict.nn import TensorDictModule
from torch import Tensor, nn

from rlkit.envs.actions import ActionLayout
from rlkit.envs.masks import mask_parts
from rlkit.envs.normalizer import Normalizer
from rlkit.envs.observations import ACTION_MASK, ObservationLayout, image_shape
from rlkit.envs.spaces import pick, space_from_json, space_to_json
from rlkit.modules.actions import Actions
from rlkit.modules.builder import seeded_init
from rlkit.modules.encoder import Encoder, sense, squash_reward
from rlkit.modules.heads import HeadSpec
from rlkit.modules.ports import tensordict_module
from rlkit.modules.specs import NetworkSpec
from rlkit.modules.traits import on_rows
from rlkit.population import Spec


class PlainPolicy(nn.Module):
    """Raw observations in, actions that the env accepts out, with any leading batch dimensions.

    Either is a tensor, or dicts and tuples of tensors like its space. It is built from JSON data,
    its `description`, so a file can hold it.

    Attributes:
        state_size: The length of what it remembers; 0 if it has no memory.
        takes_reward: Whether the last step's reward is one of its inputs.
    """

    # An `Estimator`, if it has one. That is no submodule, so it is in no export.
    estimator: Any = None

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__()
        self.description = description
        self.layout = layout = ObservationLayout.from_json(description)
        self.observation_space = layout.space
        self.action_space = space_from_json(description["action_space"])
        self.actions = Actions(ActionLayout(self.action_space))
        self.normalizer = Normalizer(layout, description["normalize"])
        self.takes_reward = description["previous_reward"]
        self._action_size = self.actions.size * description["previous_action"]
        self.head = Spec.from_json(description["head"]).build(self.actions.layout)
        self.spec = Spec.from_json(description["network"])
        self.state_size = self._action_size
        size = self.normalizer.size + self._action_size + self.takes_reward
        self.cnns = nn.ModuleList()
        for image, cnn in zip(layout.images, description["cnns"], strict=True):
            self.cnns.append(_build(cnn, image_shape(image.shape)))
            size += cnn["outputs"]
        self.memory: Any = None
        if (memory := description["memory"]) is not None:
            self.memory = _build(memory, size)
            self.state_size += math.prod(self.memory.state_shape)
            size += memory["outputs"]
        self.network = _as_trained(self.spec, size, self.head.size)
        self.eval()

    def forward(
        self,
        observation: Any,
        action_mask: Tensor | None = None,
        state: Tensor | None = None,
        reward: Tensor | None = None,
    ) -> Any:
        """The action; or, if `state_size` is not 0, the action and the next state.

        Args:
            observation: As the env gives it.
            action_mask: True for each legal option, if the observation does not hold that.
            state: `[..., state_size]`. Zeros, or None, start an episode.
            reward: The last step's, if `takes_reward`. 0, or None, at an episode's start.
        """
        named = {field.name: pick(observation, field.path) for field in self.layout.fields}
        if self.layout.holds_mask and action_mask is None:
            field = self.layout.fields[0]
            first = named[field.name]
            lead = first.shape[: first.ndim - len(field.shape)]
            parts = [
                part.reshape(*lead, -1) != 0
                if isinstance(part, Tensor)
                else first.new_ones(*lead, len(part), dtype=torch.bool)
                for part in mask_parts(observation[ACTION_MASK], self.action_space)
            ]
            action_mask = torch.cat(parts, -1)
        action, state = self.choose(self.layout.joined(named), action_mask, state, reward)
        return (
            (self.actions.nested(action), state) if self.state_size else self.actions.nested(action)
        )

    def tensordict_module(self) -> TensorDictModule:
        return tensordict_module(self)

    def choose(
        self,
        observation: Any,
        action_mask: Tensor | None = None,
        state: Tensor | None = None,
        reward: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """The action and the next state, with observation and action as batches hold them."""
        features, memory = self.features(observation, state, reward)
        outputs = on_rows(self.network, features)
        action = self.head(outputs, None if action_mask is None else action_mask != 0)
        return action, self.next_state(action, memory)

    def next_state(self, action: Tensor, memory: list[Tensor]) -> Tensor | None:
        remembered = [self.actions.encode(action), *memory] if self._action_size else memory
        return torch.cat(remembered, -1) if remembered else None

    def features(
        self, observation: Any, state: Tensor | None, reward: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        """What its network takes, and the memory's next state if it has one."""
        cnns = [partial(on_rows, cnn, input_dims=3) for cnn in self.cnns]
        parts = sense(self.layout, observation, self.normalizer, cnns)
        lead = parts[0].shape[:-1]
        if state is None:
            state = parts[0].new_zeros(*lead, self.state_size) if self.state_size else None
        if state is not None and self._action_size:
            parts.append(state[..., : self._action_size])
        if self.takes_reward:
            parts.append(squash_reward(parts[0].new_zeros(lead) if reward is None else reward))
        x = parts[0] if len(parts) == 1 else torch.cat(parts, -1)
        remembered = []
        if state is not None and self.memory is not None:
            own = state[..., self._action_size :].reshape(*lead, *self.memory.state_shape)
            y, own = self.memory.step(x, own)
            x, remembered = torch.cat([x, y], -1), [own.flatten(-2)]
        return x, remembered


def _build(described: dict[str, Any], inputs: Any) -> nn.Module:
    return _as_trained(Spec.from_json(described["spec"]), inputs, described["outputs"])


def _as_trained(spec: Any, inputs: Any, outputs: int) -> nn.Module:
    """From the seed of the module that trained, since a file lacks its unregistered constants."""
    with seeded_init(0):
        return spec.build(inputs, outputs)


def export_policy(
    encoder: Encoder, member: int, spec: NetworkSpec, network: nn.Module, head: HeadSpec
) -> PlainPolicy:
    """A copy of one member's encoder, then of `network`, which `spec` builds, then `head`."""

    def described(part: Any) -> dict[str, Any]:
        return {"spec": part.spec[member].to_json(), "outputs": part.outputs}

    env = encoder.env
    policy = PlainPolicy(
        {
            **env.observations.to_json(),
            "action_space": space_to_json(env.action_space),
            "normalize": env.normalizer.normalize,
            "cnns": [described(cnn) for cnn in encoder.cnns],
            "memory": None if encoder.memory is None else described(encoder.memory),
            "previous_action": encoder.previous.takes_action,
            "previous_reward": encoder.previous.takes_reward,
            "network": spec.to_json(),
            "head": head.to_json(),
        }
    )
    policy.normalizer, policy.network = env.normalizer.export(member), network
    cnn: Any
    for index, cnn in enumerate(encoder.cnns):
        policy.cnns[index] = cnn.export(member)
    if encoder.memory is not None:
        policy.memory = encoder.memory.export(member)
    return policy.eval()
