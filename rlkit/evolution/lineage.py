"""The lineage: a record of each generation's ratings, clones and mutations."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

from rlkit.evolution.ratings import Ratings
from rlkit.population import Member
from rlkit.population.spec import encode_value
from rlkit.trainers import Trainer


class Standing(TypedDict):
    """One member at one generation: its rating and values, and whether it was replaced."""

    id: int
    rank: int
    fitness: float | None
    error: float | None
    samples: int
    values: dict[str, Any]
    dropped: bool
    parent: int | None
    """The member whose clone replaced it."""
    mutations: dict[str, list[Any]]
    """Per changed value, the parent's and the clone's."""
    notes: list[str]


class VersusDefaults(TypedDict):
    """The mean returns of the winner and the control, on the same fresh episodes."""

    control: int
    """The control's id."""
    winner: float
    defaults: float
    difference: float
    """The winner's lead, which is positive if it is better."""
    interval: list[float] | None
    """Student's 95% interval for the difference, over episodes; None if there was only one."""
    episodes: int
    measure: NotRequired[str]
    """The key of `info` that these are of, in place of the return."""


def verdict(versus: VersusDefaults) -> str:
    """In a few words, what the interval says."""
    low, high = versus["interval"] or (0, 0)
    if low > 0:
        return "better than the defaults"
    return "worse than the defaults" if high < 0 else "no clear difference"


class Generation(TypedDict):
    index: int
    kind: str
    """Either "generation", "rescue" (of diverged members) or "final" (the winner ranks first)."""
    frames: int
    member_frames: int
    members: list[Standing]
    versus_defaults: NotRequired[VersusDefaults]
    """In the final record of a run with a control."""


def open_generation(kind: str, index: int, trainer: Trainer, ratings: Ratings) -> Generation:
    order = ratings.order
    members = []
    for row, member in enumerate(trainer.population):
        rated = not math.isnan(ratings.mean[row])
        members.append(
            Standing(
                id=member.id,
                rank=order.index(row) + 1,
                fitness=float(ratings.mean[row]) if rated else None,
                error=float(ratings.error[row]) if rated else None,
                samples=int(ratings.count[row]),
                values={name: encode_value(value) for name, value in member.values.items()},
                dropped=False,
                parent=None,
                mutations={},
                notes=[],
            )
        )
    return Generation(
        index=index,
        kind=kind,
        frames=trainer.collected_frames,
        member_frames=trainer.collector.member_frames,
        members=members,
    )


def record_child(
    generation: Generation,
    child: Member,
    parent: int,
    inherited: Mapping[str, Any],
    notes: Sequence[str],
) -> None:
    standing = next(each for each in generation["members"] if each["id"] == child.id)
    standing["parent"] = parent
    standing["notes"] = [str(note) for note in notes]
    standing["mutations"] = {
        name: [encode_value(inherited[name]), encode_value(value)]
        for name, value in child.values.items()
        if value != inherited[name]
    }
