"""Summaries of a few episodes: their returns, and the numbers in their `info`."""

from collections.abc import Mapping
from typing import Any

from rlkit.cli.tables import printable
from rlkit.envs.info import is_total
from rlkit.errors import figure

MOST_KEYS_SHOWN = 12


def describe_returns(summary: dict[str, Any]) -> str:
    mean, spread, episodes = summary["mean_return"], summary["std_return"], summary["episodes"]
    if spread is None:
        return f"{figure(mean)} in 1 episode"
    return f"{figure(mean)} over {episodes} episodes (standard deviation {figure(spread)})"


def describe_info(info: Mapping[str, float], first: str = "") -> list[str]:
    """A line for each key, from `first` on."""
    keys = sorted(info, key=lambda key: (key != first, not is_total(key)))
    lines = [f"{printable(key)} = {figure(info[key])}" for key in keys]
    if (more := len(lines) - MOST_KEYS_SHOWN) > 1:
        lines[MOST_KEYS_SHOWN:] = [f"and {more} more, which --json lists"]
    return lines
