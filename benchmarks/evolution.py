"""Evolution against the other ways of spending the same frames.

    python benchmarks/evolution.py run       # resumable; start one per core
    python benchmarks/evolution.py table

Results are appended to results/evolution.jsonl: delete it to measure changed code. Develop on the
other half of the tasks, with `--half design --first-seed 100 --results OTHER_FILE`.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from evolution_arms import ARMS, applies
from evolution_tables import print_tables
from evolution_tasks import DESIGN, HELD_OUT, TASKS
from records import RESULTS, pending, read_results, save_result

HALVES = {"held-out": HELD_OUT, "design": DESIGN}
# These only set a task's scale, so one seed will do.
SCALE_ARMS = ("random-play", "long")


def run(task: str, arm: str, seed: int) -> dict[str, Any]:
    return ARMS[arm](replace(TASKS[task], seed=seed))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=["run", "table"])
    parser.add_argument("--half", choices=HALVES, default="held-out")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, help="in place of a half")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--results", type=Path, default=RESULTS / "evolution.jsonl")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.repeats)
    tasks = args.tasks or list(HALVES[args.half])
    if args.command == "run":
        jobs = [
            {"task": task, "arm": arm, "seed": seed}
            for seed in seeds
            for task in tasks
            for arm in args.arms
            if applies(arm, task) and (seed == seeds[0] or arm not in SCALE_ARMS)
        ]
        for job in pending(args.results, jobs):
            save_result(args.results, job | run(**job))
    results = read_results(args.results)
    print_tables([each for each in results if each["seed"] in seeds and each["task"] in tasks])


if __name__ == "__main__":
    main()
