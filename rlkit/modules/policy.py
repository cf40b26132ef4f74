"""What a collector needs from whatever chooses the actions."""

from typing import Any, ClassVar

from gymnasium import Space
from tensordict import TensorDictBase
from torch import Tensor, nn

from rlkit.envs import PopulationEnv
from rlkit.errors import UsageError
from rlkit.modules.network import Network
from rlkit.modules.plain import Head, PlainPolicy
from rlkit.population import RowStreams


class Policy(nn.Module):
    """Chooses all members' actions at once.

    An action is an index from 0 for a Discrete space, and a flat vector in the env's units for a
    Box. The collector adds the space's `start`, or clips to its bounds, on the way to the env.
    """

    def __init__(self, env: PopulationEnv) -> None:
        super().__init__()
        self.env = env
        self.population = env.population

    def act(self, observation: Tensor, noise: Tensor | None = None) -> Tensor:
        """Actions for `[member, env, ...]` observations: the best ones, if there is no noise."""
        raise NotImplementedError(f"{type(self).__name__} must define act")

    def draw_noise(self, streams: RowStreams, steps: int, envs: int) -> Tensor | None:
        """All the randomness of a rollout, as `[member, step, env, ...]`; None to act greedily."""
        return None

    def annotate(self, batch: TensorDictBase) -> None:
        """Add to a finished rollout whatever is cheaper to compute once than at every step."""

    def export(self, member: int) -> nn.Module:
        """A copy of the member's policy: raw observations in, deterministic actions out."""
        raise NotImplementedError(f"{type(self).__name__} must define export")

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Write the deterministic `action` for `observation`."""
        return tensordict.set("action", self.act(tensordict.get("observation")))


class NetworkPolicy(Policy):
    """A policy that is one network on the encoded observation."""

    head: ClassVar[Head]
    network: Network

    def __init__(self, env: PopulationEnv, space: type[Space[Any]]) -> None:
        super().__init__(env)
        if not isinstance(env.action_space, space):
            raise UsageError(
                f"{type(self).__name__} needs {space.__name__} actions, but {env.name} has "
                f"{env.action_space}."
            )

    def outputs(self, observation: Tensor, *, target: bool = False) -> Tensor:
        """The network's raw outputs: action values, logits or a distribution's parameters."""
        return self.network.forward(self.env.encoder(observation), target=target)

    def export(self, member: int) -> PlainPolicy:
        env, network = self.env, self.network
        return PlainPolicy(
            env.observation_space,
            env.action_space,
            env.encoder.export(member),
            network.spec[member],
            network.export(member),
            self.head,
        )
