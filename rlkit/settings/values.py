"""One setting's value or range, from plain data or from text as people type it."""

from collections.abc import Callable, Mapping
from datetime import date, time
from functools import lru_cache
from typing import Any

import numpy as np

from rlkit.envs.wrappers import as_wrappers
from rlkit.errors import UsageError
from rlkit.population import Range
from rlkit.runs.inputs import blaming
from rlkit.runs.not_stored import ARGUMENTS
from rlkit.settings.base import RecipeConfig
from rlkit.settings.env_ranges import marks_as_ranges
from rlkit.settings.fields import Setting, defaults_of
from rlkit.settings.parsing import parse_single
from rlkit.settings.range_syntax import as_choice, looks_like_range, parse_range
from rlkit.settings.toml_file import MOST_LEVELS


def parse_setting(recipe: type[RecipeConfig], name: str, value: Any, grid: bool = False) -> Any:
    """The checked value or range that `value`, plain data or typed text, stands for.

    In a `grid`, two numbers are plainly two options, where otherwise they may be a range's ends.
    """
    setting = _gathered(recipe.settings)[name]
    if setting.is_wrappers:
        return as_wrappers(value)
    if setting.kind is tuple:
        if not isinstance(value, list | tuple) or not all(isinstance(x, Mapping) for x in value):
            raise UsageError(f"{name} must be a list of tables, each headed [[{name}]].")
        value = tuple(as_plain_data(value))
        _refuse_dates(name, value)
    elif setting.kind is dict:
        if not isinstance(value, Mapping):
            raise UsageError(f"{name} must be a table such as {{size = 8}}, but it is {value!r}.")
        value = as_plain_data(value)
        if name not in ARGUMENTS:  # An env's arguments may be anything.
            _refuse_dates(name, value)
        elif name == "env_kwargs":
            value = marks_as_ranges(value)
    elif setting.kind is object:
        if not (isinstance(value, str) and value.strip()) and not callable(value):
            raise UsageError(f"{name} must be a name, but it is {value!r}.")
        value = parse_single(name, setting, value)
    elif setting.searchable and looks_like_range(value):
        with blaming(f"{name} = {value!r}"):
            listed = as_choice(value) if grid else value
            value = parse_range(name, setting, listed, defaults_of(recipe)[name])
    elif not isinstance(value, Range):
        value = parse_single(name, setting, value)
        if setting.kind in (int, float) and looks_like_range(value):
            raise UsageError(
                f"{name} must be {setting.accepts}, the same for all members, but it is {value!r}."
            )
    setting.check(name, value)
    return value


# Gathering a recipe's settings takes far longer than parsing one, and it has about a hundred.
@lru_cache(maxsize=8)
def _gathered(settings: Callable[[], dict[str, Setting]]) -> dict[str, Setting]:
    return settings()


def _refuse_dates(name: str, value: Any) -> None:
    """TOML has dates and times, but the JSON in which a run stores its settings has not."""
    if isinstance(value, date | time):
        raise UsageError(f'{name} cannot hold a date or a time. Put it in quotes: "{value}".')
    if isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            _refuse_dates(name, each)


def as_plain_data(value: Any) -> Any:
    """With dicts, lists and Python's own numbers, as JSON and TOML take them."""
    return _plain(value, MOST_LEVELS)


def _plain(value: Any, levels: int) -> Any:
    if levels < 0:
        raise UsageError(f"A setting is nested too deeply: the limit is {MOST_LEVELS} levels.")
    if isinstance(value, Mapping):
        return {key: _plain(each, levels - 1) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each, levels - 1) for each in value]
    if isinstance(value, np.generic):
        return value.item()
    return float(value) if isinstance(value, float) else value
