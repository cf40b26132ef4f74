"""Frames per second on a reference workload: one thread, fp32, after a warm-up.

    python benchmarks/speed.py dqn --population 8
    python benchmarks/speed.py dqn --compare --sbx-python VENV/bin/python

The last line on stdout is JSON. `--compare` runs rlkit and the peers in turn, each in a process of
its own and all on one core, and prints medians and ratios. SBX and AgileRL need their own venvs.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from subprocess import PIPE
from typing import Any

import gymnasium as gym
import torch
from peers import PEERS
from workloads import FRAMES, SETTINGS, WARM_UP


def build_workload(
    workload: str, population: int, frames: int | None = None, **changes: Any
) -> tuple[Any, int, int]:
    """The recipe's trainer, the frames of its warm-up, and those to time."""
    from rlkit.recipes import RECIPES, build_trainer

    settings = SETTINGS[workload] | changes
    # These count all the frames in the shared buffer, and a workload's count one member's.
    if "updates_per_frame" in settings:
        settings["init_random_frames"] *= population
        settings["updates_per_frame"] /= population
    warm_up, timed = WARM_UP[workload] * population, (frames or FRAMES[workload]) * population
    # All members stay to the end, so that the work per frame is that of the full population.
    settings |= {"population": population, "final_population": population}
    # At least the recipe's usual budget, which sets how often it logs and evolves.
    recipe = RECIPES[workload.removesuffix("-small")]
    budget = max(recipe.frames, 2 * (warm_up + timed))
    return build_trainer(recipe(frames=budget, **settings)), warm_up, timed


def time_rlkit(
    workload: str,
    population: int,
    frames: int | None = None,
    specs: Any = (),
    each_batch: Any = None,
    **changes: Any,
) -> float:
    """The recipe's trainer with its usual hooks, timed from the warm-up's end to the run's."""
    from torchrl.record.loggers import CSVLogger

    from rlkit.runs.history import History
    from rlkit.trainers import Log, ProgressBar

    trainer, warm_up, timed = build_workload(workload, population, frames, **changes)
    for member, spec in zip(trainer.population, specs, strict=False):
        member.set("network", spec)
    marks: list[tuple[float, int]] = []

    def watch() -> None:
        if trainer.collected_frames >= warm_up:
            marks.append((time.perf_counter(), trainer.collected_frames))
            if trainer.collected_frames - marks[0][1] >= timed:
                trainer.request_stop()

    with tempfile.TemporaryDirectory() as directory:
        for hook in Log(CSVLogger("speed", directory)), ProgressBar(), History():
            hook.register(trainer)
        for op in filter(None, [watch, each_batch]):
            trainer.register_op("post_batch", op)
        trainer.train()
    trainer.close()
    (start, first), (end, last) = marks[0], marks[-1]
    return (last - first) / (end - start)


def time_peer(peer: str, workload: str, frames: int | None) -> float:
    run = PEERS[peer][0](workload)
    run(WARM_UP[workload])
    frames = frames or FRAMES[workload]
    start = time.perf_counter()
    run(frames)
    return frames / (time.perf_counter() - start)


def env_seconds(workload: str) -> float:
    """The time of the env's own `step`, with random actions and nothing else to do."""
    env, steps, total = gym.make(SETTINGS[workload]["env"]).unwrapped, 2_000, 0.0
    env.reset(seed=0)
    env.action_space.seed(0)
    for action in [env.action_space.sample() for _ in range(steps)]:
        start = time.perf_counter()
        ended = env.step(action)[2]
        total += time.perf_counter() - start
        if ended:
            env.reset()
    return total / steps


def measure(args: argparse.Namespace) -> dict[str, Any]:
    if args.peer:
        rate = time_peer(args.peer, args.workload, args.frames)
        return {"peer": args.peer, "frames_per_second": round(rate, 2)}
    changes = {"vectorize": args.vectorize, "device": args.device, "fused": not args.eager}
    rate = time_rlkit(args.workload, args.population, args.frames, **changes)
    result = {"population": args.population, "frames_per_second": round(rate, 2)}
    if not args.vectorize:
        result["env_share"] = round(rate * env_seconds(args.workload), 3)
    return result


def entrants_of(args: argparse.Namespace) -> dict[str, list[str]]:
    """Each one's Python, and its flags."""
    sizes = (1,) if args.workload == "redq" else (1, 8)
    entrants = {f"rlkit x{size}": [sys.executable, "--population", str(size)] for size in sizes}
    if args.vectorize:
        entrants["rlkit x8, native vector env"] = [*entrants["rlkit x8"], "--vectorize"]
    if args.eager:
        entrants["rlkit x1, eager"] = [*entrants["rlkit x1"], "--eager"]
    pythons = {"agilerl": args.agilerl_python, "sbx": args.sbx_python}
    for peer in args.peers:
        if (python := pythons.get(peer, sys.executable)) and args.workload in PEERS[peer][1]:
            entrants[peer] = [python, "--peer", peer]
    return entrants


def compare(args: argparse.Namespace) -> dict[str, Any]:
    if hasattr(os, "sched_setaffinity"):  # JAX takes every core that it sees.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    runs: dict[str, list[dict[str, Any]]] = {}
    with ExitStack() as stack:
        processes = {}
        for _ in range(args.repeats):
            for name, (python, *flags) in entrants_of(args).items():
                if name not in processes:
                    command = [python, __file__, args.workload, "--serve", *flags]
                    process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True)
                    processes[name] = stack.enter_context(process)
                print(file=processes[name].stdin, flush=True)
                if not (line := processes[name].stdout.readline()):
                    sys.exit(f"{name} failed.")
                runs.setdefault(name, []).append(json.loads(line))
    rates = {name: [run["frames_per_second"] for run in own] for name, own in runs.items()}
    medians = {name: statistics.median(own) for name, own in rates.items()}
    shares = {
        name: statistics.median(run["env_share"] for run in own)
        for name, own in runs.items()
        if "env_share" in own[0]
    }
    fastest = max((rate for name, rate in medians.items() if name in PEERS), default=float("nan"))
    for name, rate in medians.items():
        share = f", {shares[name]:.0%} in the env's step" if name in shares else ""
        print(f"{name:30} {rate:>10,.1f} frames/s {rate / fastest:6.2f}x the fastest peer{share}")
    return {"frames_per_second": medians, "runs": rates, "env_share": shares}


def serve(args: argparse.Namespace) -> None:
    """Make a fresh run for each line on stdin, so that imports are paid for only once."""
    for _ in sys.stdin:
        with redirect_stdout(sys.stderr):
            result = measure(args)
        print(json.dumps(result), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workload", choices=FRAMES)
    parser.add_argument("--population", type=int, default=1)
    parser.add_argument("--frames", type=int, help="timed frames per member")
    parser.add_argument("--vectorize", action="store_true", help="use the native vector env")
    parser.add_argument("--eager", action="store_true", help="use no compiled kernels")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peer", choices=PEERS, help="time this peer in place of rlkit")
    parser.add_argument("--compare", action="store_true")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--agilerl-python")
    parser.add_argument("--sbx-python")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--save", type=Path, help="also write the result to this file")
    args = parser.parse_args()
    if args.peer and args.workload not in PEERS[args.peer][1]:
        parser.error(f"{args.peer} has no {args.workload} workload")
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if args.serve:
        serve(args)
        return
    result = compare(args) if args.compare else measure(args)
    line = json.dumps({"workload": args.workload, **result})
    if args.save:
        args.save.write_text(line + "\n")
    print(line)


if __name__ == "__main__":
    main()
