"""Small runs, and ways to break them off and compare them."""

from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from rlkit.launch import running
from rlkit.population import Choice, Integer, LogUniform
from rlkit.recipes import RECIPES

SHORT = {
    "frames": 640,
    "population": 4,
    "final_population": 2,
    "generations": 8,
    "depth": Integer(1, 2, default=1),
    "width": Integer(4, 12, default=8),
    "activation": Choice("relu", "tanh", default="relu"),
    "lr": LogUniform(1e-3, 1e-2, default=3e-3),
    "envs_per_member": 2,
    "frames_per_batch": 8,
    "batch_size": 8,
    "checkpoint_every": 160,
    "keep_checkpoints": 2,
    "selection": "truncation",
    "logger": "none",
}
REPLAY = {"init_random_frames": 32, "buffer_size": 200, "updates_per_frame": 0.25}
OWN = {
    "dqn": {"env": "probe_envs:ProbeDrifting-v0", **REPLAY},
    "ppo": {"env": "probe_envs:ProbeDriftingBox-v0", "num_epochs": 2},
    "sac": {"env": "probe_envs:ProbeDriftingBox-v0", **REPLAY},
    "redq": {"env": "probe_envs:ProbeDriftingBox-v0", "critics": 3, "actor_every": 3, **REPLAY},
}


class Crash(BaseException):
    """Ends a run as a kill does: nothing more is saved."""


def short(recipe="dqn", **settings):
    return RECIPES[recipe](**{**SHORT, **OWN[recipe], **settings})


def train(config, directory):
    trainer = running.train(config, directory, progress=False)
    trainer.close()
    return trainer


def resume(directory, **options):
    trainer = running.resume(directory, progress=False, **options)
    trainer.close()
    return trainer


def once_at(trainer, frames, action, stage="post_steps"):
    def op(*_):
        if trainer.collected_frames >= frames:
            handle.remove()
            action(trainer)

    handle = trainer.register_op(stage, op)


@contextmanager
def at_frame(frames, action, stage="post_steps"):
    """Recipes that are run in here call `action(trainer)` once they have spent `frames`."""
    build = running.build_as_given

    def build_with_op(config):
        trainer = build(config)
        once_at(trainer, frames, action, stage)
        return trainer

    with patch.object(running, "build_as_given", build_with_op):
        yield


def stop(trainer):
    trainer.request_stop()


def crash(trainer):
    raise Crash


def checkpoints(directory):
    return sorted(Path(directory).glob("checkpoints/*"))


def saved_frames(directory):
    return [int(path.name.split("-")[1]) for path in checkpoints(directory)]


def files(directory):
    paths = (path for path in Path(directory).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def outcome(directory):
    """A run's files, with only the last checkpoint and without that one's number."""
    results = {k: v for k, v in files(directory).items() if not k.startswith("checkpoints/")}
    return results | files(checkpoints(directory)[-1])


def assert_same_outcome(one, other):
    one, other = outcome(one), outcome(other)
    assert [name for name in one.keys() | other.keys() if one.get(name) != other.get(name)] == []


def assert_same_state(one, other, path=""):
    assert type(one) is type(other), path
    if isinstance(one, dict):
        assert one.keys() == other.keys(), path
        for key in one:
            assert_same_state(one[key], other[key], f"{path}/{key}")
    elif isinstance(one, list | tuple):
        assert len(one) == len(other), path
        for index, pair in enumerate(zip(one, other, strict=True)):
            assert_same_state(*pair, f"{path}/{index}")
    elif isinstance(one, np.ndarray):
        np.testing.assert_array_equal(one, other, path, strict=True)
    elif isinstance(one, torch.Tensor):
        torch.testing.assert_close(one, other, rtol=0, atol=0, equal_nan=True, msg=path)
    else:
        assert repr(one) == repr(other), path
