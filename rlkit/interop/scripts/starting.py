"""Starts copies of a script, and fills them with what another copy had learned."""

import inspect
from typing import Any

import torch

from rlkit.envs.pool import SEED_LIMIT
from rlkit.errors import UsageError
from rlkit.interop.building import Settings
from rlkit.interop.scripts import transfer
from rlkit.interop.scripts.objects import check_separate
from rlkit.interop.scripts.running import Copy, Script
from rlkit.population import Row
from rlkit.population.spec import decode_value, encode_value


def read_copy(copy: Copy, *, replay: bool = True) -> Row:
    values = {name: encode_value(value) for name, value in copy.values.items()}
    return {"values": values, **transfer.read(copy.objects, copy.initial, replay=replay)}


def values_of(row: Row) -> dict[str, Any]:
    return {name: decode_value(value) for name, value in row["values"].items()}


class Starter:
    """Calls the script. It tells what the tuned values decide from what is drawn at random."""

    def __init__(self, script: Script, values: Settings, device: torch.device) -> None:
        if not callable(script):
            raise UsageError(
                f"The script must be a function, not a {type(script).__name__}: each member calls "
                "it with its own values."
            )
        try:
            inspect.signature(script).bind(**values)
        except TypeError as error:
            call = ", ".join(f"{name}=..." for name in values)
            raise UsageError(f"The script is called as script({call}): {error}.") from None
        self._script, self._device = script, device
        self._warned: set[str] = set()
        self._random: set[str] = set()

    def _call(self, values: Settings, seed: int) -> Copy:
        return Copy(self._script, values, seed, self._device, self._warned)

    def compare_with_twin(self, copy: Copy, seed: int) -> None:
        """Call the script again with `copy`'s values, and note what comes out differently."""
        twin = self._call(copy.values, seed)
        check_separate(copy.objects, twin.objects)
        self._random = transfer.changed_leaves(copy.initial, twin.initial)
        twin.close()

    def start(self, values: Settings, seed: int, row: Row | None = None) -> Copy:
        """A new copy, which goes on from `row` if there is one."""
        copy = self._call(values, seed)
        try:
            settings = set() if row is None else self._settings(row, copy, seed)
            with copy.turn(seed):
                if row is not None:
                    is_mutated = values_of(row) != copy.values
                    transfer.write(copy.objects, copy.initial, row, settings, is_mutated=is_mutated)
                copy.objects.reseed(seed % SEED_LIMIT)
        except BaseException:
            copy.close()
            raise
        return copy

    def _settings(self, row: Row, copy: Copy, seed: int) -> set[str]:
        """The leaves of the state that the new values have changed."""
        before, old = row["initial"], values_of(row)
        if old == copy.values:
            return set()
        changed = transfer.changed_leaves(before, copy.initial) - self._random
        if before["shapes"] == copy.initial["shapes"]:
            return changed
        # In a script that seeds itself, a random tensor changes too, with the number of draws
        # before it. Floats decide no shapes, so a copy with only those changed tells them apart.
        unsure = changed & transfer.arrays_alike(before, copy.initial)
        if not unsure:
            return changed
        floats = {name: value for name, value in copy.values.items() if isinstance(value, float)}
        trial = self._call(old | floats, seed)
        trial.close()
        return changed - (unsure - transfer.changed_leaves(before, trial.initial))
