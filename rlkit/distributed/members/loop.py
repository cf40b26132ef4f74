"""The driver's loop when members are split: its batch is a round of training in the workers."""

import math
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from statistics import fmean
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase

from rlkit.collectors import Collector
from rlkit.distributed.members.checks import RemoteOptimizer
from rlkit.distributed.members.driver_copy import DriverCopy
from rlkit.distributed.members.shard import Report, Round
from rlkit.errors import UsageError
from rlkit.evolution import Evolution
from rlkit.trainers import Trainer, Update
from rlkit.trainers.hook_host import is_timed, log_result, run_log_stage
from rlkit.trainers.logs import POINTS
from rlkit.trainers.loop import Loop

# Stops and Ctrl-C wait for the end of a round.
MOST_BATCHES = 8
COPIES_WITHOUT_EVOLUTION = 20


class ShardedLoop(Loop):
    """The workers collect and learn. This passes their metrics and losses to the driver's ops.

    Args:
        trainer: The driver's.
        collector: The driver's own, which steps no env but keeps the episode log.
        driver_copy: Of the population. It has the workers.
        batches_per_round: As in `split_members`.
        safety_every: As in `split_members`.

    Attributes:
        copied_at: The `_safety_period` of the last safety copy; None if the workers are new.
    """

    def __init__(
        self,
        trainer: Trainer,
        collector: Collector,
        driver_copy: DriverCopy,
        batches_per_round: int | None,
        safety_every: int,
    ) -> None:
        super().__init__(trainer, trainer.update)
        self._collector, self._driver_copy = collector, driver_copy
        self._workers = driver_copy.workers
        self._batches_per_round, self._safety_every = batches_per_round, safety_every
        self._reports: list[Report] = []
        self.copied_at: tuple[int, bool] | None = None

    def use(self, update: Update) -> None:
        raise UsageError("With the members split, updates run in the workers. Use build().")

    def eager_reasons(self) -> list[str | None]:
        return [reason for report in self._reports for reason in report.eager_reasons]

    def collect(self) -> TensorDictBase:
        """Train for a round. Returns a batch with the shape of all its steps, and no entries."""
        trainer, collector = self.trainer, self._collector
        self._reports = reports = self._train_round()
        self._driver_copy.take_in(reports, collector.episodes)
        began = collector.member_frames
        if reports:
            self._count(reports)
        if self._workers.failure is not None:
            raise self._workers.failure
        trainer.metrics |= _merged([report.metrics for report in reports])
        trainer.metrics["lost_workers"] = self._workers.lost_workers
        return TensorDict({}, [trainer.population.size, collector.member_frames - began])

    def process(self, batch: TensorDictBase) -> TensorDictBase:
        run_log_stage(self.trainer, "pre_steps_log", batch)
        return batch

    def optimize(self, batch: TensorDictBase) -> None:
        trainer, reports = self.trainer, self._reports
        if any(report.optim_steps for report in reports):
            losses = self._as_tensors(_merged([report.losses for report in reports]))
            for handle in trainer.stages["post_optim_complete_log"].visit(trainer.collected_frames):
                log_result(trainer, handle.op(trainer.optim_steps, losses))

    def finish_in_workers(self) -> None:
        """Run the workers' ops at `finish`, and log their metrics."""
        self._driver_copy.flush()
        self._driver_copy.forget_rows()
        requests = dict.fromkeys(self._workers.shards, ("finish",))
        self.trainer.metrics |= _merged(self._workers.ask("training", requests).values())

    def _train_round(self) -> list[Report]:
        workers = self._workers
        if workers.failure is not None:
            raise workers.failure
        self._driver_copy.flush()
        if (period := self._safety_period()) != self.copied_at and self.copied_at is not None:
            workers.copy_for_safety()
        self.copied_at = period
        requests = dict.fromkeys(workers.shards, ("train", self._next_round()))
        self._driver_copy.forget_rows()
        return list(workers.ask("training", requests, raises=False).values())

    def _next_round(self) -> Round:
        trainer, size = self.trainer, self.trainer.population.size
        per_batch = size * self._collector.frames_per_batch
        usual = min(trainer.total_frames // POINTS // per_batch, MOST_BATCHES)
        if (timed := is_timed(trainer)) and not self._reports:
            usual = 1  # Until a round has been timed, the budget says nothing.
        due = self._frames_until_due("post_steps", "post_steps_log", "post_batch")
        batches = max(math.ceil(min(self._batches_per_round or usual, due / per_batch)), 1)
        stage_of_losses = trainer.stages["post_optim_complete_log"]
        end = trainer.collected_frames + batches * per_batch
        wants_losses = timed or any(
            (period := handle.every_frames) is None
            or end // period > stage_of_losses.frames // period
            for handle in stage_of_losses.handles
        )
        clock = self._collector.member_frames, trainer.total_frames, trainer.reserved_frames
        attributes = self._collector.env.attributes
        return Round(batches, size, *clock, trainer.frames_left, wants_losses, attributes, timed)

    def _frames_until_due(self, *stages: str) -> float:
        trainer = self.trainer
        periods = [each.every_frames for stage in stages for each in trainer.stages[stage].handles]
        waits = [period - trainer.collected_frames % period for period in periods if period]
        return min(waits, default=math.inf)

    def _safety_period(self) -> tuple[int, bool]:
        """A safety copy is due whenever this changes."""
        trainer = self.trainer
        evolutions = [each for each in trainer.modules.values() if isinstance(each, Evolution)]
        if evolutions and trainer.population.size > 1:
            return len(evolutions[0].history) // self._safety_every, True
        return int(trainer.progress * COPIES_WITHOUT_EVOLUTION) // self._safety_every, False

    def _count(self, reports: Sequence[Report]) -> None:
        trainer = self.trainer
        trainer.collected_frames += sum(report.frames for report in reports)
        trainer.gradient_steps += sum(report.gradient_steps for report in reports)
        trainer.optim_steps += max(report.optim_steps for report in reports)
        self._collector.member_frames = max(report.member_frames for report in reports)
        if isinstance(optimizer := self.update.optimizer, RemoteOptimizer):
            optimizer.latest = reports[0].lr_scale
        for report in reports:
            self._collector.env.variation.attributes |= report.attributes
            if report.stop_reason is not None:
                trainer.request_stop(report.stop_reason)
            if report.ending is not None:
                trainer.request_finish(report.ending.reason)

    def _as_tensors(self, losses: Mapping[str, Any]) -> TensorDict:
        def column(value: Any) -> Any:
            ids = self.trainer.population.ids
            return [value.get(m, math.nan) for m in ids] if isinstance(value, dict) else value

        return TensorDict({name: torch.tensor(column(value)) for name, value in losses.items()})


def _merged(tables: Collection[Mapping[str, Any]]) -> dict[str, Any]:
    """The workers' metrics as one: values by member are joined, and plain numbers averaged."""
    merged: dict[str, Any] = {}
    for name in dict.fromkeys(name for table in tables for name in table):
        values = [table[name] for table in tables if name in table]
        if all(isinstance(value, dict) for value in values):
            merged[name] = dict(sorted(item for value in values for item in value.items()))
        else:
            are_numbers = all(isinstance(value, Real) for value in values)
            merged[name] = fmean(values) if are_numbers else values[0]
    return merged
