"""The part of a trainer that hooks use: its stages, its frame budget, its metrics and its state."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from tensordict import TensorDictBase

from rlkit.collectors import Collector
from rlkit.errors import UsageError, suggest
from rlkit.population import Tunable
from rlkit.population.ranges import COUNT, WHOLE
from rlkit.trainers.stages import ARGUMENTS, OpHandle, Stage

COUNTERS = ("collected_frames", "optim_steps", "gradient_steps", "finished_frames")


class Ending(NamedTuple):
    """A request to finish early. It holds until `total_frames` is raised above `budget`."""

    reason: str
    budget: int
    rated: bool


class Host:
    """Ops and counters. It adds nothing to the population, so it can be made at any time."""

    def __init__(self, collector: Collector, total_frames: int) -> None:
        COUNT.check("total_frames", total_frames)
        self.collector, self.total_frames = collector, total_frames
        self.population = population = collector.population
        self.collected_frames = self.reserved_frames = self.finished_frames = 0
        self.optim_steps = self.gradient_steps = 0
        self.diverged = np.zeros(population.size, bool)
        self.stop_reason: str | None = None
        self.ending: Ending | None = None
        self.metrics: dict[str, Any] = {}
        self.modules: dict[str, Any] = {}
        self.stages = {name: Stage(name) for name in ARGUMENTS}

    @property
    def frames_left(self) -> int:
        """What remains of the budget for training."""
        return max(self.total_frames - self.reserved_frames - self.collected_frames, 0)

    @property
    def progress(self) -> float:
        """The share of the training budget that is spent, from 0 to 1."""
        return 1 - self.frames_left / max(self.total_frames - self.reserved_frames, 1)

    def request_stop(self, reason: str | None = None) -> None:
        """Make `train` return after this batch. The run can go on later."""
        self.stop_reason = reason or "a stop was requested"

    def request_finish(self, reason: str, *, rated: bool = False) -> None:
        """End the run after this batch, as if its budget were spent.

        To train on afterwards, raise `total_frames`. If `rated`, `population.scores` are taken as
        final, and no play-off picks another winner.
        """
        self.ending = Ending(reason, self.total_frames, rated)

    def register_op(
        self,
        dest: str,
        op: Callable[..., Any],
        *,
        every: int = 1,
        every_frames: int | None = None,
        **kwargs: Any,
    ) -> OpHandle:
        """Run `op` at the stage `dest`, after those already there, with `kwargs` added.

        It runs at every `every`-th visit, and, given `every_frames`, only when `collected_frames`
        has passed a multiple of that. Ops at `*_log` stages may return a dict of metrics.
        """
        if dest not in self.stages:
            raise UsageError(f"Unknown stage {dest!r}. {suggest(str(dest), self.stages)}")
        return self.stages[dest].add(op, every, every_frames, kwargs)

    def register_module(self, module_name: str, module: Any) -> None:
        """Save and restore `module` with the trainer, by `state_dict` and `load_state_dict`."""
        if module_name in self.modules:
            raise UsageError(f"A module named {module_name!r} is already registered.")
        if not (hasattr(module, "state_dict") and hasattr(module, "load_state_dict")):
            raise UsageError(f"Module {module_name!r} needs state_dict() and load_state_dict().")
        self.modules[module_name] = module

    def log(self, metrics: Mapping[str, Any]) -> None:
        """Record numbers, or arrays with one per member, for the `Log` hook to write."""
        for name, value in metrics.items():
            values = value.tolist() if hasattr(value, "tolist") else value
            # By id, because members may be dropped, and rows change, before this is written.
            if isinstance(values, list) and len(values) == self.population.size:
                values = dict(zip(self.population.ids, values, strict=True))
            self.metrics[name] = values


class HookHost(Host):
    """The base of `Trainer`. It holds ops and counters, which `Loop` and `Update` run and move."""

    def __init__(
        self,
        collector: Collector,
        total_frames: int,
        optim_steps_per_batch: Tunable[int],
        num_epochs: Tunable[int],
    ) -> None:
        super().__init__(collector, total_frames)
        self.optim_steps_per_batch = self.population.setting(
            "optim_steps_per_batch", optim_steps_per_batch, WHOLE
        )
        self.num_epochs = self.population.setting("num_epochs", num_epochs, COUNT)
        self.epoch_steps = self.optim_steps_per_batch.array()


def register_spread(trainer: Host, dest: str, op: Callable[..., Any], count: int) -> OpHandle:
    """Have `op` run `count` times, evenly over the budget, even if that is one of time."""
    handle = trainer.register_op(dest, op, every_frames=max(trainer.total_frames // count, 1))
    handle._per_run = count
    return handle


def follow_progress(trainer: Host) -> None:
    """From now on `total_frames` may change after any batch, so spread ops go by its share."""

    def spent() -> float:
        return trainer.collected_frames / trainer.total_frames

    for stage in trainer.stages.values():
        stage.clock, stage.spent = spent, spent()


def is_timed(trainer: Host) -> bool:
    """Whether `total_frames` is an estimate, as under a `TimeBudget`."""
    return trainer.stages["post_steps"].clock is not None


def run_stage(trainer: Host, stage: str) -> None:
    """Run the ops of a stage that passes no arguments."""
    trainer.stages[stage].run(trainer.collected_frames)


def run_log_stage(trainer: HookHost, stage: str, batch: TensorDictBase) -> None:
    """Run the ops of a `*_log` stage on `batch`, and log the metrics that they return."""
    for handle in trainer.stages[stage].visit(trainer.collected_frames):
        if handle in handle.stage.handles:
            log_result(trainer, handle.op(batch))


def log_result(trainer: HookHost, result: object) -> None:
    """Log what an op has returned, if that is a table of metrics."""
    if isinstance(result, Mapping | TensorDictBase):
        # TorchRL's ops add this flag for their own progress bar.
        trainer.log({name: value for name, value in result.items() if name != "log_pbar"})


def own_state(trainer: Host) -> dict[str, Any]:
    """The trainer's `state_dict`, less its population's."""
    return {
        "counters": {name: getattr(trainer, name) for name in COUNTERS},
        "ending": None if trainer.ending is None else list(trainer.ending),
        "stages": {name: [stage.visits, stage.frames] for name, stage in trainer.stages.items()},
        "modules": {name: module.state_dict() for name, module in trainer.modules.items()},
    }


def load_own_state(trainer: Host, state: Mapping[str, Any]) -> None:
    for name in COUNTERS:
        setattr(trainer, name, state["counters"][name])
    trainer.ending = Ending(*state["ending"]) if state.get("ending") else None
    for name, (visits, frames) in state["stages"].items():
        trainer.stages[name].visits, trainer.stages[name].frames = visits, frames
    for name, module in trainer.modules.items():
        module.load_state_dict(state["modules"][name])
