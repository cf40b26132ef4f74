"""The report's tables: the best line's changes, each generation, and the standings."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from rlkit.evolution.lineage import Generation, Standing
from rlkit.runs.report.data import Record
from rlkit.runs.report.markup import Html, changes, chip, count, flatten, show, table, tag


def line_table(record: Record) -> Html | None:
    """Every cloning and change along the best line; None if there was none."""
    rows = []
    for before, step in pairwise(record.line):
        eras = range(record.era(before.point), record.era(step.point))
        births = [
            standing
            for era in eras
            for standing in record.generations[era]["members"]
            if standing["id"] == record.ancestors[era + 1] and standing["parent"] is not None
        ]
        what = changes(before.values, step.values)
        what += [tag("span.chip", note) for birth in births for note in birth["notes"]]
        if births or what:
            who = f"{before.member} → {step.member}" if births else step.member
            cells = [f"{before.point['frames']:,}", f"{step.point['began']:,}", who]
            numbers = [tag("td.number", cell) for cell in cells]
            rows.append(tag("tr", numbers, tag("td.wide", what or "cloned unchanged")))
    if not rows:
        return None
    summary = tag("summary", tag("b", count(len(rows), "change")), tag("span", "along the line"))
    body = table(["Run's frames", "Own frames", "Member", "Change"], rows)
    return tag("details", summary, body, open="" if len(rows) <= 10 else None)


def generation_tables(record: Record) -> Iterator[Html]:
    number = 0
    for era, generation in enumerate(record.generations):
        number += generation["kind"] == "generation"
        names = {"final": "Final ranking", "rescue": "Rescue after divergence"}
        name = names.get(generation["kind"], f"Generation {number}")
        ranked = sorted(generation["members"], key=lambda standing: standing["rank"])
        rows = [
            tag(
                "tr.best" if standing["id"] == record.ancestors[era] else "tr",
                tag("td.number", standing["rank"]),
                tag("td.number", standing["id"]),
                tag("td.number", _fitness(standing)),
                tag("td.wide", _fate(standing, generation["kind"])),
            )
            for standing in ranked
        ]
        yield tag(
            "details",
            tag("summary", tag("b", name), tag("span", _gist(generation, ranked[0]))),
            table(["Rank", "Member", "Fitness", "Outcome"], rows),
            open="" if generation is record.generations[-1] else None,
        )


def _gist(generation: Generation, leader: Standing) -> str:
    members = generation["members"]
    parts = [f"{generation['frames']:,} frames"]
    if leader["fitness"] is not None:
        parts.append(f"member {leader['id']} leads with {show(leader['fitness'])}")
    if replaced := sum(standing["parent"] is not None for standing in members):
        parts.append(f"{replaced} replaced")
    if dropped := sum(standing["dropped"] for standing in members):
        parts.append(f"{dropped} dropped")
    return " · ".join(parts)


def _fitness(standing: Standing) -> Any:
    if standing["fitness"] is None:
        return tag("span.quiet", "failed" if standing["samples"] else "not rated")
    error = f" ± {show(standing['error'], 3)}" if standing["error"] else ""
    hint = count(standing["samples"], "sample")
    return tag("span", show(standing["fitness"]), tag("span.quiet", error), title=hint)


def _fate(standing: Standing, kind: str) -> Any:
    if kind == "final":
        return "winner" if standing["rank"] == 1 else None
    if standing["parent"] is None:
        return "dropped" if standing["dropped"] else tag("span.quiet", "kept")
    before, after = ({n: pair[i] for n, pair in standing["mutations"].items()} for i in range(2))
    notes = [tag("span.chip", note) for note in standing["notes"]]
    return [f"replaced by a clone of {standing['parent']} ", changes(before, after), notes]


def standings_table(record: Record) -> Html:
    """For members that do not evolve: how each stands, and the values in which they differ."""
    ranked = sorted(
        record.members,
        key=lambda m: (m["id"] != record.best, *_descending(m["score"]), *_descending(m["return"])),
    )
    values = [flatten(member["values"]) for member in ranked]
    differing = {key for own in values for key in own if own[key] != values[0].get(key)}
    rated = any(member["score"] != member["return"] for member in ranked)
    rows = []
    for rank, (member, own) in enumerate(zip(ranked, values, strict=True), 1):
        rating = member["score"] and record.measure.value(member["score"])
        scores = [rating, member["return"]] if rated else [member["return"]]
        cells = [rank, member["id"], *("" if score is None else show(score) for score in scores)]
        chips = [chip(key, show(value)) for key, value in own.items() if key in differing]
        style = "tr.best" if member["id"] == record.best else "tr"
        rows.append(tag(style, [tag("td.number", cell) for cell in cells], tag("td.wide", chips)))
    headings = [
        "Rank",
        "Member",
        *[record.measure.key or "Rating"] * rated,
        "Return",
        "Values" if differing else "",
    ]
    return table(headings, rows)


def _descending(score: float | None) -> tuple[bool, float]:
    return score is None, -(score or 0)
