"""Reads a plain policy's outputs as probabilities, values or a distribution to draw from."""

import math

import torch
from torch import Tensor

from rlkit.errors import UsageError
from rlkit.modules.actions import JointActions
from rlkit.modules.actors import LOG_STD_RANGE
from rlkit.modules.estimator import Estimator
from rlkit.modules.heads import Greedy, LikeliestHead, SquashedHead
from rlkit.modules.plain import PlainPolicy
from rlkit.modules.traits import on_rows
from rlkit.population import Spec

OLDER = "A run from an earlier rlkit gets that when it is trained further."


class Outputs:
    """One pass of `policy` over a batch of its `features`, with any mask of legal options."""

    def __init__(self, policy: PlainPolicy, features: Tensor, mask: Tensor | None) -> None:
        self._policy, self._features, self._mask = policy, features, mask
        self._head, self._actions = Spec.from_json(policy.description["head"]), policy.actions
        self._estimator: Estimator | None = policy.estimator
        self._raw = on_rows(policy.network, features)

    def best(self) -> Tensor:
        return self._policy.head(self._raw, self._mask)

    def sample(self, generator: torch.Generator) -> Tensor:
        """An action as the policy drew them in training."""
        count, raw = self._actions.continuous, self._raw
        normal = torch.randn(len(raw), count, generator=generator)
        if self._head == SquashedHead(spread=True):
            noise = normal * raw[:, count:].clamp(*LOG_STD_RANGE).exp()
            return self._policy.head(raw[:, :count] + noise)
        if not isinstance(self._head, LikeliestHead):
            raise UsageError("This policy is deterministic: it has no distribution to sample from.")
        if count:
            if self._estimator is None or self._estimator.log_std is None:
                raise UsageError(f"This policy was stored without its actions' spread. {OLDER}")
            normal *= self._estimator.log_std.exp()
        uniform = torch.rand(len(raw), raw.shape[1] - count, generator=generator)
        gumbel = -(-uniform.clamp(min=1e-30).log()).log()
        return self._policy.head(raw + torch.cat([normal, gumbel], -1), self._mask)

    def probabilities(self) -> list[Tensor]:
        """For each choice in an action, `[batch, option]`."""
        if isinstance(self._policy.head, Greedy):
            raise UsageError("This policy has action values and no probabilities: use q_values().")
        if not (isinstance(self._head, LikeliestHead) and self._actions.choices):
            raise UsageError(
                f"Only a stochastic policy's discrete choices have probabilities. This one acts in "
                f"{self._policy.action_space}."
            )
        logits = self._raw[:, self._actions.continuous :]
        return [each.softmax(-1) for each in self._actions.options(logits, self._mask)]

    def q_values(self) -> Tensor:
        """`[batch, action]`, with minus infinity for illegal actions."""
        if not isinstance(head := self._policy.head, Greedy):
            raise UsageError(
                "Only a Q-network, as of dqn, has a value for each action. Try probabilities() or "
                "value()."
            )
        unit = 1.0 if self._estimator is None else self._estimator.reward_unit
        values = head.values(head.estimates(self._raw, self._mask)) * unit
        return (
            values if self._mask is None else values.where(head.joint.legal(self._mask), -math.inf)
        )

    def value(self) -> Tensor:
        """`[batch]`: the state's, or that of the best action in it."""
        if isinstance(self._policy.head, Greedy):
            return self.q_values().amax(-1)
        if (estimator := self._estimator) is None:
            raise UsageError(f"This policy was stored without a critic. {OLDER}")
        if not estimator.critics:
            raise UsageError(
                "This policy has no value: it was trained without a critic, or with one that sees "
                "a game's state or has a CNN or memory of its own."
            )
        action = [self._actions.scale.inverse(self.best())] if estimator.takes_action else []
        values = estimator.value(torch.cat([self._features, *action], -1))
        if values.shape[-1] > 1:
            best = JointActions(tuple(self._actions.choices)).index(self.best())
            values = values.gather(-1, best[:, None])
        return values.squeeze(-1)
