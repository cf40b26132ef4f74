"""After a small change to the env, a warm start with a fifth of the frames against a cold start.

For each seed, one run trains on the usual env. Two more train on the changed env: one from nothing
with the same frames, and one from the first with a fifth of them. Scores are mean returns over 100
fresh episodes of the changed env. Results go to results/warm_start.jsonl, and medians are printed.
"""

import operator
from contextlib import closing
from pathlib import Path
from typing import Any

from scoring import score_best
from warm_against_cold import main

from rlkit.recipes import RECIPES, build_trainer, train

# The recipe's settings, and the change to its env.
TASKS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "ppo-lander": ("ppo", {"env": "LunarLander-v3", "frames": 200_000}, {"enable_wind": True}),
    "sac-pendulum": ("sac", {"env": "Pendulum-v1", "frames": 10_000, "width": 64}, {"g": 13.0}),
}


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


if __name__ == "__main__":
    main(__doc__, "warm_start.jsonl", TASKS, measure, baseline="untrained", is_met=operator.ge)
