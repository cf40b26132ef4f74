"""A recipe's grid: which member gets which values, and the table of how they did."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from rlkit.envs.info import Info, mean_info
from rlkit.envs.measure import Measure
from rlkit.envs.variation import PREFIX
from rlkit.errors import UsageError
from rlkit.intervals import interval_if_any
from rlkit.population import Choice, Population
from rlkit.population.grid import Axis, dealt_values
from rlkit.settings.base import Config, RecipeConfig, altered, ranges_of
from rlkit.settings.networks import spec_fields


def axes_of(config: RecipeConfig) -> dict[str, Axis[Any]]:
    """By setting, or `env.NAME`. A combination's seeds are members in a row."""
    axes, stride = {}, config.members
    for name, search in ranges_of(config).items() if config.grid else ():
        if not isinstance(search, Choice):
            raise UsageError(
                f"A grid takes listed values, but {name} is {search}. List them as choice(a, b)."
            )
        stride //= len(search.options)
        axes[name] = Axis(search, stride)
    return axes


def with_axes(config: Config) -> Config:
    """`config`, with the values of a grid dealt out to the members."""
    if not config.grid:
        return config
    axes = axes_of(config)
    if config.members == config.seeds:
        raise UsageError(
            "A grid needs a setting with several values, such as --lr 1e-3,3e-4, or in env_kwargs "
            '{size = "choice(4, 8)"}.'
        )
    changes: dict[str, Any] = {k: axis for k, axis in axes.items() if not k.startswith(PREFIX)}
    if of_env := {k.removeprefix(PREFIX): v for k, v in axes.items() if k not in changes}:
        changes["env_kwargs"] = getattr(config, "env_kwargs", {}) | of_env
    return altered(config, **changes)


def check_axes_in_use(config: RecipeConfig, population: Population) -> None:
    tuned = {name.rpartition("/")[2] for name in population.tuned}
    used = tuned.union(*(fields for spec, fields in spec_fields(config).items() if spec in tuned))
    if unused := [name for name in axes_of(config) if name not in used]:
        raise UsageError(
            f"The grid lists values of {', '.join(unused)}, which this run does not use. Give it "
            "one value, or turn on the part that it belongs to."
        )


def check_not_axes(scheduled: Iterable[str], population: Population) -> None:
    """A schedule gives all members one value, so the table would not say what they had."""
    for name in scheduled:
        if name in population.tuned and dealt_values(population.tuned[name].range, [0]):
            raise UsageError(
                f"The grid varies {name}, but the schedule would make it the same in all agents. "
                "Take it out of one of them."
            )


def combinations(config: RecipeConfig) -> list[tuple[dict[str, Any], range]]:
    """The values of each, and the ids of its members. A run with no grid has one, with none."""
    axes, size = axes_of(config), config.seeds if config.grid else config.members
    return [
        ({name: axis.option_of(first) for name, axis in axes.items()}, range(first, first + size))
        for first in range(0, config.members, size)
    ]


def grid_table(
    config: RecipeConfig,
    returns: Sequence[float | None],
    infos: Mapping[int, Info],
    measure: Measure,
) -> list[dict[str, Any]]:
    """A row per combination, the best first. `returns` has None for an agent that diverged."""
    rows: list[dict[str, Any]] = []
    for settings, ids in combinations(config):
        known = [mean for member in ids if (mean := returns[member]) is not None]
        own = [infos[member] for member in ids if member in infos]
        row: dict[str, Any] = {"settings": settings, "members": list(ids), "info": mean_info(own)}
        row |= {"agent_returns": [returns[member] for member in ids]}
        row |= {"mean_return": fmean(known) if known else None, "interval": interval_if_any(known)}
        if measure.key:
            values = [info[measure.key] for info in own if measure.key in info]
            row["measure_interval"] = interval_if_any(values)
        rows.append(row)

    def rank(row: dict[str, Any]) -> float:
        if row["mean_return"] is None:
            return math.inf
        score = measure.score(row["mean_return"], row["info"])
        return math.inf if math.isnan(score) else -score

    return sorted(rows, key=rank)
