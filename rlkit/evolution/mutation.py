"""How a fresh clone comes to differ from its parent.

A mutation is any `mutation(member, rng)` that changes the member, usually through `member.set`.
Changed values reach the lineage by themselves; to record anything else, return a short note.
One that depends on a generation's ratings has `given(ratings)`, which returns the mutation to use.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch

from rlkit.evolution.ratings import Ratings
from rlkit.population import Member, Range, RowHolder, Spec
from rlkit.population.ranges import FRACTION, POSITIVE

Mutation = Callable[[Member, np.random.Generator], str | None]


@dataclass(frozen=True)
class Mutate:
    """Moves some of the member's searched values, and always at least one, within their ranges.

    Args:
        hyperparameters: The chance that each hyperparameter moves.
        architecture: The chance that each spec takes one step: in width, depth or activation.
        strength: The typical step, as a share of the range.
    """

    _: KW_ONLY
    hyperparameters: float = 0.5
    architecture: float = 0.3
    strength: float = 0.2

    def __post_init__(self) -> None:
        FRACTION.check("The chance of a hyperparameter mutation", self.hyperparameters)
        FRACTION.check("The chance of an architecture mutation", self.architecture)
        POSITIVE.check("The mutation strength", self.strength)

    def __call__(self, member: Member, rng: np.random.Generator) -> None:
        values = member.values
        ranges = {n: t.range for n, t in member.population.tuned.items() if t.range is not None}
        chances = {
            name: self.architecture if isinstance(values[name], Spec) else self.hyperparameters
            for name in ranges
        }
        allowed = [name for name in ranges if chances[name] > 0]
        chosen = [name for name in allowed if rng.random() < chances[name]]
        if allowed and not chosen:
            chosen = [allowed[rng.integers(len(allowed))]]
        for name in chosen:
            member.set(name, ranges[name].mutate(values[name], rng, self.strength))


@dataclass(frozen=True)
class Redraw:
    """Draws each searched hyperparameter anew from its whole range, with probability `chance`."""

    chance: float = 0.25

    def __post_init__(self) -> None:
        FRACTION.check("The chance of a redraw", self.chance)

    def __call__(self, member: Member, rng: np.random.Generator) -> None:
        for name, search in _hyperparameters(member).items():
            if rng.random() < self.chance:
                member.set(name, search.sample(rng))


@dataclass(frozen=True)
class Reversion:
    """Puts hyperparameters back to their defaults, as far as the ratings are noise.

    Selection on noise lets values wander over their ranges. Before `Mutate`, this holds them near
    the defaults unless others are found better.

    Args:
        chance: For each value, if the members' ratings differ by no more than their errors. It is
            multiplied by the `noise_share` of the ratings.
    """

    chance: float = 0.5

    def __post_init__(self) -> None:
        FRACTION.check("The chance of a reversion", self.chance)

    def given(self, ratings: Ratings) -> "Reversion":
        """The reversion for a generation with these ratings."""
        return Reversion(self.chance * ratings.noise_share)

    def __call__(self, member: Member, rng: np.random.Generator) -> None:
        for name, search in _hyperparameters(member).items():
            if search.default is not None and rng.random() < self.chance:
                member.set(name, search.default)


def _hyperparameters(member: Member) -> dict[str, Range[Any]]:
    """The ranges of the searched values that are not specs."""
    return {
        name: tuned.range
        for name, tuned in member.population.tuned.items()
        if tuned.range is not None and not isinstance(tuned[member.index], Spec)
    }


@dataclass(frozen=True)
class WeightNoise:
    """With probability `chance`, adds noise to the member's networks and, alike, to their targets.

    Each tensor's noise has `scale` times that tensor's root mean square.
    """

    scale: float = 0.05
    _: KW_ONLY
    chance: float = 1.0

    def __post_init__(self) -> None:
        POSITIVE.check("The scale of weight noise", self.scale)
        FRACTION.check("The chance of weight noise", self.chance)

    def __call__(self, member: Member, rng: np.random.Generator) -> str | None:
        if rng.random() >= self.chance:
            return None
        for component in member.population.components.values():
            for weight, *targets in _weight_groups(component, member.index):
                noise = torch.from_numpy(rng.standard_normal(weight.shape, np.float32)).to(weight)
                noise *= self.scale * weight.square().mean().sqrt()
                for tensor in weight, *targets:
                    tensor.add_(noise)
        return f"weight noise {self.scale:g}"


def _weight_groups(component: RowHolder, member: int) -> list[list[torch.Tensor]]:
    """Views of each of the member's network weights, followed by its targets."""
    return component.weight_groups(member) if hasattr(component, "weight_groups") else []
