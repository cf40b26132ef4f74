"""A population's result as configs for one agent: the winner's settings, and its schedule."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.envs.variation import PREFIX
from rlkit.errors import UsageError
from rlkit.launch.scaling import rescaled
from rlkit.launch.schedules import BY_POLICY
from rlkit.population import Range
from rlkit.runs import read_manifest
from rlkit.runs.history import Point
from rlkit.runs.own_files import write_own
from rlkit.runs.report.data import Record, read_record
from rlkit.settings.base import RecipeConfig, altered, ranges_of
from rlkit.settings.config_file import config_of_run, config_to_toml
from rlkit.settings.networks import spec_fields
from rlkit.settings.scheme import shards_of, shares_experience

log = logging.getLogger(__name__)

LR_SCALE_TOLERANCE = 1e-6


def write_winner_configs(directory: str | os.PathLike[str]) -> list[Path]:
    """Write `winner.toml` and `schedule.toml`, for the best member so far.

    A run that searched nothing (one agent, or `seeds`) or has no recipe gets neither. A file that
    the user has edited is kept, and the new one is written beside it.

    Returns:
        The files that were written.
    """
    directory = Path(directory).expanduser()
    if read_manifest(directory)["config"] is None:
        return []
    config = config_of_run(directory)
    if config.population == 1:
        return []
    record = read_record(directory)
    if not record.line:
        return []
    who = f"Member {record.best}, " + (
        "the winner" if record.finished else f"the best at frame {record.frames:,}"
    )
    final = _as_settings(config, record.winner["values"])
    known = {*config.settings(), *spec_fields(config), *_env_ranges(config)}
    if lost := sorted({name.rpartition("/")[2] for name in record.winner["values"]} - known):
        log.warning(f"winner.toml lacks {', '.join(lost)}: {config.name} has no such setting.")
    files = {
        "winner.toml": ("its last settings", _for_one(config, final)),
        "schedule.toml": ("the settings along its line", _replay_config(config, record)),
    }
    searched = _nested(final).keys() & {*_ranges(config), BY_POLICY, "env_kwargs"}
    written = []
    for name, (what, single) in files.items():
        heading = f"# {who}: {what}, for one agent.\n# Those that were searched come first.\n"
        text = heading + config_to_toml(single, first=searched)
        written.append(write_own(directory, name, text))
    return written


def _as_settings(config: RecipeConfig, values: Mapping[str, Any]) -> dict[str, Any]:
    """From a member's tuned values to a config's fields: the reverse of `tune_config`.

    A setting of one policy of a team is named `policy/setting`.
    """
    settings, in_specs, offered = (
        {},
        spec_fields(config),
        {*config.settings(), *_env_ranges(config)},
    )
    for full_name, value in values.items():
        policy, slash, name = full_name.rpartition("/")
        if (fields := in_specs.get(name)) is None:
            settings[full_name] = value
        elif not isinstance(value, Mapping):
            raise UsageError(f"The run's history is damaged: its {full_name} is {value!r:.40}.")
        else:
            settings |= {policy + slash + k: value[v] for k, v in fields.items() if v in value}
    # A config cannot hold what is `fixed`, nor a value that `build` has tuned by itself.
    return {name: each for name, each in settings.items() if name.rpartition("/")[2] in offered}


def _nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With each `policy/setting` moved into the table `policy_settings`; `env.NAME` likewise."""
    nested: dict[str, Any] = {}
    for full_name, value in settings.items():
        policy, _, name = full_name.rpartition("/")
        table = nested.setdefault(BY_POLICY, {}).setdefault(policy, {}) if policy else nested
        if name.startswith(PREFIX):
            table, name = nested.setdefault("env_kwargs", {}), name.removeprefix(PREFIX)
        table[name] = value
    return nested


def _for_one(config: RecipeConfig, settings: Mapping[str, Any], **changes: Any) -> RecipeConfig:
    config = rescaled(config, 0, None) if shards_of(config) else config
    # The ranges that are left belong to parts that the run did not use.
    unused = {name: r.default for name, r in _ranges(config).items() if r.default is not None}
    changes = unused | changes | _nested(settings)
    for policy, table in getattr(config, BY_POLICY, {}).items():
        tables = changes.setdefault(BY_POLICY, {})
        tables[policy] = table | tables.get(policy, {})
    if "env_kwargs" in changes:
        changes["env_kwargs"] = getattr(config, "env_kwargs", {}) | changes["env_kwargs"]
    return altered(config, population=1, **changes)


def _ranges(config: RecipeConfig) -> dict[str, Range[Any]]:
    return {name: each for name, each in ranges_of(config).items() if not name.startswith(PREFIX)}


def _env_ranges(config: RecipeConfig) -> dict[str, Range[Any]]:
    return {name: each for name, each in ranges_of(config).items() if name.startswith(PREFIX)}


def _replay_config(config: RecipeConfig, record: Record) -> RecipeConfig:
    # Evaluations keep to `env_kwargs`, so the line's first values come as a change at frame 0.
    common = {name: r.default for name, r in _env_ranges(config).items() if r.default is not None}
    first = current = _as_settings(config, record.line[0].values) | common
    # If experience is shared, the line learned from the frames of all members on its worker.
    pooled, buffers = shares_experience(config), max(shards_of(config), 1)

    def span(point: Point) -> tuple[int, int]:
        """The frames that the line had learned from, before and after a batch."""
        began, ended = point["began"], point["member_frames"]
        if not pooled:
            return began, ended
        before = point["frames"] - (ended - began) * len(point["returns"])
        return before // buffers, point["frames"] // buffers

    entries: dict[int, dict[str, Any]] = {}
    for step in record.line:
        settings = _as_settings(config, step.values)
        # A resumed run may have gained settings that its first record lacks.
        if changed := {k: new for k, new in settings.items() if new != current.get(k, new)}:
            for name in settings:
                if name.endswith("skips") and name.removesuffix("skips") + "depth" in changed:
                    # Left out, it would be chosen afresh; the line may have gone another way.
                    changed[name] = settings[name]
            entries[span(step.point)[0]] = _nested(changed)
        current = settings
    scales = [(span(point)[1], point["lr_scale"]) for point in record.points]
    knots = _corners([(frame, scale) for frame, scale in scales if scale is not None])
    if any(scale != 1 for _, scale in knots):
        for frame, scale in knots:
            entries.setdefault(frame, {})["lr_scale"] = scale
    return _for_one(
        config,
        first,
        frames=record.points[-1]["frames"] // buffers if pooled else record.member_frames,
        seconds=0.0,
        final_lr_scale=1.0,
        schedule=tuple({"frame": frame, **entries[frame]} for frame in sorted(entries)),
    )


def _corners(curve: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """The points of `curve` that straight lines need in order to pass through all the others."""
    corners, start = curve[:1], 0
    frames, scales = np.array(curve).reshape(-1, 2).T
    for end in range(2, len(curve)):
        chord = np.interp(frames[start:end], frames[[start, end]], scales[[start, end]])
        if np.abs(chord - scales[start:end]).max() > LR_SCALE_TOLERANCE:
            start = end - 1
            corners.append(curve[start])
    return corners + curve[1:][-1:]
