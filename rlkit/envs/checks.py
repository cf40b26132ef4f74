"""Checking what envs return, and converting it to arrays."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from rlkit.envs.calls import ContractError, described, old_api_hint
from rlkit.envs.info import Info
from rlkit.envs.masks import flat_mask
from rlkit.envs.observations import ACTION_MASK, Field
from rlkit.envs.sources import Layouts
from rlkit.envs.spaces import Path, categories, misfit, name_of, pick
from rlkit.errors import EnvError


def all_finite(array: np.ndarray) -> bool:
    # On a few values, counting takes a third of the time of `all`.
    return bool(np.count_nonzero(np.isfinite(array)) == array.size)


class Step(NamedTuple):
    """The result of one action per slot. At an episode's end, `observation` is its final one."""

    observation: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray | None = None
    """False for a slot that only reset on this step, which is no transition. None if all are."""
    info: dict[int, Info] | None = None
    """By slot, the numbers in the last `info` of each episode that has ended, if it had any."""


class Checks:
    """Turns what copies of an env return into arrays, or into an error that says what is wrong."""

    def __init__(self, name: str, layouts: Layouts) -> None:
        self.name = name
        self.steps = 0
        self.observations, self.actions = layouts
        self._ranges = {field.name: categories(field.space) for field in self.observations.fields}
        self._plain = self.observations.fields[0] if self.observations.is_plain else None

    def failure(self, problem: str, slot: int | None = None) -> EnvError:
        which = "" if slot is None else f" (copy {slot})"
        return EnvError(f"Env {self.name}{which} failed at step {self.steps}: {problem}")

    def raised(self, call: str, error: BaseException, slot: int | None = None) -> EnvError:
        if isinstance(error, ContractError):
            return self.failure(str(error))
        problem = f"{call}() raised {described(error)}"
        if old := old_api_hint(call, error):
            problem = f"{problem}. Note that {old}"
        return self.failure(problem, slot)

    def laid_out(self, values: Any, slots: Sequence[int] | None = None) -> np.ndarray:
        """Check one raw observation per env slot, and lay them out in a new array."""
        if self._plain is not None:
            return self._field(self._plain, "observation", values, slots)
        layout = self.observations
        records = np.empty(len(values), layout.dtype)
        if layout.mask_size:
            if layout.holds_mask:
                masks = self._picked(values, (ACTION_MASK,), slots)
            else:
                values, masks = map(list, zip(*values, strict=True))
            try:
                masks = [flat_mask(mask, self.actions.space) for mask in masks]
            except ValueError as error:
                raise self.failure(f"its action mask does not fit: {error}") from None
            shape = (layout.mask_size,)
            records[ACTION_MASK] = self.checked("action mask", masks, shape, np.bool_, slots)
        for index, field in enumerate(layout.fields):
            what = f"observation field {field.name!r}" if field.path else "observation"
            own = self._picked(values, field.path, slots)
            records[f"f{index}"] = self._field(field, what, own, slots)
        return records

    def _check_masks(self, observation: np.ndarray, ended: np.ndarray | None = None) -> None:
        """Every choice must have a legal option, except in env slots whose episode has `ended`."""
        if self.observations.mask_size:
            starts = np.cumsum([0, *self.actions.choices[:-1]])
            possible = np.logical_or.reduceat(observation[ACTION_MASK], starts, 1).all(1)
            possible = possible if ended is None else possible | ended
            if not possible.all():
                problem = "its action mask allows nothing, but the episode has not ended"
                raise self.failure(problem, int(possible.argmin()))

    def _picked(self, values: Any, path: Path, slots: Sequence[int] | None) -> list[Any]:
        picked = []
        for slot, value in zip(slots or range(len(values)), values, strict=True):
            try:
                picked.append(pick(value, path))
            except (LookupError, TypeError):
                problem = f"its observation has no field {name_of(path)!r}"
                raise self.failure(problem, slot) from None
        return picked

    def _field(
        self, field: Field, what: str, values: Any, slots: Sequence[int] | None
    ) -> np.ndarray:
        if (counted := self._ranges[field.name]) is None:
            if (dtype := field.dtype) is np.uint8:
                return self._bytes(field, what, values, slots)
            return self.checked(what, values, field.shape, dtype, slots)
        array = self.checked(what, values, field.shape, np.float64, slots)
        index = array.reshape(len(array), -1) - counted[0]
        outside = ((index < 0) | (index >= counted[1]) | (index % 1 != 0)).any(1)
        for row in outside.nonzero()[0].tolist():
            problem = f"its {what}, {values[row]}, is outside its space"
            raise self.failure(problem, slots[row] if slots else row)
        return array.astype(np.int64)

    def _bytes(
        self, field: Field, what: str, values: Any, slots: Sequence[int] | None
    ) -> np.ndarray:
        """A field that is stored as uint8. Values of another type must survive the cast."""
        with suppress(TypeError, ValueError):
            array = np.array(values)
            is_same = array.dtype == field.space.dtype and array.shape[1:] == field.shape
            if is_same and (array.dtype != np.int8 or array.min(initial=0) >= 0):
                return array.astype(np.uint8, copy=False)
        array = self.checked(what, values, field.shape, np.float64, slots)
        if misfit(array, field.space):
            for slot, row in zip(slots or range(len(array)), array, strict=True):
                if problem := misfit(row, field.space):
                    raise self.failure(f"its {what} {problem}", slot)
        return array.astype(np.uint8)

    def _result(self, observation: Any, reward: Any, terminated: Any, truncated: Any) -> Step:
        return Step(
            self.laid_out(observation),
            self.checked("reward", reward, (), np.float64),
            self.checked("terminated", terminated, (), np.bool_),
            self.checked("truncated", truncated, (), np.bool_),
        )

    def checked(
        self,
        field: str,
        values: Any,
        shape: tuple[int, ...],
        dtype: type[np.generic],
        slots: Sequence[int] | None = None,
    ) -> np.ndarray:
        """`values` as a new array with one finite entry of `shape` per env slot."""
        try:
            array = np.array(values, dtype)
            if array.shape[1:] == shape and (dtype is np.bool_ or all_finite(array)):
                return array
        except (TypeError, ValueError, OverflowError):
            pass
        rows = []
        for slot, value in zip(slots or range(len(values)), values, strict=True):
            try:
                row = np.array(value, dtype)
            except (TypeError, ValueError):
                raise self.failure(f"its {field} is not numeric: {value!r:.80}", slot) from None
            except OverflowError:
                raise self.failure(f"its {field} is out of range: {value!r:.80}", slot) from None
            if row.shape != shape and not (shape == () and row.size == 1):
                raise self.failure(f"its {field} has shape {row.shape}, not {shape}", slot)
            if not np.isfinite(row).all():
                raise self.failure(f"its {field} is NaN or infinite: {value!r:.80}", slot)
            rows.append(row.reshape(shape))
        return np.stack(rows)
