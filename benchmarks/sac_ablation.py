"""What each choice in examples/sac/sample_efficient.toml pays on cheetah-run, and what it costs.

    python benchmarks/sac_ablation.py [ARM ...]     # resumable; start one per core

Each arm changes one thing in a small version of that file. Scores are mean returns over 100 fresh
episodes after 100,000 simulator steps. Results go to results/sac_ablation.jsonl.
"""

import argparse
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any

from mark import Mark
from marks_single import EFFICIENT
from records import RESULTS, pending, read_results, save_result
from scoring import score_best

SMALL = {"width": 128, "updates_per_frame": 1}
ARMS: dict[str, dict[str, Any]] = {
    "small": {},
    "no-layer-norm": {"network": "mlp"},
    "squared-error": {"distributional": False, "scale_rewards": True},
    "squared-error-unscaled": {"distributional": False},
    "relu": {"activation": "relu"},
    "whole-buffer": {"buffer_size": 50_000},
    "one-critic": {"critics": 1},
    "twice-the-updates": {"updates_per_frame": 2},
}


def measure(arm: str, seed: int) -> dict[str, float]:
    start = time.process_time()
    with closing(Mark(EFFICIENT, SMALL | ARMS[arm]).trainer(seed)) as trainer:
        trainer.train()
        seconds = time.process_time() - start
        return {"result": round(score_best(trainer), 1), "cpu_seconds": round(seconds, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("arms", nargs="*", default=list(ARMS), help=", ".join(ARMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=RESULTS / "sac_ablation.jsonl")
    args = parser.parse_args()
    if unknown := set(args.arms) - set(ARMS):
        parser.error(f"no such arm: {', '.join(unknown)}")
    for job in pending(args.out, [{"arm": a, "seed": s} for a in args.arms for s in args.seeds]):
        save_result(args.out, job | measure(**job))
    for arm in args.arms:
        if own := [each for each in read_results(args.out) if each["arm"] == arm]:
            results = [each["result"] for each in own]
            seconds = median(each["cpu_seconds"] for each in own)
            print(f"{arm}: {median(results)} of {results}, in {seconds:.0f} s")


if __name__ == "__main__":
    main()
