"""A pool over Gymnasium vector envs, in any autoreset mode."""

from collections.abc import Sequence
from copy import copy, deepcopy
from functools import partial
from typing import Any, Self, cast

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from rlkit.envs.calls import FAILURES, close_env, reset_result, step_result
from rlkit.envs.checks import Step
from rlkit.envs.copies import open_more
from rlkit.envs.info import Info, Totals, numbers_in, of_copy
from rlkit.envs.pool import Pool
from rlkit.envs.setups import AT_RESET, Setup
from rlkit.envs.sources import EnvSource
from rlkit.envs.spaces import assemble
from rlkit.errors import EnvError, UsageError

Vector = VectorEnv[Any, Any, Any]


class VectorPool(Pool):
    """Opens as many vector envs as its slots need, and ignores any surplus copies in the last."""

    def __init__(self, source: EnvSource, first: Vector, size: int) -> None:
        super().__init__(source.name, source.layouts, size)
        self._make: Any = source.make
        self._info_totals = source.info_totals
        self._fill(first)

    @property
    def resetting(self) -> np.ndarray:
        return self._resetting

    def other_entries(self) -> dict[tuple[str, ...], np.ndarray]:
        if not self._has_others:
            return {}
        parts = [cast(Any, env.unwrapped).other_entries for env in self._envs]
        return {path: np.concatenate([p[path] for p in parts])[: self.size] for path in parts[0]}

    def _fill(self, first: Vector) -> None:
        wanted = -(-self.size // first.num_envs)
        self._envs = open_more([first], lambda: self._make(first.num_envs), wanted)
        self._total, self._setups = len(self._envs) * first.num_envs, []
        self._has_others = hasattr(first.unwrapped, "other_entries")
        declared = first.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        # Some Gymnasium versions share one metadata dict among all vector envs of a class.
        mode = AutoresetMode(getattr(first.unwrapped, "autoreset_mode", declared))
        # A bare SyncVectorEnv can reset single copies, which saves the filler step.
        if mode == AutoresetMode.NEXT_STEP and type(first) is SyncVectorEnv:
            mode = AutoresetMode.DISABLED
        self._mode = mode

    def reset(self, seeds: Sequence[int]) -> None:
        self.steps = 0
        self._set_up()
        shares = np.resize(seeds, self._total).reshape(len(self._envs), -1).tolist()
        # Any other vector env is only sure to take one seed for all its copies.
        per_copy = isinstance(self._envs[0].unwrapped, SyncVectorEnv | AsyncVectorEnv)
        try:
            parts = [
                self._per_copy(env, reset_result(env.reset(seed=own if per_copy else own[0]))[0])
                for env, own in zip(self._envs, shares, strict=True)
            ]
        except FAILURES as error:
            raise self.raised("reset", error) from error
        self.observation = self.laid_out(np.concatenate(parts)[: self.size])
        self._resetting = np.zeros(self.size, bool)
        self._totals = [Totals(self._info_totals) for _ in range(self.size)]
        self._check_masks(self.observation)

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Step:
        self.steps += 1
        if self._total > self.size:
            actions = np.resize(actions, (self._total, *actions.shape[1:]))
        shares = actions.reshape(len(self._envs), -1, *actions.shape[1:])
        ends: dict[int, Info] = {}
        try:
            parts = [self._step_one(index, own, ends) for index, own in enumerate(shares)]
        except EnvError:
            raise
        except FAILURES as error:
            raise self.raised("step", error) from error
        fields = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        current, *results = (field[: self.size] for field in fields)
        step = self._result(*results)
        step = step._replace(info=ends) if ends else step
        if self._mode != AutoresetMode.NEXT_STEP:
            self.observation = self.laid_out(current)
            self._check_masks(self.observation)
            return step
        self.observation = step.observation
        valid, self._resetting = ~self._resetting, step.terminated | step.truncated
        self._check_masks(self.observation, self._resetting)
        return step._replace(valid=valid)

    def _step_one(
        self, index: int, actions: np.ndarray, ends: dict[int, Info]
    ) -> tuple[np.ndarray, ...]:
        """The observation to act on next, then the transition's own fields. It adds to `ends`."""
        env = self._envs[index]
        columns = iter(self.actions.columns(actions))
        *results, info = step_result(env.step(assemble(self.actions.space, columns.__next__)))
        results[0] = self._per_copy(env, results[0])
        for field, values in zip(Step._fields, results, strict=False):
            if (shape := np.shape(values))[:1] != (len(actions),):
                raise self.failure(f"its {field} has shape {shape} for {len(actions)} copies")
        current, reward, terminated, truncated = results
        final = current
        done = np.logical_or(terminated, truncated)
        if self._info_totals or info:
            ends |= self._read_info(info, done, index * len(actions))
        if self._mode != AutoresetMode.NEXT_STEP and done.any():
            final, reward, terminated, truncated = map(
                np.copy, (final, reward, terminated, truncated)
            )
            if self._plain is None:
                final = deepcopy(final)  # Its leaves may view buffers that the reset overwrites.
            if self._mode == AutoresetMode.SAME_STEP:
                slots = (done.nonzero()[0] + index * len(actions)).tolist()
                raw = info["final_obs"][done]
                final[done] = raw if self._plain is None else self.laid_out(list(raw), slots)
            else:
                current = self._per_copy(env, env.reset(options={"reset_mask": done})[0])
        return current, final, reward, terminated, truncated

    def _read_info(self, info: Any, done: np.ndarray, first: int) -> dict[int, Info]:
        """By slot, the numbers of the episodes that end. This env's slots begin at `first`."""
        ends = {}
        for index in range(len(done)) if self._info_totals else done.nonzero()[0].tolist():
            if (slot := first + index) >= self.size or self._resetting[slot]:
                continue
            own = of_copy(info, index)
            if done[index] and self._mode == AutoresetMode.SAME_STEP:
                own = own.get("final_info", {})  # The rest is the next episode's.
            self._totals[slot].add(own)
            if done[index]:
                ends[slot] = numbers_in(own) | self._totals[slot].read()
                self._totals[slot] = Totals(self._info_totals)
        return ends

    def _per_copy(self, env: Vector, batched: Any) -> Any:
        """An array with one observation per copy, where a vector env gives a nest of arrays."""
        if self._plain is not None:
            return batched
        return np.fromiter(iterate(env.observation_space, batched), object)

    def _set_up(self) -> None:
        make = partial(self._make, self._envs[0].num_envs)
        for index, setup in enumerate(self._setups):
            setup.begin_episode()  # Its episodes are never replayed, so it needs no history.
            self._envs[index] = setup.as_of(AT_RESET, self._envs[index], make)

    def adjust(self, arguments: Sequence[dict[str, Any]], attributes: dict[str, Any]) -> np.ndarray:
        self._setups = self._setups or [Setup() for _ in self._envs]
        changed, each = np.zeros(self.size, bool), self._envs[0].num_envs
        for index, setup in enumerate(self._setups):
            slots = slice(index * each, (index + 1) * each)
            first, *others = arguments[slots]
            if any(own != first for own in others):
                raise UsageError(
                    f"{self.name} makes {each} copies at once, which cannot have the arguments of "
                    f"different members. Set envs_per_member to a multiple of {each}."
                )
            changed[slots] = setup.change(first, attributes, 0)
        self._set_up()
        return changed

    def keep(self, slots: Sequence[int]) -> bool:
        self.close()
        self.size = len(slots)
        self._fill(self._make(self.size))
        return False

    def part(self, count: int) -> Self:
        part, each = copy(self), self._envs[0].num_envs
        part.size, part._envs = count, self._envs[: -(-count // each)]
        for index, setup in enumerate(self._setups[: len(part._envs)]):
            env = setup.as_common(self._envs[index], partial(self._make, each))
            self._envs[index] = part._envs[index] = env
        part._setups = []
        part._total = len(part._envs) * each
        return part

    def close(self) -> None:
        for env in self._envs:
            close_env(env)
