"""Soft actor-critic whose critics learn distributions of returns."""

import torch
from tensordict import TensorDictBase
from torch import Tensor

from rlkit.data.batches import INDEX
from rlkit.modules import DistributionalCritics, TanhGaussianActor, View
from rlkit.objectives.actor_critic import require_actor
from rlkit.objectives.categorical import SupportWatch, project, shifted_atoms
from rlkit.objectives.sac import SACLoss
from rlkit.objectives.values import discount, member_mean, outcome, report_errors
from rlkit.population import Tunable


class DistributionalSACLoss(SACLoss):
    """`SACLoss`, with critics that give probabilities p_i(s, a) for fixed returns z.

    Q_i is the mean of such a distribution, and j is the target critic with the lowest Q'(s', a').
    The critics' terms change:

        y = the distribution of r + gamma (z - alpha log pi(a' | s')) under p'_j(s', a'),
            projected onto the atoms
        loss_qvalue = -sum_i mean(sum_z y log p_i(s, a))

    With a `pessimism` below 1, p'_j is mixed with the mean of all critics' distributions.
    The gradient is bounded, however large the error. It takes the arguments of `SACLoss`.

    Lee et al. (2025), "Hyperspherical Normalization for Scalable Deep Reinforcement Learning".
    """

    critics: DistributionalCritics

    def __init__(
        self,
        actor: TanhGaussianActor,
        critics: DistributionalCritics,
        *,
        gamma: Tunable[float] = 0.99,
        alpha_init: float = 0.01,
        target_entropy: Tunable[float] = -1.0,
        actor_every: Tunable[int] = 1,
        pessimism: Tunable[float] = 1.0,
    ) -> None:
        require_actor(self, critics, DistributionalCritics)
        super().__init__(
            actor,
            critics,
            gamma=gamma,
            alpha_init=alpha_init,
            target_entropy=target_entropy,
            actor_every=actor_every,
            pessimism=pessimism,
        )
        advice = "Scale the rewards, and lower alpha_init, since entropy counts in the returns."
        self._watch = SupportWatch(critics.v_min, critics.v_max, advice)

    @torch.no_grad()
    def target(self, batch: TensorDictBase, noise: Tensor | None = None) -> Tensor:
        """A probability per atom. `noise` is standard normal, and goes into the next action."""
        assert noise is not None
        critics, (after, reward, terminated) = self.critics, outcome(batch)
        action, log_prob = self.actor.sample(after, noise)
        probabilities = critics.logits(after, action, target=True).softmax(-1)
        lowest = (probabilities @ critics.atoms).argmin(1, keepdim=True)
        of_lowest = probabilities.take_along_dim(lowest.unsqueeze(-1), 1).squeeze(1)
        pessimism, gamma = self._pessimism.tensor(of_lowest.ndim), discount(batch, self.gamma)
        probabilities = torch.lerp(probabilities.mean(1), of_lowest, pessimism.to(of_lowest.dtype))
        soft = critics.atoms - (self._alpha(log_prob.ndim) * log_prob).unsqueeze(-1)
        returns = shifted_atoms(reward[..., None], terminated[..., None], soft, gamma[..., None])
        self._watch.observe(returns, probabilities)
        return project(returns, probabilities, critics.v_min, critics.v_max)

    def _critic_loss(self, batch: TensorDictBase, view: View, target: Tensor) -> Tensor:
        log_probs = self.critics.logits(view, batch.get("action")).log_softmax(-1)
        cross_entropy = -(target.unsqueeze(1) * log_probs).sum(-1)
        if INDEX in batch.keys():  # noqa: SIM118
            # The KL divergence. The cross-entropy would stay high for a wide target.
            report_errors(batch, cross_entropy.amax(1) + torch.xlogy(target, target).sum(-1))
        return member_mean(cross_entropy.sum(1), batch)
