"""The one training loop, and the order of its stages."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from tensordict import TensorDictBase

from rlkit.errors import RunError, UsageError
from rlkit.trainers.endless_episodes import notice_endless_episodes, warn_of_endless_episodes
from rlkit.trainers.hook_host import HookHost, Host, log_result, run_log_stage, run_stage
from rlkit.trainers.info_check import InfoCheck
from rlkit.trainers.losses import average_losses
from rlkit.trainers.no_gain import warn_of_no_gain
from rlkit.trainers.scale_check import ScaleCheck
from rlkit.trainers.update import Update

log = logging.getLogger(__name__)


class Sharing(Protocol):
    """Gives members each other's steps to learn from, as `SharedRollouts` does."""

    def __call__(self, batch: TensorDictBase) -> TensorDictBase: ...

    def own_steps(self, pool: TensorDictBase) -> TensorDictBase: ...


class Loop:
    """Runs a trainer: for each batch it calls `collect`, `process` and `optimize`.

    Those three are what a trainer of another kind replaces, in a subclass. A team hands each batch
    on to its learners' loops, and a split population has its workers run theirs.

    Attributes:
        update: What `optimize` calls on each sample.
        batch_source: If set, it is called in place of the collector, with the frames that are
            left. It returns a batch, and the frames to charge to the budget for it.
        sharing: If set, it pools each batch before `batch_process`.
        batch_frames: The steps in the batch that is being learned from, as it was collected.
        reports_divergence: False in a worker that has only some of the members, since the driver
            reports on all of them.
        has_updated: Whether it has made an update, in this process.
    """

    def __init__(self, trainer: HookHost, update: Update) -> None:
        self.trainer, self.update = trainer, update
        self.batch_source: Callable[[int], tuple[TensorDictBase, int]] | None = None
        self.sharing: Sharing | None = None
        self.batch_frames = 0
        self.reports_divergence, self.has_updated = True, False
        self._check_scales = ScaleCheck()

    def use(self, update: Update) -> None:
        """Make all further updates with `update`."""
        if not isinstance(update, Update):
            raise UsageError(f"A trainer's update must be an Update, not {update!r:.80}.")
        if update.trainer is not None and update.trainer is not self.trainer:
            raise UsageError("This Update already belongs to another trainer: make a new one.")
        self.update = update
        if update.trainer is None:
            update.trainer = self.trainer
            update.attach(self.trainer)

    def learners(self) -> list[Any]:
        """The trainers that make the updates: this one, or a team's."""
        return [self.trainer]

    def eager_reasons(self) -> list[str | None]:
        """For each learner that has made an update here: why it was not fused, or None."""
        updates = [each.update for each in self.learners() if each.loop.has_updated]
        return [getattr(u, "eager_reason", f"the update is a {type(u).__name__}") for u in updates]

    def run(self) -> None:
        trainer = self.trainer
        trainer.stop_reason = None
        with denormals_flushed():
            try:
                run_stage(trainer, "setup")
                if trainer.finished_frames >= trainer.total_frames:
                    return
                if trainer.ending is not None and trainer.ending.budget < trainer.total_frames:
                    trainer.ending = None
                (info_check := InfoCheck(trainer)).before_training()
                while trainer.frames_left and trainer.stop_reason is None and not trainer.ending:
                    self.train_on_batch()
                    info_check.after_batch()
                if trainer.stop_reason is None:
                    self._finish()
            finally:
                trainer.population.active = None
                run_stage(trainer, "shutdown")

    def train_on_batch(self) -> None:
        trainer = self.trainer
        trainer.metrics = {}
        if notice_endless_episodes(trainer) and self.reports_divergence:
            warn_of_endless_episodes(trainer)
        batch = self.process(self.collect())
        if not trainer.collector.warming_up:
            self.optimize(batch)
        check_divergence(trainer, report=self.reports_divergence)
        run_stage(trainer, "post_steps")
        run_log_stage(trainer, "post_steps_log", self._to_log(batch))
        run_stage(trainer, "post_batch")

    def collect(self) -> TensorDictBase:
        """Get the next batch, and charge its frames to the budget."""
        trainer = self.trainer
        if self.batch_source is None:
            batch = trainer.collector.collect(trainer.frames_left)
            frames = batch.numel()
        else:
            batch, frames = self.batch_source(trainer.frames_left)
        trainer.collected_frames += frames
        return batch

    def process(self, batch: TensorDictBase) -> TensorDictBase:
        """Run `batch_process` and `pre_steps_log`. Returns the batch to learn from."""
        trainer = self.trainer
        self.batch_frames = batch.numel()
        if self.sharing is not None:
            batch = self.sharing(batch)
        batch = trainer.stages["batch_process"].transform(trainer.collected_frames, batch)
        self._check_scales(trainer, own := self._to_log(batch))
        run_log_stage(trainer, "pre_steps_log", own)
        return batch

    def _to_log(self, batch: TensorDictBase) -> TensorDictBase:
        return batch if self.sharing is None else self.sharing.own_steps(batch)

    def optimize(self, batch: TensorDictBase) -> None:
        """Make all epochs of updates: from `pre_optim_steps` to `post_optim_complete_log`."""
        trainer, population, stages = self.trainer, self.trainer.population, self.trainer.stages
        run_stage(trainer, "pre_optim_steps")
        epochs, history = trainer.num_epochs.array(), []
        for epoch in range(epochs.max()):
            population.active = None if epoch < epochs.min() else epoch < epochs
            trainer.epoch_steps = trainer.optim_steps_per_batch.array()
            run_log_stage(trainer, "pre_epoch_log", batch)
            data = stages["pre_epoch"].transform(trainer.collected_frames, batch)
            steps = trainer.epoch_steps * (epoch < epochs)
            trainer.gradient_steps += int(steps.sum())
            shared_steps, members = int(steps.min()), population.size
            for step in range(steps.max()):
                population.active = None if step < shared_steps else step < steps
                sample = stages["process_optim_batch"].transform(trainer.collected_frames, data)
                if sample.ndim < 2 or sample.shape[0] != members:
                    sample = _with_member_dimension(sample, members)
                history.append((self.update(sample), population.active))
            population.active = None
            run_stage(trainer, "post_epoch")
            run_log_stage(trainer, "post_epoch_log", data)
        if history:
            self.has_updated = True
            due = stages["post_optim_complete_log"].visit(trainer.collected_frames)
            averages = average_losses(history) if due else None
            for handle in due:
                log_result(trainer, handle.op(trainer.optim_steps, averages))

    def _finish(self) -> None:
        trainer = self.trainer
        trainer.metrics = {}
        run_stage(trainer, "finish")
        if not trainer.optim_steps:
            cause = "The run ended" if trainer.ending else "The budget ran out"
            log.warning(f"{cause} before the first update: nothing was learned.")
        else:
            warn_of_no_gain(trainer)
        trainer.finished_frames = trainer.total_frames


def check_divergence(trainer: Host, *, report: bool = True) -> None:
    """Update `trainer.diverged`. If `report`, warn of each new case, and raise if none is left."""
    population = trainer.population
    known = trainer.diverged if len(trainer.diverged) == population.size else False
    trainer.diverged = diverged = ~population.finite()
    if not report:
        return
    frames = trainer.collected_frames
    if diverged.all():
        who = "The agent's" if len(diverged) == 1 else "Every member's"
        raise RunError(
            f"{who} weights diverged to NaN or infinity by frame {frames:,}. "
            "Lower the learning rate, clip the gradient, or scale rewards and observations."
        )
    for row in (diverged > known).nonzero()[0]:
        log.warning(f"Member {population.ids[row]} diverged to NaN by frame {frames:,}.")


def _with_member_dimension(batch: TensorDictBase, members: int) -> TensorDictBase:
    """TorchRL's samplers drop it, which loses nothing only in a population of one."""
    if members > 1:
        raise UsageError(
            f"An op made a batch of shape {list(batch.shape)}, which has no row for each of the "
            f"{members} members. TorchRL's samplers need a population of one: use Replay or "
            "Minibatches."
        )
    return batch.unsqueeze(0)


@contextmanager
def denormals_flushed() -> Iterator[None]:
    """Adam's moments for dead units decay into denormals, on which a CPU is many times slower."""
    was_flushed = float(torch.tensor(1e-40) * 1) == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushed)
