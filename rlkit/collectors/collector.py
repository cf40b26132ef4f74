"""Gathers all members' experience in one loop."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from tensordict import TensorDict

from rlkit.collectors.acting import by_member, choose, take
from rlkit.collectors.episodes import EpisodeLog
from rlkit.data.batches import MASK, unchecked
from rlkit.envs import PopulationEnv
from rlkit.envs.env import open_pool
from rlkit.envs.pool import SEED_LIMIT, Step
from rlkit.envs.spaces import flat_size
from rlkit.errors import UsageError
from rlkit.modules import Policy
from rlkit.modules.plain import ActionScale
from rlkit.population import RowHolder, RowStreams
from rlkit.population.ranges import COUNT, WHOLE

log = logging.getLogger(__name__)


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
        episodes: The returns of each member's latest episodes.
    """

    def __init__(
        self,
        env: PopulationEnv,
        policy: Policy,
        *,
        frames_per_batch: int,
        init_random_frames: int = 0,
    ) -> None:
        COUNT.check("frames_per_batch", frames_per_batch)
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
        self.episodes = EpisodeLog(population, env.envs_per_member)
        name = population.enrol("collector", self)
        self._noise = RowStreams(population, f"{name}/noise", inherited=False)
        self._seeds = RowStreams(population, f"{name}/seeds", inherited=False)
        self._pool = open_pool(env.source, population.size * env.envs_per_member)
        self._is_init: np.ndarray | None = None  # None until the pool has been reset.
        population.policy = policy

    def __iter__(self) -> Iterator[TensorDict]:
        while True:
            yield self.collect()

    @property
    def warming_up(self) -> bool:
        return self.member_frames < self.init_random_frames

    @torch.no_grad()
    def collect(self, max_frames: int | None = None) -> TensorDict:
        """The next batch; shorter if fewer steps reach `max_frames`, which counts all members."""
        env, pool, envs = self.env, self._pool, self.env.envs_per_member
        length = self.frames_per_batch // envs
        if max_frames is not None:
            length = max(min(length, -(-max_frames // pool.size)), 1)
        is_init = self._reset() if self._is_init is None else self._is_init
        env.encoder.refresh(by_member(env, pool.observation))
        random = self._random_actions(length) if self.warming_up else None
        noise = None if random is not None else self.policy.draw_noise(self._noise, length, envs)
        observations, actions, steps = [], [], []
        for time, own_noise in enumerate([None] * length if noise is None else noise.unbind(1)):
            observations.append(pool.observation)
            actions.append(choose(self.policy, pool, own_noise) if random is None else random[time])
            steps.append(take(env, pool, actions[-1]))
        batch = self._assemble(observations, actions, steps, is_init)
        self.policy.annotate(batch)
        env.encoder.observe(batch.get("observation"), batch.get(MASK, None))
        self.member_frames += length * envs
        self.population.scores = self.episodes.recent_means()
        return batch

    def _reset(self) -> np.ndarray:
        envs = self.env.envs_per_member
        seeds = [rng.integers(SEED_LIMIT, size=envs) for rng in self._seeds.generators]
        self._pool.reset(np.concatenate(seeds).tolist())
        self.episodes.restart(np.ones((len(seeds), envs), bool))
        return np.ones(self._pool.size, bool)

    def _random_actions(self, length: int) -> np.ndarray:
        space, envs = self.env.action_space, self.env.envs_per_member
        size = flat_size(space)
        if isinstance(space, Box):
            actions = ActionScale(space)(self._noise.uniform(envs, length, size).cpu() * 2 - 1)
        else:
            actions = (self._noise.uniform(envs, length).cpu() * size).long().clamp(max=size - 1)
        return actions.flatten(0, 1).transpose(0, 1).numpy()

    def _assemble(
        self,
        observations: list[np.ndarray],
        actions: list[np.ndarray],
        steps: list[Step],
        first_is_init: np.ndarray,
    ) -> TensorDict:
        shape = (self.population.size, self.env.envs_per_member, len(steps))

        def over_time(arrays: Sequence[Any]) -> np.ndarray:
            stacked = np.ascontiguousarray(np.array(arrays).swapaxes(0, 1))
            return stacked.reshape(*shape, *stacked.shape[2:])

        def entries(**arrays: np.ndarray) -> dict[str, Any]:
            device = self.population.device
            return {key: torch.from_numpy(array).to(device) for key, array in arrays.items()}

        *columns, validity = zip(*steps, strict=True)
        reached, reward, terminated, truncated = map(over_time, columns)
        done = terminated | truncated
        has_filler = validity[0] is not None
        valid = over_time(validity) if has_filler else np.ones(shape, bool)
        self.episodes.record(reward, done, valid, self.member_frames)
        begins = ~valid if has_filler else done
        is_init = np.concatenate([first_is_init.reshape(*shape[:2], 1), begins[..., :-1]], -1)
        self._is_init = begins[..., -1].flatten()
        result = entries(
            observation=reached,
            reward=(reward * self.env.reward_scale).astype(np.float32)[..., None],
            done=done[..., None],
            terminated=terminated[..., None],
            truncated=truncated[..., None],
        )
        root = entries(
            observation=over_time(observations),
            action=over_time(actions),
            is_init=is_init[..., None],
        )
        root["next"] = unchecked(result, shape)
        if has_filler:
            root[MASK[0]] = unchecked(entries(**{MASK[1]: valid}), shape)
        return unchecked(root, shape)

    def keep_rows(self, members: Sequence[int]) -> None:
        envs = self.env.envs_per_member
        lanes = [member * envs + env for member in members for env in range(envs)]
        goes_on = self._pool.keep(lanes)
        self._is_init = self._is_init[lanes] if goes_on and self._is_init is not None else None

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"member_frames": self.member_frames}
        if self._is_init is not None:
            state["is_init"] = self._is_init.tolist()
            state["pool"] = self._pool.state_dict()
            state["episodes"] = self.episodes.state_dict()
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load the population first: it decides how many environments there are."""
        self.member_frames = state["member_frames"]
        self._is_init = None
        if "pool" not in state:
            return
        restored = self._pool.restore(state["pool"])
        self.episodes.load_state_dict(state["episodes"])
        self.episodes.restart(~restored.reshape(self.population.size, -1))
        if restored.any():
            self._is_init = np.array(state["is_init"]) | ~restored
        if not restored.all():
            log.warning(
                f"{(~restored).sum()} of {len(restored)} open episodes of {self.env.name} could "
                "not be replayed from their seeds and restart, so this run will differ from an "
                "unbroken one."
            )

    def close(self) -> None:
        self._pool.close()
