"""From a config's values and ranges to a value for each member."""

import copy
import logging
from collections.abc import Mapping
from typing import Any

from rlkit.errors import UsageError
from rlkit.population import Population, Range, Spec, Tuned
from rlkit.population.grid import dealt_values
from rlkit.reopening import is_reopening
from rlkit.settings.base import Config, RecipeConfig, independent_agents
from rlkit.settings.fields import defaults_of
from rlkit.settings.networks import spec_fields

log = logging.getLogger(__name__)


def tune_config(
    config: Config,
    population: Population,
    specs: Mapping[str, Spec] | None = None,
    *,
    prefixes: Mapping[str, str] | None = None,
) -> Config:
    """A copy of `config` in which each `tunable` setting that is in use is a `Tuned`.

    Settings that are fields of a spec, such as `width`, stay as they are. The copy's `tuned` holds
    the tuned values and specs by name. rlkit calls this for a recipe that acts in an env.

    Args:
        config: With plain values and ranges.
        population: Who gets the values. A value that it already has is shared, not drawn again.
        specs: Architectures to tune as well, by name.
        prefixes: By name, what to put before it in the population, to keep a value apart from
            another of that name.
    """
    in_specs = {name for fields in spec_fields(config).values() for name in fields}
    settings = {
        name: getattr(config, name)
        for name, setting in config.settings().items()
        if setting.searchable and name not in in_specs and setting.is_in_use(config)
    }
    values: dict[str, Any] = {**(specs or {}), **settings}
    tuned = {}
    for name, value in values.items():
        full = (prefixes or {}).get(name, "") + name
        tuned[name] = (
            population.tuned[full] if full in population.tuned else population.tune(full, value)
        )
        if independent_agents(config) > 1:
            _check_alike(config, name, tuned[name])
    # Not by `replace`, since a config's checks are for plain values and ranges.
    result = copy.copy(config)
    vars(result).update({name: tuned[name] for name in settings}, tuned=tuned)
    return result


def _check_alike(config: RecipeConfig, name: str, tuned: Tuned[Any]) -> None:
    """Refuse a range that agents would draw from, even if they all drew the same this time."""
    search = tuned.range
    if dealt_values(search, [0]) is not None:
        return
    if config.grid and search is not None and tuned.name != name:
        raise UsageError(f"A grid cannot vary one policy's {name}: give it one value.")
    is_drawn = search is not None and search.default is None and len(set(search.extremes())) > 1
    # A stored run whose draws happened to agree goes on.
    if len(set(tuned.values)) > 1 or (is_drawn and not is_reopening()):
        fields = spec_fields(config).get(name, ())
        name = next((each for each in fields if _lacks_default(getattr(config, each, None))), name)
        raise UsageError(f"With seeds, all agents are alike: give {name} one value.")


def _lacks_default(value: object) -> bool:
    return isinstance(value, Range) and value.default is None


def warn_of_unsearched(config: RecipeConfig) -> None:
    """With seeds, name each range other than the recipe's own, of which only the default counts."""
    if config.seeds == 1 or config.grid:
        return
    for name, usual in defaults_of(type(config)).items():
        given = getattr(config, name)
        if isinstance(given, Range) and given.default is not None and given != usual:
            log.warning(
                f"With seeds, no range is searched: {name} is {given.default!r} in every agent. "
                f"To search {given}, set population in place of seeds, or add grid."
            )
