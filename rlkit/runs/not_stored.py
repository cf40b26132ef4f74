"""Arguments of an env that a run's files cannot hold, such as arrays, dates and open connections.

A mark is stored in place of each. Whoever makes the env again must give the value anew.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlkit.envs.wrappers import NOT_STORED
from rlkit.errors import UsageError

RANGE = "$range"
ARGUMENTS = ("env_kwargs", "eval_env_kwargs")


def marked(arguments: Mapping[str, Any], *, has_null: bool = True) -> dict[str, Any]:
    """With a mark for each value that would not come back as it was. TOML has no null."""

    def stored(value: Any) -> Any:
        if isinstance(value, np.bool_ | np.number | np.str_):
            value = value.item()
        if isinstance(value, str | int | float) or (value is None and has_null):
            return value
        if isinstance(value, list | tuple):
            return [stored(each) for each in value]
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {key: stored(each) for key, each in value.items()}
        raise TypeError

    result = {}
    for name, value in arguments.items():
        try:
            result[name] = stored(value)
        except (TypeError, RecursionError):
            result[name] = {NOT_STORED: type(value).__name__}
    return result


def is_range_mark(value: Any) -> bool:
    """Whether this is how a run's config holds a range among an env's arguments."""
    return isinstance(value, dict) and isinstance(value.get(RANGE), dict)


def at_defaults(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Stored arguments as evaluations take them: each range at its default, or else left out."""
    own = {k: v[RANGE].get("default", []) for k, v in arguments.items() if is_range_mark(v)}
    return {k: own.get(k, v) for k, v in arguments.items() if own.get(k) not in ("random", [])}


def lacking(arguments: Mapping[str, Any]) -> list[str]:
    """The names of the marked ones."""
    return [
        name for name, each in arguments.items() if isinstance(each, dict) and NOT_STORED in each
    ]


def check_complete(arguments: Mapping[str, Any], setting: str, advice: str) -> None:
    if names := lacking(arguments):
        listed = ", ".join(f"{name} ({arguments[name][NOT_STORED]})" for name in names)
        raise UsageError(f"These of the run's {setting} could not be stored: {listed}. {advice}")


def how_to_resume(setting: str, names: list[str]) -> str:
    in_python = ", ".join(f"{name!r}: ..." for name in names)
    as_flag = ", ".join(f"{name} = ..." for name in names)
    return (
        f"To resume, give them again: rlkit.recipes.resume(directory, {setting}={{{in_python}}}), "
        f"or rlkit resume DIR --{setting.replace('_', '-')} '{{{as_flag}}}'."
    )
