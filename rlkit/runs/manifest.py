"""`run.json`: what was run, on what, and with which packages."""

import json
import os
import platform
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import gymnasium as gym

from rlkit.envs.sources import EnvSource
from rlkit.errors import UsageError
from rlkit.kernels import build_in_use
from rlkit.runs.files import check_version
from rlkit.runs.json_types import check_type
from rlkit.runs.not_stored import marked
from rlkit.runs.wired_values import wired_values
from rlkit.trainers import Trainer
from rlkit.user_code import MANIFEST as MANIFEST
from rlkit.version import __version__

VERSION = 1
CONFIG = "config.toml"
PACKAGES = (
    *("torch", "tensordict", "torchrl", "numpy", "safetensors"),
    *("gymnasium", "box2d", "mujoco", "dm-control", "ale-py", "pettingzoo"),
    *("transformers", "peft"),
)


class _Env(TypedDict):
    """The fields of a manifest's `env` that `make_env` does not check for itself."""

    id: str
    env_kwargs: NotRequired[dict[str, Any]]
    drop_fields: NotRequired[list[str]]
    wrappers: NotRequired[list[str]]
    info_totals: NotRequired[list[str]]


class _Manifest(TypedDict):
    recipe: str | None
    config: dict[str, Any] | None
    env: _Env | None
    members: int
    packages: dict[str, str]
    wired: NotRequired[dict[str, str]]
    hooks: NotRequired[list[str]]


@dataclass(frozen=True)
class RecipeRecord:
    """What a recipe adds to its run.

    Attributes:
        name: The recipe's.
        config: Every setting, as plain data.
        toml: The same as a config file.
        on_finish: Writes more files into the directory, just before the last checkpoint.
        is_changed: Whether a resumed run has other settings than it had, which are then stored.
        hooks: The names of the user's hooks, so that a resume can tell that they are missing.
    """

    name: str
    config: dict[str, Any]
    toml: str
    on_finish: Callable[[Path], object] | None = None
    is_changed: bool = False
    hooks: tuple[str, ...] = ()


def make_manifest(trainer: Trainer, recipe: RecipeRecord | None) -> dict[str, Any]:
    return {
        "version": VERSION,
        "recipe": None if recipe is None else recipe.name,
        "config": None if recipe is None else recipe.config,
        "env": _stored_env(trainer.collector.env.source),
        "members": trainer.population.size,
        "packages": package_versions(trainer),
        **({"wired": wired_values(trainer)} if recipe is None else {}),
        **({"hooks": list(recipe.hooks)} if recipe and recipe.hooks else {}),
    }


def read_manifest(directory: str | os.PathLike[str]) -> dict[str, Any]:
    """A run's `version`, `recipe`, `config`, `env`, first `members` and `packages`.

    `recipe` and `config` are None for a hand-wired run. `env` holds the `id` and the options of
    `make_env`, or is None if the env cannot be made again from data.
    """
    path = Path(directory).expanduser() / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        if not isinstance(manifest, dict):
            raise ValueError("it is no JSON object")
        check_version(path, manifest.get("version"), VERSION)
        check_type(manifest, _Manifest)
    except UsageError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        problem = f"it has no {MANIFEST}" if path.parent.is_dir() else "there is no such directory"
        raise UsageError(f"{path.parent} holds no run: {problem}.") from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {error}.") from error
    return manifest


def check_same_task(run: Path, manifest: Mapping[str, Any], trainer: Trainer) -> None:
    saved, now = manifest["env"], _stored_env(trainer.collector.env.source)
    if saved and now and saved["id"] != now["id"]:
        raise UsageError(f"The run in {run} is on {saved['id']}, but this one is on {now['id']}.")
    # Loading would drop surplus members in silence, as if the run had narrowed.
    if (last := max(trainer.population.ids)) >= manifest["members"]:
        raise UsageError(
            f"The run in {run} began with {manifest['members']} members, not {last + 1}."
        )


def package_versions(trainer: Trainer) -> dict[str, str]:
    versions = {"python": platform.python_version(), "rlkit": __version__}
    versions["kernels"] = build_in_use(trainer.population)
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _stored_env(source: EnvSource) -> dict[str, Any] | None:
    if (env := source.describe()) is None:
        return None
    try:
        return json.loads(json.dumps(env | {"env_kwargs": marked(env.get("env_kwargs", {}))}))
    except (TypeError, ValueError):
        return None


def describe_env(source: EnvSource) -> dict[str, Any] | None:
    try:
        return json.loads(json.dumps(source.describe(), allow_nan=False))
    except (TypeError, ValueError):
        return None


def is_same_env(one: object, other: object) -> bool:
    """Whether two ids name one env, with or without the module that registers it."""
    name = str(one).rpartition(":")[2]
    # Many modules have a function of one name.
    is_id = name in gym.registry or not name.isidentifier()
    return name == str(other).rpartition(":")[2] and (is_id or one == other)
