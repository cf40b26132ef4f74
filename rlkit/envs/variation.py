"""How training's copies of an env differ from the common one that evaluations play in."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlkit.errors import UsageError
from rlkit.population import Population, Range, Tuned

PREFIX = "env."
"""Before an argument's name, it gives the name of its tuned value."""
MOST_OPTIONS_TRIED = 16


def has_ranges(env_kwargs: Mapping[str, Any] | None) -> bool:
    return any(isinstance(value, Range | Tuned) for value in (env_kwargs or {}).values())


def common_arguments(env_kwargs: Mapping[str, Any] | None) -> dict[str, Any]:
    """With each range at its default. One that has none is left to the env's own default."""
    common = {}
    for name, value in (env_kwargs or {}).items():
        if isinstance(value, Tuned):
            value = value[0] if value.range is None else value.range
        if not isinstance(value, Range):
            common[name] = value
        elif value.default is not None:
            common[name] = value.default
    return common


def defaults_in(maker: Any) -> dict[str, Any]:
    """The default arguments of a class or function, as far as its signature tells."""
    try:
        parameters = inspect.signature(maker).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {each.name: each.default for each in parameters if each.default is not each.empty}


class Variation:
    """The arguments that each member has its own value of, and the attributes that hooks have set.

    Attributes:
        tuned: By the argument's name.
        attributes: By name, for all members.
    """

    def __init__(self) -> None:
        self.tuned: dict[str, Tuned[Any]] = {}
        self.attributes: dict[str, Any] = {}

    def tune(
        self,
        population: Population,
        env_kwargs: Mapping[str, Any] | None,
        spaces_with: Callable[[dict[str, Any]], Any],
    ) -> None:
        """Take the ranges in `env_kwargs`. `spaces_with(arguments)` must be the same for all."""
        varied = {k: v for k, v in (env_kwargs or {}).items() if isinstance(v, Range | Tuned)}
        usual = spaces_with({}) if varied else None
        for name, value in varied.items():
            tuned = self.tuned[name] = population.setting(PREFIX + name, value)
            tried = tuned.values[:1] if tuned.range is None else tuned.range.extremes()
            for each in tried[:MOST_OPTIONS_TRIED]:
                try:
                    spaces = spaces_with({name: each})
                except UsageError as error:
                    raise UsageError(f"With {name} = {each!r} in env_kwargs: {error}") from error
                if spaces != usual:
                    raise UsageError(
                        f"{name} = {each!r} changes the env's spaces, which all members share. "
                        "Give it one value in env_kwargs."
                    )

    def arguments(self, member: int) -> dict[str, Any]:
        return {name: tuned[member] for name, tuned in self.tuned.items()}

    def differing(self) -> list[str]:
        """The arguments in which members differ, or may come to."""
        return [
            name
            for name, tuned in self.tuned.items()
            if len(values := tuned.values) > 1
            and (tuned.range is not None or any(each != values[0] for each in values))
        ]

    def set_attr(self, name: str, value: Any) -> None:
        if not (isinstance(name, str) and name.isidentifier()):
            raise UsageError(f"An attribute's name must be an identifier, not {name!r:.80}.")
        value = value.item() if isinstance(value, np.generic) else value
        if not _is_plain(value):
            raise UsageError(
                f"The env's attribute {name} is saved with the run, so it may hold only numbers, "
                f"text, None, and lists, tuples and dicts of those, not {value!r:.80}."
            )
        self.attributes[name] = copy.deepcopy(value)


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, [*value, *value.values()]))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)


class Adjustable:
    """What a `PopulationEnv` and a `TeamEnv` offer to hooks."""

    variation: Variation

    def set_attr(self, name: str, value: Any) -> None:
        """Set an attribute of every copy that training steps, from the next batch on.

        It reaches workers, and is saved with the run. Evaluations play in the env as it is made.
        """
        self.variation.set_attr(name, value)

    @property
    def attributes(self) -> dict[str, Any]:
        """What `set_attr` has set so far, before a resume too."""
        return copy.deepcopy(self.variation.attributes)


def variation_of(holder: Any) -> Variation:
    """That of a collector's or a policy's env. A collector of the user's own may have no env."""
    return getattr(getattr(holder, "env", None), "variation", None) or Variation()


def refuse_sharing(collector: Any, what: str, advice: str) -> None:
    """Steps taken under one member's settings would teach another the wrong rewards or dynamics."""
    if names := variation_of(collector).differing():
        raise UsageError(
            f"The members' envs differ in {', '.join(names)}, so they cannot share {what}. {advice}"
        )
