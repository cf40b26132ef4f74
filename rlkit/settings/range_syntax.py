"""Search ranges as tables and as short strings, in both directions."""

import re
from collections.abc import Mapping
from typing import Any

from rlkit.errors import UsageError, suggest
from rlkit.population import Choice, Integer, LogUniform, Range, Uniform
from rlkit.population.ranges import Interval, is_number
from rlkit.settings.fields import Setting
from rlkit.settings.parsing import (
    GROUPED,
    match_keys,
    parse_number,
    parse_single,
    parse_truth,
    plain_key,
)

KINDS = ("uniform", "log", "int", "logint", "choice")
KEYS = ("low", "high", "default", "type", *KINDS)
SYNONYMS = {"min": "low", "max": "high", "distribution": "type"}
SYNONYMS |= {"linear": "uniform", "loguniform": "log", "integer": "int", "loginteger": "logint"}
SYNONYMS |= dict.fromkeys(("choices", "options", "values", "categorical"), "choice")

# As a range's `default`: it has none, so that every member draws its value. Where this word
# is one of a choice's options, an empty list says the same.
NO_DEFAULT = "random"

CALL = re.compile(r"(?P<kind>[a-z][a-z_ -]*?)\s*(\((?P<inside>.*)\)|:(?P<after>.*))", re.I | re.S)
BETWEEN = re.compile(r"\.{2,3}|:")


def looks_like_range(value: Any) -> bool:
    if not isinstance(value, str):
        return isinstance(value, Mapping | list | tuple)
    # "10,000" can only be a number, while "128,256" may well be two.
    if GROUPED.fullmatch(value.strip()) and ",0" in value:
        return False
    return re.search(r"[(\[,:|]|\.\.", value) is not None


def as_choice(value: Any) -> Any:
    """A list, or text that lists values and names no kind of range, as a choice."""
    if isinstance(value, list | tuple):
        return {"choice": value}
    is_list = isinstance(value, str) and not (
        CALL.fullmatch(value.strip()) or BETWEEN.search(value)
    )
    return f"choice({value})" if is_list else value


def parse_range(name: str, setting: Setting, value: Any, usual: Any) -> Range[Any]:
    """The range that `value` spells. `usual`, the recipe's own, lends its default and scale."""
    if isinstance(value, str):
        value = table_from_text(value)
    elif not isinstance(value, Mapping):
        value = _table_from_list(list(value))
    table = {key: value[typed] for key, typed in match_keys(value, KEYS, SYNONYMS).items()}
    log = parse_truth("log", table.pop("log")) if _is_single(table.get("log")) else None
    default = table.pop("default", None)
    kind, items = _kind_and_items(table)

    whole = setting.kind is int or kind in ("int", "logint")
    if kind == "choice":
        if log is not None:
            raise UsageError("A choice has no log scale.")
        items = [parse_single(name, setting, item) for item in items]
        for item in items:
            setting.check(name, item)
    else:
        if setting.kind not in (int, float):
            raise UsageError("It is no number, so list its options: choice(first, second).")
        items = [parse_number(name, end, whole=whole) for end in _ends(items).values()]
        if kind in ("log", "logint") and log is False:
            raise UsageError(f"A {kind} range cannot have log = false.")
        if log is None and kind is None:
            log = getattr(usual, "logarithmic", False) and is_number(items[0]) and items[0] > 0
        log = bool(log) or kind in ("log", "logint")

    def build(default: Any) -> Any:
        if kind == "choice":
            return Choice(items, default=default)
        if whole:
            return Integer(items[0], items[1], log=bool(log), default=default)
        return (LogUniform if log else Uniform)(items[0], items[1], default=default)

    def convert(value: Any) -> Any:
        if kind == "choice":
            return parse_single(name, setting, value)
        return parse_number(name, value, whole=whole)

    without_default = build(None)
    if default is None:
        default = usual.default if isinstance(usual, Range) else usual
        inside = default is not None and convert(default) in without_default
        return build(convert(default)) if inside else without_default
    if default == [] or (default == NO_DEFAULT and default not in without_default):
        return without_default
    return build(convert(default))


def _is_single(value: Any) -> bool:
    return value is not None and not isinstance(value, list | tuple)


def _find_kind(typed: Any) -> str:
    kind = SYNONYMS.get(plain_key(typed), plain_key(typed))
    if kind not in KINDS:
        raise UsageError(f"Unknown kind of range {typed!r}. {suggest(str(typed), KINDS)}")
    return kind


def _kind_and_items(table: dict[str, Any]) -> tuple[str | None, list[Any]]:
    """The kind, if one is named, and the ends or options."""
    kind = _find_kind(table.pop("type")) if "type" in table else None
    if table.keys() == {"low", "high"} and kind != "choice":
        return kind, [table["low"], table["high"]]
    if len(table) == 1:
        ((key, items),) = table.items()
        if key in KINDS and kind in (None, key) and isinstance(items, list | tuple):
            return key, list(items)
    raise UsageError("A range needs either low and high, or choice = [...].")


def _table_from_list(items: list[Any]) -> dict[str, Any]:
    if len(items) == 2 and all(is_number(parse_number("", x, whole=False)) for x in items):
        first, second = items
        raise UsageError(
            f'Write "{first}..{second}" for all values between the two, or '
            f'"choice({first}, {second})" for only those. A single number takes no comma.'
        )
    return {"choice": items}


def table_from_text(text: str) -> dict[str, Any]:
    call = CALL.fullmatch(text.strip())
    body = (call["inside"] or call["after"] or "") if call else text
    table: dict[str, Any] = {}
    items = []
    for part in re.split(r"[,|]", re.sub(r"[\[\]]", "", body)):
        key, equals, option = (piece.strip().strip("'\"") for piece in part.partition("="))
        if equals and key in table:
            raise UsageError(f"{key} is given twice.")
        if equals:
            table[key] = option
        elif key:
            items.append(key)
    spelt = _table_from_items(_find_kind(call["kind"]) if call else None, items)
    if twice := sorted(spelt.keys() & table.keys()):
        raise UsageError(f"{twice[0]} is given twice.")
    return spelt | table


def _table_from_items(kind: str | None, items: list[str]) -> dict[str, Any]:
    if len(items) == 1 and kind != "choice" and BETWEEN.search(items[0]):
        items = BETWEEN.split(items[0])
        if kind is None:
            return _ends(items)
    if kind is None:
        return _table_from_list(items)
    if kind == "choice":
        return {"choice": items}
    return {"type": kind, **(_ends(items) if items else {})}


def _ends(items: list[Any]) -> dict[str, Any]:
    if len(items) != 2:
        raise UsageError("A range has two ends, as in 0.1..0.5 or log(1e-4, 1e-2).")
    return {"low": items[0], "high": items[1]}


def range_to_table(name: str, search: Range[Any]) -> dict[str, Any]:
    """A table that leaves nothing to the recipe's defaults, which may change between versions."""
    default = NO_DEFAULT if search.default is None else search.default
    if type(search) is Choice:
        default = [] if search.default is None and NO_DEFAULT in search else default
        return {"choice": list(search.options), "default": default}
    if type(search) not in (Uniform, LogUniform, Integer):
        raise UsageError(
            f"{name} is a {type(search).__name__}, which a config file cannot hold. Use Uniform, "
            "LogUniform, Integer or Choice, or wire the trainer by hand."
        )
    assert isinstance(search, Interval)
    return {_kind_of(search): [search.low, search.high], "default": default}


def range_to_text(search: Range[Any]) -> str:
    """The short string for a range, without its default."""
    if isinstance(search, Interval):
        return f"{_kind_of(search)}({_end_to_text(search.low)}, {_end_to_text(search.high)})"
    if isinstance(search, Choice):
        return f"choice({', '.join(map(str, search.options))})"
    return str(search)


def _end_to_text(number: float) -> str:
    short = f"{number:g}"
    return short if float(short) == number else repr(number)


def _kind_of(interval: Interval[Any]) -> str:
    if isinstance(interval, Integer):
        return "logint" if interval.log else "int"
    return "log" if interval.logarithmic else "uniform"
