"""Several runs side by side, as one self-contained HTML page."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from rlkit.errors import RunError
from rlkit.intervals import critical_t
from rlkit.runs.files import write_atomically
from rlkit.runs.own_files import write_own
from rlkit.runs.report.charts import HUES, Curve
from rlkit.runs.report.document import document, section
from rlkit.runs.report.markup import Html, count, join, show, table, tag
from rlkit.runs.report.plot import Plot, legend, padded_scale

PAGE = "compare.html"
POINTS = 120
MOST_INFO_COLUMNS = 6


class Entry(TypedDict):
    """Agents that differ only in their seeds."""

    name: str
    runs: list[str]
    agent_returns: list[float | None]
    mean_return: float | None
    interval: list[float] | None
    """Over the agents; or if there is one, over its episodes."""
    info: dict[str, float]
    measure_interval: list[float] | None
    lead: float | None
    """Over the first entry, in the measure. A positive one is better."""
    lead_interval: list[float] | None
    settings: dict[str, Any]
    """Those in which the entries differ."""


class Comparison(TypedDict):
    entries: list[Entry]
    measure: str | None
    minimized: bool
    episodes: int
    seed: int
    notes: list[str]


Curves = Sequence[Sequence[Curve]]
"""By entry, and then by agent."""


def write_comparison(
    result: Comparison, curves: Mapping[str, Curves], run: Path, path: Path | None
) -> Path:
    """To `path`, or else into `run`. `curves` are by key of `info`, with "" for the return."""
    runs = {each for entry in result["entries"] for each in entry["runs"]}
    title = f"{count(len(runs), 'run')} side by side"
    header = tag("header", tag("p.quiet", "rlkit compare"), tag("h1", title))
    text = document(title, header, _sections(result, curves))
    try:
        if path is None:
            return write_own(run, PAGE, text)
        write_atomically(path, text)
    except OSError as error:
        raise RunError(f"{path or run / PAGE} cannot be written: {error.strerror}.") from error
    return path


def info_columns(result: Comparison) -> list[str]:
    """A few keys of `info`, other than the measure."""
    keys = {key for entry in result["entries"] for key in entry["info"]} - {result["measure"]}
    return sorted(keys, key=lambda key: (":" not in key, key))[:MOST_INFO_COLUMNS]


def describe_seeds(entry: Entry) -> str:
    """How many agents its figures are of."""
    agents = len(entry["agent_returns"])
    scored = agents - entry["agent_returns"].count(None)
    return str(agents) if scored == agents else f"{scored} of {agents}"


def describe_scores(result: Comparison) -> str:
    return (
        f"Each agent played the same {count(result['episodes'], 'episode')}. The 95% intervals are "
        "over an entry's seeds; for a lone agent they are over its episodes, and leave out the "
        f"luck of training. A lead is over the first entry, in {result['measure'] or 'return'}"
        f"{', which is minimised: a positive lead is a lower value' * result['minimized']}."
    )


def _sections(result: Comparison, curves: Mapping[str, Curves]) -> Iterator[Html]:
    entries, measure = result["entries"], result["measure"] or ""
    notes = (
        tag("ul.notes", (tag("li", note) for note in result["notes"])) if result["notes"] else None
    )
    yield section("scores", "Final scores", describe_scores(result), [notes, _scores(result)])
    about = (
        "The mean of the latest 20 training episodes, by the frames that one agent or one "
        "population has used. A band is the 95% interval over seeds."
    )
    keys = legend((_style(index), entry["name"]) for index, entry in enumerate(entries))
    for key in dict.fromkeys([measure, ""]):
        chart = [_chart(curves[key], key or "return", entries, 320), keys]
        yield section("measure" if key else "curves", key or "Training return", about, chart)
    panels = [
        tag("figure", tag("figcaption", tag("b", key)), _chart(own, key, entries, 120))
        for key, own in curves.items()
        if key not in (measure, "")
    ]
    if panels:
        about = "At the ends of the same episodes."
        yield section("info", "Numbers in info", about, [tag("div.panels", panels), keys])
    if entries[0]["settings"]:
        about = "Frames are per agent or population. A population also searches its usual ranges."
        yield section("settings", "Settings that differ", about, _settings(entries))


def _style(index: int) -> str:
    return f"hue{index % HUES}"


def _number(mean: float | None, interval: Sequence[float] | None = None) -> Html:
    ends = tag("small", f"{show(interval[0], 3)} to {show(interval[1], 3)}") if interval else None
    return tag("td.number", "" if mean is None else show(mean), ends)


def _scores(result: Comparison) -> Html:
    key, others, rows = result["measure"], info_columns(result), []
    for index, entry in enumerate(result["entries"]):
        cells = [
            tag("td", legend([(_style(index), entry["name"])]), title=", ".join(entry["runs"])),
            tag("td.number", describe_seeds(entry)),
            _number(entry["info"].get(key), entry["measure_interval"]) if key else None,
            _number(entry["mean_return"], entry["interval"]),
            _number(entry["lead"], entry["lead_interval"]),
        ]
        rows.append(tag("tr", cells, (_number(entry["info"].get(other)) for other in others)))
    headings = ["", "Seeds", *filter(None, [key]), "Return", "Lead", *others]
    return tag("div.comparison", table(headings, rows))


def _settings(entries: Sequence[Entry]) -> Html:
    def cell(value: Any) -> Html:
        return tag("td", "" if value is None else show(value))

    rows = [
        tag("tr", tag("td", name), (cell(entry["settings"][name]) for entry in entries))
        for name in entries[0]["settings"]
    ]
    return tag("div.comparison", table(["", *(entry["name"] for entry in entries)], rows))


def mean_curve(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Frames, the mean and its 95% radius, over the frames that all the curves cover."""
    arrays = [np.array(curve, float).T for curve in curves]
    first, last = max(each[0, 0] for each in arrays), min(each[0, -1] for each in arrays)
    frames = np.linspace(first, last, POINTS if first <= last else 0)
    values = np.array([np.interp(frames, *each) for each in arrays])
    if len(curves) == 1:
        return frames, values[0], np.zeros_like(frames)
    error = values.std(0, ddof=1) / len(curves) ** 0.5
    return frames, values.mean(0), critical_t(len(curves) - 1, 0.95) * error


def _chart(curves: Curves, name: str, entries: Sequence[Entry], height: int) -> Html:
    known = {index: [each for each in own if each] for index, own in enumerate(curves)}
    means = {index: mean_curve(own) for index, own in known.items() if own}
    if not (means := {index: each for index, each in means.items() if len(each[0])}):
        return tag("p.empty", "No training episode has ended yet.")
    # By what was reached, since two seeds give a band many times as wide.
    values = [value for own in known.values() for curve in own for _, value in curve]
    scale = padded_scale(min(values), max(values))
    plot = Plot(max(frames[-1] for frames, _, _ in means.values()), scale, height)
    bands, lines = [], []
    for index, (frames, mean, radius) in means.items():
        if radius.any():
            edges = np.concatenate([mean + radius, (mean - radius)[::-1]]).clip(
                scale.low, scale.high
            )
            outline = plot.through(zip([*frames, *frames[::-1]], edges, strict=True))
            bands.append(tag(f"path.band.{_style(index)}", d=outline))
        line, title = plot.through(zip(frames, mean, strict=True)), entries[index]["name"]
        lines.append(tag(f"path.mean.{_style(index)}", tag("title", title), d=line))
    return plot.draw(f"Each entry's training {name} by frames", join(bands, lines))
