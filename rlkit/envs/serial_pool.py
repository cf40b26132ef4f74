"""The default pool, which steps plain Gymnasium envs one by one."""

import copy
from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch

from rlkit.envs.calls import BAD_STEP, FAILURES, close_env, reset_result
from rlkit.envs.checks import Step
from rlkit.envs.info import numbers_in
from rlkit.envs.masks import MaskBesideObservation
from rlkit.envs.pool import SEED_LIMIT, Pool
from rlkit.envs.setups import AT_RESET, Setup
from rlkit.envs.sources import EnvSource

# An episode that outlasts this many steps is not replayed on resume, so the record stays small.
LONGEST_REPLAY = 30_000


class SerialPool(Pool):
    """Steps its envs in a loop.

    Every episode has its own seed, so a resumed run can replay it from that seed and its actions.
    """

    def __init__(self, source: EnvSource, envs: list[gym.Env[Any, Any]]) -> None:
        super().__init__(source.name, source.layouts, len(envs))
        layout = self.observations
        self._source, self._envs = source, list(map(self._masked, envs))
        # Each env slot's first raw observation, which stands in while the env slot is skipped.
        self._firsts: list[Any] = [None] * self.size
        self._seeds = [0] * self.size
        self._episode_starts = [0] * self.size
        self._actions: deque[np.ndarray] = deque(maxlen=LONGEST_REPLAY)
        self.observation = np.zeros((self.size, *layout.shape), layout.dtype)

    def _masked(self, env: Any) -> Any:
        is_apart = self.observations.mask_size and not self.observations.holds_mask
        return MaskBesideObservation(env) if is_apart else env

    def _make(self, **arguments: Any) -> Any:
        return self._masked(self._source.make(**arguments))

    @property
    def first_env(self) -> gym.Env[Any, Any]:
        env: gym.Env[Any, Any] = self._envs[0]
        return env

    def reset(self, seeds: Sequence[int]) -> None:
        self.steps = 0
        self._seeds = [int(seed) for seed in seeds]
        self._actions.clear()
        for setup in self._setups:
            setup.begin_episode()
        self.observation = self.laid_out([self._begin(slot) for slot in range(self.size)])
        self._check_masks(self.observation)

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Step:
        self.steps += 1
        self._actions.append(actions.copy())
        results: list[Any] = []
        try:
            each = zip(self._envs, self.actions.to_env(actions), strict=True)
            if live is None:
                for env, action in each:
                    results.append(env.step(action))
            else:
                for (env, action), wanted, first in zip(each, live, self._firsts, strict=True):
                    results.append(env.step(action) if wanted else (first, 0.0, False, False, {}))
        except FAILURES as error:
            raise self.raised("step", error, len(results)) from error
        try:
            observations, rewards, terminations, truncations, infos = zip(*results, strict=True)
        except (TypeError, ValueError):
            raise self.failure(BAD_STEP) from None
        step = self._result(observations, rewards, terminations, truncations)
        self.observation = step.observation
        if any(terminations) or any(truncations):
            ended = (step.terminated | step.truncated).nonzero()[0].tolist()
            # Before the reset, which may change the very same dict.
            if info := {i: own for i in ended if (own := numbers_in(infos[i]))}:
                step = step._replace(info=info)
            self.observation = step.observation.copy()
            self.observation[ended] = self.laid_out([self._next(i) for i in ended], ended)
            for _ in range(len(self._actions) - (self.steps - min(self._episode_starts))):
                self._actions.popleft()
        if self.observations.mask_size:
            self._check_masks(self.observation)
        return step

    def _next(self, slot: int) -> Any:
        self._seeds[slot] = (self._seeds[slot] + 1) % SEED_LIMIT
        if self._setups:
            self._setups[slot].begin_episode()
        return self._begin(slot)

    def _begin(self, slot: int) -> Any:
        self._episode_starts[slot] = self.steps
        self._set_up(slot, AT_RESET)
        try:
            observation, _ = reset_result(self._envs[slot].reset(seed=self._seeds[slot]))
        except FAILURES as error:
            raise self.raised("reset", error, slot) from error
        self._firsts[slot] = observation
        return observation

    def _set_up(self, slot: int, step: int) -> None:
        if self._setups:
            self._envs[slot] = self._setups[slot].as_of(step, self._envs[slot], self._make)

    def adjust(self, arguments: Sequence[dict[str, Any]], attributes: dict[str, Any]) -> np.ndarray:
        self._setups = self._setups or [Setup() for _ in self._envs]
        changed = np.zeros(self.size, bool)
        for slot, setup in enumerate(self._setups):
            step = self.steps - self._episode_starts[slot]
            changed[slot] = setup.change(arguments[slot], attributes, step)
            self._set_up(slot, step)
        return changed

    def keep(self, slots: Sequence[int]) -> bool:
        slots = list(slots)
        for slot in set(range(self.size)) - set(slots):
            close_env(self._envs[slot])
        self.size = len(slots)
        self._envs = [self._envs[slot] for slot in slots]
        self._setups = self._setups and [self._setups[slot] for slot in slots]
        self._seeds = [self._seeds[slot] for slot in slots]
        self._firsts = [self._firsts[slot] for slot in slots]
        self._episode_starts = [self._episode_starts[slot] for slot in slots]
        self._actions = deque((actions[slots] for actions in self._actions), LONGEST_REPLAY)
        self.observation = self.observation[slots]
        return True

    def close(self) -> None:
        for env in self._envs:
            close_env(env)

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "seeds": list(self._seeds),
            "episode_starts": list(self._episode_starts),
            "actions": torch.from_numpy(np.array(self._actions)),
            "observation": torch.from_numpy(
                np.frombuffer(self.observation.tobytes(), np.uint8).copy()
            ),
            **({"setups": [each.state_dict() for each in self._setups]} if self._setups else {}),
        }

    def restore(self, state: dict[str, Any]) -> np.ndarray:
        self.steps = state["steps"]
        self._seeds = list(state["seeds"])
        self._actions = deque(state["actions"].numpy().copy(), LONGEST_REPLAY)
        saved = np.frombuffer(state["observation"].numpy().tobytes(), self.observations.dtype)
        self.observation = saved.reshape(self.observation.shape).copy()
        self._episode_starts = list(state["episode_starts"])
        if "setups" in state or self._setups:
            self._setups = self._setups or [Setup() for _ in self._envs]
            setups = state.get("setups") or [Setup().state_dict()] * self.size
            for setup, own in zip(self._setups, setups, strict=True):
                setup.load_state_dict(own)
        return ~self.replay(np.ones(self.size, bool))

    def part(self, count: int) -> Self:
        for slot, setup in enumerate(self._setups[:count]):
            self._envs[slot] = setup.as_common(self._envs[slot], self._make)
        part = copy.copy(self)
        part.size, part._envs, part._setups = count, self._envs[:count], []
        part._firsts, part._episode_starts = [None] * count, [0] * count
        part._actions = deque(maxlen=LONGEST_REPLAY)
        return part

    def replay(self, slots: np.ndarray, *, attempt: bool = True) -> np.ndarray:
        lost, self.observation = slots.copy(), self.observation.copy()
        for slot in slots.nonzero()[0].tolist():
            start = self._episode_starts[slot]
            if attempt and self._replay(slot, start):
                self._episode_starts[slot], lost[slot] = start, False
        for slot in lost.nonzero()[0].tolist():
            self.observation[slot] = self.laid_out([self._next(slot)], [slot])[0]
        return lost

    def _replay(self, slot: int, start: int) -> bool:
        first = len(self._actions) - (self.steps - start)
        if first < 0:
            return False
        observation = self._begin(slot)
        for step, actions in enumerate(islice(self._actions, first, None)):
            self._set_up(slot, step)
            try:
                action = self.actions.to_env(actions[slot : slot + 1].copy())[0]
                observation, _, terminated, truncated, _ = self._envs[slot].step(action)
            except FAILURES as error:
                raise self.raised("step", error, slot) from error
            if terminated or truncated:
                return False
        self._set_up(slot, self.steps - start)
        return np.array_equal(self.laid_out([observation], [slot])[0], self.observation[slot])
