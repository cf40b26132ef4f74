"""Stochastic policies: categorical, Gaussian and tanh-Gaussian."""

import math

import torch
from gymnasium.spaces import Box, Discrete
from tensordict import TensorDictBase
from torch import Tensor
from torch.nn import functional

from rlkit.envs import PopulationEnv
from rlkit.envs.spaces import flat_size
from rlkit.errors import UsageError
from rlkit.modules.mlp import MLPSpec
from rlkit.modules.network import Network
from rlkit.modules.plain import ActionScale
from rlkit.modules.policy import NetworkPolicy
from rlkit.modules.specs import NetworkSpec
from rlkit.modules.weights import MemberParameter
from rlkit.population import RowStreams, Tunable

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
LOG_STD_RANGE = (-10.0, 2.0)


class LikelihoodActor(NetworkPolicy):
    """An actor that can score given actions. Its rollouts carry `action_log_prob`."""

    def _add_network(self, spec: Tunable[NetworkSpec]) -> None:
        inputs, self.actions = self.env.encoder.size, flat_size(self.env.action_space)
        # A small last layer starts every action equally likely.
        self.network = Network(
            self.population, spec, inputs, self.actions, name="actor", output_gain=0.01
        )

    def score(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of `action` and the entropy, each of shape `[member, ...]`."""
        raise NotImplementedError(f"{type(self).__name__} must define score")

    def annotate(self, batch: TensorDictBase) -> None:
        batch.set("action_log_prob", self.score(batch.get("observation"), batch.get("action"))[0])


class CategoricalActor(LikelihoodActor):
    """A softmax over discrete actions."""

    head = "argmax"

    def __init__(
        self, env: PopulationEnv, spec: Tunable[NetworkSpec] = MLPSpec(activation="tanh")
    ) -> None:
        super().__init__(env, Discrete)
        self._add_network(spec)

    def draw_noise(self, streams: RowStreams, steps: int, envs: int) -> Tensor:
        """Gumbel noise: added to the logits, it makes their argmax a sample."""
        return streams.uniform(steps, envs, self.actions).log_().neg_().log_().neg_()

    def act(self, observation: Tensor, noise: Tensor | None = None) -> Tensor:
        logits = self.outputs(observation)
        return (logits if noise is None else logits + noise).argmax(-1)

    def score(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        # With actions in dimension 1, the softmax vectorises over the batch, not a few logits.
        log_probs = self.outputs(observation).movedim(-1, 1).log_softmax(1)
        entropy = -(log_probs.exp() * log_probs).sum(1)
        return log_probs.gather(1, action.unsqueeze(1)).squeeze(1), entropy


class GaussianActor(LikelihoodActor):
    """A Gaussian whose spread does not depend on the state, in units of half the Box's size.

    Batches hold the action as drawn, which is what its log-probability belongs to.
    """

    head = "clip"

    def __init__(
        self,
        env: PopulationEnv,
        spec: Tunable[NetworkSpec] = MLPSpec(activation="tanh"),
        *,
        log_std: float = -0.5,
    ) -> None:
        super().__init__(env, Box)
        assert isinstance(env.action_space, Box)
        self._add_network(spec)
        self.scale = ActionScale(env.action_space).to(self.population.device)
        initial = torch.full((self.actions,), float(log_std))
        self.log_std = MemberParameter(self.population, "actor_log_std", initial)

    def draw_noise(self, streams: RowStreams, steps: int, envs: int) -> Tensor:
        return streams.normal(steps, envs, self.actions) * self.log_std().exp()[:, None, None]

    def act(self, observation: Tensor, noise: Tensor | None = None) -> Tensor:
        mean = self.outputs(observation)
        return self.scale.forward(mean if noise is None else mean + noise)

    def score(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        mean = self.outputs(observation)
        log_std = self.log_std().view(-1, *[1] * (mean.ndim - 2), self.actions)
        deviation = (self.scale.inverse(action) - mean) / log_std.exp()
        log_volume = (log_std + self.scale.radius.log() + HALF_LOG_2PI).sum(-1)
        log_prob = -0.5 * deviation.square().sum(-1) - log_volume
        return log_prob, (log_volume + 0.5 * self.actions).expand_as(log_prob)


class TanhGaussianActor(NetworkPolicy):
    """A Gaussian squashed into a bounded Box, with a spread that depends on the state."""

    head = "tanh"

    def __init__(self, env: PopulationEnv, spec: Tunable[NetworkSpec] = MLPSpec(width=256)) -> None:
        super().__init__(env, Box)
        assert isinstance(env.action_space, Box)
        self.scale = ActionScale(env.action_space).to(self.population.device)
        if not self.scale.bounded:
            raise UsageError(
                f"TanhGaussianActor needs bounded actions, but {env.name} has {env.action_space}. "
                "GaussianActor, which the ppo recipe uses, can take them."
            )
        self.actions = flat_size(env.action_space)
        self.network = Network(
            self.population, spec, env.encoder.size, 2 * self.actions, name="actor"
        )

    def draw_noise(self, streams: RowStreams, steps: int, envs: int) -> Tensor:
        return streams.normal(steps, envs, self.actions)

    def _unsquashed(self, observation: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        mean, log_std = self.outputs(observation).chunk(2, dim=-1)
        log_std = log_std.clamp(*LOG_STD_RANGE)
        return mean if noise is None else torch.addcmul(mean, log_std.exp(), noise), log_std

    def act(self, observation: Tensor, noise: Tensor | None = None) -> Tensor:
        return self.scale.forward(self._unsquashed(observation, noise)[0].tanh())

    def sample(self, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """A differentiable action from standard normal `noise`, and its log-probability.

        The density is that of the action scaled to [-1, 1], so one entropy target suits any Box.
        """
        raw, log_std = self._unsquashed(observation, noise)
        # log(1 - tanh(x)^2) = 2 * (log 2 + x - softplus(2x)), which stays finite for large x.
        fixed = noise.square().mul_(-0.5).sub_(HALF_LOG_2PI + 2 * math.log(2))
        log_prob = (
            (fixed - log_std).add(functional.softplus(raw, beta=2), alpha=4).sub(raw, alpha=2)
        )
        return self.scale.forward(raw.tanh()), log_prob.sum(-1)
