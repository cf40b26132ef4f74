"""A fitness for members that share rollouts, which needs no episode to end."""

from collections.abc import Mapping
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from rlkit.data.batches import MASK, WEIGHT
from rlkit.envs.measure import measure_of
from rlkit.errors import UsageError
from rlkit.evolution.fitness import Fitness, Samples
from rlkit.modules import Actor, View
from rlkit.modules.actors import equal_noise
from rlkit.trainers import SharedRollouts, Trainer
from rlkit.trainers.shared_rollouts import LOG_PROB, mixture_weights

FEWEST_SAMPLES, MOST_SAMPLES = 3, 1000
# At this weight, the two terms of a sample are about equally noisy.
OWN_STEPS_WEIGHT = 0.03
EXPLORING_UNTIL = 0.25


class Advantages(Fitness):
    """Rates each member by the advantage that its policy would have on the latest pool of steps.

    A policy's gain over another is its mean advantage under that other's values (Kakade and
    Langford, 2002). With `SharedRollouts`, the first member has estimated every step's advantage A,
    with one critic and one discount, and no member has yet learned from these steps. So at no cost
    in frames, each rollout gives member i the sample

        mean over the pool of (w_i A) + 0.03 (mean over its own steps of A)

    A is standardised over the pool, and w_i are the member's importance weights. The first term is
    that of HOOF (Paul et al., 2019), and tells close policies apart. The second also sees where a
    member's own actions lead. If there are fewer than three samples since the last generation,
    older ones of the member's line are added. A short rollout's sample is scaled by its length.

    Less noise pays at once, and exploring only later. So for the first quarter of a run, w_i is
    worked out as if all members' Gaussians were equally wide.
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
        for learner in trainer.loop.learners():
            if not isinstance(sharing := learner.loop.sharing, SharedRollouts):
                raise UsageError(
                    "Advantages rates members on one pool of their steps. Register SharedRollouts "
                    "before Evolution, with all members in one process, or use TrainingReturns."
                )
            learner.register_op("batch_process", self._record, trainer=trainer, actor=sharing.actor)
        # Nobody is rated on episodes, and frequent cloning would leave few of them for the logs.
        trainer.collector.episodes.counts_begun = True

    @torch.no_grad()
    def _record(self, pool: TensorDictBase, trainer: Trainer, actor: Actor) -> TensorDictBase:
        if (advantage := pool.get("advantage", None)) is None:
            raise UsageError(
                "Advantages found no advantage in the rollout. Register the op that estimates it, "
                "such as GAE, before Evolution. In a recipe, set fitness to returns."
            )
        if len(pool) == 1:
            return pool
        present = pool.get(MASK, torch.ones_like(pool.get(WEIGHT), dtype=torch.bool))
        weight = pool.get(WEIGHT)
        if actor.actions.continuous and trainer.progress < EXPLORING_UNTIL:
            with equal_noise(actor):
                log_prob = actor.score(View(pool), pool.get("action"))[0]
            weight = mixture_weights(log_prob, pool.get(LOG_PROB), present)
        estimates = advantage.reshape(pool.shape)
        # If the first member has diverged, the next one's count until it is replaced.
        estimates = estimates[estimates.isfinite().flatten(1).all(1).int().argmax()]
        # The budget's remainder may be a few steps, whose noise would otherwise pick the winner.
        share = trainer.loop.batch_frames / (len(pool) * trainer.collector.frames_per_batch)
        samples = advantage_samples(estimates, weight, present[0]) * share
        for id_, sample in zip(trainer.population.ids, samples.tolist(), strict=True):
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
        # A resume with other workers may bring the state of another fitness.
        self._fresh = state.get("fresh", 0)
        self._samples = {int(id_): list(own) for id_, own in state.get("samples", {}).items()}


def advantage_samples(advantage: Tensor, weight: Tensor, present: Tensor) -> Tensor:
    """A sample per member, from `[slot, time]` advantages and `[member, slot, time]` weights.

    The slots are those of one member after another. Only the `present` steps count.
    """
    members, count = len(weight), present.sum().clamp(min=1)
    centred = (advantage - (advantage * present).sum() / count) * present
    scores = centred / (centred.square().sum() / count).sqrt().clamp(min=1e-30)
    pooled = (weight * scores).sum((1, 2)) / count
    own = scores.reshape(members, -1).sum(1) / present.reshape(members, -1).sum(1).clamp(min=1)
    # What all members gain on one pool is that pool's luck, and would count as their noise.
    return pooled - pooled.mean() + OWN_STEPS_WEIGHT * own
