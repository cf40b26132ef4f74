"""A shard: the members that one worker trains, in an ordinary trainer of their own."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlkit.collectors.episodes import Episode
from rlkit.collectors.play import cutting_on_purpose
from rlkit.collectors.scores import info_of
from rlkit.distributed.members.states import (
    State,
    Wiring,
    regrouped,
    without_episodes,
    without_transitions,
)
from rlkit.envs.info import InfoTable
from rlkit.errors import UsageError
from rlkit.population import Population, Row, Tuned
from rlkit.population.population import stream_states
from rlkit.trainers import Trainer
from rlkit.trainers.hook_host import Ending, follow_progress, is_timed, run_stage
from rlkit.trainers.loop import denormals_flushed

Change = tuple[int, str, Any]
"""A member's id, the component that is a tuned value, and what that is set to."""

# Far enough along a random stream that no run gets there by drawing.
LEAP = 2**96


class Plan(NamedTuple):
    """What a worker needs in order to build its trainer."""

    build: Callable[[Population], Trainer]
    options: dict[str, Any]
    first_size: int
    wiring: Wiring
    env_specs: dict[str, Any]


class Round(NamedTuple):
    """A request to train for `batches`, with the frame counters of the whole run."""

    batches: int
    members: int
    member_frames: int
    total_frames: int
    reserved_frames: int
    frames_left: int
    wants_losses: bool
    attributes: dict[str, Any]
    """What hooks have set on the env."""
    is_timed: bool = False


class MemberReport(NamedTuple):
    """One member after a round, with only the `episodes` and tuned `values` that are new."""

    score: float
    is_finite: bool
    episodes: list[Episode]
    values: dict[str, Row]


class Report(NamedTuple):
    """What a worker tells the driver after a round."""

    members: dict[int, MemberReport]
    has_all_episodes: bool
    frames: int
    member_frames: int
    optim_steps: int
    gradient_steps: int
    lr_scale: float | None
    metrics: dict[str, Any]
    losses: dict[str, Any]
    stop_reason: str | None
    ending: Ending | None
    eager_reasons: list[str | None]
    attributes: dict[str, Any]
    """Those that the worker's own hooks have changed."""


class Shard:
    """The object in a worker, whose methods the driver calls. They name members by id."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._wiring = plan, plan.wiring
        self._evaluator: tuple[int, Any] | None = None
        self._is_built = self._is_set_up = False
        # The driver's script may have registered the env, and that script does not run here.
        for name, spec in plan.env_specs.items():
            gym.registry.setdefault(name, spec)

    def load(self, state: State, changes: Sequence[Change] = (), leaps: int = 0) -> None:
        """Build the trainer anew, and restore `state`.

        Each of `leaps` jumps the random streams far ahead, so that the replacement of a lost worker
        does not repeat its draws.
        """
        self.close()
        saved = state["population"]
        self._population = population = Population(len(saved["ids"]), **self._plan.options)
        population.ids, population.first_size = list(saved["ids"]), self._plan.first_size
        self._trainer = trainer = self._plan.build(population)
        self._is_built, self._is_known = True, False
        trainer.loop.reports_divergence = False
        if Wiring.of(trainer) != self._wiring:
            raise UsageError(
                "build() wired a worker's trainer differently from the driver's. It must make the "
                "same parts for a population of any size, in any process."
            )
        built = trainer.state_dict()
        rows = {m: row | saved["rows"][m] for m, row in built["population"]["rows"].items()}
        modules = built["modules"] | state["modules"]
        trainer.load_state_dict(state | {"population": saved | {"rows": rows}, "modules": modules})
        self._change(changes)
        for name in stream_states(population) if leaps else ():
            population.rng(name).bit_generator.advance(leaps * LEAP)  # type: ignore[attr-defined]

    def ready(self) -> None:
        """Do nothing. Its reply tells the driver that all earlier calls are done."""

    def arrange(
        self, ids: list[int], rows: Mapping[int, Row], streams: State, changes: Sequence[Change]
    ) -> None:
        """Change to the members `ids`. `rows` and `streams` must cover all that are new here."""
        population = self._population
        if not set(ids) <= set(population.ids):
            # A population cannot grow.
            self.load(regrouped(self.state(), self._wiring, ids, rows, streams), changes)
            return
        with population.editing():
            if ids != population.ids:
                population.keep([population.ids.index(member) for member in ids])
            for member, row in rows.items():
                for name, part in row.items():
                    population.components[name].write_row(ids.index(member), part)
            self._change(changes)

    def _change(self, changes: Sequence[Change]) -> None:
        population = self._population
        with population.editing():
            for member, name, value in changes:
                tuned: Any = population.components[name]
                tuned[population.ids.index(member)] = value

    def read(self, ids: Sequence[int], names: Sequence[str]) -> dict[int, Row]:
        parts, row_of = self._population.components, self._population.ids.index
        return {m: {name: parts[name].read_row(row_of(m)) for name in names} for m in ids}

    def streams(self, ids: Sequence[int]) -> State:
        return self._wiring.streams_of(stream_states(self._population), ids)

    def state(self) -> State:
        state = self._trainer.state_dict()
        del state["stages"]["setup"]  # Every new worker passes it again.
        return state

    def safety_copy(self) -> State:
        copied: State = without_transitions(without_episodes(self.state(), self._wiring))
        return copied

    def train(self, round_: Round) -> Report:
        trainer, population = self._trainer, self._population
        is_known = self._is_known and trainer.collector.member_frames == round_.member_frames
        self._close_evaluator()
        self._set_clock(round_)
        attributes = trainer.collector.env.variation.attributes = dict(round_.attributes)
        tuned = {k: v for k, v in population.components.items() if isinstance(v, Tuned)}
        values = {name: each.values for name, each in tuned.items()}
        before = trainer.collected_frames, trainer.optim_steps, trainer.gradient_steps
        metrics, losses = self._train(round_)
        self._is_known = True
        since, finite = round_.member_frames if is_known else -1, population.finite()
        members = {
            member: MemberReport(
                float(population.scores[row]),
                bool(finite[row]),
                [e for e in trainer.collector.episodes.records(row) if e.ended_at > since],
                {k: v.read_row(row) for k, v in tuned.items() if v[row] != values[k][row]},
            )
            for row, member in enumerate(population.ids)
        }
        return Report(
            members=members,
            has_all_episodes=not is_known,
            frames=trainer.collected_frames - before[0],
            member_frames=trainer.collector.member_frames,
            optim_steps=trainer.optim_steps - before[1],
            gradient_steps=trainer.gradient_steps - before[2],
            lr_scale=getattr(next(iter(trainer.optimizers), None), "lr_scale", None),
            metrics=metrics,
            losses=losses,
            stop_reason=trainer.stop_reason,
            ending=trainer.ending,
            eager_reasons=trainer.loop.eager_reasons(),
            attributes={
                k: v for k, v in attributes.items() if (k, v) not in round_.attributes.items()
            },
        )

    def _set_clock(self, round_: Round) -> None:
        """Set the counters to these members' share, so that `progress` is the whole run's.

        `frames_left` is rounded up, which gives all workers batches of the same lengths.
        """
        trainer = self._trainer

        def share(frames: int) -> int:
            return -(-frames * self._population.size // round_.members)

        budget = share(round_.total_frames - round_.reserved_frames)
        trainer.reserved_frames = share(round_.reserved_frames)
        trainer.total_frames = budget + trainer.reserved_frames
        trainer.collected_frames = budget - share(round_.frames_left)
        trainer.collector.member_frames = round_.member_frames
        trainer.stop_reason = trainer.ending = None
        if round_.is_timed and not is_timed(trainer):
            follow_progress(trainer)

    def _train(self, round_: Round) -> tuple[dict[str, Any], dict[str, Any]]:
        trainer, metrics, losses = self._trainer, dict[str, Any](), dict[str, Any]()

        def keep(optim_steps: int, averages: Mapping[str, Any]) -> None:
            logged, trainer.metrics = trainer.metrics, losses
            trainer.log(averages)
            trainer.metrics = logged

        handle = None
        if round_.wants_losses:
            handle = trainer.register_op("post_optim_complete_log", keep)
        with denormals_flushed():
            if not self._is_set_up:
                self._is_set_up = True
                run_stage(trainer, "setup")
            for _ in range(round_.batches):
                if trainer.frames_left:
                    trainer.loop.train_on_batch()
                    metrics |= trainer.metrics
        if handle is not None:
            handle.remove()
        return metrics, losses

    def finish(self) -> dict[str, Any]:
        self._trainer.metrics = {}
        run_stage(self._trainer, "finish")
        return self._trainer.metrics

    def evaluate(
        self, key: int, setup: State, ids: Sequence[int], episodes: int, seed: int, most: float
    ) -> tuple[np.ndarray, np.ndarray, InfoTable, int]:
        """Play episodes, and return their returns, lengths and info, and the frames that they took.

        Calls with the same `key` reuse their envs.
        """
        if self._evaluator is None or self._evaluator[0] != key:
            self._close_evaluator()
            collector: Any = self._trainer.collector
            env = None
            if setup["source"] is not None:
                env = copy.copy(collector.env)
                env.source = setup["source"]
            if setup["seats"]:
                collector.policy.compete(setup["seats"])
            self._evaluator = key, collector.evaluator(env, **setup["options"])
        evaluator, rows = self._evaluator[1], [self._population.ids.index(m) for m in ids]
        with cutting_on_purpose(setup["cuts_are_meant"]):
            returns = evaluator(episodes, seed=seed, members=rows, max_frames=most)
        info = {name: values[rows] for name, values in info_of(evaluator).items()}
        return returns[rows], evaluator.lengths[rows], info, evaluator.frames

    def _close_evaluator(self) -> None:
        if self._evaluator is not None:
            self._evaluator[1].close()
            self._evaluator = None

    def close(self) -> None:
        self._close_evaluator()
        if self._is_set_up:
            self._is_set_up = False
            run_stage(self._trainer, "shutdown")
        if self._is_built:
            self._is_built = False
            self._trainer.close()
