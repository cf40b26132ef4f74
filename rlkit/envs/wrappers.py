"""A user's wrappers around each copy of an env, and the names under which a run stores them."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from rlkit.envs.calls import FAILURES, described
from rlkit.envs.named import find_wrapper, split_wrapper
from rlkit.errors import RlkitError, UsageError

Wrapper = str | Callable[[Any], Any]
"""`module:name`, or a class or function that takes an env and returns the wrapped one."""

# Stored in place of what no file can hold: here, a wrapper with no name, such as a lambda.
NOT_STORED = "$not_stored"


class Wrappers:
    """Applies wrappers in turn, so that the first is innermost.

    Attributes:
        names: As a run stores them.
    """

    def __init__(self, wrappers: Wrapper | Sequence[Wrapper] = ()) -> None:
        given = as_wrappers(wrappers)
        if NOT_STORED in given:
            raise UsageError(
                "The run has a wrapper that could not be stored, such as a lambda. Give all its "
                "wrappers again: as wrappers=[...] in Python, or to eval as --wrappers."
            )
        self.names = wrapper_names(given)
        self._wrappers = [find_wrapper(each) if isinstance(each, str) else each for each in given]

    def __bool__(self) -> bool:
        return bool(self.names)

    def __call__(self, env: Any, env_name: str) -> Any:
        for name, wrap in zip(self.names, self._wrappers, strict=True):
            name = f"{wrap!r:.80}" if name == NOT_STORED else name
            try:
                env = wrap(env)
            except RlkitError:
                raise
            except FAILURES as error:
                raise UsageError(f"{name} could not wrap {env_name}: {described(error)}") from error
            if not hasattr(env, "step"):
                raise UsageError(f"The wrapper {name} must return an env, not {env!r:.80}.")
        return env


def as_wrappers(given: Any) -> tuple[Wrapper, ...]:
    """One wrapper or several, checked for their form. Nothing is imported."""
    wrappers = tuple(given) if isinstance(given, list | tuple) else (given,)
    for each in wrappers:
        if isinstance(each, str):
            if each != NOT_STORED:
                split_wrapper(each)
        elif not callable(each):
            raise UsageError(
                f"A wrapper is module:name, or a class or function that takes the env, not "
                f"{each!r:.80}."
            )
    return wrappers


def wrapper_names(wrappers: Sequence[Wrapper]) -> list[str]:
    return [each if isinstance(each, str) else _name_of(each) for each in wrappers]


def _name_of(wrapper: Any) -> str:
    keywords: dict[str, Any] = {}
    if isinstance(wrapper, partial) and not wrapper.args:
        wrapper, keywords = wrapper.func, wrapper.keywords
    module, name = getattr(wrapper, "__module__", ""), getattr(wrapper, "__qualname__", "")
    if getattr(sys.modules.get(module), name, None) is wrapper:
        listed = ", ".join(f"{key}={value!r}" for key, value in keywords.items())
        text = f"{module}:{name}" + f"({listed})" * bool(listed)
        with suppress(UsageError):
            find_wrapper(text)
            return text
    return NOT_STORED
