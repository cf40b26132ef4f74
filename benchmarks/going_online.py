"""`sac` begun from `iql` or `bc` against `sac` from nothing, after the same frames in the env.

Both recipes are at their defaults, and the data are those of the learning marks. Scores are
mean returns over 100 fresh episodes. Results go to results/going_online.jsonl.
"""

import operator
from contextlib import closing
from pathlib import Path

from marks_offline import MARKS
from scoring import score_best
from warm_against_cold import main

from rlkit.recipes import RecipeConfig, SACConfig, train

# The offline run, and the env and frames of the online ones.
TASKS = {
    "iql-pendulum": (MARKS["iql-pendulum-gain"], "Pendulum-v1", 3000),
    "iql-cartpole": (MARKS["iql-cartpole"], "CartPole-v1", 5000),
    "bc-cartpole": (MARKS["bc-cartpole-share"], "CartPole-v1", 5000),
}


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


if __name__ == "__main__":
    main(__doc__, "going_online.jsonl", TASKS, measure, baseline="offline", is_met=operator.gt)
