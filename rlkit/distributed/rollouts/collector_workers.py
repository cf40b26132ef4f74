"""The hook that moves a trainer's collection into worker processes."""

import logging

from rlkit.collectors import Collector
from rlkit.collectors.collector import hand_over, pooled_envs
from rlkit.distributed.engines.engine import Engine
from rlkit.distributed.engines.processes import Processes
from rlkit.distributed.rollouts.pipeline import Pipeline
from rlkit.errors import UsageError
from rlkit.population.ranges import COUNT, WHOLE
from rlkit.trainers import Trainer

log = logging.getLogger(__name__)


class CollectorWorkers:
    """Splits each member's envs over worker processes. Batches keep their shape and their order.

    Workers start at the first batch, and end when the trainer or the collector is closed. A worker
    that dies or raises is replaced. If that keeps happening, the `Run` is saved, if there is one,
    and `RunError` is raised.

    A worker is sent the env's source and the policy, but no critics, targets or replay. A policy of
    your own must keep its state in networks, tuned values, enrolled rows, parameters or buffers.
    Its `draw_noise` runs in the driver, so schedules belong there. Its `act` and `annotate` run in
    the workers, and what they change is overwritten.

    Under lag, `action_log_prob` is that of the weights that acted. Observation statistics and a
    team's `trained` arrive as late as those weights. If a member is replaced, its pending rollouts
    still arrive, with a `recurrent_state` of zero, but their episodes do not count for it. A resume
    drops pending rollouts. It logs `policy_lag` and `lost_workers`.

    Args:
        workers: How many; at most `envs_per_member`.
        engine: A `Ray` to run them on, which is yours to close. By default, they are processes of
            this machine.
        max_lag: How many batches they may collect ahead of the learner. With 0, the two take turns.
        threads: Torch's threads in each.
    """

    def __init__(
        self, workers: int, *, engine: Engine | None = None, max_lag: int = 0, threads: int = 1
    ) -> None:
        COUNT.check("workers", workers)
        WHOLE.check("max_lag", max_lag)
        COUNT.check("threads", threads)
        self.workers, self.max_lag, self.threads = workers, max_lag, threads
        self.engine = Processes() if engine is None else engine
        self._pipeline: Pipeline | None = None

    def register(self, trainer: Trainer | Collector) -> None:
        """Take over the envs of a trainer's collector, or of a collector that stands alone."""
        collector = trainer if isinstance(trainer, Collector) else trainer.collector
        envs, pooled = collector.env.envs_per_member, pooled_envs(collector)
        if envs < self.workers <= pooled:
            log.warning(
                f"The members split {pooled} envs, which leaves work for {envs} of "
                f"the {self.workers} workers. To use all, set the config's workers instead."
            )
            self.workers = envs
        self._check(collector)
        pipeline = Pipeline(collector, self.engine, self.workers, self.threads, self.max_lag)
        self.engine.check(self.workers, threads=self.threads)
        hand_over(collector, pipeline)
        self._pipeline = pipeline
        if not isinstance(trainer, Collector):
            trainer.register_op("pre_steps_log", lambda _: self._metrics())

    @property
    def policy_lag(self) -> int:
        """By how many batches the weights that collected the latest batch trailed the learner's."""
        return 0 if self._pipeline is None else self._pipeline.lag

    @property
    def lost_workers(self) -> int:
        """How many workers have died or failed so far."""
        return (
            sum(supervisor.losses for supervisor in self._pipeline.supervisors)
            if self._pipeline
            else 0
        )

    @property
    def traffic(self) -> int:
        """The bytes that have gone to the workers and come from them."""
        return (
            sum(supervisor.traffic for supervisor in self._pipeline.supervisors)
            if self._pipeline
            else 0
        )

    def _check(self, collector: Collector) -> None:
        if self._pipeline is not None:
            raise UsageError("These workers already have a collector: make others for this one.")
        if self.workers > (envs := collector.env.envs_per_member):
            raise UsageError(
                f"{self.workers} workers cannot share {envs} envs per member, since each steps at "
                "least one of every member's. Raise envs_per_member, or use fewer workers."
            )
        # By name, since importing these takes seconds.
        if any(type(m).__module__ == "rlkit.interop.policy" for m in collector.policy.modules()):
            raise UsageError(
                "The policies of Agents keep state of their own as they act, so their envs cannot "
                "be dealt out over workers. Split the population by members instead."
            )

    def _metrics(self) -> dict[str, int]:
        return {"policy_lag": self.policy_lag, "lost_workers": self.lost_workers}
