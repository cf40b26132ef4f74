"""The flags of `rlkit train`, which come from the recipes' settings."""

import os
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlkit.errors import UsageError
from rlkit.population.ranges import NON_NEGATIVE, Limits
from rlkit.recipes import RecipeConfig
from rlkit.runs.inputs import blaming
from rlkit.runs.playback import check_env_names
from rlkit.settings.config_file import read_config_file, suggest_setting
from rlkit.settings.parsing import match_name, parse_number, parse_truth
from rlkit.settings.registry import find_recipe, recipe_names
from rlkit.settings.values import parse_setting
from rlkit.stalls import STALL_SECONDS
from rlkit.user_code import run_around


@dataclass
class TrainArguments:
    recipe: str | None = None
    config: Path | None = None
    out: Path | None = None
    json: bool = False
    quiet: bool = False
    help: bool = False
    help_all: bool = False
    flags: list[tuple[str, str | list[str] | None]] = field(default_factory=list)


def split_words(words: list[str]) -> TrainArguments:
    """Not argparse's job: the recipe decides the flags, and `-2..0` is a value, not an option."""
    arguments, rest, recipes = TrainArguments(), list(words), recipe_names()
    while rest:
        word = rest.pop(0)
        if not word.startswith("-"):
            if arguments.recipe is not None:
                raise UsageError(
                    f"Unexpected argument {word!r} after the recipe {arguments.recipe!r}. "
                    "Write settings as --name VALUE, and quote a value that has spaces."
                )
            arguments.recipe = word
            continue
        flag, equals, attached = ("--help" if word == "-h" else word).partition("=")
        value = attached if equals else None
        if switch := match_name(flag, ("json", "quiet", "help", "help_all")):
            setattr(arguments, switch, value is None or parse_truth(flag, value))
            continue
        if match_name(flag, ["wrappers"]):
            names = [] if value is None else [value]
            while rest and not (rest[0].startswith("-") or match_name(rest[0], recipes)):
                names.append(rest.pop(0))
            arguments.flags.append((flag, names))
            continue
        if value is None and rest and _is_value(flag, rest[0], recipes):
            value = rest.pop(0)
        if option := match_name(flag, ("config", "out")):
            if not value:
                raise UsageError(f"{flag} needs a path.")
            setattr(arguments, option, Path(os.path.expanduser(value)))
        else:
            arguments.flags.append((flag, value))
    return arguments


def _is_value(flag: str, word: str, recipes: list[str]) -> bool:
    if word.startswith("--") or word == "-h":
        return False
    if match_name(word, recipes) is None:
        return True
    # In `--no-evolve ppo`, the word is the recipe.
    switches = [name for name, each in find_recipe(word).settings().items() if each.kind is bool]
    return not match_name(flag, [*switches, *(f"no{name}" for name in switches)])


def gather_settings(arguments: TrainArguments) -> tuple[type[RecipeConfig], dict[str, Any]]:
    """The recipe, and the settings that the file and the flags give it."""
    grid = any(
        match_name(flag, ["grid"]) and (value is None or parse_truth(flag, value))
        for flag, value in arguments.flags
    )
    if arguments.config is not None:
        recipe, from_file = read_config_file(arguments.config, arguments.recipe, grid)
    elif arguments.recipe is None:
        known = ", ".join(recipe_names())
        raise UsageError(f"Name a recipe ({known}), or a --config file that does.")
    elif arguments.recipe.lower().endswith(".toml"):
        raise UsageError(f"Pass a config file as --config {arguments.recipe}.")
    else:
        recipe, from_file = find_recipe(arguments.recipe), {}
    grid = grid or from_file.get("grid", False)
    from_flags = dict(_parse_flag(recipe, flag, value, grid) for flag, value in arguments.flags)
    # These exclude each other, so for the flag to win, the file's other one has to go.
    if from_flags.get("seeds", 1) > 1 or from_flags.get("grid"):
        from_file.pop("population", None)
    if from_flags.get("population", 1) > 1:
        from_file = {k: v for k, v in from_file.items() if k not in ("seeds", "grid")}
    if arguments.config is not None and (run := run_around(arguments.config)):
        check_env_names(run, {k: v for k, v in from_file.items() if k not in from_flags})
    return recipe, from_file | from_flags


def _parse_flag(
    recipe: type[RecipeConfig], flag: str, text: str | list[str] | None, grid: bool
) -> tuple[str, Any]:
    settings = recipe.settings()
    name = match_name(flag, settings)
    if name is None:
        name = match_name(re.sub(r"^--no", "", flag, flags=re.IGNORECASE), settings)
        if name is None or settings[name].kind is not bool:
            nearest = suggest_setting(recipe, flag, [*settings, "config", "out", "json"], True)
            raise UsageError(f"Unknown option {flag!r}. {nearest}")
        if text is not None:
            raise UsageError(f"{flag} takes no value, but it is followed by {text!r}.")
        return name, False
    kind = settings[name].kind
    if kind is tuple:
        raise UsageError(f"{name} can only be set in a --config file.")
    if text is None and kind is not bool:
        raise UsageError(f"{flag} needs a value.")
    with blaming(flag):
        if isinstance(text, list):
            # An outside recipe's own setting of that name takes one value.
            return name, parse_setting(recipe, name, text if kind is list else " ".join(text))
        return name, parse_setting(recipe, name, True if text is None else _from_text(text), grid)


def _from_text(text: str) -> Any:
    if not text.lstrip().startswith("{"):
        return text
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{text!r:.200} is no TOML table such as {{low = 1, high = 3}}."
        ) from error


def table(flag: str, text: str | None) -> dict[str, Any] | None:
    """The value of another command's flag that takes a TOML table."""
    if text is None:
        return None
    with blaming(flag):
        if not isinstance(value := _from_text(text), dict):
            raise UsageError(f"{text!r} is no TOML table such as {{size = 8}}.")
    return value


def stall_seconds(text: str | None) -> float:
    """The value of another command's `--stall-seconds`."""
    seconds = STALL_SECONDS if text is None else parse_number("--stall-seconds", text, whole=False)
    NON_NEGATIVE.check("--stall-seconds", seconds)
    return seconds


def whole_number(flag: str, text: str, limits: Limits) -> int:
    """The value of another command's flag, typed as freely as a setting."""
    number = parse_number(flag, text, whole=True)
    limits.check(flag, number)
    return number
