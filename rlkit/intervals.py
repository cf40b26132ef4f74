"""Confidence intervals for the mean of a few values."""

import math
import statistics
from collections.abc import Sequence


def mean_interval(values: Sequence[float], confidence: float = 0.95) -> tuple[float, float]:
    """Student's t interval for the mean of two or more independent values."""
    error = statistics.stdev(values) / math.sqrt(len(values))
    radius = critical_t(len(values) - 1, confidence) * error
    return statistics.fmean(values) - radius, statistics.fmean(values) + radius


def interval_if_any(values: Sequence[float]) -> list[float] | None:
    """The 95% `mean_interval` as JSON data; None for fewer than two values."""
    return list(mean_interval(values)) if len(values) > 1 else None


def lead_interval(ahead: Sequence[float], behind: Sequence[float]) -> tuple[float, float]:
    """Welch's 95% interval for the difference between the means of two independent samples."""
    samples = ahead, behind
    variances = [statistics.variance(each) / len(each) for each in samples]
    lead, radius = statistics.fmean(ahead) - statistics.fmean(behind), 0.0
    if total := sum(variances):
        shares = ((v / total) ** 2 / (len(s) - 1) for v, s in zip(variances, samples, strict=True))
        radius = critical_t(int(1 / sum(shares) + 1e-9), 0.95) * math.sqrt(total)
    return lead - radius, lead + radius


def critical_t(degrees: int, confidence: float) -> float:
    """The t for which Student's distribution holds `confidence` between -t and t."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if _central_mass(angle, degrees) < confidence else (low, angle)
    return math.sqrt(degrees) * math.tan(low)


def _central_mass(angle: float, degrees: int) -> float:
    # With t = sqrt(degrees) * tan(angle) the density is cos(angle) ** (degrees - 1), and
    # integrating by parts lowers that power by two at a time.
    sine, cosine = math.sin(angle), math.cos(angle)
    odd = degrees % 2
    mass = 2 * angle / math.pi if odd else 0.0
    term = 2 * sine * cosine / math.pi if odd else sine
    for power in range(odd + 1, degrees, 2):
        mass += term
        term *= cosine**2 * power / (power + 1)
    return mass
