"""Soft actor-critic for discrete actions, where expectations over actions are exact."""

import math

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from rlkit.data.batches import unchecked
from rlkit.modules import Actor, DiscreteCritics, MemberParameter, View
from rlkit.modules.actors import joint_log_probs
from rlkit.objectives.actor_critic import ActorTurns, critic_loss, require_actor
from rlkit.objectives.values import (
    discount,
    joint_value,
    member_average,
    member_mean,
    outcome,
    td_target,
)
from rlkit.population import Tunable
from rlkit.population.ranges import FRACTION, POSITIVE, Limits

# The greatest entropy itself is never reached, so the temperature would rise without end.
MOST_SHARE = 0.98
ANNEALED_BY = 0.75


class DiscreteSACLoss(nn.Module):
    """Soft actor-critic (SAC) for discrete actions, with a learned temperature alpha.

    Q_i are the critics, and b ranges over the n legal actions.

        y = r + gamma sum_b pi(b | s') (min_i Q'_i(s', b) - alpha log pi(b | s'))
        loss_qvalue = sum_i mean((Q_i(s, a) - y)^2)
        loss_actor = mean(sum_b pi(b | s) (alpha log pi(b | s) - min_i Q_i(s, b)))
        entropy = -mean(sum_b pi(b | s) log pi(b | s))
        loss_alpha = log(alpha) (entropy - share mean(log n))

    Each loss trains only what it is named after. It also returns `alpha` and `entropy`, to log.

    The share falls in a straight line from `first_entropy` to 10^`target_entropy`, while `progress`
    goes to 0.75. A share that stays low explores too little, and one that stays high never acts
    precisely.

    Christodoulou (2019), "Soft Actor-Critic for Discrete Action Settings", has a share of 0.98.
    Xu et al. (2021), "Target Entropy Annealing for Discrete Soft Actor-Critic", lowers it too.

    Args:
        actor: The policy.
        critics: The action values. The loss adds their target copies.
        gamma: The discount.
        alpha_init: The first temperature, which is then learned.
        target_entropy: The base-10 log of the final share.
        first_entropy: The first share. If it is below the final one, that holds throughout.
        actor_every: The actor and temperature learn at every n-th update of the critics.
        pessimism: Each minimum over the critics becomes this share of it, and the rest their mean.

    Attributes:
        progress: The share of the run that is over. Set it to the trainer's before the updates.
    """

    def __init__(
        self,
        actor: Actor,
        critics: DiscreteCritics,
        *,
        gamma: Tunable[float] = 0.99,
        alpha_init: float = 1.0,
        target_entropy: Tunable[float] = -1.0,
        first_entropy: float = 0.0,
        actor_every: Tunable[int] = 1,
        pessimism: Tunable[float] = 1.0,
    ) -> None:
        super().__init__()
        require_actor(self, actor, Actor)
        require_actor(self, critics, DiscreteCritics)
        POSITIVE.check("alpha_init", alpha_init)
        FRACTION.check("first_entropy", first_entropy)
        population, self.actor, self.critics = actor.population, actor, critics
        first = torch.tensor(math.log(alpha_init))
        self.log_alpha = MemberParameter(population, "log_alpha", first)
        self.gamma = population.setting("gamma", gamma, FRACTION)
        self.target_entropy = population.setting("target_entropy", target_entropy, Limits(high=0))
        self._pessimism = population.setting("pessimism", pessimism, FRACTION)
        self.first_entropy, self.progress = first_entropy, 0.0
        self._turns = ActorTurns(population, actor_every, [actor, self.log_alpha], critics)
        critics.add_target()

    def forward(self, batch: TensorDictBase) -> TensorDict:
        """The terms, each of shape `[member]`. A call counts as an update for `actor_every`."""
        critics, view = self.critics, View(batch)
        after, reward, terminated = outcome(batch)
        with torch.no_grad():
            following, _ = self._soft_value(after, critics(after, target=True))
            target = td_target(reward, terminated, following, discount(batch, self.gamma))
        values = critics(view)
        taken = critics.pick(values, batch.get("action"))
        terms = {"loss_qvalue": critic_loss(taken, target, batch)}
        if self._turns.take().any():
            # Only the critics train an encoder that they share with the actor.
            value, entropy = self._soft_value(view.detach(), values.detach())
            entropy = member_average(entropy.detach(), batch)
            wanted = self._share() * self._greatest_entropy(batch, view)
            terms |= {
                "loss_actor": -member_mean(value, batch),
                "loss_alpha": self.log_alpha() * (entropy - wanted),
                "alpha": self.log_alpha().detach().exp(),
                "entropy": entropy,
            }
        return unchecked(terms, (len(target),))

    def _soft_value(self, view: View, values: Tensor) -> tuple[Tensor, Tensor]:
        """The policy's expected value with its entropy bonus, and that entropy."""
        log_probs = joint_log_probs(self.actor, view)
        probs = log_probs.exp()
        entropy = -(probs * log_probs).sum(-1)
        alpha = self.log_alpha().detach().exp().view(-1, *[1] * (entropy.ndim - 1))
        return (probs * joint_value(values, self._pessimism)).sum(-1) + alpha * entropy, entropy

    def _share(self) -> Tensor:
        final = 10 ** self.target_entropy.tensor()
        left = max(1 - self.progress / ANNEALED_BY, 0)
        return (final + left * (self.first_entropy - final).clamp(min=0)).clamp(max=MOST_SHARE)

    def _greatest_entropy(self, batch: TensorDictBase, view: View) -> Tensor | float:
        joint = self.critics.joint
        if (mask := self.actor.encoder.action_mask(view)) is None:
            return math.log(joint.count)
        return member_average(joint.legal(mask).sum(-1).clamp(min=1).log(), batch)
