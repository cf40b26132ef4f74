"""The share of a run that goes to checkpoints, at the default cadence, with a full replay buffer.

Trains DQN for a fixed time and then stops it, which saves once more. Prints one JSON line.
"""

import argparse
import json
import resource
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rlkit.recipes import DQNConfig, build_trainer
from rlkit.runs import Run


class Noise(gym.Env[np.ndarray, int]):
    """Wide observations at almost no cost."""

    def __init__(self, size: int) -> None:
        self.observation_space = gym.spaces.Box(0, 1, (size,))
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        observation = self.np_random.random(self.observation_space.shape, np.float32)
        return observation, float(action), observation[0] < 0.01, False, {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transitions", type=int, default=1_000_000)
    parser.add_argument("--observation-size", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=100)
    parser.add_argument("--directory", help="Where to write; by default the temporary directory")
    args = parser.parse_args()
    torch.set_num_threads(1)
    config = DQNConfig(
        env=lambda: Noise(args.observation_size), frames=10**9, buffer_size=args.transitions
    )
    trainer = build_trainer(config)
    buffer, marks = trainer.modules["replay"], {}

    def fill(batch: Any) -> None:
        """As if the run had been going for long enough."""
        filling.remove()
        while len(buffer) < args.transitions:
            buffer.extend(batch)
        marks.update(start=time.perf_counter(), memory=peak_megabytes())

    def stop_in_time() -> None:
        if time.perf_counter() - marks["start"] > args.seconds:
            trainer.request_stop("time is up")

    filling = trainer.register_op("batch_process", fill)
    trainer.register_op("post_steps", stop_in_time)
    with tempfile.TemporaryDirectory(dir=args.directory) as scratch:
        run = Run(Path(scratch, "run"))
        run.register(trainer)
        trainer.train()
        seconds = time.perf_counter() - marks["start"]
    result = {
        "buffer_megabytes": round(buffer.nbytes / 1e6),
        "run_seconds": round(seconds, 1),
        "full_saves": run.cadence.count - 1,
        "save_seconds": round(run.cadence.seconds, 2),
        "share": round(run.cadence.seconds / seconds, 4),
        "peak_memory_growth_megabytes": round(peak_megabytes() - marks["memory"]),
    }
    print(json.dumps(result))


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6  # Linux counts in KiB.


if __name__ == "__main__":
    main()
