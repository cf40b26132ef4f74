"""A member that evolution leaves alone, so that a run can tell what its search has gained."""

from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlkit.collectors.scores import info_of
from rlkit.envs.measure import RETURN, measure_of
from rlkit.envs.pool import SEED_LIMIT
from rlkit.evolution.lineage import VersusDefaults
from rlkit.intervals import interval_if_any
from rlkit.population import Member, Population
from rlkit.population.ranges import COUNT
from rlkit.trainers import Trainer

CUT_OFF_STEPS = 1000


def closing_seed(population: Population) -> int:
    """From a stream of its own, so that the episodes are not those that chose the winner."""
    return int(population.new_rng("closing evaluation").integers(SEED_LIMIT))


@dataclass(frozen=True)
class Control:
    """The member that starts at the defaults keeps them, and its own weights, to the end.

    It may be cloned, but is never replaced or dropped unless it diverges, and it is in the
    play-off. After that, it and the winner play the same fresh episodes. Those choose nothing, so
    their steps do not come out of the budget. In an env whose episodes never end, each is cut off
    after 1,000 steps.

    Args:
        episodes: How many each of the two plays.
    """

    episodes: int = 10

    def __post_init__(self) -> None:
        COUNT.check("The control's episodes", self.episodes)

    def compare(self, trainer: Trainer, control: Member) -> VersusDefaults:
        """Play those episodes now, with the best member as the winner."""
        rows = [trainer.population.best().index, control.index]
        side_by_side, seed = min(self.episodes, 5), closing_seed(trainer.population)
        log = trainer.collector.episodes
        cut: dict[str, Any] = {"max_episode_steps": CUT_OFF_STEPS} if log.is_endless else {}
        with closing(trainer.collector.evaluator(envs_per_member=side_by_side, **cut)) as evaluator:
            returns = evaluator(self.episodes, seed=seed, members=sorted({*rows}))
        measure = measure_of(trainer.collector)
        scores = measure.scores(returns, info_of(evaluator))[rows]
        if not (paired := ~np.isnan(scores).any(0)).any():
            measure, scores, paired = RETURN, returns[rows], ~paired  # No episode had the key.
        winner, defaults = scores[:, paired]
        leads = winner - defaults
        versus = VersusDefaults(
            control=control.id,
            winner=measure.value(float(winner.mean())),
            defaults=measure.value(float(defaults.mean())),
            difference=float(leads.mean()),
            interval=interval_if_any(leads.tolist()),
            episodes=len(leads),
        )
        if measure.key:
            versus["measure"] = measure.key
        return versus
