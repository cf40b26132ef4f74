"""Value functions of a state, and of a state and a continuous action."""

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from rlkit.envs import PopulationEnv
from rlkit.envs.spaces import flat_size
from rlkit.errors import UsageError
from rlkit.modules.mlp import MLPSpec
from rlkit.modules.network import Network
from rlkit.modules.plain import ActionScale
from rlkit.modules.specs import NetworkSpec
from rlkit.population import Tunable
from rlkit.population.ranges import COUNT


class Critic(nn.Module):
    """V(s), of shape `[member, ...]`."""

    def __init__(
        self, env: PopulationEnv, spec: Tunable[NetworkSpec] = MLPSpec(activation="tanh")
    ) -> None:
        super().__init__()
        self.env = env
        self.network = Network(
            env.population, spec, env.encoder.size, 1, name="critic", output_gain=1
        )

    def forward(self, observation: Tensor) -> Tensor:
        return self.network.forward(self.env.encoder(observation)).squeeze(-1)


class CriticEnsemble(nn.Module):
    """`size` independent estimates of Q(s, a) per member, of shape `[member, critic, ...]`."""

    def __init__(
        self, env: PopulationEnv, spec: Tunable[NetworkSpec] = MLPSpec(width=256), *, size: int = 2
    ) -> None:
        super().__init__()
        COUNT.check("The number of critics", size)
        if not isinstance(env.action_space, Box):
            raise UsageError(
                f"CriticEnsemble needs Box actions; {env.name} has {env.action_space}."
            )
        self.env = env
        self.size = size
        self.scale = ActionScale(env.action_space).to(env.population.device)
        inputs = env.encoder.size + flat_size(env.action_space)
        self.network = Network(env.population, spec, inputs, 1, name="critics", copies=size)

    def forward(
        self,
        observation: Tensor,
        action: Tensor,
        *,
        target: bool = False,
        frozen: bool = False,
        subset: Tensor | None = None,
    ) -> Tensor:
        """The options are those of `Network.forward`."""
        inputs = torch.cat([self.env.encoder(observation), self.scale.inverse(action)], dim=-1)
        return self.network.forward(inputs, target=target, frozen=frozen, subset=subset).squeeze(-1)
