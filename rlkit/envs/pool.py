"""Many copies of an environment stepped as one, with every result checked."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete

from rlkit.envs.spaces import observation_dtype
from rlkit.errors import EnvError

SEED_LIMIT = 2**31


def all_finite(array: np.ndarray) -> bool:
    # On a few values, counting takes a third of the time of `all`.
    return bool(np.count_nonzero(np.isfinite(array)) == array.size)


class Step(NamedTuple):
    """The result of one action per lane. At an episode's end, `observation` is its final one."""

    observation: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray | None = None
    """False for a lane that only reset on this step, which is no transition. None if all are."""


class Pool(ABC):
    """Lanes of one environment, each of which resets itself when its episode ends.

    Attributes:
        observation: What each lane should act on next.
        steps: Steps taken by each lane since `reset`.
    """

    observation: np.ndarray

    def __init__(self, name: str, observation_space: Space[Any], size: int) -> None:
        self.name = name
        self.size = size
        self.steps = 0
        self._shape = observation_space.shape or ()
        self._dtype = observation_dtype(observation_space)
        self._states = None
        if isinstance(observation_space, Discrete):
            first = int(observation_space.start)
            self._states = range(first, first + int(observation_space.n))

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> None:
        """Start an episode in every lane. A lane's seed decides all its episodes from here on."""

    @abstractmethod
    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Step:
        """Step each lane. Lanes that are not `live` may be skipped: ignore their results."""

    @abstractmethod
    def keep(self, lanes: Sequence[int]) -> bool:
        """Drop all other lanes. Returns whether the open episodes go on; if not, call `reset`."""

    @abstractmethod
    def close(self) -> None: ...

    def state_dict(self) -> dict[str, Any]:
        return {}

    def restore(self, state: dict[str, Any]) -> np.ndarray:
        """Return to the saved open episodes. Says per lane whether that worked."""
        return np.zeros(self.size, bool)

    def _failure(self, problem: str, lane: int | None = None) -> EnvError:
        which = "" if lane is None else f" (copy {lane})"
        return EnvError(f"Env {self.name}{which} failed at step {self.steps}: {problem}")

    def _raised(self, call: str, error: Exception, lane: int | None = None) -> EnvError:
        return self._failure(f"{call}() raised {type(error).__name__}: {error}", lane)

    def _observations(self, values: Any, lanes: Sequence[int] | None = None) -> np.ndarray:
        if self._states is not None:
            for lane, value in zip(lanes or range(len(values)), values, strict=True):
                if np.size(value) == 1 and np.asarray(value).item() not in self._states:
                    raise self._failure(f"its observation, {value}, is outside its space", lane)
        return self._checked("observation", values, self._shape, self._dtype, lanes)

    def _result(self, observation: Any, reward: Any, terminated: Any, truncated: Any) -> Step:
        return Step(
            self._observations(observation),
            self._checked("reward", reward, (), np.float64),
            self._checked("terminated", terminated, (), np.bool_),
            self._checked("truncated", truncated, (), np.bool_),
        )

    def _checked(
        self,
        field: str,
        values: Any,
        shape: tuple[int, ...],
        dtype: type[np.generic],
        lanes: Sequence[int] | None = None,
    ) -> np.ndarray:
        """`values` as a new array with one finite entry of `shape` per lane."""
        try:
            array = np.array(values, dtype)
            if array.shape[1:] == shape and (dtype is np.bool_ or all_finite(array)):
                return array
        except (TypeError, ValueError):
            pass
        rows = []
        for lane, value in zip(lanes or range(len(values)), values, strict=True):
            try:
                row = np.array(value, dtype)
            except (TypeError, ValueError):
                raise self._failure(f"its {field} is not numeric: {value!r:.80}", lane) from None
            if row.shape != shape and not (shape == () and row.size == 1):
                raise self._failure(f"its {field} has shape {row.shape}, not {shape}", lane)
            if not np.isfinite(row).all():
                raise self._failure(f"its {field} is NaN or infinite: {value!r:.80}", lane)
            rows.append(row.reshape(shape))
        return np.stack(rows)
