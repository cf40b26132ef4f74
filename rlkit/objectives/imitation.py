"""Learning to take the data's actions: all of them alike, or the better ones more."""

import math

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from rlkit.data.batches import unchecked
from rlkit.modules import Actor, Critic, CriticEnsemble, DiscreteCritics, TanhGaussianActor, View
from rlkit.modules.actors import HALF_LOG_2PI, LOG_STD_RANGE
from rlkit.objectives.actor_critic import critic_loss, require_actor
from rlkit.objectives.values import discount, member_mean, outcome, td_target
from rlkit.population import Tunable
from rlkit.population.ranges import FRACTION, NON_NEGATIVE, POSITIVE, Limits

EXPECTILES = Limits(0.5, 1)


def imitation_error(actor: Actor | TanhGaussianActor, view: View, action: Tensor) -> Tensor:
    """Per sample: -log pi(a | s), or for a `TanhGaussianActor` the error that `BCLoss` gives."""
    if isinstance(actor, Actor):
        return -actor.score(view, action)[0]
    mean, log_std = actor.outputs(view).chunk(2, dim=-1)
    squared = (mean.tanh() - actor.scale.inverse(action)).square()
    log_std = log_std.clamp(*LOG_STD_RANGE)
    # The floor keeps the spread of a perfect fit from falling for ever.
    spread = 0.5 * (squared.detach() + 1e-2) * (-2 * log_std).exp() + log_std + HALF_LOG_2PI
    return (squared + 0.01 * spread).sum(-1)


class BCLoss(nn.Module):
    """Behaviour cloning (BC).

        loss_actor = -mean(log pi(a | s))

    A `TanhGaussianActor` gives an action on a bound no finite density, and experts take many of
    those. So in place of -log pi it has the squared error of its deterministic action, scaled to
    [-1, 1], and a small term that fits its spread to that error.

    Pomerleau (1991), "Efficient Training of Artificial Neural Networks for Autonomous Navigation".

    Args:
        actor: The policy.
    """

    def __init__(self, actor: Actor | TanhGaussianActor) -> None:
        super().__init__()
        require_actor(self, actor, TanhGaussianActor, Actor)
        self.actor = actor

    def forward(self, batch: TensorDictBase) -> TensorDict:
        """The term, of shape `[member]`. It reads only `observation`, `action` and any mask."""
        loss = member_mean(imitation_error(self.actor, View(batch), batch.get("action")), batch)
        return unchecked({"loss_actor": loss}, loss.shape)


class IQLLoss(nn.Module):
    """Implicit Q-learning (IQL), which values no action that the data does not hold.

    V is `value`, Q_i are the critics, and u = min_i Q'_i(s, a) - V(s).

        loss_value = mean(|expectile - [u < 0]| u^2)
        loss_qvalue = sum_i mean((Q_i(s, a) - r - gamma V(s'))^2)
        loss_actor = -mean(min(exp(beta u), max_weight) log pi(a | s))

    Each loss trains only what it is named after. A `TanhGaussianActor` has `BCLoss`'s error in
    place of -log pi. It also returns `q_value`, the mean of Q(s, a), to log.

    Kostrikov et al. (2022), "Offline Reinforcement Learning with Implicit Q-Learning".

    Args:
        actor: The policy.
        critics: The action values. The loss adds their target copies.
        value: The states' values.
        expectile: At 0.5, V is that of the data's own policy. Towards 1, of its best actions.
        beta: The inverse temperature. At 0, the actor clones the data.
        max_weight: The most that one sample counts for the actor.
        gamma: The discount.
    """

    def __init__(
        self,
        actor: Actor | TanhGaussianActor,
        critics: CriticEnsemble | DiscreteCritics,
        value: Critic,
        *,
        expectile: Tunable[float] = 0.7,
        beta: Tunable[float] = 3.0,
        max_weight: float = 100.0,
        gamma: Tunable[float] = 0.99,
    ) -> None:
        super().__init__()
        POSITIVE.check("max_weight", max_weight)
        require_actor(self, actor, TanhGaussianActor, Actor)
        self.actor, self.critics, self.value = actor, critics, value
        population, self.max_weight = actor.population, max_weight
        self.expectile = population.setting("expectile", expectile, EXPECTILES)
        self.beta = population.setting("beta", beta, NON_NEGATIVE)
        self.gamma = population.setting("gamma", gamma, FRACTION)
        critics.add_target()

    def _action_values(self, view: View, action: Tensor, *, target: bool = False) -> Tensor:
        if isinstance(self.critics, DiscreteCritics):
            return self.critics.pick(self.critics(view, target=target), action)
        return self.critics(view, action, target=target)

    def forward(self, batch: TensorDictBase) -> TensorDict:
        """The terms, each of shape `[member]`."""
        action, view = batch.get("action"), View(batch)
        after, reward, terminated = outcome(batch)
        taken = self._action_values(view, action)
        with torch.no_grad():
            target = td_target(reward, terminated, self.value(after), discount(batch, self.gamma))
            settled = self._action_values(view, action, target=True).amin(1)
        # Only the critics train an encoder that they share with the others.
        seen = view.detach()
        gap = settled - self.value(seen)
        tilt = (self.expectile.tensor(gap.ndim) - (gap < 0).float()).abs()
        exponent = self.beta.tensor(gap.ndim) * gap.detach()
        weight = exponent.clamp(max=math.log(self.max_weight)).exp()
        terms = {
            "loss_qvalue": critic_loss(taken, target, batch),
            "loss_value": member_mean(tilt * gap.square(), batch),
            "loss_actor": member_mean(weight * imitation_error(self.actor, seen, action), batch),
            "q_value": member_mean(taken.detach().mean(1), batch),
        }
        return unchecked(terms, (len(action),))
