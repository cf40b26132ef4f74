"""Gathers all members' experience in one loop."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, Protocol

import numpy as np
import torch
from tensordict import TensorDict

from rlkit.collectors.env_slots import EnvSlots, Rollout, warn_of_restarts
from rlkit.collectors.episodes import EpisodeLog
from rlkit.collectors.evaluator import Evaluator
from rlkit.envs import PopulationEnv
from rlkit.envs.calls import ask_for_checkpoint
from rlkit.envs.measure import measure_of
from rlkit.envs.pool import SEED_LIMIT
from rlkit.errors import RlkitError, UsageError
from rlkit.modules import Policy
from rlkit.modules.memory import Memory
from rlkit.population import Row, RowHolder, RowStreams
from rlkit.population.ceilings import check_ceiling
from rlkit.population.ranges import COUNT, WHOLE


class RolloutSource(Protocol):
    """Steps a collector's envs for it, in other processes."""

    def gather(self, max_frames: int | None) -> Rollout: ...

    def forget(self, member: int, *, is_replaced: bool) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...

    def close(self) -> None: ...


class Collector(RowHolder):
    """Yields `[member, env, time]` batches with TorchRL's keys.

    At an episode's end, `("next", "observation")` is its final observation.

    Args:
        env: From `make_env`.
        policy: Chooses the actions, and becomes the population's policy.
        frames_per_batch: Steps per member in a batch; a multiple of `envs_per_member`.
        init_random_frames: Each member acts uniformly at random for its first this many frames,
            in whole batches, and a trainer makes no update until then.

    Attributes:
        member_frames: The steps that each member has taken.
        episodes: The returns of each member's latest episodes, and the numbers in their `info`.
        noise: The streams that members explore by.
        warms_up_at_random: Set it to False to have the policy act during `init_random_frames`.
    """

    warms_up_at_random = True
    _pooled_envs = 0

    def __init__(
        self,
        env: PopulationEnv,
        policy: Policy,
        *,
        frames_per_batch: int,
        init_random_frames: int = 0,
    ) -> None:
        COUNT.check("frames_per_batch", frames_per_batch)
        check_ceiling("frames_per_batch", frames_per_batch)
        WHOLE.check("init_random_frames", init_random_frames)
        if frames_per_batch % env.envs_per_member:
            raise UsageError(
                f"frames_per_batch ({frames_per_batch}) must be a multiple of envs_per_member "
                f"({env.envs_per_member})."
            )
        if not isinstance(policy, Policy) or policy.population is not env.population:
            raise UsageError("A Collector needs an rlkit Policy built on its env's population.")
        self.env, self.policy = env, policy
        self.population = population = env.population
        self.frames_per_batch = frames_per_batch
        self.init_random_frames = init_random_frames
        self.member_frames = 0
        self.episodes = EpisodeLog(population, env.envs_per_member, measure_of(self))
        name = population.enrol("collector", self)
        self.noise = RowStreams(population, f"{name}/noise", inherited=False)
        self._seeds = RowStreams(population, f"{name}/seeds", inherited=False)
        # One side of a game has no copies of its own: its team's collector steps them.
        self._slots: EnvSlots | None = None
        if env.source is not None:
            self._slots = EnvSlots(env, policy, env.envs_per_member)
        self._workers: RolloutSource | None = None
        for memory in policy.modules():
            if isinstance(memory, Memory):
                memory.spec.watch(lambda member, _: self._forget(member, is_replaced=False))
        population.policy = policy

    def __iter__(self) -> Iterator[TensorDict]:
        frame = inspect.currentframe()
        if frame is not None and frame.f_back is not None:
            _refuse_torchrl_trainer(frame.f_back, self.population.size)
        return self._batches()

    def _batches(self) -> Iterator[TensorDict]:
        while True:
            yield self.collect()

    @property
    def warming_up(self) -> bool:
        """Whether the members are still within their `init_random_frames`."""
        return self.member_frames < self.init_random_frames

    @torch.no_grad()
    def collect(self, max_frames: int | None = None) -> TensorDict:
        """The next batch; shorter if fewer steps reach `max_frames`, which counts all members."""
        if self._workers is None:
            rollout = self._gather(max_frames)
        else:
            rollout = self._workers.gather(max_frames)
        batch, reward, done, valid, stale, info = rollout
        self.episodes.record(reward, done, valid, self.member_frames, stale, info)
        self.member_frames += done[0].size
        self.population.scores = self.episodes.recent_scores()
        return batch

    def _gather(self, max_frames: int | None) -> Rollout:
        slots = self._own_slots()
        try:
            for lost in slots.take_back(), slots.adjust():
                if lost is not None:
                    self.episodes.restart(lost.reshape(self.population.size, -1))
            if slots.is_init is None:
                slots.reset(seeds := draw_seeds(self))
                self.episodes.restart(np.ones(seeds.shape, bool))
            at_random = self.warming_up and self.warms_up_at_random
            rollout = slots.run(self.noise, rollout_length(self, max_frames), at_random)
        except RlkitError as error:
            slots.is_init = None  # The open episodes are lost, but nothing else is.
            ask_for_checkpoint(error)
            raise
        slots.stepper.finish(rollout.batch)
        return rollout

    def _own_slots(self) -> EnvSlots:
        if self._slots is None:
            raise UsageError(f"{self.env.name} is one side of a game: train it by a TeamTrainer.")
        return self._slots

    def evaluator(self, env: PopulationEnv | None = None, **options: Any) -> Evaluator:
        """What measures this collector's policy. The arguments are `Evaluator`'s."""
        own: Any = getattr(self.policy, "evaluator", None)
        return Evaluator(self.policy, env, **options) if own is None else own(env, **options)

    def _forget(self, member: int, *, is_replaced: bool) -> None:
        if self._workers is not None:
            self._workers.forget(member, is_replaced=is_replaced)
        elif self._slots is not None:
            self._slots.forget(member)

    def write_row(self, member: int, row: Row) -> None:
        self._forget(member, is_replaced=True)

    def keep_rows(self, members: Sequence[int]) -> None:
        if self._slots is not None:
            self._slots.keep_rows(members)

    def state_dict(self) -> dict[str, Any]:
        """The frame count, the open episodes and the env's attributes; not what members own."""
        holder = self._workers or self._slots
        state = {} if holder is None else holder.state_dict()
        if state:
            state["episodes"] = self.episodes.state_dict()
        if attributes := self.env.attributes:
            state["attributes"] = attributes
        return {"member_frames": self.member_frames, **state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load the population first: it decides how many environments there are."""
        self.member_frames = state["member_frames"]
        self.env.variation.attributes = dict(state.get("attributes", {}))
        if "episodes" in state:
            self.episodes.load_state_dict(state["episodes"])
        if self._workers is not None:
            self._workers.load_state_dict(state)
        elif self._slots is not None:
            self._slots.is_init = None
            if "pool" in state:
                restored = self._slots.restore(state)
                self.episodes.restart(~restored.reshape(self.population.size, -1))
                warn_of_restarts(restored, self.env.name)

    def close(self) -> None:
        """Close the environments, or end the workers that step them."""
        if self._workers is not None:
            self._workers.close()
        elif self._slots is not None:
            self._slots.close()

    def shutdown(self) -> None:
        """`close`, under TorchRL's name."""
        self.close()


def _refuse_torchrl_trainer(caller: FrameType, members: int) -> None:
    """Its stock step needs one scalar loss and torch's optimiser, and would fail obscurely."""
    if not caller.f_globals.get("__name__", "").startswith("torchrl.trainers"):
        return
    trainer = caller.f_locals.get("self")
    optimizer = getattr(trainer, "optimizer", None)
    is_stock = optimizer is not None and getattr(trainer, "optimization_stepper", None) is None
    if is_stock and (members > 1 or not isinstance(optimizer, torch.optim.Optimizer)):
        raise UsageError(
            "TorchRL's Trainer steps one agent with a torch optimiser, so it cannot train rlkit's "
            "parts, which have a row for each member. Use rlkit's Trainer, which takes TorchRL's "
            "hooks. To evolve a trainer of TorchRL's own parts, use rlkit.interop.evolve."
        )


def rollout_length(collector: Collector, max_frames: int | None) -> int:
    """The time steps in the batch that `collector.collect(max_frames)` gives."""
    envs = collector.env.envs_per_member
    length = collector.frames_per_batch // envs
    if max_frames is None:
        return length
    return max(min(length, -(-max_frames // (collector.population.size * envs))), 1)


def draw_seeds(collector: Collector) -> np.ndarray:
    """New `[member, env]` seeds for its env slots."""
    envs = collector.env.envs_per_member
    return np.stack([rng.integers(SEED_LIMIT, size=envs) for rng in collector._seeds.generators])


def note_pooled_envs(collector: Collector, envs: int) -> None:
    """Record that a recipe has split `envs` among the members, who learn from one pool."""
    collector._pooled_envs = envs


def pooled_envs(collector: object) -> int:
    """What `note_pooled_envs` has recorded; otherwise 0."""
    return collector._pooled_envs if isinstance(collector, Collector) else 0


def stop_workers(collector: object) -> None:
    """End the workers that step a collector's envs, if it has any. The next batch starts others."""
    if isinstance(collector, Collector) and collector._workers is not None:
        collector._workers.close()


def hand_over(collector: Collector, workers: RolloutSource) -> None:
    """Close the collector's own envs. From then on, its rollouts come from `workers`."""
    if collector._workers is not None:
        raise UsageError("This collector already has workers.")
    collector._own_slots().close()
    collector._slots, collector._workers = None, workers
