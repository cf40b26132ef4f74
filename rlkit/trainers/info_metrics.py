"""The numbers in `info` as metrics: which of them are logged, and under what names."""

import re
from collections.abc import Iterable
from typing import Any

from rlkit.envs.info import InfoTable, is_total
from rlkit.envs.measure import measure_of

# The CSV logger makes a file for each, and an env may put an order's id in a key.
MOST_KEYS = 32


class InfoKeys:
    """Chooses the keys to record: the measure, the totals, and the first `most` others seen."""

    def __init__(self, collector: Any, most: int = MOST_KEYS, known: Iterable[str] = ()) -> None:
        self._collector, self._most, self._known = collector, most, set(known)

    def chosen(self, table: InfoTable) -> InfoTable:
        measure = measure_of(self._collector)
        for key in table:
            if key == measure.key or is_total(key) or len(self._known) < self._most:
                self._known.add(key)
        return {key: values for key, values in table.items() if key in self._known}


def recent_info(collector: Any) -> InfoTable:
    """Each member's means over its latest training episodes, if the collector records them."""
    return getattr(collector.episodes, "recent_info", dict)()


def metric_name(prefix: str, key: str) -> str:
    """A logger makes a path of it, so the env's key is kept to one short, plain part."""
    plain = re.sub(r"[^\w.-]|^\.", "_", key).encode()[:120].decode(errors="ignore")
    return f"{prefix}/{plain or '_'}"
