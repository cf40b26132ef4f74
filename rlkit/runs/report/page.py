"""A run as one self-contained HTML page."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from rlkit.errors import RunError
from rlkit.evolution.lineage import VersusDefaults, verdict
from rlkit.runs.manifest import read_manifest
from rlkit.runs.own_files import write_own
from rlkit.runs.report.charts import curves_chart, info_charts, line_of, value_charts
from rlkit.runs.report.data import Record, read_record
from rlkit.runs.report.document import document, section
from rlkit.runs.report.markup import Html, chip, count, flatten, join, show, tag
from rlkit.runs.report.tables import generation_tables, line_table, standings_table
from rlkit.runs.report.tree import family_tree
from rlkit.runs.team_playback import is_competitive

CONFIGS = {
    "winner.toml": "trains one agent with these settings from the start.",
    "schedule.toml": "replays the whole line of changes; add --seed for a fresh seed.",
}


def write_report(directory: str | os.PathLike[str]) -> Path:
    """Write `report.html` in a run's directory, as of its last checkpoint, and return its path."""
    directory = Path(directory).expanduser()
    manifest, record = read_manifest(directory), read_record(directory)
    title, competitive = _title(manifest), is_competitive(directory)
    header = tag(
        "header",
        tag("p.quiet", "rlkit run ", tag("code", directory.resolve().name)),
        tag("h1", title),
        tag("p", _outline(record, manifest)),
    )
    summary = _summary(record, directory, competitive)
    text = document(title, header, summary, _sections(record, competitive))
    path = directory / "report.html"
    try:
        path = write_own(directory, path.name, text)
    except OSError as error:
        raise RunError(f"{path} cannot be written: {error.strerror}.") from error
    return path


def _title(manifest: Mapping[str, Any]) -> str:
    what = str(manifest["recipe"]).upper() if manifest["recipe"] else "A hand-wired trainer"
    return f"{what} on {manifest['env']['id']}" if manifest["env"] else what


def _alike(record: Record) -> bool:
    """Whether the members are repeats of one agent, which differ only in their random draws."""
    values = record.winner["values"]
    return not record.evolves and all(member["values"] == values for member in record.members)


def _outline(record: Record, manifest: Mapping[str, Any]) -> str:
    size = len(record.ids)
    if size == 1:
        parts = ["One agent"]
    elif record.evolves:
        left = len(record.members)
        narrowed = f", narrowed to {left}" if left < size else ""
        generations = sum(each["kind"] == "generation" for each in record.generations)
        parts = [f"Evolution of {size:,} members{narrowed}", count(generations, "generation")]
    elif (manifest["config"] or {}).get("grid"):
        parts = [f"A grid of {size:,} agents"]
    else:
        parts = [f"{size:,} seeds" if _alike(record) else f"Random search over {size:,} members"]
    if record.finished:
        parts.append(f"{record.frames:,} frames")
    else:
        parts.append(f"unfinished, at {record.frames:,} of {record.total_frames:,} frames")
    if manifest["config"] and "seed" in manifest["config"]:
        parts.append(f"seed {manifest['config']['seed']}")
    return " · ".join(parts)


def _figures(record: Record, competitive: bool) -> Iterator[tuple[str, Any]]:
    winner, several = record.winner, len(record.ids) > 1
    if several:
        title = "Best seed" if _alike(record) else "Winner"
        yield title if record.finished else "Best so far", f"Member {record.best}"
    final = record.generations[-1] if record.finished and record.generations else None
    own = next((m for m in final["members"] if m["id"] == record.best), None) if final else None
    rated = own is not None and own["samples"] > 1
    measure = record.measure
    if winner["score"] is not None and (
        rated or (winner["score"] != winner["return"] and not measure.key)
    ):
        error = f" ± {show(own['error'], 3)}" if own and own["error"] else None
        title = f"Final rating: {measure.key}" if measure.key else "Final rating"
        yield title, [show(measure.value(winner["score"])), tag("small", error)]
    if measure.key and (curve := line_of(record, measure.key)):
        yield f"Recent {measure.key} in training", show(curve[-1][1])
    if final and (versus := final.get("versus_defaults")):
        yield from _against_defaults(versus)
    yield (
        "Return against random players" if competitive else "Recent training return",
        "none yet" if winner["return"] is None else show(winner["return"]),
    )
    returns = [member["return"] for member in record.members if member["return"] is not None]
    if len(returns) > 1 and _alike(record):
        error = f" ± {show(stdev(returns) / len(returns) ** 0.5, 3)}"
        yield "Mean over seeds", [show(fmean(returns)), tag("small", error)]
    if several:
        yield "Frames on its line" if record.evolves else "Frames each", f"{record.member_frames:,}"


def _against_defaults(versus: VersusDefaults) -> Iterator[tuple[str, Any]]:
    defaults = f" against {show(versus['defaults'])} at the defaults"
    title = f"{versus.get('measure', 'Return')} on {count(versus['episodes'], 'fresh episode')}"
    yield title, [show(versus["winner"]), tag("small", defaults)]
    if versus["interval"] is not None:
        low, high = (show(end, 3) for end in versus["interval"])
        interval = tag("small", f" {low} to {high} (95%): {verdict(versus)}")
        yield (
            f"Lead over the control, member {versus['control']}",
            [show(versus["difference"]), interval],
        )


def _summary(record: Record, directory: Path, competitive: bool) -> Html:
    named = _figures(record, competitive)
    figures = [tag("div", tag("dt", name), tag("dd", value)) for name, value in named]
    values = flatten(record.winner["values"])
    configs = [
        tag("li", tag("code", f"rlkit train --config {name}"), " ", use)
        for name, use in CONFIGS.items()
        if (directory / name).is_file()
    ]
    return tag(
        "section",
        tag("dl.figures", figures),
        tag("p.chips", (chip(key, show(value)) for key, value in values.items())),
        tag("ul.configs", configs) if configs else None,
        id="summary",
    )


def _sections(record: Record, competitive: bool) -> Iterator[Html]:
    several = len(record.ids) > 1
    owner = "the winner's" if record.finished else "the best member's"
    stressed = f"member {record.best}" if several else "the agent"
    stressed = f"{owner} line" if record.evolves else stressed
    title, episodes = "Training return", "training episodes"
    if competitive:
        title, episodes = "Return against random players", "games against random players"
    about = f"The mean of the latest 20 {episodes}, by the run's frames."
    if record.evolves:
        about += " A clone branches off its parent's curve."
    if key := record.measure.key:
        aim = f"The run {'maximises' if record.measure.sign > 0 else 'minimises'} this. {about}"
        yield section("measure", key, aim, curves_chart(record, stressed, key))
    yield section("curves", title, about, curves_chart(record, stressed))
    if charts := list(info_charts(record)):
        about = f"At the ends of the same episodes, for {stressed}."
        yield section("info", "Numbers in info", about, tag("div.panels", charts))
    if not record.points:
        return
    if record.generations:
        about = (
            "One row per member, by generation. A clone takes over the row, and the number, of "
            "the member that it replaces."
        )
        yield section("tree", "Family tree", about, family_tree(record, stressed))
    if charts := list(value_charts(record)):
        title = f"Settings along {owner} line" if record.evolves else f"Settings of {stressed}"
        about = "Hyperparameters and architecture, by the run's frames."
        if record.generations:
            about += " Dots are all members' values at each generation."
        yield section("line", title, about, join(tag("div.panels", charts), line_table(record)))
    if record.generations:
        about = f"Fitness with its standard error. The shaded row is on {owner} line."
        if key:
            about += f" Fitness is {'minus ' * (record.measure.sign < 0)}{key}."
        elif competitive and record.evolves:
            about += " Fitness is the share of matches won against other members and past winners."
        yield section("generations", "Generations", about, generation_tables(record))
    elif several:
        about = f"The return is the mean of the latest 20 {episodes}."
        yield section("standings", "Standings", about, standings_table(record))
