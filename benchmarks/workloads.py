"""The reference workloads, as rlkit recipes. `peers.py` does the same work in other libraries."""

from collections.abc import Callable
from typing import Any

Run = Callable[[int], None]
"""Trains on for that many more frames."""

FRAMES = {"dqn": 24_576, "ppo": 40_960, "sac": 192, "sac-small": 1_024, "redq": 4}
WARM_UP = {"dqn": 2_048, "ppo": 2_048, "sac": 280, "sac-small": 384, "redq": 258}
"""Per member. Off-policy learning starts within the warm-up."""

SMALL = {"width": 64, "batch_size": 128}

# Every member does the whole of one agent's work, on envs of its own.
_WHOLE_BATCHES = {"split_batch": False, "n_steps": 1}
_DISCRETE = {
    "env": "CartPole-v1",
    "envs_per_member": 8,
    "normalize_observations": False,
    "depth": 2,
    "width": 64,
}
_CONTINUOUS = {
    "env": "Hopper-v5",
    "envs_per_member": 1,
    "depth": 2,
    "width": 256,
    "activation": "relu",
    "batch_size": 256,
    "init_random_frames": 256,
    **_WHOLE_BATCHES,
}
SETTINGS: dict[str, dict[str, Any]] = {
    "dqn": _DISCRETE
    | {
        "activation": "relu",
        "batch_size": 64,
        "updates_per_frame": 1 / 8,
        "init_random_frames": 512,
        **_WHOLE_BATCHES,
    },
    "ppo": _DISCRETE
    | {
        "activation": "tanh",
        "frames_per_batch": 1024,
        "num_epochs": 4,
        "batch_size": 256,
        "shared_rollouts": False,
    },
    "sac": _CONTINUOUS | {"updates_per_frame": 1, "critics": 2},
    "sac-small": _CONTINUOUS | {"updates_per_frame": 1, "critics": 2, **SMALL},
    # The actor learns at every update, as TorchRL's does. By default, it does once a step.
    "redq": _CONTINUOUS | {"updates_per_frame": 20, "critics": 10, "subset": 2, "actor_every": 1},
}
