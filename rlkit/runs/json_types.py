"""Checking JSON that was read from a file against the type that the code declares for it."""

import math
from functools import cache
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

_fields_of = cache(get_type_hints)


def check_type(value: object, expected: Any, name: str = "") -> None:
    """Raise a ValueError that names the first part of `value` that is missing or of another type.

    `expected` is made of TypedDicts, dicts, lists, `X | None`, `Any` and JSON's simple types. An
    object may have more fields than its TypedDict.
    """
    kind, arguments = get_origin(expected) or expected, get_args(expected)
    is_optional = NoneType in arguments
    if kind is Any or (is_optional and value is None):
        return
    if is_optional:
        check_type(value, arguments[0], name)
    elif is_typeddict(kind) and isinstance(value, dict):
        for key, field in _fields_of(kind).items():
            if key in value:
                check_type(value[key], field, f"{name}.{key}")
            elif key in kind.__required_keys__:
                raise ValueError(f"its {f'{name}.{key}'[1:]} is missing")
    elif type(value) is not kind and (type(value), kind) != (int, float):
        raise ValueError(f"its {name[1:] or 'content'} is of the wrong type: {value!r:.40}")
    elif arguments and isinstance(value, dict | list):
        for place, part in value.items() if isinstance(value, dict) else enumerate(value):
            check_type(part, arguments[-1], f"{name}.{place}")


def non_finite_as_text(value: Any) -> Any:
    """With "inf" and "nan" in place of those numbers, which JSON does not have."""
    if isinstance(value, dict):
        return {key: non_finite_as_text(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [non_finite_as_text(each) for each in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
