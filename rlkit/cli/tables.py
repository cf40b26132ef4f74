"""Tables for the terminal."""

from collections.abc import Sequence

from rlkit.errors import figure


def printable(text: str) -> str:
    """An env's or a run's text must not steer the terminal."""
    return text if text.isprintable() else ascii(text)


def with_interval(mean: float | None, interval: Sequence[float] | None) -> str:
    if mean is None:
        return "none"
    return figure(mean) + (f" [{figure(interval[0])}, {figure(interval[1])}]" if interval else "")


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
