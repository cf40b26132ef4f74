"""Replacing members with mutated clones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlkit.errors import UsageError
from rlkit.evolution.lineage import Generation, record_child
from rlkit.evolution.mutation import Mutation
from rlkit.evolution.selection import Migrant
from rlkit.population import Population, Spec


def checked_parents(parents: Any, size: int) -> dict[int, int]:
    """What a selection returned, less any member that is its own parent."""
    rows = range(size)
    if not isinstance(parents, Mapping) or not all(
        row in rows for pair in parents.items() for row in pair
    ):
        raise UsageError(
            f"A selection must return {{child: parent}} with rows from 0 to {rows[-1]}, but it "
            f"returned {parents!r:.200}."
        )
    return {child: parent for child, parent in parents.items() if child != parent}


def breed(
    population: Population,
    parents: Mapping[int, int],
    mutations: Sequence[Mutation],
    rng: np.random.Generator,
    record: Generation,
) -> None:
    """Replace each child with a clone of its parent, mutate it, and put that in `record`."""
    before = [member.values for member in population]
    with population.editing():
        population.clone({child: int(parent) for child, parent in parents.items()})
        for row, parent in parents.items():
            child, notes = population[row], []
            if isinstance(parent, Migrant):
                notes.append(
                    "kept its own settings" if parent.settings_from == row else "migration"
                )
                for name, value in before[parent.settings_from].items():
                    if not isinstance(value, Spec):
                        child.set(name, value)
            else:
                notes += filter(None, (mutate(child, rng) for mutate in mutations))
            record_child(record, child, population.ids[parent], before[parent], notes)
