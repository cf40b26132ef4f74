"""Picking the winner on fresh episodes, because a few training returns are a noisy guide."""

import numpy as np

from rlkit.collectors import Evaluator
from rlkit.evolution.ratings import Ratings
from rlkit.population.ranges import COUNT, Limits
from rlkit.trainers import Trainer

FEWEST_EPISODES = 2


class Playoff:
    """At the end, the leading members play the same episodes, and their means become the scores.

    If the frames kept for it do not cover two episodes each, the training returns stand.

    Args:
        share: The share of the budget kept for it.
        finalists: How many of the members with the best training returns take part.
        episodes: The most that each plays.
    """

    def __init__(self, share: float = 0.03, *, finalists: int = 3, episodes: int = 30) -> None:
        Limits(0, 0.5, above_low=True).check("The play-off's share", share)
        Limits(2, integer=True).check("finalists", finalists)
        COUNT.check("The play-off episodes", episodes)
        self.share, self.finalists, self.episodes = share, finalists, episodes

    def register(self, trainer: Trainer) -> None:
        """For a population that does not evolve. `Evolution` holds a play-off of its own."""
        trainer.register_op("setup", self.reserve, trainer=trainer)
        trainer.register_op("finish", self.play, trainer=trainer)

    def reserve(self, trainer: Trainer) -> None:
        contested = trainer.population.size > 1
        trainer.reserved_frames = int(self.share * trainer.total_frames) if contested else 0

    def play(self, trainer: Trainer) -> Ratings | None:
        population = trainer.population
        scores, finite = np.nan_to_num(population.scores, nan=-np.inf), population.finite()
        leaders = [row for row in np.argsort(-scores, kind="stable").tolist() if finite[row]]
        leaders = leaders[: self.finalists]
        if len(leaders) < 2:
            return None
        # One episode at a time, so that little is lost when the frames run out.
        evaluator = Evaluator(trainer.collector.policy, envs_per_member=1)
        seed = int(population.rng("evolution/playoff").integers(2**31))
        budget = trainer.total_frames - trainer.collected_frames
        try:
            returns = evaluator(self.episodes, seed=seed, members=leaders, max_frames=budget)
        finally:
            evaluator.close()
        trainer.collected_frames += evaluator.frames
        returns = returns[:, ~np.isnan(returns[leaders]).any(0)]
        if returns.shape[1] < min(FEWEST_EPISODES, self.episodes):
            return None
        samples: list[list[float]] = [
            own if row in leaders else [] for row, own in enumerate(returns.tolist())
        ]
        ratings = Ratings.from_samples(samples)
        population.scores = ratings.mean.copy()
        return ratings
