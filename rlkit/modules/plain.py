"""One agent's deterministic policy as a plain module, and its description as data."""

from typing import Any, Literal

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor, nn

from rlkit.envs.encoder import Encoder
from rlkit.envs.spaces import flat_size, space_from_json, space_to_json
from rlkit.modules.specs import NetworkSpec
from rlkit.population import Spec

Head = Literal["argmax", "clip", "tanh"]


class ActionScale(nn.Module):
    """Maps [-1, 1] onto a Box, flattened. Unbounded dimensions pass through."""

    low: Tensor
    high: Tensor
    center: Tensor
    radius: Tensor

    def __init__(self, space: Box) -> None:
        super().__init__()
        low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        bounded = (np.abs(low) < 1e30) & (np.abs(high) < 1e30)
        self.bounded = bool(bounded.all())
        start, end = np.where(bounded, low, -1), np.where(bounded, high, 1)
        radius = np.maximum((end - start) / 2, 1e-8)
        low, high = _rounded_towards(low, np.inf), _rounded_towards(high, -np.inf)
        buffers = {"low": low, "high": high, "center": (start + end) / 2, "radius": radius}
        for name, value in buffers.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32), persistent=False)

    def forward(self, unit: Tensor) -> Tensor:
        return torch.addcmul(self.center, unit, self.radius)

    def inverse(self, action: Tensor) -> Tensor:
        return (action - self.center) / self.radius


def _rounded_towards(bound: np.ndarray, direction: float) -> np.ndarray:
    """`bound` in float32. The nearest value could lie outside a float64 Box."""
    with np.errstate(over="ignore"):
        near = bound.astype(np.float32)
    outside = near < bound if direction > 0 else near > bound
    return np.where(outside, np.nextafter(near, np.float32(direction)), near)


class PlainPolicy(nn.Module):
    """Raw observations `[..., *shape]` in, actions that the env accepts out."""

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        encoder: Encoder,
        spec: NetworkSpec,
        network: nn.Module,
        head: Head,
    ) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        self.encoder, self.spec, self.network, self.head = encoder, spec, network, head
        self._actions = flat_size(action_space)
        self._shape = action_space.shape or ()
        self._start = int(getattr(action_space, "start", 0))
        self.scale = ActionScale(action_space) if isinstance(action_space, Box) else None

    def forward(self, observation: Tensor) -> Tensor:
        output = self.network(self.encoder(observation))
        if self.scale is None:
            return output.argmax(-1) + self._start
        unit = output[..., : self._actions].tanh() if self.head == "tanh" else output
        action = torch.minimum(torch.maximum(self.scale(unit), self.scale.low), self.scale.high)
        return action.reshape((*action.shape[:-1], *self._shape))

    def describe(self) -> dict[str, Any]:
        """JSON data from which `from_description` builds this module, less its `state_dict`."""
        return {
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "normalize": self.encoder.normalize,
            "network": self.spec.to_json(),
            "head": self.head,
        }

    @classmethod
    def from_description(cls, data: dict[str, Any]) -> "PlainPolicy":
        observations = space_from_json(data["observation_space"])
        actions = space_from_json(data["action_space"])
        encoder = Encoder(observations, data["normalize"])
        spec = Spec.from_json(data["network"])
        outputs = flat_size(actions) * (2 if data["head"] == "tanh" else 1)
        with torch.random.fork_rng(devices=[]):
            network = spec.build(encoder.size, outputs).eval()
        return cls(observations, actions, encoder, spec, network, data["head"])
