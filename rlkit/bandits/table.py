"""A labelled table: which columns hold numbers, how those are written, and the labels."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import torch

from rlkit.bandits.sheet import Sheet, read_sheet
from rlkit.data.columns import MISSING, Column, Columns, parse_number, sign_of, tidy
from rlkit.errors import UsageError, suggest
from rlkit.memory import require_memory
from rlkit.population.ceilings import check_ceiling
from rlkit.reopening import is_reopening

log = logging.getLogger(__name__)

MARKS = {"point": ".", "comma": ","}
# With more distinct values than this, and than half the rows, a column holds no categories.
FEW = 20
# More values than this, with fewer rows each than this on average, look like ids.
MANY, ROWS_PER_VALUE = 100, 10

Readings = dict[str, dict[str, float | None]]
"""By decimal mark, what each distinct cell of a column is as a number."""


class Table(NamedTuple):
    columns: Columns
    labels: list[str]
    """The distinct labels, in the order in which they first appear."""
    observations: list[Any]
    answers: list[int]
    """Each row's place in `labels`; -1 for a label that the training table lacked."""

    def to_json(self) -> dict[str, Any]:
        """What a policy needs in order to read rows and name labels."""
        return {"columns": self.columns.to_json(), "labels": self.labels}

    def fingerprint(self) -> str:
        names = [(column.name, column.categories) for column in self.columns.columns]
        digest = hashlib.sha256(json.dumps([names, self.labels, self.answers]).encode())
        for each in self.observations:
            for array in each.values() if isinstance(each, dict) else [each]:
                digest.update(array.tobytes())
        return digest.hexdigest()


def read_table(
    path: str | Path,
    label: str,
    *,
    categories: Collection[str] = (),
    drop_columns: Collection[str] = (),
    decimal: str = "auto",
    delimiter: str = "auto",
    encoding: str = "",
    like: dict[str, Any] | None = None,
) -> Table:
    """Read a labelled table. The options are those of the bandit recipes.

    `like` is the `to_json()` of an earlier table, whose columns and labels are then used.
    """
    sheet = read_sheet(Path(path), label := tidy(label), delimiter, encoding)
    if "" in (written := sheet.columns[label]):
        raise sheet.error(written.index(""), f"its {label!r} is blank. Fill it or delete the row.")
    if like is None:
        for name in [*categories, *drop_columns]:
            if name not in sheet.columns:
                raise UsageError(f"{path} has no column {name!r}. {suggest(name, sheet.columns)}")
        names = [name for name in sheet.columns if name != label and name not in drop_columns]
        columns, labels = _describe(sheet, names, categories, decimal), _labels(sheet, label)
    else:
        columns, labels = _adopt(sheet, Columns.from_json(like["columns"]), decimal), like["labels"]
    what = f"Encoding {len(written):,} rows of {path} with {columns.flag_count:,} one-hot flags"
    needed, advice = (
        len(written) * columns.flag_count,
        "Name its largest categories in --drop-columns.",
    )
    require_memory(what, needed, torch.device("cpu"), advice, on_top=True)
    observations = []
    for index, cells in enumerate(zip(*sheet.columns.values(), strict=True)):
        try:
            observations.append(columns.encode(dict(zip(sheet.columns, cells, strict=True))))
        except UsageError as error:
            raise sheet.error(index, str(error)) from None
    places = {text: place for place, text in enumerate(labels)}
    if new := [index for index, text in enumerate(written) if text not in places]:
        _warn(
            sheet, new[0], f"{written[new[0]]!r} was no label in training ({len(new)} such rows)."
        )
    return Table(columns, labels, observations, [places.get(text, -1) for text in written])


def _warn(sheet: Sheet, index: int, cause: str) -> None:
    log.warning(str(sheet.error(index, cause)))


def _labels(sheet: Sheet, label: str) -> list[str]:
    counts = Counter(cells := sheet.columns[label])
    if len(counts) < 2:
        raise UsageError(f"{sheet.path}: every {label!r} is {cells[0]!r}, which leaves no choice.")
    if len(counts) > max(FEW, len(cells) / 2):
        raise UsageError(
            f"{sheet.path}: {label!r} has {len(counts):,} different values in {len(cells):,} rows. "
            "The label must be a class, since each of its values is an arm."
        )
    check_ceiling("categories", len(counts), f"{sheet.path}: the number of labels in {label!r}")
    if lone := [text for text, count in counts.items() if count == 1]:
        _warn(sheet, cells.index(lone[0]), f"no other row has the label {lone[0]!r}.")
    return _distinct(sheet, label)


def _distinct(sheet: Sheet, name: str) -> list[str]:
    values, seen = list(dict.fromkeys(sheet.columns[name])), dict[str, str]()
    for text in values:
        if (other := seen.setdefault(text.casefold(), text)) != text:
            cause = f"{text!r} and {other!r} count as different values of {name!r}."
            _warn(sheet, sheet.columns[name].index(text), cause)
            break
    return values


def _describe(sheet: Sheet, names: list[str], as_text: Collection[str], decimal: str) -> Columns:
    readings = {name: _read(sheet, name, decimal) for name in names if name not in as_text}
    numeric = {name: each for name, each in readings.items() if _is_numeric(sheet, name, each)}
    marks, columns = _decimal_marks(sheet, numeric), []
    for name in names:
        cells = sheet.columns[name]
        if name in numeric:
            columns.append(_number_column(sheet, name, marks[name], numeric[name][marks[name]]))
        elif not any(cells):
            log.warning(f"{sheet.path}: the column {name!r} is empty, and is left out.")
        elif name not in as_text and len(set(cells)) > max(FEW, len(cells) / 2):
            raise sheet.error(
                0,
                f"{name!r} is {cells[0]!r:.60}, which is no number, and with {len(set(cells)):,} "
                f"different values in {len(cells):,} rows it is hardly a category. Name the "
                "column in --drop-columns, or in --categories.",
            )
        else:
            _check_categories(sheet, name, is_chosen=name in as_text)
            columns.append(Column(name, _distinct(sheet, name)))
    if not columns:
        raise UsageError(f"{sheet.path} has no column left to learn from.")
    return Columns(columns)


def _check_categories(sheet: Sheet, name: str, is_chosen: bool) -> None:
    count, rows = len(set(sheet.columns[name])), len(sheet.rows)
    try:
        check_ceiling("categories", count, f"The number of categories in {name!r}")
    except UsageError as error:
        raise UsageError(f"{sheet.path}: name {name!r} in --drop-columns. {error}") from None
    if not is_chosen and count > max(MANY, rows / ROWS_PER_VALUE):
        log.warning(
            f"{sheet.path}: {name!r} has {count:,} different values in {rows:,} rows, like an id. "
            "Each becomes an input, which is slow and teaches little. Name the column in "
            "--drop-columns, or in --categories to keep it without this warning."
        )


def _adopt(sheet: Sheet, known: Columns, decimal: str) -> Columns:
    """Reuse an earlier table's columns, for a file that may write its numbers another way."""
    if absent := [column.name for column in known.columns if column.name not in sheet.columns]:
        raise UsageError(f"{sheet.path} lacks the column {', '.join(map(repr, absent))}.")
    names = [column.name for column in known.columns if column.categories is None]
    readings = {name: _read(sheet, name, decimal) for name in names}
    marks = _decimal_marks(sheet, readings)
    for name in names:
        _shared_sign(sheet, name, readings[name][marks[name]], refuses=False)
    return Columns([each._replace(decimal=marks.get(each.name, ".")) for each in known.columns])


def _read(sheet: Sheet, name: str, decimal: str) -> Readings:
    cells = [cell for cell in dict.fromkeys(sheet.columns[name]) if cell.lower() not in MISSING]
    marks = MARKS.values() if decimal == "auto" else [MARKS[decimal]]
    return {mark: {cell: parse_number(cell, mark) for cell in cells} for mark in marks}


def _is_numeric(sheet: Sheet, name: str, readings: Readings) -> bool:
    """Whether most cells that are filled in are numbers, with either decimal mark."""
    given = next(iter(readings.values()))
    counts = Counter(cell for cell in sheet.columns[name] if cell in given)
    numbers = (cell for cell in counts if any(parse_number(cell, m) is not None for m in ".,"))
    return 2 * sum(counts[cell] for cell in numbers) > counts.total()


def _decimal_marks(sheet: Sheet, columns: dict[str, Readings]) -> dict[str, str]:
    """Each column's decimal mark. A column that does not show one takes that of the others."""
    able = {name: _able_marks(sheet, name, readings) for name, readings in columns.items()}
    shown = {marks[0] for marks in able.values() if len(marks) == 1}
    for name, marks in able.items():
        if len(marks) == 1:
            continue
        point, comma = columns[name]["."], columns[name][","]
        doubtful = next((cell for cell in point if point[cell] != comma[cell]), "")
        # Where commas part the cells, a point is a decimal point.
        is_plain = sheet.delimiter == "comma" and "," not in doubtful
        if doubtful and len(shown) != 1 and not is_plain:
            raise sheet.error(
                sheet.columns[name].index(doubtful),
                f"{name!r} is {doubtful}, which could be {point[doubtful]:g} or "
                f"{comma[doubtful]:g}. Set --decimal point or --decimal comma.",
            )
        able[name] = list(shown) if len(shown) == 1 else ["."]
    return {name: marks[0] for name, marks in able.items()}


def _able_marks(sheet: Sheet, name: str, readings: Readings) -> list[str]:
    failed = {m: [c for c, n in each.items() if n is None] for m, each in readings.items()}
    if able := [mark for mark, cells in failed.items() if not cells]:
        return able
    mark = min(failed, key=lambda mark: len(failed[mark]))
    cell = failed[mark][0]
    cause = "is no number, unlike most of the column. Mend it, or name the column in --categories"
    if parse_number(cell, "." if mark == "," else ",") is not None:
        cause = f"is no number with {mark!r} as the decimal mark, as the column is read. Mend it"
    raise sheet.error(sheet.columns[name].index(cell), f"{cell!r:.60} in {name!r} {cause}.")


def _shared_sign(sheet: Sheet, name: str, read: dict[str, float | None], refuses: bool) -> str:
    """The percent or currency sign of a column's numbers, which must not be on several scales."""
    examples: dict[str, str] = {}
    for cell, number in read.items():
        if number:  # Zero is the same on every scale.
            examples.setdefault(sign_of(cell), cell)
    # A bare amount among amounts of one currency is in that currency.
    if "%" not in examples and len(examples) > 1:
        examples.pop("", None)
    if len(examples) > 1:
        first, second, *_ = examples.values()
        cause = (
            f"{name!r} has both {first} and {second}, which may not be on one scale. Write all "
            "its numbers with the same sign, or all without."
        )
        if refuses:
            raise sheet.error(sheet.columns[name].index(second), cause)
        _warn(sheet, sheet.columns[name].index(second), cause)
    return next(iter(examples), "")


def _number_column(sheet: Sheet, name: str, mark: str, read: dict[str, float | None]) -> Column:
    numbers = [read.get(cell) for cell in sheet.columns[name]]
    # A stored run goes on with the table that it began with.
    percent = _shared_sign(sheet, name, read, refuses=not is_reopening()) == "%"
    if None not in numbers:
        return Column(name, decimal=mark, percent=percent)
    fill = median(number for number in numbers if number is not None)
    cause = f"{name!r} is missing ({numbers.count(None)} such rows): it gets {fill:g} and a flag."
    _warn(sheet, numbers.index(None), cause)
    return Column(name, decimal=mark, fill=fill, percent=percent)
