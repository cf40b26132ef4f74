"""`sac` begun from an `iql` run against `sac` from nothing, after the same frames in the env.

Both recipes are at their defaults, and the data are those of `iql`'s learning marks. Scores are
mean returns over 100 fresh episodes. Results go to results/going_online.jsonl.
"""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median

from marks_offline import MARKS
from records import RESULTS, pending, read_results, save_result
from scoring import score_best

from rlkit.recipes import RecipeConfig, SACConfig, train

# The offline run, and the env and frames of the online ones.
TASKS = {
    "pendulum": (MARKS["iql-pendulum-gain"], "Pendulum-v1", 3000),
    "cartpole": (MARKS["iql-cartpole"], "CartPole-v1", 5000),
}
SCORES = ("offline", "warm", "cold")


def measure(task: str, seed: int, folder: Path) -> dict[str, float]:
    offline, env, frames = TASKS[task]

    def score(name: str, config: RecipeConfig) -> float:
        with closing(train(config, folder / name, progress=False)) as trainer:
            return score_best(trainer)

    offline.prepare()
    online = {"env": env, "frames": frames, "seed": seed, "logger": "none"}
    return {
        "offline": score("offline", offline.config(seed)),
        "warm": score("warm", SACConfig(**online, init_from=folder / "offline")),
        "cold": score("cold", SACConfig(**online)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=RESULTS / "going_online.jsonl")
    arguments = parser.parse_args()
    for task in arguments.tasks:
        for job in pending(arguments.out, [{"task": task, "seed": s} for s in arguments.seeds]):
            with tempfile.TemporaryDirectory() as folder:
                save_result(arguments.out, job | measure(task, job["seed"], Path(folder)))
        own = [each for each in read_results(arguments.out) if each["task"] == task]
        medians = {name: median(each[name] for each in own) for name in SCORES}
        verdict = "met" if medians["warm"] > medians["cold"] else "missed"
        print(f"{task}: {', '.join(f'{k} {v:.1f}' for k, v in medians.items())}: {verdict}")


if __name__ == "__main__":
    main()
