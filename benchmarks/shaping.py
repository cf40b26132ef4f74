"""Evolving the weight of a shaping reward that misleads at its default, on the bakery example.

    python benchmarks/shaping.py run [--seeds 0 1 2 3 4] [--arms ...] [--out FILE]
    python benchmarks/shaping.py table

Every arm is `ppo` at its defaults with `maximize="is_success"` and equal frames. The score is the
chosen policy's share of successes in fresh episodes. Seeds from 100 are for development.
"""

import argparse
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from records import EPISODES, RESULTS, SCORING_SEED, pending, read_results, save_result

from rlkit.population import LogUniform
from rlkit.recipes import PPOConfig, build_trainer

sys.path.append(str(Path(__file__).parents[1] / "examples" / "bakery"))

FRAMES = 300_000
# What a range in `env_kwargs` brings with it, so that the two populations differ only in the range.
AS_WITH_A_RANGE = {"shared_rollouts": False, "fitness_episodes": 10}
AS_WITH_A_RANGE |= {"final_population": 2, "narrow_by": 0.8}
ARMS: dict[str, dict[str, Any]] = {
    "one agent": {},
    "population, weight fixed": {"population": 8, **AS_WITH_A_RANGE},
    "population, weight evolves": {
        "population": 8,
        "env_kwargs": {"waste_penalty": LogUniform(0.05, 8)},
    },
}


def run(arm: str, seed: int) -> dict[str, Any]:
    start = time.process_time()
    task = {"env": "bakery:Bakery-v0", "maximize": "is_success", "frames": FRAMES}
    with closing(build_trainer(PPOConfig(seed=seed, **task, **ARMS[arm]))) as trainer:
        trainer.train()
        seconds, winner = time.process_time() - start, trainer.population.best()
        with closing(trainer.collector.evaluator(envs_per_member=25)) as evaluator:
            evaluator(EPISODES, seed=SCORING_SEED, members=[winner.index])
    keys = "is_success", "fill_rate", "waste_share"
    result = {key: round(float(evaluator.info[key][winner.index].mean()), 3) for key in keys}
    weight = winner.values.get("env.waste_penalty")
    return result | {"weight": weight and round(weight, 3), "cpu_seconds": round(seconds, 1)}


def table(results: list[dict[str, Any]]) -> str:
    seeds = sorted({each["seed"] for each in results})
    scores = {(each["arm"], each["seed"]): f"{each['is_success']:.2f}" for each in results}
    rows = [["`is_success`", *(f"Seed {seed}" for seed in seeds)], ["---", *["--:"] * len(seeds)]]
    rows += [[arm.capitalize(), *(scores.get((arm, seed), "") for seed in seeds)] for arm in ARMS]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=("run", "table"))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--out", type=Path, default=RESULTS / "shaping.jsonl")
    args = parser.parse_args()
    jobs = [{"arm": arm, "seed": seed} for seed in args.seeds for arm in args.arms]
    for job in pending(args.out, jobs) if args.command == "run" else ():
        save_result(args.out, job | run(**job))
    print(table(read_results(args.out)))


if __name__ == "__main__":
    main()
