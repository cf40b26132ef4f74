"""Hindsight experience replay, as a hook."""

import logging
from contextlib import nullcontext

import numpy as np
from tensordict import TensorDictBase

from rlkit.data import ReplayBuffer
from rlkit.data.batches import MASK
from rlkit.data.relabelling import GOAL, REACHED, REWARD, Relabelling
from rlkit.data.replay import use_relabelling
from rlkit.envs.goals import DESIRED, Goals
from rlkit.envs.sources import EnvSource
from rlkit.envs.variation import refuse_sharing
from rlkit.errors import UsageError
from rlkit.population import Tunable
from rlkit.population.ranges import FRACTION
from rlkit.trainers.trainer import Trainer

log = logging.getLogger(__name__)


class Hindsight:
    """Hindsight experience replay (HER; Andrychowicz et al., 2017), for a goal env.

    A sampled step may get, as its `desired_goal`, the `achieved_goal` after that step or a later
    one of the same episode. Its reward is then the env's `compute_reward` for that goal, and it
    terminates as the env's `compute_terminated` says. A termination which that does not account
    for is kept, as are all if the env has none.

    Args:
        buffer: The one that the trainer's `Replay` samples from. Register that first.
        share: The chance that a sampled step is relabelled.
    """

    def __init__(self, buffer: ReplayBuffer, *, share: Tunable[float] = 0.8) -> None:
        self.buffer, self._share = buffer, share
        self._is_checked = False

    def register(self, trainer: Trainer) -> None:
        """Have the buffer relabel, with the functions of `trainer`'s env."""
        self._env = env = trainer.collector.env
        if not isinstance(env.source, EnvSource):
            raise UsageError(f"Hindsight replay is for one agent's env, and {env.name} is none.")
        encoder = getattr(trainer.collector.policy, "encoder", None)
        if encoder is not None and encoder.previous.takes_reward:
            raise UsageError(
                "Hindsight replay cannot relabel the last reward as an input, which is of the old "
                "goal. Leave out previous_reward."
            )
        refuse_sharing(trainer.collector, "one compute_reward", "Give env_kwargs one value each.")
        self._goals = Goals(env.source)
        share = trainer.population.setting("her_share", self._share, FRACTION)
        use_relabelling(self.buffer, Relabelling(self._goals, share, env.learned_reward))
        trainer.register_op("batch_process", self._take_in)

    def _take_in(self, batch: TensorDictBase) -> None:
        # Networks are shown reached goals as desired ones, which may lie far from the env's own.
        shown = batch.get("observation").clone(False).set(DESIRED, batch.get(REACHED))
        if (normalizer := self._env.normalizer).normalize:
            peers = self._env.population.peers
            with nullcontext() if peers is None else peers.pooling(normalizer.moments):
                normalizer.observe(shown, batch.get(MASK, None))
        if not self._is_checked:
            self._is_checked = True
            self._check_rewards(batch.reshape(-1))

    def _check_rewards(self, steps: TensorDictBase) -> None:
        steps = steps if (mask := steps.get(MASK, None)) is None else steps[mask]
        goals = (steps.get(key).numpy(force=True) for key in (REACHED, GOAL))
        computed = self._env.learned_reward(self._goals.reward(*goals))
        if not np.allclose(computed, steps.get(REWARD).numpy(force=True).ravel(), 1e-3, 1e-4):
            log.warning(
                f"The rewards of {self._env.name} are not those of its compute_reward, so "
                "relabelled steps teach another task. Have any wrapper change both."
            )
