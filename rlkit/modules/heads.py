"""Heads turn a network's outputs into the deterministic action. A saved policy stores one."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rlkit.envs.actions import ActionLayout
from rlkit.errors import UsageError
from rlkit.modules.actions import Actions, JointActions
from rlkit.population import Spec
from rlkit.population.ranges import COUNT, NUMBER


@dataclass(frozen=True)
class HeadSpec(Spec):
    def build(self, layout: ActionLayout) -> "Head":
        raise NotImplementedError(f"{type(self).__name__} must define build(layout)")


class Head(nn.Module):
    """`forward(outputs, mask)` is the action as batches hold it.

    Attributes:
        size: How many outputs it takes.
    """

    size: int


@dataclass(frozen=True)
class LikeliestHead(HeadSpec):
    """A mean per continuous entry, then a logit per option."""

    def build(self, layout: ActionLayout) -> Head:
        return _Likeliest(layout)


class _Likeliest(Head):
    def __init__(self, layout: ActionLayout) -> None:
        super().__init__()
        self.actions = Actions(layout)
        self.size = self.actions.size

    def forward(self, outputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.actions.likeliest(outputs, mask)


@dataclass(frozen=True)
class SquashedHead(HeadSpec):
    """A mean per entry, which tanh keeps inside the Box, and then a spread for each if `spread`."""

    spread: bool = True

    def build(self, layout: ActionLayout) -> Head:
        return _Squashed(layout, self.spread)


class _Squashed(Head):
    def __init__(self, layout: ActionLayout, spread: bool) -> None:
        super().__init__()
        self.actions = Actions(layout)
        self.size = layout.continuous * (2 if spread else 1)

    def forward(self, outputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.actions.scale.forward(outputs[..., : self.actions.continuous].tanh())


def check_support(v_min: float, v_max: float) -> None:
    """Refuse bounds that no atoms can span."""
    NUMBER.check("v_min", v_min)
    NUMBER.check("v_max", v_max)
    if not 0 < v_max - v_min < float("inf"):
        raise UsageError(f"v_min ({v_min}) must be below v_max ({v_max}).")


@dataclass(frozen=True)
class ValueHead(HeadSpec):
    """An output for each action, and then one for the state if `dueling`.

    Each is a value. With several `atoms`, each is instead a logit for each of that many evenly
    spaced returns from `v_min` to `v_max`.
    """

    dueling: bool = False
    atoms: int = 1
    v_min: float = 0.0
    v_max: float = 1.0

    def __post_init__(self) -> None:
        COUNT.check("atoms", self.atoms)
        check_support(self.v_min, self.v_max)

    def build(self, layout: ActionLayout) -> "Greedy":
        return Greedy(layout, self)


class Greedy(Head):
    """Takes the legal action of the highest value."""

    atoms: Tensor

    def __init__(self, layout: ActionLayout, spec: ValueHead) -> None:
        super().__init__()
        self.joint = JointActions(layout.choices)
        self.size = (self.joint.count + spec.dueling) * spec.atoms
        self._dueling, self._atoms = spec.dueling, spec.atoms
        atoms = torch.linspace(spec.v_min, spec.v_max, spec.atoms)
        self.register_buffer("atoms", atoms, persistent=False)

    def estimates(self, outputs: Tensor, mask: Tensor | None = None) -> Tensor:
        """`[..., action]` values, or `[..., action, atom]` logits."""
        if not self._dueling:
            return outputs if self._atoms == 1 else outputs.unflatten(-1, (-1, self._atoms))
        joint = self.joint
        advantages, state = outputs.unflatten(-1, (-1, self._atoms)).split([joint.count, 1], -2)
        combined = dueling(state, advantages, None if mask is None else joint.legal(mask))
        return combined.squeeze(-1) if self._atoms == 1 else combined

    def values(self, estimates: Tensor) -> Tensor:
        """Each action's expected return."""
        return estimates if self._atoms == 1 else (estimates.softmax(-1) * self.atoms).sum(-1)

    def pick(self, estimates: Tensor, index: Tensor) -> Tensor:
        """The estimate of the action `[..., 1]`: its value as `[..., 1]`, or its logits."""
        if self._atoms == 1:
            return estimates.gather(-1, index)
        index = index.unsqueeze(-1).expand(*index.shape, self._atoms)
        return estimates.gather(-2, index).squeeze(-2)

    def forward(self, outputs: Tensor, mask: Tensor | None = None) -> Tensor:
        joint = self.joint
        return joint.action(joint.best(self.values(self.estimates(outputs, mask)), mask))


def dueling(state: Tensor, advantages: Tensor, legal: Tensor | None) -> Tensor:
    """V + A - the mean of A over the `legal` actions, which are the last dimension but one."""
    if legal is None:
        return advantages + (state - advantages.mean(-2, keepdim=True))
    legal = legal.unsqueeze(-1)
    total = torch.where(legal, advantages, 0.0).sum(-2, keepdim=True)
    return advantages + (state - total / legal.sum(-2, keepdim=True).clamp(min=1))
