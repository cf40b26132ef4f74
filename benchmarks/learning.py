"""The learning marks: the median over 3 seeds of the mean return on 100 fresh episodes.

    python benchmarks/learning.py [NAME ...]     # resumable; start one per core

Results are appended to results/learning.jsonl: delete it to measure changed code.
The exit status is 1 if a mark is missed.
"""

import argparse
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from records import RESULTS, pending, read_results, save_result
from scoring import score_best

from rlkit.recipes import DQNConfig, PPOConfig, RecipeConfig, REDQConfig, build_trainer

SEEDS = (0, 1, 2)
MARKS: dict[str, tuple[RecipeConfig, float]] = {
    "dqn-cartpole": (DQNConfig(env="CartPole-v1", frames=100_000), 475),
    "ppo-cartpole": (PPOConfig(env="CartPole-v1", frames=100_000), 475),
    "ppo-lunarlander": (PPOConfig(env="LunarLander-v3", frames=1_000_000), 200),
    "redq-pendulum": (REDQConfig(env="Pendulum-v1", frames=6_000), -200),
    "redq-swingup": (
        # 100,000 simulator steps.
        REDQConfig(
            env="dm_control/cartpole-swingup",
            frame_skip=8,
            frames=12_500,
            updates_per_frame=4,
            actor_every=2,
        ),
        750,
    ),
    "ppo-lunarlander-population": (
        PPOConfig(env="LunarLander-v3", frames=3_000_000, population=8, default_members=0),
        200,
    ),
}


def run(name: str, seed: int) -> dict[str, Any]:
    trainer = build_trainer(replace(MARKS[name][0], seed=seed))
    start = time.process_time()
    trainer.train()
    seconds = round(time.process_time() - start, 1)
    return {"return": round(score_best(trainer), 1), "cpu_seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MARKS))
    parser.add_argument("--results", type=Path, default=RESULTS / "learning.jsonl")
    args = parser.parse_args()
    if unknown := set(args.names) - set(MARKS):
        parser.error(f"no such mark: {', '.join(unknown)}")
    names = args.names or list(MARKS)
    for job in pending(args.results, [{"name": n, "seed": s} for n in names for s in SEEDS]):
        save_result(args.results, job | run(**job))
    missed = False
    for name in names:
        returns = [each["return"] for each in read_results(args.results) if each["name"] == name]
        if len(returns) == len(SEEDS):
            median, mark = statistics.median(returns), MARKS[name][1]
            missed |= median < mark
            print(f"{name}: {median} of {returns}; mark {mark}")
    sys.exit(missed)


if __name__ == "__main__":
    main()
