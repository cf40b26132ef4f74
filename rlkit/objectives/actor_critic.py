"""What DDPG, TD3, SAC and their variants share: an actor that maximises learned Q(s, a)."""

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from rlkit.data.batches import unchecked
from rlkit.errors import UsageError
from rlkit.modules import CriticEnsemble, View
from rlkit.modules.actors import SquashedPolicy
from rlkit.modules.weights import find_weights
from rlkit.objectives.streams import LossStreams
from rlkit.objectives.values import discount, member_mean, outcome, report_errors, td_target
from rlkit.population import Population, RowTensors, Tunable
from rlkit.population.ranges import COUNT, FRACTION


def critic_loss(values: Tensor, target: Tensor, batch: TensorDictBase) -> Tensor:
    """The squared errors of `[member, critic, ...]` values, summed over critics.

    The largest error is a sample's priority.
    """
    errors = values - target.unsqueeze(1)
    report_errors(batch, errors.detach().abs().amax(1))
    return member_mean(errors.square().sum(1), batch)


class ActorTurns:
    """Delayed actor updates: the weights in `actors` move only at a member's `every`-th update.

    Weights that are also in `critics`, such as those of a shared encoder, move at every update.
    """

    def __init__(
        self,
        population: Population,
        every: Tunable[int],
        actors: list[nn.Module],
        critics: nn.Module,
    ) -> None:
        self.population = population
        self.every = population.setting("actor_every", every, COUNT)
        self._schedule = RowTensors(population, "actor_schedule", updates=torch.tensor(0))
        shared = list(find_weights(critics))
        self._stores = [store for store in find_weights(actors) if store not in shared]

    def due(self) -> np.ndarray:
        """Per member, whether its actor learns in the next update."""
        due, active = (
            self._schedule["updates"].numpy() % self.every.array() == 0,
            self.population.active,
        )
        return due if active is None else due & active

    def take(self) -> np.ndarray:
        """Count an update. Returns, per member, whether its actor learns in it."""
        self.count(due := self.due())
        return due

    def count(self, due: np.ndarray) -> None:
        """Count an update in which the actors that are `due` learn."""
        updates, active = self._schedule["updates"].numpy(), self.population.active
        updates += 1 if active is None else active
        for store in self._stores:
            store.resting = ~due


class ActorCriticLoss(nn.Module):
    """Returns `loss_qvalue` at every update, and the actor's terms when the actor is due to learn.

    A subclass defines `_next_value` and `_actor_terms`, and `_draw_noise` if they take noise.
    """

    def __init__(
        self,
        actor: SquashedPolicy,
        critics: CriticEnsemble,
        *,
        gamma: Tunable[float],
        actor_every: Tunable[int],
        with_actor: nn.Module | None = None,
    ) -> None:
        """`with_actor` holds further weights that learn only when the actor does."""
        super().__init__()
        self.population = population = actor.population
        self.actor, self.critics = actor, critics
        self.gamma = population.setting("gamma", gamma, FRACTION)
        actors: list[nn.Module] = [actor] if with_actor is None else [actor, with_actor]
        self._turns = ActorTurns(population, actor_every, actors, critics)
        self.actor_every = self._turns.every
        self._noise = LossStreams(population)
        critics.add_target()

    def target(self, batch: TensorDictBase, noise: Tensor | None = None) -> Tensor:
        """The critics' target. `noise` is standard normal, and goes into the next action."""
        after, reward, terminated = outcome(batch)
        with torch.no_grad():
            value = self._next_value(after, noise)
            return td_target(reward, terminated, value, discount(batch, self.gamma))

    def forward(self, batch: TensorDictBase) -> TensorDict:
        """The terms, each of shape `[member]`. A call counts as an update for `actor_every`."""
        action = batch.get("action")
        next_noise, noise = self._draw_noise(batch, action)
        target, view = self.target(batch, next_noise), View(batch)
        terms = {"loss_qvalue": self._critic_loss(batch, view, target)}
        if self._turns.take().any():
            # Only the critics train an encoder that they share with the actor.
            terms.update(self._actor_terms(batch, view.detach(), noise))
        return unchecked(terms, (len(action),))

    def _critic_loss(self, batch: TensorDictBase, view: View, target: Tensor) -> Tensor:
        return critic_loss(self.critics(view, batch.get("action")), target, batch)

    def _draw_noise(self, batch: TensorDictBase, action: Tensor) -> tuple[Tensor | None, ...]:
        """The noise for the action at the next observation, and for that at this one."""
        return None, None

    def _next_value(self, after: View, noise: Tensor | None) -> Tensor:
        raise NotImplementedError

    def _actor_terms(
        self, batch: TensorDictBase, observation: View, noise: Tensor | None
    ) -> dict[str, Tensor]:
        raise NotImplementedError


def require_actor(loss: nn.Module, actor: object, *kinds: type) -> None:
    if not isinstance(actor, kinds):
        hint = " Give the noise to the Collector." if hasattr(actor, "greedy") else ""
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise UsageError(
            f"{type(loss).__name__} needs a {wanted}, not a {type(actor).__name__}.{hint}"
        )
