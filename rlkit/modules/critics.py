"""Value functions of a state, and of a state and an action."""

import torch
from torch import Tensor, nn

from rlkit.envs import PopulationEnv
from rlkit.modules.actions import Actions, JointActions
from rlkit.modules.encoder import Encoder, as_encoder
from rlkit.modules.estimator import CriticInputs
from rlkit.modules.heads import check_support
from rlkit.modules.mlp import MLPSpec
from rlkit.modules.network import Network
from rlkit.modules.policy import check_combinations, require_actions
from rlkit.modules.q_network import ATOMS
from rlkit.modules.specs import NetworkSpec
from rlkit.modules.view import Observed
from rlkit.population import Tunable
from rlkit.population.ranges import COUNT


class Critic(nn.Module):
    """V(s), of shape `[member, ...]`.

    Args:
        env: From `make_env`, or an encoder on one. To share the actor's, pass `actor.encoder`.
        spec: The architecture, fixed or tuned.
    """

    def __init__(
        self, env: PopulationEnv | Encoder, spec: Tunable[NetworkSpec] = MLPSpec(activation="tanh")
    ) -> None:
        super().__init__()
        self.encoder = as_encoder(env)
        self.env = self.encoder.env
        self.network = Network(
            self.env.population, spec, self.encoder.size, 1, name="critic", output_gain=1
        )
        self.network._critic_inputs = CriticInputs(self.encoder, has_action=False)

    def forward(self, observation: Observed) -> Tensor:
        """The value of a `View`, of a batch, or of a tensor of observations."""
        return self.network.forward(self.encoder.forward(observation)).squeeze(-1)


class CriticEnsemble(nn.Module):
    """`size` estimates of Q(s, a) per member on one encoder, of shape `[member, critic, ...]`."""

    _outputs = 1
    _bounds: tuple[float, float] | None = None

    def __init__(
        self,
        env: PopulationEnv | Encoder,
        spec: Tunable[NetworkSpec] = MLPSpec(width=256),
        *,
        size: int = 2,
    ) -> None:
        super().__init__()
        COUNT.check("The number of critics", size)
        self.encoder = as_encoder(env)
        self.env, self.size = self.encoder.env, size
        require_actions(self, self.env, "continuous")
        population, actions = self.env.population, Actions(self.env.actions)
        self.scale = actions.scale.to(population.device)
        inputs = self.encoder.size + actions.size
        self.network = Network(population, spec, inputs, self._outputs, name="critics", copies=size)
        self.network._critic_inputs = CriticInputs(self.encoder, True, self._bounds)

    def add_target(self) -> None:
        """Keep a target copy of the weights, which `target=True` uses."""
        self.encoder.add_target()
        self.network.add_target()

    def forward(
        self,
        observation: Observed,
        action: Tensor,
        *,
        target: bool = False,
        frozen: bool = False,
        subset: Tensor | None = None,
        training: bool | None = None,
    ) -> Tensor:
        """Each critic's value of `action`, in the env's units. The options are a `Network`'s."""
        inputs = self._inputs(observation, action, target, frozen)
        outputs = self.network.forward(
            inputs, target=target, frozen=frozen, subset=subset, training=training
        )
        return self._values(outputs)

    def _inputs(self, observation: Observed, action: Tensor, target: bool, frozen: bool) -> Tensor:
        features = self.encoder.forward(observation, target=target)
        if frozen and features.requires_grad:
            features = features.detach()
        return torch.cat([features, self.scale.inverse(action)], dim=-1)

    def _values(self, outputs: Tensor) -> Tensor:
        return outputs.squeeze(-1)


class DistributionalCritics(CriticEnsemble):
    """A `CriticEnsemble` whose critics give a distribution of returns. A call gives their means.

    The returns are `atoms` evenly spaced values from `v_min` to `v_max`. The defaults suit the
    rewards of `ScaleRewards`.
    """

    atoms: Tensor

    def __init__(
        self,
        env: PopulationEnv | Encoder,
        spec: Tunable[NetworkSpec] = MLPSpec(width=256),
        *,
        size: int = 2,
        atoms: int = 51,
        v_min: float = -5.0,
        v_max: float = 5.0,
    ) -> None:
        ATOMS.check("atoms", atoms)
        check_support(v_min, v_max)
        self.v_min, self.v_max = v_min, v_max
        self._outputs, self._bounds = atoms, (v_min, v_max)
        super().__init__(env, spec, size=size)
        returns = torch.linspace(v_min, v_max, atoms, device=self.env.population.device)
        self.register_buffer("atoms", returns, persistent=False)

    def logits(self, observation: Observed, action: Tensor, *, target: bool = False) -> Tensor:
        """`[member, critic, ..., atom]`."""
        return self.network.forward(self._inputs(observation, action, target, False), target=target)

    def _values(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1) @ self.atoms


class DiscreteCritics(nn.Module):
    """`size` estimates per member of every discrete action's value, on one encoder.

    If an action is several choices, each combination has a value, and `joint` numbers them.
    """

    def __init__(
        self, env: PopulationEnv | Encoder, spec: Tunable[NetworkSpec] = MLPSpec(), *, size: int = 2
    ) -> None:
        super().__init__()
        COUNT.check("The number of critics", size)
        self.encoder = as_encoder(env)
        self.env, self.size = self.encoder.env, size
        require_actions(self, self.env, "discrete")
        check_combinations(self, self.env)
        population = self.env.population
        self.joint = JointActions(self.env.actions.choices).to(population.device)
        shape = self.encoder.size, self.joint.count
        self.network = Network(population, spec, *shape, name="critics", copies=size)
        self.network._critic_inputs = CriticInputs(self.encoder, has_action=False)

    def add_target(self) -> None:
        """Keep a target copy of the weights, which `target=True` uses."""
        self.encoder.add_target()
        self.network.add_target()

    def forward(self, observation: Observed, *, target: bool = False) -> Tensor:
        """`[member, critic, ..., action]`."""
        return self.network.forward(self.encoder.forward(observation, target=target), target=target)

    def pick(self, values: Tensor, action: Tensor) -> Tensor:
        """From those values, `[member, critic, ...]` for each `action`, as a batch stores it."""
        index = self.joint.index(action)[:, None, ..., None]
        return values.gather(-1, index.expand(*values.shape[:-1], 1)).squeeze(-1)
