"""What mixed architectures, more members, evolution, replay and long runs cost.

    python benchmarks/scaling.py [CHECK ...]

Each check prints one JSON line. Memory is measured in a fresh process, as resident size.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import torch
from speed import time_rlkit
from workloads import SETTINGS

from rlkit.memory import resident_bytes
from rlkit.modules import MLPSpec
from rlkit.recipes import RECIPES, DQNConfig, build_trainer
from rlkit.runs import Run

ACTIVATIONS = ("relu", "tanh", "elu")


def rate(workload: str, specs: list[MLPSpec]) -> float:
    return time_rlkit(
        workload, len(specs), {"dqn": 1024, "ppo": 4096}[workload], specs, evolve=False
    )


def mixed() -> dict[str, Any]:
    """Eight architectures, as a share of the speed of eight like the largest."""
    result = {}
    for workload in "dqn", "ppo":
        for widest in 64, 256:
            widths = [round(widest - (widest - 32) * i / 7) for i in range(8)]
            specs = [MLPSpec(3 - i % 3, w, ACTIVATIONS[i // 3]) for i, w in enumerate(widths)]
            share = rate(workload, specs) / rate(workload, specs[:1] * 8)
            result[f"{workload}, widths 32 to {widest}"] = round(share, 2)
    return result


def lopsided() -> dict[str, Any]:
    """One 512-wide member among seven 32-wide ones, as a multiple of the speed of a loop."""
    wide, narrow, result = MLPSpec(width=512), MLPSpec(width=32), {}
    for workload in "dqn", "ppo":
        looped = 8 / (1 / rate(workload, [wide]) + 7 / rate(workload, [narrow]))
        result[workload] = round(rate(workload, [wide, *[narrow] * 7]) / looped, 2)
    return result


def _in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn"), _prepare) as pool:
        return pool.submit(function, *arguments).result()


def _time_and_memory(workload: str, members: int) -> dict[str, float]:
    time_rlkit(workload, 1, 1024)  # Imports, and kernels' own buffers.
    before, peaks = resident_bytes(), []
    speed = time_rlkit(workload, members, 2048, each_batch=lambda: peaks.append(resident_bytes()))
    return {
        "seconds_per_1000_frames_each": round(1000 * members / speed, 3),
        "megabytes": round((max(peaks) - before) / 1e6, 1),
    }


def members() -> dict[str, Any]:
    return {
        workload: {
            size: _in_fresh_process(_time_and_memory, workload, size) for size in (1, 8, 32, 80)
        }
        for workload in ("dqn", "ppo")
    }


def evolution() -> dict[str, Any]:
    """The share of a default run of 8 members on CartPole that rating and breeding take."""
    result = {}
    for recipe in "dqn", "ppo":
        trainer = build_trainer(RECIPES[recipe](env="CartPole-v1", frames=40_000, population=8))
        hook, spent = trainer.modules["evolution"], []
        hook.step = _timed(hook.step, spent)
        _timed(trainer.train, spent)()
        result[recipe] = round(sum(spent[:-1]) / spent[-1], 4)
    return result


def _timed(function: Callable[[], None], seconds: list[float]) -> Callable[[], None]:
    def call() -> None:
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)

    return call


def _replay_overhead(recipe: str, env: str) -> float:
    trainer = build_trainer(RECIPES[recipe](env=env, frames=10**6, frames_per_batch=1024))
    buffer, batch = trainer.modules["replay"], trainer.collector.collect()
    needed = [
        "observation",
        "action",
        *(("next", k) for k in ("observation", "reward", "terminated")),
    ]
    raw = sum(batch[key][0, 0, 0].nbytes for key in needed) * buffer.capacity
    before = resident_bytes()
    while len(buffer) < buffer.capacity:
        buffer.extend(batch)
    return round((resident_bytes() - before) / raw, 3)


def replay() -> dict[str, Any]:
    """A million transitions, as a multiple of the bytes that a loss needs of them."""
    cases = {"CartPole-v1": "dqn", "Hopper-v5": "sac"}
    return {env: _in_fresh_process(_replay_overhead, recipe, env) for env, recipe in cases.items()}


def _memory_over_time() -> list[int]:
    settings = SETTINGS["dqn"] | {"updates_per_frame": 1 / 64, "buffer_size": 100_000}
    config = DQNConfig(frames=10**6, population=8, final_population=8, **settings)
    trainer, sizes = build_trainer(config), []
    trainer.register_op("post_batch", lambda: sizes.append(resident_bytes()), every_frames=100_000)
    with tempfile.TemporaryDirectory() as scratch:
        Run(f"{scratch}/run", checkpoint_every=50_000).register(trainer)
        trainer.train()
    return [round(size / 1e6) for size in sizes]


def long_run() -> dict[str, Any]:
    """Memory after each 100,000 frames of a million, evolving and saving, with the buffer full."""
    return {"megabytes": _in_fresh_process(_memory_over_time)}


def startup() -> dict[str, Any]:
    seconds: list[float] = []
    command = [sys.executable, "-m", "rlkit", "--help"]
    for _ in range(5):
        _timed(lambda: subprocess.run(command, check=True, capture_output=True), seconds)()
    return {"help_seconds": round(statistics.median(seconds), 3)}


def _prepare() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)


CHECKS = {f.__name__: f for f in (mixed, lopsided, members, evolution, replay, long_run, startup)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(CHECKS))
    names = parser.parse_args().checks or list(CHECKS)
    if unknown := set(names) - set(CHECKS):
        parser.error(f"no such check: {', '.join(unknown)}")
    _prepare()
    for name in names:
        print(json.dumps({name: CHECKS[name]()}), flush=True)
