"""Specs: small frozen descriptions of something to build, and the search over them."""

import dataclasses
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from rlkit.errors import UsageError
from rlkit.plugins import load_plugins
from rlkit.population.ranges import Range, as_tuples


@dataclasses.dataclass(frozen=True)
class Spec:
    """Base of all specs. Subclass it as a frozen dataclass whose fields are JSON values.

    A spec with a `Range` in a field is a search space: give it to `Population.tune`.
    """

    _kinds: ClassVar[dict[str, type["Spec"]]] = {}
    _stored_as: ClassVar[str] = "Spec"

    def __init_subclass__(cls, stored_as: str = "") -> None:
        # A new stock spec takes a name that no class can have, since users' may have its own.
        cls._stored_as = stored_as or cls.__name__
        Spec._kinds[cls._stored_as] = cls

    def fields(self) -> dict[str, Any]:
        """The values of its fields, by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def ranges(self) -> dict[str, Range[Any]]:
        """The fields that are searched, by name."""
        return {name: value for name, value in self.fields().items() if isinstance(value, Range)}

    def changed(self, **fields: Any) -> Self:
        """This spec with other values. Override it to keep dependent fields consistent."""
        return dataclasses.replace(self, **fields)

    def mutations(self, space: Self, rng: np.random.Generator, strength: float) -> list[Self]:
        """The specs one mutation away, within `space`. By default: one per searched field."""
        return [
            self.changed(**{name: bounds.mutate(getattr(self, name), rng, strength)})
            for name, bounds in space.ranges().items()
        ]

    def to_json(self) -> dict[str, Any]:
        """Its class's name and its fields, as `from_json` takes them."""
        kind = type(self)
        if (other := Spec._kinds[kind._stored_as].__module__) != kind.__module__:
            raise UsageError(
                f"{kind.__module__} and {other} both define a spec called {kind.__name__}, and "
                "specs are cloned and saved by name: rename one."
            )
        return {"spec": kind._stored_as, **self.fields()}

    @staticmethod
    def from_json(data: dict[str, Any]) -> Any:
        """Rebuild a spec, of a class that the program or an installed recipe has defined."""
        fields = {key: as_tuples(value) for key, value in data.items()}
        kind = fields.pop("spec")
        if kind not in Spec._kinds:
            load_plugins()
        if kind not in Spec._kinds:
            raise UsageError(
                f"Unknown spec {kind!r}: import the module that defines it first. On the command "
                "line, add --import MODULE."
            )
        return Spec._kinds[kind](**fields)


def encode_value(value: Any) -> Any:
    """A tuned value as JSON data."""
    return value.to_json() if isinstance(value, Spec) else value


def decode_value(data: Any) -> Any:
    return Spec.from_json(data) if isinstance(data, dict) and "spec" in data else as_tuples(data)


S = TypeVar("S", bound=Spec)


class SpecRange(Range[S]):
    """A spec with ranges in its fields, seen as one range whose values are whole specs."""

    def __init__(self, space: S) -> None:
        self.space = space
        defaults = {name: bounds.default for name, bounds in space.ranges().items()}
        complete = None not in defaults.values()
        self.default = dataclasses.replace(space, **defaults) if complete else None

    def sample(self, rng: np.random.Generator) -> S:
        drawn = {name: bounds.sample(rng) for name, bounds in self.space.ranges().items()}
        return dataclasses.replace(self.space, **drawn)

    def mutate(self, value: S, rng: np.random.Generator, strength: float = 0.2) -> S:
        options = [spec for spec in value.mutations(self.space, rng, strength) if spec != value]
        return options[rng.integers(len(options))] if options else value

    def extremes(self) -> tuple[S, ...]:
        ends = {name: bounds.extremes() for name, bounds in self.space.ranges().items()}
        return tuple(
            dataclasses.replace(self.space, **{k: v[min(i, len(v) - 1)] for k, v in ends.items()})
            for i in range(max(map(len, ends.values())))
        )
