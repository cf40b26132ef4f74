"""Hooks that decide what each update learns from."""

from collections.abc import Iterator

import numpy as np
from tensordict import TensorDictBase

from rlkit.data import ReplayBuffer, RolloutBuffer
from rlkit.data.replay import use_discount
from rlkit.envs.variation import refuse_sharing
from rlkit.errors import UsageError
from rlkit.population import Tunable, Tuned
from rlkit.population.ranges import COUNT, POSITIVE
from rlkit.trainers.trainer import Trainer


def _has_memory(trainer: Trainer) -> bool:
    # A `Feed`'s policy may be None, or anything that can be exported.
    return getattr(trainer.collector.policy, "state_shape", None) is not None


class Replay:
    """Stores each batch in `buffer`, and gives each update a sample from it.

    Args:
        buffer: Where the transitions go.
        batch_size: Transitions per member in a sample. With sequences, burn-in does not count.
        updates_per_frame: If given, a member's updates per step that enters its buffer, in place
            of the trainer's `optim_steps_per_batch`. In a shared buffer, all members' steps count,
            so each member learns as much as one agent would from the whole budget.
    """

    def __init__(
        self,
        buffer: ReplayBuffer,
        *,
        batch_size: Tunable[int],
        updates_per_frame: Tunable[float] | None = None,
    ) -> None:
        self.buffer = buffer
        self._batch_size, self._ratio = batch_size, updates_per_frame
        self._samples: Iterator[TensorDictBase] = iter(())

    def register(self, trainer: Trainer, name: str = "replay") -> None:
        """Store and sample for `trainer`. `name` is the buffer's key in checkpoints."""
        self._trainer, population = trainer, trainer.population
        buffer = self.buffer
        if buffer.sequence_length is None and _has_memory(trainer):
            raise UsageError("A policy with memory needs ReplayBuffer(..., sequence_length=...).")
        self._check_sharing()
        buffer.attach(population)
        gamma = getattr(trainer.loss_module, "gamma", None)
        use_discount(buffer, gamma if isinstance(gamma, Tuned) else None)
        self.batch_size = population.setting("batch_size", self._batch_size, COUNT)
        self.updates_per_frame = None
        if self._ratio is not None:
            self.updates_per_frame = population.setting("updates_per_frame", self._ratio, POSITIVE)
        trainer.register_module(name, self.buffer)
        trainer.register_op("batch_process", self.buffer.extend)
        trainer.register_op("pre_epoch", self._plan)
        trainer.register_op("process_optim_batch", self._sample)
        if buffer.prioritized:
            trainer.register_op("post_loss", buffer.update_priorities)

    def _check_sharing(self) -> None:
        if self.buffer.shared:
            advice = "Use ReplayBuffer(..., shared=False), or a recipe's shared_replay = false."
            refuse_sharing(self._trainer.collector, "a replay buffer", advice)

    def _plan(self, batch: TensorDictBase) -> None:
        trainer = self._trainer
        self._check_sharing()  # A hook may have set one member's arguments since.
        self.buffer.progress = trainer.progress
        if self.updates_per_frame is not None:
            end, added = trainer.collected_frames, batch.numel()
            if not self.buffer.shared:
                end, added = trainer.collector.member_frames, added // trainer.population.size
            start, ratio = end - added, self.updates_per_frame.array()
            trainer.epoch_steps = (np.floor(end * ratio) - np.floor(start * ratio)).astype(int)
        trainer.epoch_steps = trainer.epoch_steps * self.buffer.can_sample()
        if (active := trainer.population.active) is not None:
            trainer.epoch_steps *= active
        self._samples = self.buffer.samples(self.batch_size.values, trainer.epoch_steps.tolist())

    def _sample(self, batch: TensorDictBase) -> TensorDictBase:
        sample = next(self._samples, None)
        # A later op may have raised the number of steps.
        return self.buffer.sample(self.batch_size.values) if sample is None else sample


class Minibatches:
    """Makes each epoch one pass over the latest batch, in shuffled parts of about `batch_size`.

    With a `sequence_length`, the parts are made of whole sequences of that many steps, which is
    how far back the gradient of a policy with memory reaches. `batch_size` still counts steps.
    """

    def __init__(self, batch_size: Tunable[int], *, sequence_length: int | None = None) -> None:
        self._batch_size, self._sequence_length = batch_size, sequence_length
        self._parts: Iterator[TensorDictBase] = iter(())

    def register(self, trainer: Trainer) -> None:
        """Split the batch in each of `trainer`'s epochs, and set `epoch_steps` to match."""
        self._trainer = trainer
        if self._sequence_length is None and _has_memory(trainer):
            raise UsageError("A policy with memory needs Minibatches(..., sequence_length=...).")
        self.buffer = RolloutBuffer(trainer.population, self._sequence_length)
        self.batch_size = trainer.population.setting("batch_size", self._batch_size, COUNT)
        trainer.register_op("pre_epoch", self._shuffle)
        trainer.register_op("process_optim_batch", self._next)

    def _shuffle(self, batch: TensorDictBase) -> None:
        self.buffer.fill(batch)
        self._trainer.epoch_steps = self.buffer.counts(self.batch_size.values)
        self._parts = self.buffer.epoch(self.batch_size.values)

    def _next(self, batch: TensorDictBase) -> TensorDictBase:
        return next(self._parts)
