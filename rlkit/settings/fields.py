"""How a setting is declared: as a dataclass field with its help text and what it accepts."""

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum
from typing import Any

from rlkit.errors import UsageError, suggest
from rlkit.population import Limits, Range
from rlkit.population.ranges import NUMBER, extremes_of

Accepts = Limits | Collection[str] | type
Condition = str | Callable[[Any], object]

# What a setting accepts if it does not say, by the type of its default.
ANY_OF_TYPE: dict[type, Accepts] = {int: Limits(integer=True), float: NUMBER}
ANY_OF_TYPE |= {kind: kind for kind in (bool, str, dict, tuple)}


class Section(Enum):
    """A heading of `--help-all`. Its methods declare a setting under that heading."""

    ALGORITHM = "the algorithm"
    RUN = "the run"
    ENV = "the environment"
    NETWORK = "networks"
    EVOLUTION = "evolution (population-based training)"
    EVALUATION = "evaluation and stops"
    TEAM = "games with several agents"
    CURIOSITY = "curiosity"
    SCALE = "workers and learners"

    def shared(
        self, default: Any, help: str, accepts: Accepts | None = None, *, formerly: Any = None
    ) -> Any:
        accepts = _accepting(default, accepts)
        return _field(default, Setting(help, accepts, False, None, self, formerly))

    def tunable(
        self,
        default: Any,
        help: str,
        accepts: Accepts | None = None,
        *,
        needs: Condition | None = None,
    ) -> Any:
        return _field(default, Setting(help, _accepting(default, accepts), True, needs, self))


@dataclass(frozen=True)
class Setting:
    """What `shared` and `tunable` record of a config's field. Only the latter is `searchable`."""

    help: str
    accepts: Accepts
    searchable: bool
    needs: Condition | None = None
    section: Section = Section.ALGORITHM
    formerly: Any = None

    @property
    def kind(self) -> type:
        if isinstance(self.accepts, Limits):
            return int if self.accepts.integer else float
        return self.accepts if isinstance(self.accepts, type) else str

    @property
    def is_wrappers(self) -> bool:
        """Whether it lists an env's wrappers, each of which is a name or a callable."""
        return self.accepts is list and self.section is Section.ENV

    def is_in_use(self, config: Any) -> bool:
        if isinstance(self.needs, str):
            return bool(getattr(config, self.needs))
        return self.needs is None or bool(self.needs(config))

    def check(self, name: str, value: Any) -> None:
        if isinstance(value, Range) and not self.searchable:
            raise UsageError(f"{name} is the same for all members, so it cannot be {value}.")
        if isinstance(self.accepts, Limits):
            self.accepts.check(name, value)
            return
        for each in extremes_of(value):
            if not isinstance(each, self.kind):
                raise UsageError(f"{name} must be a {self.kind.__name__}, but it is {each!r}.")
            if not isinstance(self.accepts, type) and each not in self.accepts:
                raise UsageError(f"Unknown {name} {each!r}. {suggest(str(each), self.accepts)}")


def shared(default: Any, help: str, accepts: Accepts | None = None, *, formerly: Any = None) -> Any:
    """Declare a setting of a recipe's config that is the same for all members.

    Args:
        default: Its value unless the user gives another. With None, it may stay unset.
        help: What `--help` says of it.
        accepts: `Limits` for a number, a tuple of names to choose from, or a type. By default,
            any value of the default's type. With an int as the default, only whole numbers.
        formerly: For a setting that is added to a recipe in use: the value that gives the earlier
            behaviour, if the default does not. A run that was stored without the setting takes it.
    """
    return Section.ALGORITHM.shared(default, help, accepts, formerly=formerly)


def tunable(
    default: Any, help: str, accepts: Accepts | None = None, *, needs: Condition | None = None
) -> Any:
    """Declare a setting of a recipe's config that each member has its own value of.

    The user may give it one value or a range. The recipe's `build` finds it as a `Tuned`,
    unless it is a field of a network's spec, as `width` is: then the spec is tuned.

    Args:
        default: One value, or a range with a `default`: a population searches the range, and a
            single agent takes its default.
        help: What `--help` says of it.
        accepts: As for `shared`.
        needs: The name of another setting, or a function of the config. While that is false,
            this setting is unused, so it is not searched and `build` finds it as it was given.
    """
    return Section.ALGORITHM.tunable(default, help, accepts, needs=needs)


def fixed(value: Any) -> Any:
    """Take a base class's setting away: it always has `value`, and has no flag or keyword."""
    return dataclasses.field(default=value, init=False)


def as_in(config: Any, name: str, default: Any) -> Any:
    """The setting `name` of an unrelated config, with a default of its own."""
    return _field(default, config.settings()[name])


def setting_of(field: dataclasses.Field[Any]) -> Setting:
    """A field that was given a plain default is a shared setting with no help text."""
    if "setting" in field.metadata:
        return field.metadata["setting"]
    try:
        return Setting("", _accepting(_default_of(field), None), searchable=False)
    except UsageError:
        raise UsageError(
            f"Declare the field {field.name} with shared() or tunable(), so that runs can store it."
        ) from None


def defaults_of(recipe: type) -> dict[str, Any]:
    return {field.name: _default_of(field) for field in dataclasses.fields(recipe)}


def _default_of(field: dataclasses.Field[Any]) -> Any:
    return field.default_factory() if callable(field.default_factory) else field.default


def _accepting(default: Any, accepts: Accepts | None) -> Accepts:
    kind = type(extremes_of(default)[0])
    if isinstance(accepts, Limits) and kind is int:
        return dataclasses.replace(accepts, integer=True)
    if accepts is not None:
        return ANY_OF_TYPE.get(accepts, accepts) if isinstance(accepts, type) else accepts
    if kind in ANY_OF_TYPE:
        return ANY_OF_TYPE[kind]
    raise UsageError(f"A setting whose default is {default!r} must say what it accepts.")


def _field(default: Any, setting: Setting) -> Any:
    if not isinstance(setting.help, str):
        raise UsageError(f"A setting's help text comes after its default, not {setting.help!r}.")
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata={"setting": setting})
    return dataclasses.field(default=default, metadata={"setting": setting})
