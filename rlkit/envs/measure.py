"""What a run goes by when it compares policies: the return, or a number in `info`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlkit.envs.info import InfoTable, checked_totals, is_total
from rlkit.errors import UsageError


@dataclass(frozen=True)
class Measure:
    """A *score* is the measure's value times `sign`, so that a higher one is always better.

    Attributes:
        key: A name in an episode's `Info`; "" for the return.
        sign: -1 if it is minimised.
    """

    key: str = ""
    sign: int = 1

    @classmethod
    def of(cls, maximize: str | None, minimize: str | None) -> "Measure":
        for name, key in ("maximize", maximize), ("minimize", minimize):
            if not isinstance(key, str | None):
                raise UsageError(f"{name} must name a key of the env's info, not {key!r:.80}.")
        if maximize and minimize:
            raise UsageError(
                "Set maximize or minimize, not both. To weigh two numbers, have the env put their "
                "combination in its info."
            )
        return cls(minimize, -1) if minimize else cls(maximize or "")

    @property
    def name(self) -> str:
        return self.key or "return"

    def with_totals(self, names: Any) -> tuple[str, ...]:
        """The sums and means that an env must keep: `names`, and the measure if it is one."""
        return checked_totals([*checked_totals(names), *[self.key] * is_total(self.key)])

    def score(self, total: float, info: Mapping[str, float]) -> float:
        """Of an episode with the return `total`; NaN if it lacks the key."""
        return self.sign * info.get(self.key, np.nan) if self.key else total

    def scores(self, returns: np.ndarray, info: InfoTable) -> np.ndarray:
        if not self.key:
            return returns
        return self.sign * info.get(self.key, np.full(returns.shape, np.nan))

    def value(self, score: float) -> float:
        """A score in the measure's own terms, for people to read."""
        return self.sign * score + 0.0  # Adding turns -0.0 into 0.0.


RETURN = Measure()


def measure_of(holder: Any) -> Measure:
    """That of a collector's or a policy's env. A collector of the user's own may have no env."""
    return getattr(getattr(holder, "env", None), "measure", RETURN)
