"""A grid of 4 settings x 4 seeds of `dqn`, against the 16 single runs that it stands for.

Each is timed from the call to `train` to its return, in one process, so no run pays for imports.
Every agent is then scored on the same 100 fresh episodes. The result goes to results/grid.json.
"""

import json
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import fmean

from records import EPISODES, RESULTS, SCORING_SEED

from rlkit.intervals import lead_interval
from rlkit.population import Choice
from rlkit.recipes import DQNConfig, train

RATES, SEEDS, FRAMES = (2e-5, 1e-4, 5e-4, 2e-3), 4, 50_000


def timed(config: DQNConfig) -> tuple[float, list[float]]:
    """The seconds that it took, and each agent's mean return."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        with closing(train(config, Path(folder, "run"), progress=False)) as trainer:
            seconds = time.perf_counter() - began
            with closing(trainer.collector.evaluator(envs_per_member=10)) as evaluator:
                return seconds, evaluator(EPISODES, seed=SCORING_SEED).mean(1).tolist()


def main() -> None:
    env, agents = "CartPole-v1", len(RATES) * SEEDS
    timed(DQNConfig(env=env, frames=2000))  # What is imported on first use.
    config = DQNConfig(env=env, frames=agents * FRAMES, grid=True, lr=Choice(RATES), seeds=SEEDS)
    seconds, returns = timed(config)
    result = {"grid_seconds": round(seconds, 1), "single_seconds": 0.0, "rates": []}
    for index, lr in enumerate(RATES):
        runs = [timed(DQNConfig(env=env, frames=FRAMES, lr=lr, seed=1 + s)) for s in range(SEEDS)]
        result["single_seconds"] += round(sum(each for each, _ in runs), 1)
        own, alone = returns[index * SEEDS :][:SEEDS], [mean for _, (mean,) in runs]
        interval = [round(end) for end in lead_interval(own, alone)]
        means = {"grid": round(fmean(own)), "single": round(fmean(alone))}
        result["rates"].append({"lr": lr, **means, "difference_interval": interval})
    (RESULTS / "grid.json").write_text(text := json.dumps(result, indent=2) + "\n")
    print(text)


if __name__ == "__main__":
    main()
