"""A population whose members train in several worker processes."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import torch

from rlkit.distributed.engines.engine import Engine
from rlkit.distributed.engines.messages import pack
from rlkit.distributed.engines.processes import Processes
from rlkit.distributed.members.checks import RemoteModule, RemoteOptimizer, check_built, check_stage
from rlkit.distributed.members.collector import ShardedCollector
from rlkit.distributed.members.driver_copy import DriverCopy
from rlkit.distributed.members.loop import ShardedLoop
from rlkit.distributed.members.shard import Plan
from rlkit.distributed.members.states import Wiring, join_states, only
from rlkit.distributed.members.worker_group import Cost
from rlkit.errors import UsageError
from rlkit.population import Population
from rlkit.population.population import stream_states, view_row
from rlkit.population.ranges import COUNT, WHOLE
from rlkit.trainers import Trainer
from rlkit.trainers.hook_host import own_state
from rlkit.trainers.stages import OpHandle

Build = Callable[[Population], Trainer]


def split_members(
    build: Build,
    population: Population,
    *,
    workers: int,
    engine: Engine | None = None,
    threads: int = 1,
    batches_per_round: int | None = None,
    safety_every: int = 1,
) -> Trainer:
    """Make a trainer whose members train in worker processes.

    The workers train in rounds of a few batches. Register hooks that compare or watch members, such
    as `Evolution` and `Run`, on the returned trainer. To them, a round looks like one batch that
    has a shape but no entries.

    Inside `build`, frame counters are the worker's share of the run, so `progress` follows the
    whole run. Metrics and requests to stop reach the driver at the end of the round. Draw from
    `RowStreams` there, since `population.rng` gives every worker the same numbers. Priorities in a
    shared buffer stay in their worker, so a clone keeps those of the member that it replaces.

    In the driver, scores, tuned values and returns are always current. Call `population.fetch()`
    before you use a network directly, and change weights through `write_row`. Evaluations and
    play-offs run in the workers; self-play, fitness functions and videos run in the driver.

    Args:
        build: Wires a trainer for the population that it is given, with every op that takes part
            in learning. It is called here, and in each worker for its own members.
        population: A new one, with nothing wired to it.
        workers: How many; at most one per member. They start when they are first needed. With
            0, the result is just `build(population)`.
        engine: A `Ray` to run them on; by default, they are processes of this machine.
        threads: Torch's threads in each.
        batches_per_round: By default from 1 to 8, so that a run has about 200 rounds. A round ends
            sooner where an op with `every_frames` falls due.
        safety_every: Generations between safety copies, which are snapshots of the members in the
            driver. If a worker is lost, its members restart from the latest.
    """
    WHOLE.check("workers", workers)
    if not workers:
        return build(population)
    return ShardedTrainer(
        build,
        population,
        workers=workers,
        engine=engine,
        threads=threads,
        batches_per_round=batches_per_round,
        safety_every=safety_every,
    )


class ShardedTrainer(Trainer):
    """Each worker trains some of the members. The arguments are those of `split_members`."""

    loop: ShardedLoop

    def __init__(
        self,
        build: Build,
        population: Population,
        *,
        workers: int,
        engine: Engine | None = None,
        threads: int = 1,
        batches_per_round: int | None = None,
        safety_every: int = 1,
    ) -> None:
        counts = {"workers": workers, "threads": threads, "safety_every": safety_every}
        for name, count in counts.items():
            COUNT.check(name, count)
        if batches_per_round is not None:
            COUNT.check("batches_per_round", batches_per_round)
        if workers > population.size:
            raise UsageError(f"{workers} workers cannot share a population of {population.size}.")
        if population.components:
            raise UsageError("The population is already in use. Tune and wire it inside build().")
        pack(build)
        self._built = built = check_built(build(population), population)
        built.close()
        engine = Processes() if engine is None else engine
        engine.check(workers, threads=threads)
        super().__init__(
            collector=built.collector,
            loss_module=built.loss_module,
            optimizer=RemoteOptimizer(),
            total_frames=built.total_frames,
            optim_steps_per_batch=built.optim_steps_per_batch,
            num_epochs=built.num_epochs,
        )
        self._wiring = Wiring.of(built)
        self.modules = dict.fromkeys(built.modules, RemoteModule())
        passed_on = "seed", "default_members", "fused", "bf16"
        options = {name: getattr(population, name) for name in passed_on}
        specs = only(gym.registry, [built.collector.env.name])
        options["device"] = str(population.device)
        plan = Plan(build, options, population.first_size, self._wiring, specs)
        self._driver_copy = DriverCopy(population, plan, engine, workers, threads, self.state_dict)
        self._workers = self._driver_copy.workers
        self.collector = ShardedCollector(built.collector, self._driver_copy)  # type: ignore[assignment]
        self.loop = ShardedLoop(
            self, built.collector, self._driver_copy, batches_per_round, safety_every
        )
        if built.stages["finish"].handles:
            self.register_op("finish", self.loop.finish_in_workers)

    @property
    def placement(self) -> list[list[int]]:
        """The ids of each worker's members, as of the latest round."""
        return [shard.ids for shard in self._workers.shards]

    @property
    def costs(self) -> Mapping[str, Cost]:
        """The traffic so far, for: start, training, rows, evaluation, safety and checkpoints."""
        return self._workers.costs

    def register_op(self, dest: str, op: Callable[..., Any], **options: Any) -> OpHandle:
        check_stage(dest)
        return super().register_op(dest, op, **options)

    def train(self) -> None:
        super().train()
        self.population.fetch()  # So that the policies outlast the workers.

    def state_dict(self) -> dict[str, Any]:
        """The state, which also loads with another number of workers, or with none."""
        population, modules = self.population, self._built.modules
        if not self._workers.shards:
            state = super().state_dict()
            state["modules"] |= {name: module.state_dict() for name, module in modules.items()}
            return state
        self._driver_copy.flush()
        shards, own = self._workers.states(), own_state(self)
        own["modules"] |= {
            name: modules[name].state_dict() for name in self._wiring.episode_modules
        }
        # The shards' rows replace these, but for the components that only the driver has.
        rows = {str(m): view_row(population, row) for row, m in enumerate(population.ids)}
        here = {"ids": list(population.ids), "scores": torch.from_numpy(population.scores.copy())}
        here |= {"rows": rows, "streams": stream_states(population)}
        return join_states({"population": here, **own}, shards, self._wiring)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        collector, saved = self._built.collector, state["modules"]["collector"]
        collector.member_frames = saved["member_frames"]
        collector.env.variation.attributes = dict(saved.get("attributes", {}))
        self._driver_copy.adopt(dict(state))
        self.loop.copied_at = None

    def close(self) -> None:
        """End the workers. The members' policies stay, as of the last return from `train`."""
        self._workers.close()
        super().close()
