"""After a small change to the env, a warm start with a fifth of the frames against a cold start.

For each seed, one run trains on the usual env. Two more train on the changed env: one from nothing
with the same frames, and one from the first with a fifth of them. Scores are mean returns over 100
fresh episodes of the changed env. Results go to results/warm_start.jsonl, and medians are printed.
"""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any

from records import RESULTS, pending, read_results, save_result
from scoring import score_best

from rlkit.recipes import RECIPES, build_trainer, train

# The recipe's settings, and the change to its env.
TASKS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "ppo-lander": ("ppo", {"env": "LunarLander-v3", "frames": 200_000}, {"enable_wind": True}),
    "sac-pendulum": ("sac", {"env": "Pendulum-v1", "frames": 10_000, "width": 64}, {"g": 13.0}),
}
SCORES = ("untrained", "warm", "cold")


def measure(task: str, seed: int, folder: Path) -> dict[str, float]:
    recipe, settings, change = TASKS[task]

    def config(**changes: Any) -> Any:
        return RECIPES[recipe](**settings | {"seed": seed, "logger": "none"} | changes)

    def score(name: str, **changes: Any) -> float:
        own = config(env_kwargs=change, **changes)
        with closing(train(own, folder / name, progress=False)) as trainer:
            return score_best(trainer)

    train(config(), origin := folder / "origin", progress=False).close()
    with closing(build_trainer(config(env_kwargs=change, init_from=origin))) as trainer:
        untrained = score_best(trainer)
    warm = score("warm", init_from=origin, frames=settings["frames"] // 5)
    return {"untrained": untrained, "warm": warm, "cold": score("cold")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=RESULTS / "warm_start.jsonl")
    arguments = parser.parse_args()
    for task in arguments.tasks:
        for job in pending(arguments.out, [{"task": task, "seed": s} for s in arguments.seeds]):
            with tempfile.TemporaryDirectory() as folder:
                save_result(arguments.out, job | measure(task, job["seed"], Path(folder)))
        own = [each for each in read_results(arguments.out) if each["task"] == task]
        medians = {name: median(each[name] for each in own) for name in SCORES}
        verdict = "met" if medians["warm"] >= medians["cold"] else "missed"
        print(f"{task}: {', '.join(f'{k} {v:.1f}' for k, v in medians.items())}: {verdict}")


if __name__ == "__main__":
    main()
