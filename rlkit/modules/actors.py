"""Actors: a stochastic one for any action space, and two that tanh keeps inside a Box."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.nn import functional

from rlkit.envs import PopulationEnv
from rlkit.envs.actions import resting_point
from rlkit.errors import UsageError
from rlkit.modules.encoder import Encoder
from rlkit.modules.heads import LikeliestHead, SquashedHead
from rlkit.modules.mlp import MLPSpec
from rlkit.modules.network import Network
from rlkit.modules.policy import NetworkPolicy
from rlkit.modules.specs import NetworkSpec
from rlkit.modules.view import Observed
from rlkit.modules.weights import ONLINE, MemberParameter
from rlkit.population import RowStreams, Tunable

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
LOG_STD_RANGE = (-10.0, 2.0)


class Actor(NetworkPolicy):
    """A stochastic policy: a softmax for each discrete choice, a Gaussian for each continuous one.

    The Gaussian's standard deviation does not depend on the state, and is in units of half the
    Box's size. A rollout holds the action before any clipping, and its `action_log_prob`.

    Args:
        env: From `make_env`, or an encoder on one.
        spec: The architecture, fixed or tuned.
        log_std: The Gaussians' first log standard deviation, which is then learned.
    """

    head = LikeliestHead()

    def __init__(
        self,
        env: PopulationEnv | Encoder,
        spec: Tunable[NetworkSpec] = MLPSpec(activation="tanh"),
        *,
        log_std: float = -0.5,
    ) -> None:
        super().__init__(env)
        population, actions = self.population, self.actions
        # A small last layer starts every action equally likely.
        self.network = Network(
            population, spec, self.encoder.size, actions.size, name="actor", output_gain=0.01
        )
        if actions.continuous:
            initial = torch.full((actions.continuous,), float(log_std))
            self.log_std = MemberParameter(population, "actor_log_std", initial)
            self._start_inside()

    @torch.no_grad()
    def _start_inside(self) -> None:
        """Move the first mean inside a one-sided bound, outside which all draws clip alike."""
        box = self.actions.layout.box
        assert box is not None
        if not (start := resting_point(box)).any():
            return
        for member in range(self.population.size):
            *_, bias = self.network.weights(member, ONLINE).values()
            if bias.shape != (1, self.actions.size):
                raise UsageError(
                    f"{self.env.name} has actions that are bounded on one side, which need a "
                    "network whose last parameter is its output's bias."
                )
            bias[0, : len(start)] += torch.tensor(start, dtype=bias.dtype, device=bias.device)

    def draw_noise(self, streams: RowStreams, steps: int, envs: int) -> Tensor:
        """Gaussian and Gumbel noise. Added to the outputs, it makes the best action a sample."""
        actions, parts = self.actions, []
        if actions.continuous:
            spread = self.log_std().exp()[:, None, None]
            parts.append(streams.normal(steps, envs, actions.continuous) * spread)
        if actions.choices:
            uniform = streams.uniform(steps, envs, sum(actions.choices)).clamp_(min=1e-30)
            parts.append(uniform.log_().neg_().log_().neg_())  # Gumbel noise.
        return torch.cat(parts, -1)

    def act(self, observation: Observed, noise: Tensor | None = None) -> Tensor:
        outputs, mask = self.outputs(observation), self.encoder.action_mask(observation)
        return self.actions.likeliest(outputs if noise is None else outputs + noise, mask)

    def score(self, observation: Observed, action: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of `action` and the entropy, each of shape `[member, ...]`."""
        actions, outputs = self.actions, self.outputs(observation)
        (numbers, chosen), terms = actions.split(action), []
        if numbers is not None:
            mean = outputs[..., : actions.continuous] if chosen else outputs
            terms.append(self._score_numbers(mean, numbers))
        if chosen:
            logits = outputs[..., actions.continuous :] if actions.continuous else outputs
            options = actions.options(logits, self.encoder.action_mask(observation))
            terms += map(_score_choice, options, chosen)
        if len(terms) == 1:
            return terms[0]
        log_prob, entropy = (torch.stack(own).sum(0) for own in zip(*terms, strict=True))
        return log_prob, entropy

    def _score_numbers(self, mean: Tensor, numbers: Tensor) -> tuple[Tensor, Tensor]:
        scale, count = self.actions.scale, self.actions.continuous
        log_std = self.log_std().view(-1, *[1] * (mean.ndim - 2), count)
        deviation = (scale.inverse(numbers) - mean) / log_std.exp()
        log_volume = (log_std + scale.radius.log() + HALF_LOG_2PI).sum(-1)
        log_prob = -0.5 * deviation.square().sum(-1) - log_volume
        return log_prob, (log_volume + 0.5 * count).expand_as(log_prob)

    def annotate(self, batch: TensorDictBase) -> None:
        batch.set("action_log_prob", self.score(batch, batch.get("action"))[0])


@contextmanager
def equal_noise(actor: Actor) -> Iterator[None]:
    """In this block, all members' Gaussians have the mean of their log standard deviations."""
    if not actor.actions.continuous:
        yield
        return
    log_std = actor.log_std().detach()
    own = log_std.clone()
    log_std.copy_(own.nanmean(0))
    try:
        yield
    finally:
        log_std.copy_(own)


def joint_log_probs(actor: Actor, observation: Observed) -> Tensor:
    """`[member, ..., action]`, for discrete actions as `JointActions` numbers them."""
    mask = actor.encoder.action_mask(observation)
    total, *rest = (
        o.log_softmax(-1) for o in actor.actions.options(actor.outputs(observation), mask)
    )
    for own in rest:
        total = (total[..., None] + own[..., None, :]).flatten(-2)
    return total


def _score_choice(logits: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    # With options in dimension 1, the softmax vectorises over the batch, not a few logits.
    log_probs = logits.movedim(-1, 1).log_softmax(1)
    entropy = -(log_probs.exp() * log_probs).sum(1)
    return log_probs.gather(1, chosen.unsqueeze(1)).squeeze(1), entropy


class SquashedPolicy(NetworkPolicy):
    """A policy whose outputs tanh keeps inside bounded continuous actions."""

    def __init__(self, env: PopulationEnv | Encoder, spec: Tunable[NetworkSpec]) -> None:
        super().__init__(env, "continuous")
        self.scale = self.actions.scale
        if not self.scale.bounded:
            raise UsageError(
                f"{type(self).__name__} needs bounded actions, but {self.env.name} has "
                f"{self.env.action_space}. Actor, which the ppo recipe uses, can take them."
            )
        outputs = self.head.build(self.env.actions).size
        self.network = Network(self.population, spec, self.encoder.size, outputs, name="actor")


class DeterministicActor(SquashedPolicy):
    """One action per state, squashed into a bounded Box. To explore, wrap it in a noise."""

    head = SquashedHead(spread=False)

    def __init__(
        self, env: PopulationEnv | Encoder, spec: Tunable[NetworkSpec] = MLPSpec(width=256)
    ) -> None:
        super().__init__(env, spec)

    def action(self, observation: Observed, *, target: bool = False) -> Tensor:
        """The differentiable action, or that of the target weights."""
        return self.scale.forward(self.outputs(observation, target=target).tanh())

    def act(self, observation: Observed, noise: Tensor | None = None) -> Tensor:
        return self.action(observation)


class TanhGaussianActor(SquashedPolicy):
    """A Gaussian squashed into a bounded Box, whose deviation depends on the state."""

    head = SquashedHead()

    def __init__(
        self, env: PopulationEnv | Encoder, spec: Tunable[NetworkSpec] = MLPSpec(width=256)
    ) -> None:
        super().__init__(env, spec)

    def draw_noise(self, streams: RowStreams, steps: int, envs: int) -> Tensor:
        return streams.normal(steps, envs, self.actions.size)

    def _unsquashed(self, observation: Observed, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        mean, log_std = self.outputs(observation).chunk(2, dim=-1)
        log_std = log_std.clamp(*LOG_STD_RANGE)
        return mean if noise is None else torch.addcmul(mean, log_std.exp(), noise), log_std

    def act(self, observation: Observed, noise: Tensor | None = None) -> Tensor:
        return self.scale.forward(self._unsquashed(observation, noise)[0].tanh())

    def sample(self, observation: Observed, noise: Tensor) -> tuple[Tensor, Tensor]:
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
