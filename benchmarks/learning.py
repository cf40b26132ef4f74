"""The learning marks: the median over 3 seeds, by default of the return on 100 fresh episodes.

    python benchmarks/learning.py [NAME ...]     # resumable; start one per core
    python benchmarks/learning.py --publish      # rewrite the table and curves in docs/

Results are appended to results/learning.jsonl: delete its lines to measure changed code.
The exit status is 1 if a mark is missed.
"""

import math
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace, RawTextHelpFormatter
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any

from mark import Mark
from marks import MARKS
from records import RESULTS, pending, read_results, save_result

from rlkit.trainers import Trainer

SEEDS = (0, 1, 2)
CURVE_POINTS = 40


class Curve:
    """The best member's recent training return over the run, and when it was first above 0."""

    def __init__(self, trainer: Trainer) -> None:
        self.points: list[tuple[int, float]] = []
        self.first_gain: int | None = None
        self._trainer = trainer
        trainer.modules["curve"] = self
        trainer.register_op("post_batch", self._look)

    def _look(self) -> None:
        trainer, frames = self._trainer, self._trainer.collected_frames
        best = float(trainer.population.best().score)
        if self.first_gain is None and best > 0:
            self.first_gain = frames
        last = self.points[-1][0] if self.points else -math.inf
        due = frames - last >= trainer.total_frames / CURVE_POINTS or not trainer.frames_left
        if due and math.isfinite(best):
            self.points.append((frames, float(f"{best:.4g}")))

    def state_dict(self) -> dict[str, Any]:
        return {}


def run(mark: Mark, seed: int) -> dict[str, Any]:
    if mark.prepare is not None:
        mark.prepare()
    start = sum(os.times()[:4])
    with closing(mark.trainer(seed)) as trainer:
        curve = Curve(trainer)
        trainer.train()
        seconds = sum(os.times()[:4]) - start
        figures = mark.measure(trainer)
    figures = {key: value and float(f"{value:.5g}") for key, value in figures.items()}
    return {**figures, "cpu_seconds": round(seconds, 1), "curve": curve.points}


def parser_for(marks: dict[str, Mark], description: str | None, file_name: str) -> ArgumentParser:
    def known(name: str) -> str:
        if name not in marks:
            raise ArgumentTypeError(f"no such mark: {name}")
        return name

    parser = ArgumentParser(description=description, formatter_class=RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", type=known, metavar="NAME", help=", ".join(marks))
    parser.add_argument("--results", type=Path, default=RESULTS / file_name)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS, help="Fewer, for a long run")
    return parser


def measure(marks: dict[str, Mark], args: Namespace) -> bool:
    """Make the runs that have no result yet, print the medians, and say if a mark is missed."""
    names = args.names or list(marks)
    for job in pending(args.results, [{"name": n, "seed": s} for n in names for s in args.seeds]):
        save_result(args.results, job | run(marks[job["name"]], job["seed"]))
    missed = False
    for name in names:
        runs = [each for each in read_results(args.results) if each["name"] == name]
        if len(runs) >= len(args.seeds):
            results = [each["result"] for each in runs]
            seconds = median(each["cpu_seconds"] for each in runs)
            met = marks[name].is_met(middle := median(results))
            missed |= not met
            print(f"{name}: {middle} of {results}, in {seconds:.0f} s{'' if met else '; MISSED'}")
    return missed


def main() -> None:
    parser = parser_for(MARKS, __doc__, "learning.jsonl")
    parser.add_argument("--publish", action="store_true")
    args = parser.parse_args()
    if args.publish:
        from learning_docs import publish

        publish(read_results(args.results))
    else:
        sys.exit(measure(MARKS, args))


if __name__ == "__main__":
    main()
