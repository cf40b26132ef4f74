"""An evaluator's episodes, scored by the run's measure."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlkit.envs.info import InfoTable
from rlkit.envs.measure import measure_of


def info_of(evaluator: Any) -> InfoTable:
    """An evaluator of the user's own may record none."""
    return getattr(evaluator, "info", {})


def scores_of(collector: Any, evaluator: Any, returns: np.ndarray) -> np.ndarray:
    """The `[member, episode]` scores of the call that gave `returns`; NaN where there is none."""
    return measure_of(collector).scores(returns, info_of(evaluator))


def samples_of(
    collector: Any, evaluator: Any, returns: np.ndarray, rows: Sequence[int] | None = None
) -> list[list[float]]:
    """Per member, its scores on the episodes that all in `rows` have finished; none for others."""
    rows = range(len(returns)) if rows is None else rows
    scores = scores_of(collector, evaluator, returns)[:, ~np.isnan(returns[list(rows)]).any(0)]
    return [own[~np.isnan(own)].tolist() if row in rows else [] for row, own in enumerate(scores)]


def known_mean(scores: np.ndarray) -> float:
    """The mean of those that are not NaN; NaN if all are."""
    known = scores[~np.isnan(scores)]
    return float(known.mean()) if known.size else np.nan
