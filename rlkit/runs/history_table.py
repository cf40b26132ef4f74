"""A run's curves, tuned values and CSV logs as one table."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlkit.runs.directory import LOGS
from rlkit.runs.report.data import Record, read_record
from rlkit.runs.report.markup import flatten, label
from rlkit.trainers.info_metrics import metric_name

log = logging.getLogger(__name__)

MEMBER = "member_"


def read_history(directory: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """A run's history up to its last checkpoint, as rows that `pandas.DataFrame` takes.

    There is a row for each member at each recorded frame. All rows have the same keys, with None
    where a number was not recorded at that frame:

    - `frames`, `member`, and `on_best_line`: whether the best member descends from this one.
    - `return` and `info/KEY`: means over the member's latest 20 training episodes.
    - `tuned/NAME`: its hyperparameters and architecture.
    - With the CSV logger, all else that was logged, such as losses and `eval_return`. With over
      32 members, those are only there as `NAME/mean` and `NAME/max` over all of them.
    """
    directory = Path(directory).expanduser()
    record = read_record(directory)
    rows: dict[tuple[int, int], dict[str, Any]] = defaultdict(dict)
    for point in record.points:
        means = {metric_name("info", key): own for key, own in point.get("info", {}).items()}
        for member, mean in point["returns"].items():
            row = rows[point["frames"], int(member)]
            row |= {"return": mean} | {name: own[member] for name, own in means.items()}
            changed = flatten(point["changes"].get(member, {}))
            row["changed"] = {f"tuned/{label(key)}": value for key, value in changed.items()}
    logged = [each for each in _logged(directory / LOGS / "scalars") if each[2] <= record.frames]
    # Those of the whole run come last, once all rows are there.
    for name, row_of, frames, value in sorted(logged, key=lambda each: each[1] is None):
        for each in _members_at(record, frames) if row_of is None else [row_of]:
            rows[frames, each].setdefault(name, value)
    return _completed(record, rows)


def _logged(folder: Path) -> Iterator[tuple[str, int | None, int, float]]:
    """The name, the member or None, the frames and the value of each row of the CSV logs."""
    for path in sorted(folder.glob("**/*.csv")):
        name = path.relative_to(folder).with_suffix("").as_posix()
        metric, _, last = name.rpartition("/")
        member = int(last[len(MEMBER) :]) if re.fullmatch(f"{MEMBER}[0-9]+", last) else None
        # A large population logs only these two, in place of each member's value.
        is_summary = last in ("mean", "max") and any(path.parent.glob(f"{MEMBER}*.csv"))
        if name.startswith("tuned/") or (metric and is_summary):
            continue
        # What follows the last line break is a row that a kill has torn.
        lines = path.read_text("utf-8-sig", "replace").split("\n")[:-1]
        try:
            pairs = [(int(at), float(value)) for at, value in (x.split(",") for x in lines if x)]
        except ValueError:
            log.warning(f"{path} is left out, since it holds more than rows of step and value.")
            continue
        yield from ((name if member is None else metric, member, *pair) for pair in pairs)


def _members_at(record: Record, frames: int) -> list[int]:
    later = (point for point in record.points if point["frames"] >= frames)
    point = next(later, None)
    return (
        [each["id"] for each in record.members] if point is None else [*map(int, point["returns"])]
    )


def _completed(record: Record, rows: dict[tuple[int, int], dict[str, Any]]) -> list[dict[str, Any]]:
    steps, tuned, table = iter(record.line), defaultdict[int, dict[str, Any]](dict), []
    step = next(steps, None)
    for (frames, member), row in sorted(rows.items()):
        while step is not None and step.point["frames"] < frames:
            step = next(steps, None)
        tuned[member] |= row.pop("changed", {})
        is_on_line = member == (record.best if step is None else step.member)
        head = {"frames": frames, "member": member, "on_best_line": is_on_line}
        table.append(row | tuned[member] | head)
    first = ["frames", "member", "on_best_line", "return"]
    columns = [*first, *sorted({name for row in table for name in row} - {*first})]
    return [{name: row.get(name) for name in columns} for row in table]
