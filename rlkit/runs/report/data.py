"""A run's curves and lineage, read back, and the line of descent of its best member."""

import json
import math
import os
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

from rlkit.envs.measure import RETURN, Measure
from rlkit.errors import UsageError
from rlkit.evolution.lineage import Generation
from rlkit.runs.files import check_version
from rlkit.runs.history import CURVES, LINEAGE, VERSION, Point
from rlkit.runs.json_types import check_type

_Member = TypedDict(
    "_Member", {"id": int, "score": float | None, "return": float | None, "values": dict[str, Any]}
)


class _Range(TypedDict):
    name: str
    field: str | None
    low: NotRequired[float]
    high: NotRequired[float]


class _Measure(TypedDict):
    key: str
    minimized: bool


class _Curves(TypedDict):
    measure: NotRequired[_Measure]
    frames: int
    member_frames: int
    total_frames: int
    finished: bool
    evolves: bool
    generations: int
    best: int
    members: list[_Member]
    ranges: list[_Range]
    points: list[Point]


class Step(NamedTuple):
    """A point on the best member's line, and the ancestor that stood there."""

    point: Point
    member: int
    values: dict[str, Any]


@dataclass
class Record:
    """What `History.write` stored. Specs stay JSON data, so their classes are not needed."""

    frames: int
    member_frames: int
    total_frames: int
    finished: bool
    evolves: bool
    best: int
    members: list[dict[str, Any]]
    ranges: list[dict[str, Any]]
    points: list[Point]
    generations: list[Generation]
    measure: Measure = RETURN

    @property
    def winner(self) -> dict[str, Any]:
        return next(member for member in self.members if member["id"] == self.best)

    @cached_property
    def ids(self) -> list[int]:
        """All the members that the run began with."""
        first = self.points[0]["returns"] if self.points else [m["id"] for m in self.members]
        return sorted(map(int, first))

    @cached_property
    def ancestors(self) -> list[int]:
        """The id of the best member's ancestor before each generation, and then its own."""
        line = [self.best]
        for generation in reversed(self.generations):
            parent = next(m["parent"] for m in generation["members"] if m["id"] == line[-1])
            line.append(line[-1] if parent is None else parent)
        return line[::-1]

    @cached_property
    def info_keys(self) -> list[str]:
        """Those that some member has a mean of."""
        return sorted(
            {
                key
                for point in self.points
                for key, means in point.get("info", {}).items()
                if any(mean is not None for mean in means.values())
            }
        )

    def era(self, point: Point) -> int:
        """How many generations came before `point`."""
        return bisect_left(
            self.generations, point["member_frames"], key=lambda each: each["member_frames"]
        )

    @cached_property
    def line(self) -> list[Step]:
        known: dict[str, dict[str, Any]] = {}
        steps = []
        for point in self.points:
            for member, changed in point["changes"].items():
                known[member] = {**known.get(member, {}), **changed}
            ancestor = self.ancestors[self.era(point)]
            steps.append(Step(point, ancestor, known.get(str(ancestor), {})))
        return steps


def read_record(directory: str | os.PathLike[str]) -> Record:
    path = Path(directory, CURVES)
    if not path.is_file():
        raise UsageError(f"{directory} has no {CURVES}: it is not a run, or has no checkpoint yet.")
    try:
        curves = _parsed(path, path.read_text(encoding="utf-8"), _Curves)
        count, path = curves.pop("generations"), Path(directory, LINEAGE)
        lines = path.read_text(encoding="utf-8").splitlines()[:count] if count else []
        if len(lines) < count:
            raise ValueError(f"it has {len(lines)} of the {count} generations in {CURVES}")
        generations = [_generation(path, line) for line in lines]
        path = Path(directory, CURVES)
        fields = Record.__dataclass_fields__.keys() - {"generations", "measure"}
        record = Record(**{name: curves[name] for name in fields}, generations=generations)
        if stored := curves.get("measure"):
            record.measure = Measure(stored["key"], -1 if stored["minimized"] else 1)
        _check_agreement(record)
    except UsageError:
        raise
    except (OSError, ValueError, LookupError, TypeError, StopIteration, RecursionError) as error:
        raise UsageError(
            f"{path} cannot be read ({error!r}). Each checkpoint rewrites it."
        ) from error
    return record


def _parsed(path: Path, text: str, expected: type) -> Any:
    data = json.loads(text, parse_constant=_finite, parse_float=_finite, parse_int=_whole)
    check_version(path, data["version"], VERSION)
    check_type(data, expected)
    return data


def _generation(path: Path, line: str) -> Generation:
    generation = _parsed(path, line, Generation)
    if any(len(pair) != 2 for each in generation["members"] for pair in each["mutations"].values()):
        raise ValueError("a mutation must have two values, the parent's and the clone's")
    versus = generation.get("versus_defaults")
    if versus and versus["interval"] is not None and len(versus["interval"]) != 2:
        raise ValueError("an interval must have two ends")
    return generation


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.20} is no finite number")
    return number


def _whole(text: str) -> int:
    _finite(text)
    return int(text)


def _check_agreement(record: Record) -> None:
    """The report looks up members by their ids, and divides by the run's frames."""
    # From the end back: each generation must hold those who went on from it.
    later, known = {record.winner["id"]}, {str(member) for member in record.ids}
    for generation in reversed(record.generations):
        own = {standing["id"] for standing in generation["members"]}
        parents = {standing["parent"] for standing in generation["members"]} - {None}
        if not later | parents <= own <= set(record.ids):
            raise ValueError(f"it and {LINEAGE} name different members")
        later = own
    for point, member, _ in record.line:
        ids = point["returns"].keys()
        are_alike = all(means.keys() == ids for means in point.get("info", {}).values())
        if not ({str(member)} <= ids <= known and are_alike):
            raise ValueError(f"its point at frame {point['frames']} has the wrong members")
        if not 0 < point["frames"] <= record.frames:
            raise ValueError(f"its point at frame {point['frames']} lies outside the run")
