"""Summaries of a few episodes: their returns, and the numbers in their `info`."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from rlkit.envs.info import is_total
from rlkit.errors import figure

MOST_KEYS_SHOWN = 12


def summarize(returns: Sequence[float]) -> dict[str, Any]:
    """The mean and spread of episodes' returns. One episode has no standard deviation."""
    return {
        "mean_return": statistics.fmean(returns),
        "std_return": statistics.stdev(returns) if len(returns) > 1 else None,
        "min_return": min(returns),
        "max_return": max(returns),
        "episodes": len(returns),
        "returns": list(returns),
    }


def describe_returns(summary: dict[str, Any]) -> str:
    mean, spread, episodes = summary["mean_return"], summary["std_return"], summary["episodes"]
    if spread is None:
        return f"{figure(mean)} in 1 episode"
    return f"{figure(mean)} over {episodes} episodes (standard deviation {figure(spread)})"


def describe_info(info: Mapping[str, float], first: str = "") -> list[str]:
    """A line for each key, from `first` on."""
    keys = sorted(info, key=lambda key: (key != first, not is_total(key)))
    # A key is the env's text, which must not steer the terminal.
    lines = [f"{k if k.isprintable() else ascii(k)} = {figure(info[k])}" for k in keys]
    if (more := len(lines) - MOST_KEYS_SHOWN) > 1:
        lines[MOST_KEYS_SHOWN:] = [f"and {more} more, which --json lists"]
    return lines
