"""Rating members that play no training episodes: in an env, or by a user's function."""

import inspect
import math
from collections.abc import Callable
from contextlib import closing
from statistics import fmean
from typing import Any

import numpy as np

from rlkit.collectors.episodes import Episode
from rlkit.collectors.player import Player
from rlkit.collectors.scores import samples_of
from rlkit.envs.info import Info, means_of
from rlkit.envs.pool import SEED_LIMIT
from rlkit.errors import RunError, UsageError
from rlkit.evolution import Fitness
from rlkit.evolution.fitness import Samples
from rlkit.population import Member
from rlkit.runs.functions import find_function
from rlkit.trainers import Trainer
from rlkit.trainers.snapshots import plain_copy

MOST_SIDE_BY_SIDE = 10


class PolicyFunction:
    """A user's `function(policy)`, or its name as `module:function`."""

    def __init__(self, function: str | Callable[..., Any]) -> None:
        self.name = (
            function if isinstance(function, str) else getattr(function, "__name__", "given")
        )
        self._function = (
            find_function(function, "fitness") if isinstance(function, str) else function
        )
        try:
            inspect.signature(self._function).bind(None)
        except TypeError:
            raise UsageError(
                f"The fitness {self.name} must be a function of one argument, the policy."
            ) from None
        except ValueError:
            pass  # Some builtins do not say what they take.

    def __call__(self, policy: Player) -> list[float]:
        try:
            result = self._function(policy)
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise RunError(f"The fitness {self.name} failed with {problem}") from error
        try:
            values = np.array(result.tolist() if hasattr(result, "tolist") else result)
        except ValueError:
            values = np.zeros(0)
        if values.dtype.kind not in "biuf" or not values.size:
            raise RunError(
                f"The fitness {self.name} must give a number or several, not {result!r:.80}."
            )
        return values.astype(float).ravel().tolist()

    def of(self, member: Member) -> list[float]:
        if not member.population.finite()[member.index]:
            return [math.nan]
        return self(Player(plain_copy(member, "A fitness function")))


class FunctionFitness(Fitness):
    """Rates each member by a user's function of its policy, which costs no frames."""

    def __init__(self, function: PolicyFunction) -> None:
        self._function = function

    def __call__(self, trainer: Trainer, since: int = 0) -> Samples:
        samples = [self._function.of(member) for member in trainer.population]
        _note(trainer, samples, [[1] * len(own) for own in samples], [{} for _ in samples])
        return samples


class EpisodeFitness(Fitness):
    """Rates members by deterministic episodes, with the same seeds for all.

    If `charged`, the steps come out of the frame budget. Otherwise every rating uses the same
    seeds, and training is unaffected.
    """

    is_return = True

    def __init__(self, episodes: int, *, charged: bool) -> None:
        self._episodes, self._is_charged = episodes, charged

    def __call__(self, trainer: Trainer, since: int = 0) -> Samples:
        population, charged = trainer.population, self._is_charged
        rng = population.rng("evolution/fitness") if charged else population.new_rng("evaluation")
        slots = min(self._episodes, MOST_SIDE_BY_SIDE)
        with closing(trainer.collector.evaluator(envs_per_member=slots)) as evaluator:
            most = trainer.frames_left if charged else math.inf
            returns = evaluator(self._episodes, seed=int(rng.integers(SEED_LIMIT)), max_frames=most)
        trainer.collected_frames += evaluator.frames * charged
        ended = ~np.isnan(returns).any(0)
        infos = [means_of(evaluator.info, (row, ended)) for row in range(population.size)]
        _note(trainer, returns[:, ended].tolist(), evaluator.lengths[:, ended].tolist(), infos)
        return samples_of(trainer.collector, evaluator, returns)


def _note(
    trainer: Trainer, samples: list[list[float]], lengths: list[list[int]], infos: list[Info]
) -> None:
    """Record a rating as the members' latest return, for scores, logs and the play-off."""
    if not all(samples):
        return
    feed, means = trainer.collector, [sum(own) / len(own) for own in samples]
    for row, (own, mean) in enumerate(zip(lengths, means, strict=True)):
        episode = Episode.of((feed.member_frames, round(fmean(own)), mean), infos[row])
        episodes = [episode] * math.isfinite(mean)
        feed.episodes.write_row(row, {"episodes": episodes})
    trainer.population.scores = feed.episodes.recent_scores()
    measure = feed.episodes.measure
    trainer.log({"fitness": list(map(measure.score, means, infos))})
