"""What members are compared on. Higher is better."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from rlkit.collectors import Evaluator
from rlkit.collectors.episodes import Episode
from rlkit.collectors.scores import samples_of
from rlkit.envs import PopulationEnv
from rlkit.envs.pool import SEED_LIMIT
from rlkit.envs.variation import variation_of
from rlkit.errors import RlkitError
from rlkit.evolution.ratings import Ratings
from rlkit.population import Member
from rlkit.population.ranges import COUNT, Limits
from rlkit.trainers import Trainer

log = logging.getLogger(__name__)

Samples = Sequence[Sequence[float]]


class Fitness:
    """Rates all members at once. To rate one at a time, a function of a `Member` is enough.

    Attributes:
        is_return: Whether it ranks members as their returns would, so that a play-off may pick
            the winner.
        picks_finalists: Whether it, and not the training returns, says who is in that play-off,
            and who wins if none can be held.
        leaves_clones_unrated: Whether some members will always lack a rating. A narrowing then
            drops those first, and does not wait for them.
    """

    is_return: ClassVar[bool] = False
    picks_finalists: ClassVar[bool] = False
    leaves_clones_unrated: ClassVar[bool] = False

    def attach(self, trainer: Trainer) -> None:
        """Called when `Evolution` registers, so that it can add ops of its own."""

    def __call__(self, trainer: Trainer, since: int) -> Samples:
        """Return a list of fitness samples for each member; an empty one if it cannot be rated.

        `since` is the collector's `member_frames` at the last generation.
        """
        raise NotImplementedError(f"{type(self).__name__} must define __call__(trainer, since)")

    def inherit(self, parents: Mapping[int, int]) -> None:
        """Called after members were replaced by clones, with `{child: parent}` by id."""

    def state_dict(self) -> dict[str, Any]:
        """What it has gathered, for checkpoints."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a `state_dict` that was not empty."""

    def close(self) -> None:
        """Release what it holds. It may be used again afterwards."""


class TrainingReturns(Fitness):
    """Rates members by the returns of their training episodes, which costs no frames.

    It takes the episodes that ended since the last generation, up to the latest `most`. If there
    are fewer than `fewest`, it adds older ones. Where no episode ends, it takes the reward per
    step over stretches of 200 steps.

    If the env was made with `maximize` or `minimize`, that number takes the return's place, here
    and in `EvaluationReturns`, `Playoff` and `Control`.
    """

    is_return = True

    def __init__(self, *, fewest: int = 5, most: int = 30) -> None:
        COUNT.check("fewest", fewest)
        Limits(fewest, 100, integer=True).check("most", most)
        self.fewest, self.most = fewest, most

    def __call__(self, trainer: Trainer, since: int) -> Samples:
        episodes = map(trainer.collector.episodes.records, range(trainer.population.size))
        samples = _latest_scores(trainer, episodes, since, self.fewest, self.most)
        # Until some member has two episodes, nothing tells a lead from luck.
        return samples if self.most == 1 or max(map(len, samples)) > 1 else [[] for _ in samples]


class OwnReturns(Fitness):
    """Like `TrainingReturns`, but a clone has no rating until it has played an episode itself.

    Members that split one agent's frames play few episodes. Rated on its parent's, a clone would
    be cloned again, or even win, with a mutation that nothing has tried. So with long episodes,
    members are replaced less often than generations come. A rating is of the episodes since the
    last generation, or of the latest two if those are fewer.
    """

    is_return = picks_finalists = leaves_clones_unrated = True

    def __init__(self) -> None:
        self._born_at: dict[int, int] = {}

    def attach(self, trainer: Trainer) -> None:
        self._trainer = trainer

    def __call__(self, trainer: Trainer, since: int) -> Samples:
        records = trainer.collector.episodes.records
        episodes = (
            [each for each in records(row) if each.ended_at > self._born_at.get(member, 0)]
            for row, member in enumerate(trainer.population.ids)
        )
        return _latest_scores(trainer, episodes, since, fewest=2, most=30)

    def inherit(self, parents: Mapping[int, int]) -> None:
        self._born_at |= dict.fromkeys(parents, self._trainer.collector.member_frames)

    def state_dict(self) -> dict[str, Any]:
        return {"born_at": {str(member): frames for member, frames in self._born_at.items()}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        # A resume with other workers may bring the state of another fitness.
        self._born_at = {int(member): at for member, at in state.get("born_at", {}).items()}


def _latest_scores(
    trainer: Trainer, episodes: Iterable[list[Episode]], since: int, fewest: int, most: int
) -> Samples:
    """Per member, of its `episodes` that ended after `since`, or else of the latest `fewest`."""
    samples, record = [], trainer.collector.episodes
    if not (since or record.measure.key) and variation_of(trainer.collector).differing():
        log.warning(
            "The members' envs differ, so their training returns may not compare. Rate them "
            "by EvaluationReturns, or make the env with maximize or minimize."
        )
    for own in episodes:
        fresh = sum(episode.ended_at > since for episode in own)
        samples.append(record.scores(own[-min(max(fresh, fewest), most) :]))
    return samples


class EvaluationReturns(Fitness):
    """Rates members on deterministic episodes, with the same seeds for all.

    The steps come out of the budget.
    """

    is_return = True

    def __init__(self, episodes: int = 3, *, env: PopulationEnv | None = None) -> None:
        COUNT.check("The fitness episodes", episodes)
        self.episodes, self._env = episodes, env
        self._evaluator: Evaluator | None = None

    def __call__(self, trainer: Trainer, since: int) -> Samples:
        if self._evaluator is None:
            side_by_side = min(self.episodes, 10)
            self._evaluator = trainer.collector.evaluator(self._env, envs_per_member=side_by_side)
        seed = int(trainer.population.rng("evolution/fitness").integers(SEED_LIMIT))
        returns = self._evaluator(self.episodes, seed=seed, max_frames=trainer.frames_left)
        trainer.collected_frames += self._evaluator.frames
        return samples_of(trainer.collector, self._evaluator, returns)

    def close(self) -> None:
        if self._evaluator is not None:
            self._evaluator.close()


class MemberFitness(Fitness):
    """Wraps a function from a `Member` to a number, to several, or to None for no rating."""

    def __init__(self, function: Callable[[Member], Any]) -> None:
        self.function = function

    def __call__(self, trainer: Trainer, since: int) -> Samples:
        return [self._rate(member) for member in trainer.population]

    def _rate(self, member: Member) -> list[float]:
        try:
            value = self.function(member)
            if value is None:
                return []
            value = value.tolist() if hasattr(value, "tolist") else value
            samples = np.array(value, float).ravel()
        except Exception as error:
            log.warning(
                f"The fitness function failed on member {member.id} with {type(error).__name__}: "
                f"{error}. That member is left as it is in this generation."
            )
            return []
        # A function of `member.score` gives NaN until an episode has ended, which is no failure.
        return [] if np.isnan(member.score) and np.isnan(samples).any() else samples.tolist()


def rate(fitness: Fitness, trainer: Trainer, since: int, generation: int) -> Ratings:
    """A member that has diverged counts as failed. If the fitness raises, nobody is rated."""
    ids = trainer.population.ids
    try:
        samples = list(fitness(trainer, since))
        if len(samples) != len(ids):
            raise ValueError(f"it rated {len(samples)} members, not {len(ids)}")
        ratings = Ratings.from_samples(samples)
    except RlkitError:
        raise
    except Exception as error:
        log.warning(f"The fitness failed with {type(error).__name__}: {error}. Nobody is rated.")
        samples, ratings = [[]] * len(ids), Ratings.from_samples([[]] * len(ids))
    if failed := [member for row, member in enumerate(ids) if ratings.failed(row)]:
        log.warning(f"The fitness is NaN or infinite for members {failed}, which rank last.")
    finite = trainer.population.finite()
    samples = [own if finite[row] else [math.nan] for row, own in enumerate(samples)]
    return Ratings.from_samples(samples, generation)
