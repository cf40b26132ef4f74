"""Reads the replay buffers in a run's latest checkpoint."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlkit.data.rings import Rings
from rlkit.data.storage import Storage
from rlkit.envs.observations import ACTION_MASK
from rlkit.errors import RunError, UsageError
from rlkit.offline.data import Data, Leaves, Steps
from rlkit.runs.checkpoints import Checkpoints
from rlkit.runs.manifest import read_manifest
from rlkit.runs.policy import load_policy
from rlkit.runs.saved import SavedPolicy

log = logging.getLogger(__name__)

STEPS_AT_ONCE = 2048


class SavedBuffer(Data):
    """The steps in a run's shared replay buffer, or in all its members' own buffers."""

    def __init__(self, run: Path) -> None:
        self.name, manifest = str(run), read_manifest(run)
        try:
            policy, (_, state) = load_policy(run), Checkpoints(run).load()
        except RunError as error:
            raise UsageError(str(error)) from error
        self._rings = [ring for ring in _rings_in(state) if ring["size"]]
        if type(policy) is not SavedPolicy:
            raise UsageError(f"The run in {run} is not one agent's in an env, as offline RL needs.")
        if not self._rings:
            raise UsageError(
                f"The latest checkpoint of {run} holds no replay buffer with steps in it. Record "
                f"its policy with `rlkit collect {run}`."
            )
        self._layout, self._actions = policy.module.layout, policy.module.actions.layout
        config = manifest["config"] or {}
        self._reward_scale = config.get("reward_scale", 1.0)
        if config.get("curiosity") and config.get("n_steps", 1) != 1:
            log.warning(
                f"The rewards in {run} include its curiosity bonus, and are learned as they are. "
                f"For the env's own, record its policy with `rlkit collect {run}`."
            )
        self.size = sum(ring["size"] for ring in self._rings)
        self.spaces = policy.observation_space, policy.action_space
        self.env = manifest["env"] or {"images": self._layout.to_json()["images"]}
        self.is_ordered = all("links" in ring for ring in self._rings)

    def has_masks(self) -> bool:
        return bool(self._layout.mask_size)

    def read(self) -> Iterator[Steps]:
        for saved in self._rings:
            rings = Rings(1, saved["size"], Storage(torch.device("cpu")))
            rings.load(0, saved)
            if self.is_ordered:
                groups = _stretches(saved["links"]["after"].tolist())
            else:
                slots = np.arange(saved["size"])
                groups = iter(np.split(slots, slots[STEPS_AT_ONCE::STEPS_AT_ONCE]))
            for slots in groups:
                fields = {path: value.numpy() for path, value in rings.gather(slots).items()}
                yield self._steps(f"the steps from slot {slots[0]}", fields)

    def _steps(self, name: str, fields: dict[tuple[str, ...], np.ndarray]) -> Steps:
        def observed(*at: str) -> Leaves:
            own = self._layout.fields
            return {f.path: fields[*at, "observation", *[f.name] * (len(own) > 1)] for f in own}

        columns = zip(self._actions.parts, self._actions.columns(fields["action",]), strict=True)
        terminated, truncated = (fields["next", key][:, 0] for key in ("terminated", "truncated"))
        is_whole = self.is_ordered and fields["is_init",][0, 0] and (terminated | truncated)[-1]
        return Steps(
            name,
            observed(),
            observed("next"),
            {part.path: column for part, column in columns},
            fields["next", "reward"][:, 0] / self._reward_scale,
            terminated,
            truncated,
            (fields[ACTION_MASK,], fields["next", ACTION_MASK]) if self.has_masks() else None,
            bool(is_whole),
        )


def _rings_in(state: Any) -> Iterator[dict[str, Any]]:
    """Find the buffers in a checkpoint: in the trainer's, the members' or the workers' state."""
    if isinstance(state, dict) and state.keys() >= {"cursor", "size", "entries"}:
        yield state
    elif isinstance(state, dict | list):
        for part in state.values() if isinstance(state, dict) else state:
            yield from _rings_in(part)


def _stretches(after: list[int]) -> Iterator[np.ndarray]:
    """The slots of each run of consecutive steps. A last step's `after` is its own slot."""
    followers = {later for slot, later in enumerate(after) if later != slot}
    for slot in range(len(after)):
        if slot not in followers:
            slots = [slot]
            while (later := after[slots[-1]]) != slots[-1]:
                slots.append(later)
            yield np.array(slots)
