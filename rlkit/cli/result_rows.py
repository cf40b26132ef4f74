"""A result's figures as labelled rows of text."""

from typing import Any

from rlkit.cli.returns import describe_info
from rlkit.cli.tables import aligned, printable, with_interval
from rlkit.envs.measure import RETURN, Measure
from rlkit.errors import figure
from rlkit.evolution.lineage import VersusDefaults, verdict
from rlkit.population import Member
from rlkit.trainers import Trainer

Rows = list[tuple[str, str]]


def as_table(rows: Rows) -> str:
    width = max(17, *(len(label) + 2 for label, _ in rows))
    return "\n".join(f"{label + ':' if label else '':{width}}{text}" for label, text in rows)


def figure_rows(figures: dict[str, Any], measure: Measure = RETURN) -> Rows:
    info = figures.get("info")
    plain = {k: v for k, v in figures.items() if k != "info" or not isinstance(info, dict)}
    rows = [(name.replace("_", " ").capitalize(), short_text(each)) for name, each in plain.items()]
    return rows + (info_rows(info, measure) if isinstance(info, dict) else [])


def info_rows(info: dict[str, float], measure: Measure) -> Rows:
    lines = describe_info(info, measure.key)
    if measure.key in info:
        lines[0] += " (maximised)" if measure.sign > 0 else " (minimised)"
    return [("" if index else "Info, mean", line) for index, line in enumerate(lines)]


def short_text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(short_text, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def versus_rows(versus: VersusDefaults | None, winner: Member) -> Rows:
    if versus is None:
        return []
    if versus["control"] == winner.id:
        return [("Defaults", "the winner is the member that kept them")]
    lead = figure(versus["difference"])
    if versus["interval"] is not None:
        low, high = versus["interval"]
        lead += f" (95% interval {figure(low)} to {figure(high)}): {verdict(versus)}"
    kept = f"{figure(versus['defaults'])} on the same episodes, by the member that kept them"
    if "measure" in versus:
        kept = f"{versus['measure']} = {kept}"
    return [("Defaults", kept), ("Winner's lead", lead)]


def grid_rows(table: list[dict[str, Any]], measure: Measure) -> Rows:
    """Means with their 95% intervals over the seeds."""
    lines = [[*table[0]["settings"], *[measure.key] * bool(measure.key), "return", "members"]]
    for row in table:
        cells = [printable(short_text(value)) for value in row["settings"].values()]
        if measure.key:
            cells.append(with_interval(row["info"].get(measure.key), row["measure_interval"]))
        ids, lost = row["members"], row["agent_returns"].count(None)
        members = f"{ids[0]}{f'-{ids[-1]}' * (len(ids) > 1)}{f' ({lost} diverged)' * bool(lost)}"
        lines.append([*cells, with_interval(row["mean_return"], row["interval"]), members])
    return [("" if index else "Best first", line) for index, line in enumerate(aligned(lines))]


def seed_rows(result: dict[str, Any]) -> Rows:
    episodes = f"{result['episodes']} episode{'s' * (result['episodes'] > 1)}"
    rows = [
        (f"Agent {number}", "diverged" if mean is None else f"{figure(mean)} over {episodes}")
        for number, mean in enumerate(result["agent_returns"])
    ]
    text = f"{figure(result['mean_return'])}"
    if result["interval"] is not None:
        low, high = result["interval"]
        agents = sum(mean is not None for mean in result["agent_returns"])
        text += f" (95% interval {figure(low)} to {figure(high)}, Student's t over {agents} agents)"
    return [*rows, ("Mean return", text)]


def update_rows(trainer: Trainer) -> Rows:
    """Which way the last updates went, if this command has made any."""
    reasons = trainer.loop.eager_reasons()
    reason = next(filter(None, reasons), None)
    return [("Updates", f"eager, since {reason}" if reason else "fused")] * bool(reasons)
