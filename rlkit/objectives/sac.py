"""Soft actor-critic, and REDQ, which is the same with a larger, randomly sampled ensemble."""

import math

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from rlkit.modules import CriticEnsemble, MemberParameter, TanhGaussianActor, View
from rlkit.objectives.actor_critic import ActorCriticLoss, require_actor
from rlkit.objectives.values import joint_value, member_average, member_mean
from rlkit.population import Tunable
from rlkit.population.ranges import FRACTION, NUMBER, POSITIVE, Limits
from rlkit.transfers import to_device


class SACLoss(ActorCriticLoss):
    """Soft actor-critic (SAC), with a learned temperature alpha.

    The actor draws a' at s', and b at s. Q_i are the critics, and Q'_i their target copies.

        y = r + gamma (min_i Q'_i(s', a') - alpha log pi(a' | s'))
        loss_qvalue = sum_i mean((Q_i(s, a) - y)^2)
        loss_actor = mean(alpha log pi(b | s) - min_i Q_i(s, b))
        entropy = -mean(log pi(b | s))
        loss_alpha = log(alpha) (entropy - target_entropy * the action's dimensions)

    Each loss trains only what it is named after. It also returns `alpha` and `entropy`, to log.

    Haarnoja et al. (2018), "Soft Actor-Critic Algorithms and Applications". The paper's temperature
    loss has alpha where this has log(alpha); both stop at the same entropy.

    Args:
        actor: The policy.
        critics: The action values. The loss adds their target copies.
        gamma: The discount.
        alpha_init: The first temperature, which is then learned.
        target_entropy: The entropy that the temperature aims for, per dimension of the action.
        actor_every: The actor and temperature learn at every n-th update of the critics.
        pessimism: Each minimum over the critics becomes this share of it, and the rest their mean.
    """

    actor: TanhGaussianActor

    def __init__(
        self,
        actor: TanhGaussianActor,
        critics: CriticEnsemble,
        *,
        gamma: Tunable[float] = 0.99,
        alpha_init: float = 1.0,
        target_entropy: Tunable[float] = -1.0,
        actor_every: Tunable[int] = 1,
        pessimism: Tunable[float] = 1.0,
    ) -> None:
        require_actor(self, actor, TanhGaussianActor)
        POSITIVE.check("alpha_init", alpha_init)
        population = actor.population
        log_alpha = MemberParameter(population, "log_alpha", torch.tensor(math.log(alpha_init)))
        super().__init__(actor, critics, gamma=gamma, actor_every=actor_every, with_actor=log_alpha)
        self.log_alpha = log_alpha
        self.target_entropy = population.setting("target_entropy", target_entropy, NUMBER)
        self._pessimism = population.setting("pessimism", pessimism, FRACTION)

    def _target_critics(self) -> Tensor | None:
        """The critics that give the target; None for all."""
        return None

    def _actor_value(self, values: Tensor) -> Tensor:
        return joint_value(values, self._pessimism)

    def _draw_noise(self, batch: TensorDictBase, action: Tensor) -> tuple[Tensor, ...]:
        return self._noise.normal_like(action, batch, 2)

    def _draw_noise_array(self, action: Tensor, weights: Tensor | None) -> np.ndarray:
        """The same draws, as the kernel takes them."""
        return self._noise.normal_array(action, weights, 2)

    def _next_value(self, after: View, noise: Tensor | None) -> Tensor:
        assert noise is not None
        action, log_prob = self.actor.sample(after, noise)
        values = self.critics(after, action, target=True, subset=self._target_critics())
        return joint_value(values, self._pessimism) - self._alpha(log_prob.ndim) * log_prob

    def _actor_terms(
        self, batch: TensorDictBase, observation: View, noise: Tensor | None
    ) -> dict[str, Tensor]:
        assert noise is not None
        action, log_prob = self.actor.sample(observation, noise)
        value = self._actor_value(self.critics(observation, action, frozen=True))
        alpha = self._alpha(value.ndim)
        entropy = -member_average(log_prob.detach(), batch)
        surplus = entropy - self.target_entropy.tensor() * self.actor.actions.size
        return {
            "loss_actor": member_mean(alpha * log_prob - value, batch),
            "loss_alpha": self.log_alpha() * surplus,
            "alpha": alpha.flatten(),
            "entropy": entropy,
        }

    def _alpha(self, ndim: int) -> Tensor:
        return self.log_alpha().detach().exp().view(-1, *[1] * (ndim - 1))


class REDQLoss(SACLoss):
    """REDQ: SAC with a large ensemble of critics.

    For each update it draws M, a set of `subset` of the N critics. Two of `SACLoss`'s equations
    change:

        y = r + gamma (min over i in M of Q'_i(s', a') - alpha log pi(a' | s'))
        loss_actor = mean(alpha log pi(b | s) - sum_i Q_i(s, b) / N)

    Chen et al. (2021), "Randomized Ensembled Double Q-Learning: Learning Fast Without a Model".
    """

    def __init__(
        self,
        actor: TanhGaussianActor,
        critics: CriticEnsemble,
        *,
        subset: int = 2,
        gamma: Tunable[float] = 0.99,
        alpha_init: float = 1.0,
        target_entropy: Tunable[float] = -1.0,
        actor_every: Tunable[int] = 20,
        pessimism: Tunable[float] = 1.0,
    ) -> None:
        Limits(1, critics.size, integer=True).check("The subset of critics", subset)
        super().__init__(
            actor,
            critics,
            gamma=gamma,
            alpha_init=alpha_init,
            target_entropy=target_entropy,
            actor_every=actor_every,
            pessimism=pessimism,
        )
        self.subset = subset

    def _target_critics(self) -> Tensor:
        chosen = np.zeros((self.population.size, self.subset), np.int64)
        for member, generator in self._noise.active():
            chosen[member] = generator.permutation(self.critics.size)[: self.subset]
        return to_device(chosen, self.population.device)

    def _actor_value(self, values: Tensor) -> Tensor:
        return values.mean(1)
