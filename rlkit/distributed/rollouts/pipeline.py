"""The driver's side of collection in workers: requests go out, and rollouts come back."""

import logging
from collections import deque
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from rlkit.collectors import Collector
from rlkit.collectors.acting import NoiseTape
from rlkit.collectors.collector import draw_seeds, rollout_length
from rlkit.collectors.env_slots import Rollout, warn_of_restarts
from rlkit.collectors.stepping import stepper_for
from rlkit.distributed.engines.engine import Engine
from rlkit.distributed.rollouts.replica import Replica, rows_of
from rlkit.distributed.rollouts.replies import Pending, as_rollout, joined
from rlkit.distributed.rollouts.supervisor import RolloutSupervisor
from rlkit.distributed.rollouts.worker import Request
from rlkit.envs.pool import SEED_LIMIT
from rlkit.population.rows import copy_state

log = logging.getLogger(__name__)


class Pipeline:
    """Keeps up to `max_lag + 1` rollouts requested, and returns them in the same order.

    The driver draws all the noise and keeps all statistics, so workers only have to act.

    Attributes:
        lag: How many batches were returned between the latest one's request and its arrival.
    """

    def __init__(
        self, collector: Collector, engine: Engine, workers: int, threads: int, max_lag: int
    ) -> None:
        self._collector, self._population = collector, collector.population
        self._max_lag = max_lag
        self._envs = collector.env.envs_per_member
        self.supervisors = [
            RolloutSupervisor(i, workers, self._envs, engine, threads) for i in range(workers)
        ]
        self.lag = self._batches = 0
        self._replica, self._data = Replica.of(collector.env, collector.policy)
        self._stepper = stepper_for(collector.policy, self._envs)
        self._queue: deque[Pending] = deque()
        self._forget: set[int] = set()
        self._saved: dict[str, Any] = {}
        # Member ids, and the latest observations of their envs. None while no envs are open.
        self._upcoming: tuple[list[int], np.ndarray] | None = None

    def gather(self, max_frames: int | None) -> Rollout:
        try:
            if self._upcoming is None:
                self._open()
            self._fill(max_frames)
            return self._take(rollout_length(self._collector, max_frames))
        except BaseException:
            self.close()  # The workers' next replies would belong to the wrong requests.
            raise

    def _open(self) -> None:
        collector, saved = self._collector, self._saved
        if not any(supervisor.worker for supervisor in self.supervisors):
            self._replica, self._data = Replica.of(collector.env, collector.policy)
        ids = list(self._population.ids)
        if saved.get("ids") != ids:
            saved = {}
        seeds = self._spare_seeds(ids) if saved else draw_seeds(collector)

        def ask(supervisor: RolloutSupervisor) -> None:
            own = saved["lanes"][self.supervisors.index(supervisor)] if saved else None
            worker = supervisor.start(self._data, self._max_lag > 0)
            worker.send("open", ids, seeds[:, supervisor.envs], own)

        for supervisor in self.supervisors:
            ask(supervisor)
        answers = [supervisor.answer(self._batches, ask) for supervisor in self.supervisors]
        upcoming, restored = (np.concatenate(each, 1) for each in zip(*answers, strict=True))
        if saved:
            warn_of_restarts(restored, collector.env.name)
        self._upcoming, self._saved = (ids, upcoming), {}

    def _spare_seeds(self, ids: list[int]) -> np.ndarray:
        losses = sum(supervisor.losses for supervisor in self.supervisors)
        rng = self._population.new_rng(f"workers/{self._collector.member_frames}/{losses}")
        return rng.integers(SEED_LIMIT, size=(len(ids), self._envs))

    def _fill(self, max_frames: int | None) -> None:
        """Request rollouts until the workers are as far ahead as the lag and the budget allow."""
        collector, slots = self._collector, self._population.size * self._envs
        while len(self._queue) <= self._max_lag:
            steps = sum(pending.request.length for pending in self._queue)
            left = None if max_frames is None else max_frames - steps * slots
            if self._queue and left is not None and left <= 0:
                return
            frames = collector.member_frames + steps * self._envs
            at_random = frames < collector.init_random_frames and collector.warms_up_at_random
            request = self._make_request(rollout_length(collector, left), at_random)
            self._queue.append(Pending(request, self._batches, set(), set()))
            for supervisor in self.supervisors:
                supervisor.send(request)

    def _make_request(self, length: int, at_random: bool) -> Request:
        assert self._upcoming is not None
        ids, replica = list(self._population.ids), self._replica
        upcoming = self._upcoming[1][rows_of(ids, self._upcoming[0])]
        pool: Any = SimpleNamespace(observation=upcoming.reshape(-1, *upcoming.shape[2:]))
        self._stepper.begin(pool, tape := NoiseTape(self._collector.noise), length, at_random)
        forget, self._forget = [each for each in ids if each in self._forget], set()
        state = replica.read_structure(), replica.read_weights(), replica.read_slots()
        team: Any = replica.policy
        trained = team.trained if hasattr(team, "team_env") else None
        is_ahead, attributes = bool(self._queue), self._collector.env.attributes
        return Request(
            ids, forget, *state, tape.drawn, length, at_random, trained, is_ahead, attributes
        )

    def _take(self, most_steps: int) -> Rollout:
        answers = [
            supervisor.answer(self._batches, self._request_again) for supervisor in self.supervisors
        ]
        pending, ids = self._queue.popleft(), list(self._population.ids)
        reply = joined(answers, pending.request.ids, ids)
        self._upcoming = ids, reply.upcoming
        self._replica.write_slots(reply.slots)
        self.lag, self._batches = self._batches - pending.requested_at, self._batches + 1
        rollout = as_rollout(reply, pending, self._collector.policy, most_steps)
        if pending.request.length > most_steps:  # The budget has shrunk since, and ends here.
            self._abandon()
        # A replaced worker starts new episodes, so drop what the log has of the old ones.
        self._collector.episodes.restart(reply.fields["is_init",][:, :, 0, 0].numpy())
        self._stepper.finish(rollout.batch)
        return rollout

    def _request_again(self, supervisor: RolloutSupervisor) -> None:
        ids = self._queue[0].request.ids
        worker = supervisor.start(self._data, self._max_lag > 0)
        worker.call("open", ids, self._spare_seeds(ids)[:, supervisor.envs], None)
        for pending in self._queue:
            supervisor.send(pending.request)

    def _abandon(self) -> None:
        """Drop the pending rollouts, and with them the open episodes."""
        for _ in self._queue:
            for supervisor in self.supervisors:
                supervisor.answer_if_alive(self._batches)
        self._queue.clear()
        self._upcoming = None

    def forget(self, member: int, *, is_replaced: bool) -> None:
        self._forget.add(id_ := self._population.ids[member])
        for pending in self._queue:
            pending.forgotten.add(id_)
            if is_replaced:
                pending.replaced.add(id_)

    def state_dict(self) -> dict[str, Any]:
        """The workers' open episodes.

        Nothing is saved while rollouts are pending, since the envs are then ahead of the rest of
        the checkpoint.
        """
        ids = list(self._population.ids)
        forget = [each for each in ids if each in self._forget]
        if self._upcoming is None or self._queue:
            return {"workers": self._saved | {"forget": forget}} if self._saved else {}
        for supervisor in self.supervisors:
            if supervisor.worker is not None:
                supervisor.worker.send("state", ids, forget)
        slots = [supervisor.answer_if_alive(self._batches) for supervisor in self.supervisors]
        return {"workers": {"ids": ids, "lanes": slots, "forget": []}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._abandon()
        self._saved = copy_state(state.get("workers", {}))
        if len(self._saved.get("lanes", ())) != len(self.supervisors):
            self._saved = {}
            if "episodes" in state:
                log.info("The number of workers has changed, so the open episodes restart.")
        self._forget = set(self._saved.get("forget", ()))

    def close(self) -> None:
        self._queue.clear()
        self._upcoming = None
        for supervisor in self.supervisors:
            supervisor.stop()
