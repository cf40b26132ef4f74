"""A fitness for members that share rollouts, which needs no episode to end."""

from collections.abc import Mapping
from typing import Any

import torch
from tensordict import TensorDictBase

from rlkit.data.batches import MASK
from rlkit.envs.measure import measure_of
from rlkit.errors import UsageError
from rlkit.evolution.fitness import Fitness, Samples
from rlkit.population import Population
from rlkit.trainers import Trainer

FEWEST_SAMPLES, MOST_SAMPLES = 3, 1000


class Advantages(Fitness):
    """Rates each member by the mean advantage of its own steps, as the first member estimates it.

    A policy's gain over another is its mean advantage under that other's values (Kakade and
    Langford, 2002). With `SharedRollouts`, the first member has already estimated every member's
    advantages, with one critic and one discount. So each rollout gives every member a sample, at
    no cost in frames, and its luck with where its episodes stood is taken out.

    A sample is in standard deviations of the pool's advantages, and 0 is the pool's mean. If
    there are fewer than three since the last generation, older ones of the member's line are added.
    """

    is_return = picks_finalists = True

    def __init__(self) -> None:
        self._samples: dict[int, list[float]] = {}  # By the members' ids.
        self._fresh = 0

    def attach(self, trainer: Trainer) -> None:
        if key := measure_of(trainer.collector).key:
            raise UsageError(
                f"Advantages are of the reward, but this run goes by {key}. Use TrainingReturns; "
                "in a recipe, leave fitness at auto."
            )
        learners = trainer.loop.learners()
        if any(learner.loop.sharing is None for learner in learners):
            raise UsageError(
                "Advantages rates members on one pool of their steps. Register SharedRollouts "
                "before Evolution, with all members in one process, or use TrainingReturns."
            )
        for learner in learners:
            learner.register_op("batch_process", self._record, population=trainer.population)
        # Nobody is rated on episodes, and frequent cloning would leave few of them for the logs.
        trainer.collector.episodes.counts_begun = True

    def _record(self, pool: TensorDictBase, population: Population) -> TensorDictBase:
        if (advantage := pool.get("advantage", None)) is None:
            raise UsageError(
                "Advantages found no advantage in the rollout. Register the op that estimates it, "
                "such as GAE, before Evolution. In a recipe, set fitness to returns."
            )
        members, mask = len(pool), pool.get(MASK, None)
        judged = advantage.detach().reshape(members, members, -1)
        present = torch.ones_like(judged[0]) if mask is None else mask[0].reshape(members, -1)
        # If the first member has diverged, the next one judges until it is replaced.
        judged = judged[judged.isfinite().flatten(1).all(1).int().argmax()]
        for id_, sample in zip(population.ids, mean_scores(judged, present).tolist(), strict=True):
            self._samples[id_] = [*self._samples.get(id_, [])[1 - MOST_SAMPLES :], sample]
        self._fresh += 1
        return pool

    def __call__(self, trainer: Trainer, since: int) -> Samples:
        count, self._fresh = max(self._fresh, FEWEST_SAMPLES), 0
        samples = [self._samples.get(id_, [])[-count:] for id_ in trainer.population.ids]
        self._samples = {id_: own[-FEWEST_SAMPLES:] for id_, own in self._samples.items()}
        return samples

    def inherit(self, parents: Mapping[int, int]) -> None:
        self._samples |= {child: self._samples.get(own, []) for child, own in parents.items()}

    def state_dict(self) -> dict[str, Any]:
        samples = {str(id_): own for id_, own in self._samples.items()}
        return {"fresh": self._fresh, "samples": samples}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._fresh = state["fresh"]
        self._samples = {int(id_): list(own) for id_, own in state["samples"].items()}


def mean_scores(values: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
    """Per row, the mean of its `present` values, standardised over all rows; 0 if it has none."""
    count = present.sum().clamp(min=1)
    centred = (values - (values * present).sum() / count) * present
    spread = (centred.square().sum() / count).sqrt()
    return centred.sum(1) / present.sum(1).clamp(min=1) / spread.clamp(min=1e-30)
