"""Ranges among an env's arguments, where any text or table could also be meant as it is."""

import re
from collections.abc import Mapping
from typing import Any

from rlkit.population import Choice, Integer, LogUniform, Range, Uniform
from rlkit.population.ranges import NUMBER, Limits, is_integer, is_number
from rlkit.runs.inputs import blaming
from rlkit.runs.not_stored import RANGE, is_range_mark
from rlkit.settings.fields import Setting
from rlkit.settings.parsing import parse_number
from rlkit.settings.range_syntax import KEYS, KINDS, parse_range, range_to_table, table_from_text

FIGURE = r"[+-]?(\d+(\.\d+)?|\.\d+)(e[+-]?\d+)?"
ENDS = re.compile(rf"{FIGURE}\s*\.\.\s*{FIGURE}", re.I)
INTERVAL = re.compile(rf"(uniform|log|loguniform|int|integer|logint)\s*[(:]\s*{FIGURE}.*", re.I)
CHOICE = re.compile(r"choice\s*(\(.*\)|:.*,.*)", re.I)


def may_be_range(value: Any) -> bool:
    """Whether `as_range` could make it one. That is known without importing the env."""
    if isinstance(value, str):
        return _spells_range(value.strip(), None)
    return isinstance(value, Range) or (isinstance(value, Mapping) and _is_range_table(value, 0))


def as_range(name: str, value: Any, usual: Any) -> Any:
    """The range that `value` is or spells, or else `value`. `usual` is the env's own default.

    That is the range's default too, if it has no other and `usual` lies in it.
    """
    with blaming(f"In env_kwargs, {name} = {value!r:.80}"):
        if type(value) in (Uniform, LogUniform, Integer, Choice) and value.default is None:
            table = {k: v for k, v in range_to_table(name, value).items() if k != "default"}
        elif isinstance(value, str) and _spells_range(value.strip(), usual):
            table = {k: _typed(v) for k, v in table_from_text(value).items()}
        elif isinstance(value, Mapping) and _is_range_table(value, usual):
            table = dict(value)
        else:
            return value
        return _parsed(name, table, usual)


def _spells_range(text: str, usual: Any) -> bool:
    is_interval = ENDS.fullmatch(text) or INTERVAL.fullmatch(text)
    return bool(CHOICE.fullmatch(text) or (is_interval and not isinstance(usual, str)))


def _is_range_table(table: Mapping[Any, Any], usual: Any) -> bool:
    if not table.keys() <= set(KEYS) or isinstance(usual, Mapping):
        return False
    names_kind = any(isinstance(table.get(kind), list | tuple) for kind in KINDS)
    return names_kind or (table.keys() >= {"low", "high"} and is_number(usual))


def _typed(value: Any) -> Any:
    """What a word in a range stands for. An argument has no declared type to go by."""
    if isinstance(value, list):
        return list(map(_typed, value))
    if value in ("true", "false"):
        return value == "true"
    if re.fullmatch(FIGURE, value, re.I):
        return parse_number("It", value, whole=value.lstrip("+-").isdigit())
    return value


def _parsed(name: str, table: dict[str, Any], usual: Any) -> Range[Any]:
    ends = table.get("low"), table.get("high"), usual
    is_whole = "type" not in table and all(map(is_integer, ends))
    accepts = object if "choice" in table else Limits(integer=True) if is_whole else NUMBER
    return parse_range(name, Setting("", accepts, searchable=True), table, usual)


def ranges_as_tables(arguments: Mapping[str, Any], *, marked: bool) -> dict[str, Any]:
    """For storing. With a mark, no table that is meant as it is can be taken for a range."""
    tables = {k: range_to_table(k, v) for k, v in arguments.items() if isinstance(v, Range)}
    return {**arguments, **{k: {RANGE: v} if marked else v for k, v in tables.items()}}


def marks_as_ranges(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _parsed(name, value[RANGE], None) if is_range_mark(value) else value
        for name, value in arguments.items()
    }
