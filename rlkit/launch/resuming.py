"""The config that a resumed run goes on with: the stored one, and what a resume may change."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from rlkit.envs.wrappers import NOT_STORED, as_wrappers, wrapper_names
from rlkit.errors import UsageError
from rlkit.launch.scaling import rescaled
from rlkit.launch.sharing import with_envs_as_before
from rlkit.population import Population
from rlkit.population.ranges import COUNT, POSITIVE
from rlkit.runs import not_stored, read_manifest
from rlkit.runs.playback import check_env_names
from rlkit.settings.base import NO_LIMIT, RecipeConfig
from rlkit.settings.config_file import config_of_run, config_to_data

# Inputs that a run finds by an absolute path.
PATHS = ("data", "eval_data", "model")
CHANGEABLE = (
    *(
        "frames",
        "seconds",
        "env",
        "workers",
        "ray",
        "device",
        "stall_seconds",
        "scripts",
        "wrappers",
    ),
    *PATHS,
    *not_stored.ARGUMENTS,
)


def config_to_resume(
    directory: str | os.PathLike[str], given: Mapping[str, Any]
) -> tuple[RecipeConfig, bool]:
    """The config, and whether it differs from the stored one. `given` has `resume`'s arguments."""
    if fixed := sorted(given.keys() - set(CHANGEABLE)):
        raise UsageError(f"A resume cannot set {fixed[0]}. It takes {', '.join(CHANGEABLE)}.")
    manifest = read_manifest(directory)
    if manifest["recipe"] is None or manifest["config"] is None:
        raise UsageError(
            f"The run in {directory} was wired by hand, so only its own script can resume it: "
            "run that again with Run(directory, resume=True)."
        )
    config = config_of_run(directory)
    changes = {name: value for name, value in given.items() if value is not None}
    scaled = rescaled(config, changes.pop("workers", None), changes.pop("ray", None))
    scaled = with_envs_as_before(scaled, config)
    if foreign := sorted(changes.keys() - config.settings().keys()):
        raise UsageError(f"The run in {directory} is of {config.name}, which has no {foreign[0]}.")
    if "env" in config.settings():
        _check_env(directory, manifest["config"], changes.get("env"))
    if "wrappers" in changes:
        _check_wrappers(getattr(config, "wrappers", ()), changes["wrappers"])
    if "seconds" in changes:
        _check_seconds(config, changes["seconds"])
    _check_frames(config, changes.get("frames", config.frames))
    for name in config.settings().keys() & set(not_stored.ARGUMENTS):
        changes[name] = _completed(name, getattr(config, name), changes.get(name, {}))
    for name in changes.keys() & set(PATHS):
        if not getattr(config, name):
            raise UsageError(f"The run in {directory} began without {name}, so it cannot have any.")
        changes[name] = os.fspath(changes[name])
    if "scripts" in changes:
        changes["scripts"] = _with_moved_runs(getattr(config, "scripts", {}), changes["scripts"])
    if isinstance(changes.get("device"), torch.device):
        changes["device"] = str(changes["device"])
    now = dataclasses.replace(scaled, **changes)
    check_inputs_exist(now, directory)
    if "device" not in changes and not has_device(now):
        raise UsageError(
            f"The run in {directory} was on the device {now.device!r}, which cannot be used here. "
            'Choose another: --device cpu, or resume(directory, device="cpu").'
        )
    return now, config_to_data(now) != config_to_data(config)


def has_device(config: RecipeConfig) -> bool:
    try:
        Population(device=config.device)
    except UsageError:
        return False
    return True


def check_inputs_exist(config: RecipeConfig, directory: str | os.PathLike[str]) -> None:
    """Say how to go on if files that the run reads have moved, as with a project's folder."""
    places = {f"--{name.replace('_', '-')} PATH": getattr(config, name, "") for name in PATHS}
    for agent, script in getattr(config, "scripts", {}).items():
        places[f"""--scripts '{{"{agent}" = "run:PATH"}}'"""] = script.removeprefix("run:")
    for flag, path in places.items():
        if isinstance(path, str) and Path(path).is_absolute() and not os.path.exists(path):
            raise UsageError(
                f"The run needs {path}, which is not there. If it has moved, tell the run once: "
                f"rlkit resume {directory} {flag}"
            )


def _check_env(directory: str | os.PathLike[str], stored: Mapping[str, Any], env: Any) -> None:
    if "env" in stored and env not in (None, stored["env"]):
        raise UsageError(f"The run in {directory} is on {stored['env']}, which cannot change.")
    if "env" not in stored and env is None:
        raise UsageError(
            f"The run in {directory} was given its env as a Python object, which is not stored. "
            "Call rlkit.recipes.resume(directory, env=...) with the same one."
        )
    check_env_names(directory, stored)


def _check_wrappers(stored: Sequence[str], given: Any) -> None:
    names = wrapper_names(as_wrappers(given))
    if len(names) != len(stored) or any(
        was not in (name, NOT_STORED) for was, name in zip(stored, names, strict=True)
    ):
        raise UsageError(f"The run's wrappers cannot change: they are {list(stored)}.")


def _check_frames(config: RecipeConfig, frames: int) -> None:
    COUNT.check("frames", frames)
    if config.seconds and frames < config.frames == NO_LIMIT:
        raise UsageError(f"The run's budget is {config.seconds:g} seconds. Raise --seconds.")
    if frames < config.frames:
        raise UsageError(
            f"frames is the whole run's budget and can only rise: it is {config.frames:,}, "
            f"so {frames:,} is too few."
        )


def _check_seconds(config: RecipeConfig, seconds: float) -> None:
    POSITIVE.check("seconds", seconds)
    if not config.seconds:
        raise UsageError("The run began with a budget in frames, not in seconds. Raise --frames.")
    if seconds < config.seconds:
        raise UsageError(
            f"seconds is the whole run's budget and can only rise: it is {config.seconds:g}, so "
            f"{seconds:g} is too few."
        )


def _completed(setting: str, stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    lacking = not_stored.lacking(stored)
    for name, value in not_stored.marked(given).items():
        if name not in lacking and (name not in stored or value != stored[name]):
            raise UsageError(f"The run's {setting} cannot change, but {name} is not as it was.")
    whole = {**stored, **given}
    not_stored.check_complete(whole, setting, not_stored.how_to_resume(setting, lacking))
    return whole


def _with_moved_runs(stored: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    for agent, script in given.items():
        if not (stored.get(agent, "").startswith("run:") and str(script).startswith("run:")):
            raise UsageError(f"The script of {agent} cannot change. Only a run:DIR can be moved.")
    return {**stored, **given}
