"""The interface through which a collector gets its actions."""

import math

from tensordict import TensorDictBase
from torch import Tensor, nn

from rlkit.envs import PopulationEnv
from rlkit.errors import UsageError
from rlkit.modules.actions import Actions
from rlkit.modules.encoder import Encoder, as_encoder
from rlkit.modules.estimator import add_estimator
from rlkit.modules.heads import HeadSpec
from rlkit.modules.modes import acting
from rlkit.modules.network import Network
from rlkit.modules.plain import PlainPolicy, export_policy
from rlkit.modules.view import Observed
from rlkit.modules.weights import MemberParameter
from rlkit.population import RowStreams

MOST_COMBINATIONS = 4096


class Policy(nn.Module):
    """Chooses all members' actions at once.

    An action holds its continuous entries in the env's units, then its discrete choices as indices
    from 0. Before the env gets it, the collector clips the first and adds the space's `start` to
    the second.

    Attributes:
        env: Where it acts.
        population: Whose policy it is.
        encoder: Its `Encoder`, if it has one.
        needs_view: Set it to have `act` always receive a `View`, never a bare tensor.
    """

    encoder: Encoder | None

    def __init__(self, env: PopulationEnv | Encoder) -> None:
        super().__init__()
        self.encoder = env if isinstance(env, Encoder) else None
        self.env = env.env if isinstance(env, Encoder) else env
        self.population = self.env.population
        self.needs_view = False

    @property
    def state_shape(self) -> tuple[int, ...] | None:
        """The shape of what it remembers in one env; None if it has no memory."""
        memory = None if self.encoder is None else self.encoder.memory
        return None if memory is None else memory.state_shape

    def act(self, observation: Observed, noise: Tensor | None = None) -> Tensor:
        """Actions for `[member, env]` observations: the best ones, if there is no noise.

        It is given a tensor, or a `View` if there are several fields, masks or memory.
        """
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
        """Write the deterministic `action`."""
        bare = self.encoder is None and self.env.observations.is_plain and not self.needs_view
        with acting(self):
            action = self.act(tensordict["observation"] if bare else tensordict)
        return tensordict.set("action", action)


class NetworkPolicy(Policy):
    """A policy that is one network on an encoder, and a head that picks the action."""

    encoder: Encoder
    head: HeadSpec
    network: Network

    def __init__(self, env: PopulationEnv | Encoder, kind: str | None = None) -> None:
        super().__init__(as_encoder(env))
        if kind is not None:
            require_actions(self, self.env, kind)
        self.actions = Actions(self.env.actions).to(self.population.device)

    def outputs(self, observation: Observed, *, target: bool = False) -> Tensor:
        """The network's raw outputs: action values, logits or a distribution's parameters."""
        features = self.encoder.forward(observation, target=target)
        return self.network.forward(features, target=target)

    def add_target(self) -> None:
        """Keep a target copy of the weights, the encoder's too, which `target=True` uses.

        A `SoftUpdate` or `HardUpdate` moves it, given any module that holds this one.
        """
        self.encoder.add_target()
        self.network.add_target()

    def export(self, member: int) -> PlainPolicy:
        spec, network = self.network.spec[member], self.network.export(member)
        policy = export_policy(self.encoder, member, spec, network, self.head)
        log_std = getattr(self, "log_std", None)
        spread = (
            log_std.weights(member)["value"][0] if isinstance(log_std, MemberParameter) else None
        )
        add_estimator(policy, self.encoder, member, spread)
        return policy


def require_actions(user: object, env: PopulationEnv, kind: str) -> None:
    if env.actions.kind != kind:
        raise UsageError(
            f"{type(user).__name__} needs {kind} actions, but {env.name} has {env.action_space}."
        )


def check_combinations(user: object, env: PopulationEnv) -> None:
    choices = env.actions.choices
    if len(choices) > 1 and math.prod(choices) > MOST_COMBINATIONS:
        raise UsageError(
            f"A {type(user).__name__} has a value for each combination of choices, and {env.name} "
            f"has {math.prod(choices):,}, over the limit of {MOST_COMBINATIONS:,}. Use ppo."
        )
