"""Picking the winner on fresh episodes, because a few training returns are a noisy guide."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from rlkit.collectors.play import MAX_EPISODE_STEPS, cutting_on_purpose
from rlkit.collectors.scores import samples_of, scores_of
from rlkit.envs.pool import SEED_LIMIT
from rlkit.envs.variation import variation_of
from rlkit.evolution.ratings import Ratings
from rlkit.population.ranges import COUNT, Limits
from rlkit.trainers import Trainer

FEWEST_EPISODES = 2


@dataclass(frozen=True)
class Playoff:
    """At the end, the leading members play the same episodes, and their means become the scores.

    If the frames kept for it would not cover two episodes each, they go to training, and the
    training returns stand.

    Args:
        share: The share of the budget kept for it.
        finalists: How many of the members with the best training returns take part. All do if
            their envs differ, since those returns then do not compare.
        episodes: The most that each plays.
        cut: Hold it if one episode each fits, and cut episodes off at a finalist's part of the
            frames. Otherwise a finalist that has just learned to last long can void the play-off.
            It still does if the run goes by a key of `info`, since a cut episode has none.
    """

    share: float = 0.03
    _: KW_ONLY
    finalists: int = 3
    episodes: int = 30
    cut: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        Limits(0, 0.5, above_low=True).check("The play-off's share", self.share)
        Limits(2, integer=True).check("finalists", self.finalists)
        COUNT.check("The play-off episodes", self.episodes)

    def register(self, trainer: Trainer) -> None:
        """Add it to a population that does not evolve. `Evolution` has a play-off of its own."""
        self._reserve_share(trainer)
        trainer.register_op("finish", self.play, trainer=trainer)

    def _reserve_share(self, trainer: Trainer) -> None:
        """Have `trainer` keep the play-off's share of the budget back."""
        for stage in "setup", "post_steps":
            trainer.register_op(stage, self._reserve, trainer=trainer)

    def _reserve(self, trainer: Trainer) -> None:
        size, reserve = trainer.population.size, int(self.share * trainer.total_frames)
        left = trainer.total_frames - trainer.collected_frames
        if size == 1 or (left <= reserve and left < self._least_frames(trainer)):
            # No play-off. Keep back just the remainder, so that training stays within the budget.
            reserve = left % (size * trainer.collector.env.envs_per_member) if left > 0 else 0
        trainer.reserved_frames = reserve

    @property
    def _fewest_episodes(self) -> int:
        return 1 if self.cut else min(FEWEST_EPISODES, self.episodes)

    def _finalists(self, trainer: Trainer) -> int:
        are_unlike = variation_of(trainer.collector).differing()
        return trainer.population.size if are_unlike else self.finalists

    def _least_frames(self, trainer: Trainer) -> float:
        """The frames that the shortest valid play-off would take, going by recent episodes."""
        log, size = trainer.collector.episodes, trainer.population.size
        lengths = [episode.length for row in range(size) for episode in log.of(row)[-5:]]
        episodes = self._fewest_episodes * min(self._finalists(trainer), size)
        return episodes * fmean(lengths) if lengths else math.inf

    def play(
        self, trainer: Trainer, *, seeded: int | None = None, ranking: Sequence[int] | None = None
    ) -> Ratings | None:
        """Play now and set `population.scores`; None if there are too few frames or members.

        The finalists are the member in the row `seeded`, and the first of `ranking`, which by
        default has the rows in the order of their scores.
        """
        population = trainer.population
        scores, finite = np.nan_to_num(population.scores, nan=-np.inf), population.finite()
        ranking = ranking or np.argsort(-scores, kind="stable").tolist()
        leaders = [row for row in ranking if finite[row]]
        leaders = sorted(leaders, key=lambda row: row != seeded)[: self._finalists(trainer)]
        if len(leaders) < 2 or (trainer.ending is not None and trainer.ending.rated):
            return None
        seed = int(population.rng("evolution/playoff").integers(SEED_LIMIT))
        budget = trainer.total_frames - trainer.collected_frames
        if trainer.ending is not None:
            budget = min(budget, int(self.share * trainer.total_frames))
        elif self.cut and not trainer.frames_left and budget < self._least_frames(trainer):
            return None  # Training took its frames, and the few that remain would tell nothing.
        steps = min(budget // len(leaders), MAX_EPISODE_STEPS)
        limit: dict[str, Any] = {"max_episode_steps": steps} if self.cut and steps > 0 else {}
        # One episode at a time, so that little is lost when the frames run out.
        evaluator = trainer.collector.evaluator(envs_per_member=1, **limit)
        with closing(evaluator), cutting_on_purpose(self.cut):
            returns = evaluator(self.episodes, seed=seed, members=leaders, max_frames=budget)
        trainer.collected_frames += evaluator.frames
        if limit and _lost_a_score(trainer, evaluator, returns, steps):
            return None  # Otherwise a finalist would lose by lasting longer than the others.
        samples = samples_of(trainer.collector, evaluator, returns, leaders)
        if max(map(len, samples)) < self._fewest_episodes:
            return None
        ratings = Ratings.from_samples(samples)
        population.scores = ratings.mean.copy()
        return ratings


def _lost_a_score(trainer: Trainer, evaluator: Any, returns: np.ndarray, steps: int) -> bool:
    """Whether an episode that was cut off after `steps` lacks the run's measure."""
    lacking = np.isnan(scores_of(trainer.collector, evaluator, returns)) & ~np.isnan(returns)
    return bool(lacking.any() and (evaluator.lengths[lacking] >= steps).any())
