"""What the learning and evolution benchmarks share: scoring a policy, and keeping results."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from rlkit.collectors import Evaluator
from rlkit.trainers import Trainer

RESULTS = Path(__file__).parent / "results"
EPISODES = 100
# Far from the seeds that runs draw, which are random below 2**31 and count up by episode.
SCORING_SEED = 2**31 - 1000


def score_best(trainer: Trainer, episodes: int = EPISODES) -> float:
    """The chosen member's mean return on fresh episodes. The other members are dropped."""
    trainer.population.keep([trainer.population.best().index])
    evaluator = Evaluator(trainer.collector.policy, envs_per_member=min(episodes, 25))
    mean = float(evaluator(episodes, seed=SCORING_SEED).mean())
    evaluator.close()
    return mean


def read_results(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def pending(path: Path, jobs: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The jobs that have no result in `path` and that no other process is working on."""
    torch.set_num_threads(1)
    locks = path.parent / ".locks"
    locks.mkdir(parents=True, exist_ok=True)
    for job in jobs:
        lock = FileLock(locks / "-".join(map(str, [path.stem, *job.values()])))
        try:
            lock.acquire(blocking=False)
        except TimeoutError:
            continue
        if not any(job.items() <= result.items() for result in read_results(path)):
            yield job
        lock.release()


def save_result(path: Path, result: dict[str, Any]) -> None:
    line = json.dumps(result)
    with path.open("a") as file:
        file.write(line + "\n")
    print(line, flush=True)
