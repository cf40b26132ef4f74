"""A recipe's config to and from plain data and TOML."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import ConvertError

from rlkit.envs.wrappers import wrapper_names
from rlkit.errors import UsageError, suggest
from rlkit.population import Range
from rlkit.runs import not_stored
from rlkit.runs.files import check_version
from rlkit.runs.inputs import blaming
from rlkit.runs.manifest import MANIFEST, read_manifest
from rlkit.settings.base import RecipeConfig
from rlkit.settings.env_ranges import ranges_as_tables
from rlkit.settings.fields import defaults_of
from rlkit.settings.parsing import POINT_OR_THOUSANDS, match_keys, match_name
from rlkit.settings.range_syntax import range_to_table
from rlkit.settings.registry import all_recipes, find_recipe, find_stored_recipe, recipe_names
from rlkit.settings.toml_file import protect, read_toml
from rlkit.settings.values import as_plain_data, parse_setting

VERSION = 1
# Other libraries' words, too far from ours for a spelling check to connect.
OTHER_WORDS = {
    "lr": ("learning_rate",),
    "frames": ("steps", "timesteps", "total_steps", "total_timesteps", "total_frames"),
    "gamma": ("discount",),
    "lmbda": ("lambda", "gae_lambda"),
    "width": ("hidden", "hidden_size", "units"),
    "depth": ("layers", "num_layers"),
    "envs_per_member": ("n_envs", "num_envs"),
    "recipe": ("algo", "algorithm"),
}


def config_to_data(config: RecipeConfig) -> dict[str, Any]:
    """Every setting as JSON and TOML data. An env that is not an id cannot be, and is left out."""
    data = {}
    for name, setting in config.settings().items():
        value = getattr(config, name)
        if value is None or (setting.kind is object and not isinstance(value, str)):
            continue
        if name in not_stored.ARGUMENTS:
            value = not_stored.marked(ranges_as_tables(value, marked=True))
        elif setting.is_wrappers:
            value = wrapper_names(value)
        data[name] = as_plain_data(
            range_to_table(name, value) if isinstance(value, Range) else value
        )
    return data


def config_to_toml(config: RecipeConfig, first: Collection[str] = ()) -> str:
    """A file that `rlkit train --config` takes by itself. The settings `first` lead it."""
    data: dict[str, Any] = {"recipe": config.name, "version": VERSION}
    for name, value in sorted(config_to_data(config).items(), key=lambda e: e[0] not in first):
        if name in not_stored.ARGUMENTS:
            tables = ranges_as_tables(getattr(config, name), marked=False)
            value = as_plain_data(not_stored.marked(tables, has_null=False))
        try:
            if isinstance(getattr(config, name), Range | dict):
                data[name] = tomlkit.inline_table()
                data[name].update(value)
            else:
                data[name] = tomlkit.item(value)
        except ConvertError as error:
            raise UsageError(
                f"{name} is {value!r:.80}, which a config file cannot hold. Use only numbers, "
                "text, booleans, lists and dicts, and leave out what is None."
            ) from error
    return protect(tomlkit.dumps(data))


def config_from_data(recipe_name: str | None, data: Mapping[str, Any]) -> RecipeConfig:
    """The inverse of `config_to_data`, which also takes values as people type them."""
    recipe, values = parse_data(recipe_name, data)
    return recipe(**values)


def config_of_run(directory: str | os.PathLike[str]) -> RecipeConfig:
    """That of a recipe's run. An env that was given as code is not stored: `object` stands in."""
    manifest = read_manifest(directory)
    recipe = find_stored_recipe(str(manifest["recipe"]))
    with blaming(Path(directory, MANIFEST)):
        settings = recipe.settings()
        missing = {
            name: each.formerly for name, each in settings.items() if each.formerly is not None
        }
        if "env" in settings:
            missing["env"] = object
        return config_from_data(recipe.name, missing | (manifest["config"] or {}))


def read_config_file(
    path: str | Path, recipe_name: str | None = None, grid: bool = False
) -> tuple[type[RecipeConfig], dict[str, Any]]:
    """The recipe, and the settings that the file gives it: pass the one to the other."""
    if recipe_name is not None:
        find_recipe(recipe_name)
    with blaming(str(path)):
        data = read_toml(Path(path), parse_float=_TypedFloat)
        _check_version(data.pop("version", VERSION))
        typed = {key: value.text for key, value in data.items() if isinstance(value, _TypedFloat)}
        doubtful = {key: text for key, text in typed.items() if POINT_OR_THOUSANDS.fullmatch(text)}
        return parse_data(recipe_name, as_plain_data(data) | doubtful, grid)


def _check_version(found: Any) -> None:
    """The files that rlkit writes have one. A user's own need not."""
    try:
        check_version("The file", found, VERSION)
    except UsageError:
        raise
    except ValueError:
        raise UsageError(f"version is the file format's, {VERSION}, not {found!r:.40}.") from None


class _TypedFloat(float):
    """Keeps its spelling, because `frames = 100.000` is unlikely to mean a hundred."""

    def __init__(self, text: str) -> None:
        self.text = text


def parse_data(
    recipe_name: str | None, data: Mapping[str, Any], grid: bool = False
) -> tuple[type[RecipeConfig], dict[str, Any]]:
    named = next((data[key] for key in data if match_name(key, ["recipe"])), None)
    if recipe_name is None and named is None:
        known = ", ".join(recipe_names())
        raise UsageError(f'No recipe is named. Add recipe = "NAME", one of: {known}.')
    recipe = find_recipe(named if recipe_name is None else recipe_name)
    if named is not None and find_recipe(named) is not recipe:
        raise UsageError(f"Its recipe is {named}, but {recipe.name} was asked for. Drop one.")
    names = [*recipe.settings(), "recipe"]
    for key in data:
        if match_name(key, names) is None:
            raise UsageError(f"Unknown key {key!r}. {suggest_setting(recipe, key, names)}")
    typed = match_keys(data, names)
    typed.pop("recipe", None)
    is_own_grid = "grid" in typed and parse_setting(recipe, "grid", data[typed["grid"]])
    if grid and not is_own_grid:
        # A run's file spells out the recipe's own ranges, which are no axes.
        ranges = {k: v for k, v in defaults_of(recipe).items() if isinstance(v, Range)}
        usual = {name: as_plain_data(range_to_table(name, v)) for name, v in ranges.items()}
        typed = {name: key for name, key in typed.items() if data[key] != usual.get(name, ...)}
    grid = grid or is_own_grid
    return recipe, {name: parse_setting(recipe, name, data[k], grid) for name, k in typed.items()}


def suggest_setting(
    recipe: type[RecipeConfig], typed: str, names: Iterable[str], flags: bool = False
) -> str:
    """What to type in place of an unknown setting: which of `names`, or which other recipe."""
    spelt = {name: f"--{name.replace('_', '-')}" if flags else name for name in names}
    for name, words in OTHER_WORDS.items():
        if name in spelt and match_name(typed, words):
            return f"Did you mean {spelt[name]!r}?"
    nearest = suggest(typed.replace("_", "-") if flags else typed.replace("-", "_"), spelt.values())
    if not nearest.endswith("?"):
        nearest = f"`rlkit train {recipe.name} --help-all` lists the settings."
    others = [name for name, other in all_recipes().items() if match_name(typed, other.settings())]
    if others:
        return f"It is a setting of {', '.join(others)}, but not of {recipe.name}. {nearest}"
    return nearest
