"""What changes on a timetable: the learning rate, and the values in a config's `schedule`."""

import itertools
import logging
from collections.abc import Mapping
from typing import Any

from rlkit.envs.variation import PREFIX
from rlkit.errors import UsageError
from rlkit.evolution import Schedule
from rlkit.launch.grid import check_not_axes
from rlkit.population import Range
from rlkit.population.ranges import NON_NEGATIVE, WHOLE, as_tuples
from rlkit.runs.inputs import blaming
from rlkit.settings.base import RecipeConfig
from rlkit.settings.fields import Setting
from rlkit.settings.networks import spec_fields
from rlkit.settings.parsing import match_keys, match_name, parse_single
from rlkit.trainers import AnnealLR, Trainer

log = logging.getLogger(__name__)

ENTRY_FIELDS = {
    "frame": Setting("The agent's own steps at which the entry applies", WHOLE, searchable=False),
    "lr_scale": Setting("The factor on the learning rate there", NON_NEGATIVE, searchable=False),
}
BY_POLICY = "policy_settings"


def add_schedules(config: RecipeConfig, trainer: Trainer) -> None:
    end, shape = config.final_lr_scale, config.lr_schedule
    if shape == "exponential" and not end:
        raise UsageError("An exponential lr_schedule cannot reach 0: set final_lr_scale above it.")
    if shape != "linear" and end == 1 and not config.schedule:
        log.warning(f"The {shape} lr_schedule changes nothing while final_lr_scale is 1.")
    AnnealLR(end, shape=shape, warmup=config.lr_warmup).register(trainer)
    if config.schedule:
        _add_schedule(config, trainer)


def _add_schedule(config: RecipeConfig, trainer: Trainer) -> None:
    """Register the `Schedule` that the config's `schedule` field describes."""
    if config.population > 1:
        raise UsageError(
            "A schedule sets the values that a population would search. Set population = 1, and "
            "use seeds for several agents."
        )
    values: dict[int, dict[str, Any]] = {}
    lr_scale: dict[int, float] = {}
    specs = trainer.population[0].values
    for frame, entry in _entries(config):
        if "lr_scale" in entry:
            lr_scale[frame] = entry.pop("lr_scale")
        prefixes = dict.fromkeys("".join(name.rpartition("/")[:2]) for name in entry)
        for prefix, (kind, names) in itertools.product(prefixes, spec_fields(config).items()):
            spec, named = prefix + kind, {prefix + name: field for name, field in names.items()}
            given = {field: entry.pop(name) for name, field in named.items() if name in entry}
            with blaming(f"In the schedule, at frame {frame:,}"):
                if given and spec not in specs:
                    raise UsageError(f"this run has no {spec} to change.")
                if given and (unknown := given.keys() - specs[spec].fields().keys()):
                    raise UsageError(f"the {spec}, {specs[spec]}, has no {min(unknown)} to change.")
                if given:
                    entry[spec] = specs[spec] = specs[spec].changed(**given)
        check_not_axes(entry, trainer.population)
        values[frame] = entry
    Schedule(values, lr_scale=lr_scale).register(trainer)


def scheduled_arguments(config: RecipeConfig) -> list[str]:
    """The names in `env_kwargs` that the schedule changes. They must be tuned for it."""
    entries = _entries(config) if config.population == 1 else []
    names = (name for _, entry in entries for name in entry if name.startswith(PREFIX))
    return [name.removeprefix(PREFIX) for name in dict.fromkeys(names)]


def _entries(config: RecipeConfig) -> list[tuple[int, dict[str, Any]]]:
    entries: dict[int, dict[str, Any]] = {}
    for number, typed in enumerate(config.schedule, 1):
        with blaming(f"In entry {number} of the schedule"):
            entry = _parse_entry(config, typed)
        if (frame := entry.pop("frame")) in entries:
            raise UsageError(f"The schedule has two entries for frame {frame:,}. Merge them.")
        entries[frame] = entry
    return sorted(entries.items())


def _parse_entry(config: RecipeConfig, typed: Any) -> dict[str, Any]:
    if not isinstance(typed, Mapping) or not any(match_name(key, ["frame"]) for key in typed):
        raise UsageError(
            "it must be a table with a frame, such as {frame = 5000, lr = 0.001}, but it is "
            f"{typed!r:.80}."
        )
    return _parse_table(config, typed, config.settings() | ENTRY_FIELDS)


def _parse_table(
    config: RecipeConfig, typed: Mapping[str, Any], settings: Mapping[str, Setting]
) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    for name, key in match_keys(typed, settings).items():
        if name == BY_POLICY:
            tables = typed[key]
            if not isinstance(tables, Mapping) or not all(
                isinstance(table, Mapping) for table in tables.values()
            ):
                raise UsageError(f"{name} must hold a table per policy, not {tables!r:.80}.")
            for policy, table in tables.items():
                own = _parse_table(config, table, config.settings())
                entry |= {f"{policy}/{each}": value for each, value in own.items()}
            continue
        if name == "env_kwargs":
            entry |= _parse_arguments(config, typed[key])
            continue
        in_spec = any(name in fields for fields in spec_fields(config).values())
        if not (settings[name].searchable or in_spec or name in ENTRY_FIELDS):
            raise UsageError(f"{name} cannot change during a run.")
        if isinstance(typed[key], Range):
            raise UsageError(f"{name} must be one value, not a range.")
        entry[name] = parse_single(name, settings[name], typed[key])
        settings[name].check(name, entry[name])
    return entry


def _parse_arguments(config: RecipeConfig, table: Any) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise UsageError(f"env_kwargs must be a table such as {{size = 8}}, not {table!r:.80}.")
    if lacking := [name for name in table if name not in getattr(config, "env_kwargs", {})]:
        raise UsageError(f"the run's own env_kwargs must give {lacking[0]} its first value.")
    return {PREFIX + name: as_tuples(value) for name, value in table.items()}
