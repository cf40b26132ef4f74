"""The report's charts: the members' curves, and the values on the best line."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from rlkit.population.ranges import is_number
from rlkit.runs.history import Point
from rlkit.runs.report.data import Record
from rlkit.runs.report.markup import Html, Key, compact, flatten, join, label, show, tag
from rlkit.runs.report.plot import Plot, Scale, legend, level_scale, padded_scale

HUES = 10
# A few hopeless members would otherwise squeeze all the rest against the top.
SHARE_CUT_OFF = 0.02
MOST_GENERATIONS_MARKED = 50
MOST_LEVELS = 7

Curve = list[tuple[float, float]]


def means_at(point: Point, key: str) -> dict[str, float | None]:
    """By member, of a key of `info`; or with "", of the return."""
    return point.get("info", {}).get(key, {}) if key else point["returns"]


def line_of(record: Record, key: str) -> Curve:
    """Those means along the best member's line."""
    line = [(s.point["frames"], means_at(s.point, key).get(str(s.member))) for s in record.line]
    return [(frames, value) for frames, value in line if value is not None]


def curves_chart(record: Record, best_label: str, key: str = "") -> Html:
    returns = sorted(r for p in record.points for r in means_at(p, key).values() if r is not None)
    if not returns:
        return tag("p.empty", "No training episode has ended yet.")
    best, cut = line_of(record, key), 0 if key else int(SHARE_CUT_OFF * len(returns))
    low = min([returns[cut], *(value for _, value in best)])
    plot = Plot(record.frames, padded_scale(low, returns[-1]), 320)
    apart = len(record.ids) <= HUES
    styles = {member: f"hue{i}" if apart else "crowd" for i, member in enumerate(record.ids)}
    paths = [
        tag(
            f"path.member.{styles[member]}",
            tag("title", f"Member {member}"),
            d="".join(map(plot.through, lives)),
        )
        for member, lives in _lives(record, key).items()
    ]
    paths += [tag(f"path.{style}", d=plot.through(best)) for style in ("halo", "best")]
    ends = [
        plot.dot("best", *point, 4, f"{key or 'Return'} {show(point[1])}") for point in best[-1:]
    ]
    if apart:
        # Without evolution, the best member's own curve lies wholly under the stressed one.
        named = [member for member in record.ids if record.evolves or member != record.best]
        keys = [(styles[member], f"member {member}") for member in named]
    else:
        keys = [("crowd", f"each of the {len(record.ids)} members")]
    chart = plot.draw(f"Each member's recent training {key or 'return'} by frames", paths, ends)
    return join(chart, legend([("best", best_label), *keys]))


def _lives(record: Record, key: str) -> dict[int, list[Curve]]:
    """Each member's curve, split wherever a clone replaced it. A clone starts on its parent's."""
    lives: dict[int, list[Curve]] = {member: [[]] for member in record.ids}
    era = 0
    for point in record.points:
        for generation in record.generations[era : record.era(point)]:
            parents = {m["id"]: m["parent"] for m in generation["members"]}
            starts = {child: lives[p][-1][-1:] for child, p in parents.items() if p is not None}
            for child, start in starts.items():
                lives[child].append(start)
        era = record.era(point)
        for member, value in means_at(point, key).items():
            if value is not None:
                lives[int(member)][-1].append((point["frames"], value))
    return lives


def info_charts(record: Record) -> Iterator[Html]:
    """One chart along the best line for each number in `info`, but for the run's measure."""
    for key in record.info_keys:
        if key != record.measure.key and (curve := line_of(record, key)):
            values = [value for _, value in curve]
            plot = Plot(record.frames, _value_scale(values, {"log": False}), 96)
            path = tag("path.best", d=plot.through(curve))
            yield _figure(key, show(values[-1]), plot.draw(f"{key} along the best line", path))


def value_charts(record: Record) -> Iterator[Html]:
    """One chart for each value that was searched or that changed along the best line."""
    line = [(step.point["frames"], flatten(step.values)) for step in record.line]
    ranges = {(each["name"], each["field"]): each for each in record.ranges}
    others: dict[Key, list[tuple[int, Any]]] = defaultdict(list)
    stride = math.ceil(len(record.generations) / MOST_GENERATIONS_MARKED) or 1
    for generation in record.generations[::stride]:
        for member in generation["members"]:
            for key, value in flatten(member["values"]).items():
                others[key].append((generation["frames"], value))
    for key in dict.fromkeys(key for _, values in line for key in values):
        own = [(frames, values.get(key)) for frames, values in line]
        varies = any(value != own[0][1] for _, value in own + others[key])
        if varies or (key in ranges and record.evolves):
            yield _value_chart(record, label(key), own, others[key], ranges.get(key, {}))
    scales = [(p["frames"], p["lr_scale"]) for p in record.points if p["lr_scale"] is not None]
    if any(scale != 1 for _, scale in scales):
        plot = Plot(record.frames, _value_scale([0, 1, *(s for _, s in scales)], {}), 96)
        path = tag("path.best", d=plot.through(scales))
        name = "factor on the learning rate"
        yield _figure(name, show(scales[-1][1], 2), plot.draw(name, path))


def _value_chart(
    record: Record,
    name: str,
    own: list[tuple[int, Any]],
    others: list[tuple[int, Any]],
    bounds: dict[str, Any],
) -> Html:
    last, values = show(own[-1][1]), [value for _, value in own + others]
    if all(map(_fits_a_scale, values)):
        plot = Plot(record.frames, _value_scale(values, bounds), 96)
    else:
        names = sorted(set(map(show, values)))
        if len(names) > MOST_LEVELS:
            names = sorted({show(value) for _, value in own})
        own = [(frames, names.index(show(value))) for frames, value in own]
        others = [(frames, names.index(show(v))) for frames, v in others if show(v) in names]
        plot = Plot(record.frames, level_scale(names), max(96, 14 * len(names)))
    steps = [(0, own[0][1])]
    for (frames, before), (_, value) in pairwise(own):
        if value != before:
            steps += [(frames, before), (frames, value)]
    dots = "".join(dict.fromkeys(plot.through([point]) for point in others))
    path = plot.through([*steps, (record.frames, own[-1][1])])
    paths = [tag("path.others", d=dots), tag("path.best", d=path)]
    return _figure(name, last, plot.draw(f"{name} along the best line", paths))


def _fits_a_scale(value: Any) -> bool:
    """Beyond these sizes, the products and ratios that lay out an axis overflow."""
    return is_number(value) and (value == 0 or 1e-100 < abs(value) < 1e100)


def _value_scale(values: list[float], bounds: dict[str, Any]) -> Scale:
    """The searched range, or more if a value has left it."""
    values = values + [bounds[end] for end in ("low", "high") if _fits_a_scale(bounds.get(end))]
    low, high = min(values), max(values)
    if low == high:
        return Scale(low - (abs(low) or 1), high + (abs(high) or 1), [(low, compact(low))])
    log = low > 0 and bounds.get("log", high > 30 * low)
    middle = float(f"{math.sqrt(low * high):.1g}") if log else (low + high) / 2
    if all(isinstance(value, int) for value in values):
        middle = round(middle)
    margin = (high / low) ** 0.08 if log else (high - low) * 0.08
    ends = (low / margin, high * margin) if log else (low - margin, high + margin)
    ticks = [low, high]
    if 0.3 < Scale(low, high, [], log).share(middle) < 0.7:
        ticks.append(middle)
    return Scale(*ends, [(tick, compact(tick)) for tick in ticks], log)


def _figure(name: str, last: str, chart: Html) -> Html:
    return tag("figure", tag("figcaption", tag("b", name), tag("span", last)), chart)
