"""A run's best policy, as one file that needs neither the trainer nor the env."""

import json
import math
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from rlkit.envs.spaces import observation_dtype
from rlkit.errors import RunError, UsageError
from rlkit.modules.plain import PlainPolicy
from rlkit.runs.files import check_version, staged
from rlkit.runs.manifest import read_manifest
from rlkit.runs.tensor_file import pieces, read_tensors, write_tensors
from rlkit.trainers import Trainer

VERSION = 1
POLICY = "policy.safetensors"


class SavedPolicy:
    """A trained agent, on the CPU.

    Attributes:
        module: The same from tensors to tensors, with any leading batch dimensions.
        member: The id of the member that it was.
        score: That member's score; None if it had none yet.
        frames: What the run had spent by then.
    """

    def __init__(self, module: PlainPolicy, member: int, score: float | None, frames: int) -> None:
        self.module, self.member, self.score, self.frames = module, member, score, frames
        self.observation_space, self.action_space = module.observation_space, module.action_space

    def reset(self) -> None:
        """Start an episode. A policy without memory has nothing to forget."""

    @torch.no_grad()
    def act(self, observation: Any) -> Any:
        """The deterministic action for one raw observation, as `env.step` takes it."""
        action = self.module(torch.from_numpy(self._checked(observation)))
        space = self.action_space
        if not isinstance(space, Box):
            return int(action)
        # Again in the space's own precision, whose bounds float32 may overstep.
        return np.asarray(action.numpy().astype(space.dtype).clip(space.low, space.high))

    def _checked(self, observation: Any) -> np.ndarray:
        space = self.observation_space
        try:
            array = np.array(observation, observation_dtype(space))
        except (TypeError, ValueError, OverflowError):
            raise UsageError(
                f"act() takes one observation from {space}, not {observation!r:.80}. Note that "
                "env.reset() returns (observation, info)."
            ) from None
        if array.shape != space.shape:
            raise UsageError(
                f"act() takes one observation of shape {space.shape}, not {array.shape}. For a "
                "batch, call .module on a tensor."
            )
        if not np.isfinite(array).all():
            raise UsageError(f"The observation is NaN or infinite: {observation!r:.80}.")
        if not isinstance(space, Box) and not space.contains(array):
            raise UsageError(f"The observation {observation!r:.80} is not in {space}.")
        return array


def write_policy(directory: Path, trainer: Trainer) -> None:
    best = trainer.population.best()
    try:
        module = best.module()
    except NotImplementedError:
        module = None
    plain = module if type(module) is PlainPolicy else None
    tensors = {} if plain is None else plain.state_dict()
    about = json.dumps(
        {
            "module": None if plain is None else plain.describe(),
            "member": best.id,
            "score": best.score if math.isfinite(best.score) else None,
            "frames": trainer.collected_frames,
        }
    )
    metadata = {"version": str(VERSION), "policy": about, "crc32": _checksum(about, tensors)}
    with staged(directory / POLICY) as draft:
        write_tensors(draft, tensors, metadata)


def load_policy(directory: str | os.PathLike[str]) -> SavedPolicy:
    """The best policy of the run in `directory`, as of its latest checkpoint or its end."""
    path = Path(directory).expanduser() / POLICY
    if not path.exists():
        read_manifest(directory)
        raise UsageError(f"The run in {path.parent} has no {POLICY} yet. Resume it first.")
    try:
        tensors, metadata = read_tensors(path)
        check_version(path, int(metadata["version"]), VERSION)
        if metadata["crc32"] != _checksum(metadata["policy"], tensors):
            raise ValueError("it does not match its checksum")
    except UsageError:
        raise
    except (OSError, KeyError, ValueError) as error:
        raise RunError(
            f"{path} is damaged or unreadable: {error}. Delete it and resume the run, which "
            "writes it again from the latest checkpoint."
        ) from error
    about = json.loads(metadata["policy"])
    if about["module"] is None:
        raise UsageError(
            f"The policy in {path.parent} is a module of your own, which only your code can "
            "build. Wire the trainer as you did for the run, call "
            "rlkit.runs.load_checkpoint(directory, trainer), and take "
            "trainer.population.best().module()."
        )
    module = PlainPolicy.from_description(about["module"])
    module.load_state_dict(tensors)
    return SavedPolicy(module.eval(), about["member"], about["score"], about["frames"])


def _checksum(about: str, tensors: Mapping[str, Tensor]) -> str:
    checksum = zlib.crc32(about.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(name.encode(), checksum)
        for piece in pieces(tensors[name]):
            checksum = zlib.crc32(piece, checksum)
    return str(checksum)
