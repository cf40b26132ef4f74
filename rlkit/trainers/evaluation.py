"""Scoring the deterministic policies during a run."""

import math
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from tensordict import TensorDictBase
from torch import nn

from rlkit.collectors import Evaluator
from rlkit.collectors.scores import info_of
from rlkit.envs import PopulationEnv
from rlkit.envs.info import Info, as_table, mean_info, means_of
from rlkit.envs.measure import measure_of
from rlkit.envs.pool import SEED_LIMIT
from rlkit.errors import RlkitError, RunError, UsageError
from rlkit.population.ranges import COUNT
from rlkit.trainers.background import Background, Metrics
from rlkit.trainers.best import BestPolicy
from rlkit.trainers.info_metrics import InfoKeys, metric_name
from rlkit.trainers.snapshots import SnapshotEvaluator, plain_copy
from rlkit.trainers.trainer import Trainer

PARALLEL = "A parallel evaluation without a function"


class Evaluation:
    """Logs `eval_return`: each member's mean over the same episodes at every evaluation.

    The numbers in those episodes' last `info` are logged as `eval_info/KEY`.

    Training does not depend on it, so its steps are outside the budget.

    A parallel evaluation is logged against the frame at which its copies were made, and is not in
    `trainer.metrics`. The next evaluation, a checkpoint and the run's end wait for it. It shares
    Python's interpreter lock with training, so it saves no time on an env written in Python. It
    needs rlkit's own networks or a `function`, and must not draw from a global random generator
    that training uses.

    Args:
        every_frames: The frames of training between evaluations.
        episodes: How many each member plays; 10 by default.
        frames: In place of `episodes`: each plays whole episodes until it has taken so many steps.
        env: Where to play, if not in the training env. Its spaces must have the same shapes.
        function: In place of playing: from a copy of a member's policy, its `module()`, to a
            number, to several to average, or to a dict of those by name.
        parallel: Measure copies of the policies in a thread, while training goes on.
        name: What the metrics' names start with.
        keep_best: Keep the policy with the best result so far, which a `Run` then stores. It goes
            by the return, by the env's `maximize` or `minimize`, or by the function's number. The
            members are measured once more at the run's end, which is not logged.

    Attributes:
        history: The results since it was built, as `(frame, {metric: {member id: value}})`.
    """

    def __init__(
        self,
        *,
        every_frames: int,
        episodes: int | None = None,
        frames: int | None = None,
        env: PopulationEnv | None = None,
        function: Callable[[nn.Module], Any] | None = None,
        parallel: bool = False,
        name: str = "eval",
        keep_best: bool = False,
    ) -> None:
        for what, count in ("episodes", episodes), ("frames", frames):
            if count is not None:
                COUNT.check(f"The evaluation {what}", count)
        if episodes is not None and frames is not None:
            raise UsageError("Evaluate by episodes or by frames, not both.")
        if function is not None and not callable(function):
            raise UsageError(f"The evaluation function must be callable, not {function!r:.80}.")
        if function is not None and (episodes, frames, env) != (None, None, None):
            raise UsageError("A function does its own playing: leave out episodes, frames and env.")
        self.every_frames, self.episodes, self.frames = every_frames, episodes or 10, frames
        self.history: list[tuple[int, Metrics]] = []
        self._env, self._function, self._parallel, self._name = env, function, parallel, name
        self._slots = 1 if frames else min(self.episodes, 10)
        self._keeps_best = keep_best
        self._best: BestPolicy | None = None

    def register(self, trainer: Trainer) -> None:
        """Evaluate at `trainer`'s `post_steps_log`."""
        self._trainer, self._keys = trainer, InfoKeys(trainer.collector)
        self._seed = int(trainer.population.new_rng("evaluation").integers(SEED_LIMIT))
        if self._function is None:
            # This checks the env's spaces, and opens no env until it is called.
            self._evaluator = trainer.collector.evaluator(self._env, envs_per_member=self._slots)
            trainer.register_op("shutdown", self._evaluator.close)
            if self._parallel:
                plain_copy(trainer.population[0], PARALLEL)
        if self._parallel:
            self._background = Background(trainer, f"{self._name}_in_parallel", self._record)
        trainer.register_op("post_steps_log", self._evaluate, every_frames=self.every_frames)
        if self._keeps_best:
            if BestPolicy.name in trainer.modules:
                raise UsageError("A run has one best policy: set keep_best on one Evaluation.")
            # After the background's module, whose state waits for a job that may yet offer one.
            self._best = BestPolicy(trainer)
            trainer.register_op("finish", self._evaluate_last)

    def _evaluate(self, batch: TensorDictBase) -> Metrics | None:
        frames, job = self._trainer.collected_frames, self._job()
        if self._parallel:
            self._background.start(job)
            return None
        self._record(frames, metrics := job())
        return metrics

    def _evaluate_last(self) -> None:
        if self._best and self._best.measured_at != self._trainer.collector.member_frames:
            self._job()()

    def _record(self, frames: int, metrics: Metrics) -> None:
        self.history.append((frames, metrics))

    def _job(self) -> Callable[[], Metrics]:
        """The measurement, with its own copy of whatever training may change meanwhile."""
        population, frames = self._trainer.population, self._trainer.collected_frames
        if self._best is not None:
            self._best.measured_at = self._trainer.collector.member_frames
        finite = population.finite()
        sound = {each.id: each for each in population if finite[each.index]}
        copies: dict[int, Any] = {}
        if self._function is not None:
            copies = {id_: member.module() for id_, member in sound.items()}
        elif self._parallel:
            copies = {id_: plain_copy(member, PARALLEL) for id_, member in sound.items()}
        measurement = self._measurement(list(population.ids), copies)

        def job() -> Metrics:
            metrics = _explained(measurement, frames)
            if self._best is not None:
                scores = {id_: own for id_, own in self._scores(metrics).items() if id_ in sound}
                self._best.offer(
                    scores, frames, lambda m: copies[m] if copies else sound[m].module()
                )
            return metrics

        return job

    def _scores(self, metrics: Metrics) -> dict[int, float]:
        measure = measure_of(self._trainer.collector)
        if self._function is None and measure.key:
            means = metrics.get(metric_name(f"{self._name}_info", measure.key), {})
            return {member: measure.sign * mean for member, mean in means.items()}
        if metrics and f"{self._name}_return" not in metrics:
            raise UsageError('keep_best needs a number from the function, or a dict with "return".')
        return metrics.get(f"{self._name}_return", {})

    def _measurement(self, ids: list[int], modules: dict[int, Any]) -> Callable[[], Metrics]:
        if self._function is not None:
            return partial(self._call, self._function, modules)
        if not self._parallel:
            return partial(self._play, self._evaluator, ids)
        policies = [modules.get(member) for member in ids]
        source = (self._env or self._trainer.collector.env).source.unvectorized()

        def job() -> Metrics:
            # The envs live and die in this thread, as a renderer's context must.
            copies = SnapshotEvaluator(policies, source, self._slots, self._background.cancelled)
            with closing(copies):
                return self._play(copies, ids)

        return job

    def _play(self, evaluator: Evaluator | SnapshotEvaluator, ids: list[int]) -> Metrics:
        if self.frames is None:
            means = evaluator(self.episodes, seed=self._seed).mean(1)
            infos = [means_of(info_of(evaluator), row) for row in range(len(ids))]
        else:
            # The last episode is played out: to cut it off would favour short ones.
            totals, counts, steps = np.zeros((3, len(ids)))
            ends: list[list[Info]] = [[] for _ in ids]
            while rows := ((steps < self.frames) & ~np.isnan(totals)).nonzero()[0].tolist():
                seed = self._seed + int(counts.max())
                totals[rows] += evaluator(1, seed=seed, members=rows)[rows, 0]
                steps[rows] += evaluator.lengths[rows, 0]
                counts[rows] += 1
                for row in rows:
                    ends[row].append(means_of(info_of(evaluator), row))
            means, infos = totals / counts, list(map(mean_info, ends))
        table = self._keys.chosen(as_table(infos))
        named = {metric_name(f"{self._name}_info", key): own for key, own in table.items()}
        named = {f"{self._name}_return": means, **named}
        return {name: dict(zip(ids, own.tolist(), strict=True)) for name, own in named.items()}

    def _call(self, function: Callable[[nn.Module], Any], modules: dict[int, nn.Module]) -> Metrics:
        metrics: Metrics = {}
        for member, module in modules.items():
            if self._parallel and self._background.cancelled.is_set():
                break
            result = function(module)
            named = result if isinstance(result, Mapping) else {"return": result}
            for key, value in named.items():
                metrics.setdefault(f"{self._name}_{key}", {})[member] = _mean(value)
        return metrics


def _mean(value: Any) -> float:
    values = np.array(value.tolist() if hasattr(value, "tolist") else value)
    if values.dtype.kind not in "biuf":
        raise UsageError(f"The evaluation function must give numbers, but it gave {value!r:.80}.")
    return float(values.mean()) if values.size else math.nan


def _explained(job: Callable[[], Metrics], frames: int) -> Metrics:
    try:
        return job()
    except RlkitError:
        raise
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        raise RunError(f"The evaluation of frame {frames:,} failed with {problem}") from error
