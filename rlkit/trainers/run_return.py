"""The return that a run has reached, for the hooks that stop it.

That is its best member's return or, if `pooled`, the mean of all members that have not diverged.
If the run goes by a number in `info`, its score takes the return's place.
"""

from contextlib import closing
from statistics import fmean

from rlkit.collectors.scores import known_mean, scores_of
from rlkit.trainers.trainer import Trainer


def training_return(trainer: Trainer, episodes: int, pooled: bool) -> float | None:
    """The mean return of the latest `episodes` in training; None until there are so many."""
    means, log = [], trainer.collector.episodes
    for row in range(trainer.population.size):
        latest = log.scores(log.of(row))[-episodes:]
        diverged = len(trainer.diverged) == trainer.population.size and trainer.diverged[row]
        if len(latest) == episodes and not diverged:
            means.append(fmean(latest))
        elif pooled and not diverged:
            return None
    return None if not means else fmean(means) if pooled else max(means)


def evaluation_return(
    trainer: Trainer, episodes: int, pooled: bool, seed: int
) -> tuple[float, int]:
    """The mean return of the deterministic policy on new episodes, and the steps they took."""
    population = trainer.population
    rows = population.finite().nonzero()[0].tolist() if pooled else [population.best().index]
    with closing(trainer.collector.evaluator(envs_per_member=min(episodes, 10))) as evaluator:
        returns = evaluator(episodes, seed=seed, members=rows)
        return known_mean(scores_of(trainer.collector, evaluator, returns)[rows]), evaluator.frames
