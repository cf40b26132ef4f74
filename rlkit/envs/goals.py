"""What a goal env would have paid for a step, had it been after another goal."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from rlkit.envs.calls import FAILURES, described
from rlkit.envs.sources import EnvSource
from rlkit.errors import EnvError, UsageError

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
TRIED_GOALS = 4


class GoalFunction:
    """An env's `compute_reward` or `compute_terminated`, on arrays of goals.

    It is called once for all of them if that gives what a call for each does, and else for each.
    Steps are stored without their `info`, so it is given an empty one.
    """

    def __init__(self, function: Callable[..., Any], name: str, goals: np.ndarray) -> None:
        self._function, self._name, self._dtype = function, name, goals.dtype
        self._takes_arrays = False
        achieved, desired = np.repeat(goals, len(goals), 0), np.concatenate([goals] * len(goals))
        expected = self(achieved, desired)
        with suppress(Exception):
            together = np.asarray(function(achieved, desired, {}), float).reshape(-1)
            # One answer for all pairs may be right by chance, if these few all have the same.
            self._takes_arrays = len(together) == len(expected) and np.allclose(together, expected)

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        achieved, desired = achieved.astype(self._dtype), desired.astype(self._dtype)
        try:
            if self._takes_arrays:
                values = self._function(achieved, desired, {})
                return np.asarray(values, float).reshape(len(achieved))
            pairs = zip(achieved, desired, strict=True)
            return np.array([self._function(*pair, {}) for pair in pairs], float).reshape(
                len(achieved)
            )
        except NotImplementedError:
            raise
        except FAILURES as error:
            raise EnvError(
                f"{self._name}(achieved_goal, desired_goal, {{}}) failed: {described(error)}. In "
                "hindsight, it must do without the step's info."
            ) from error


class Goals:
    """The functions of an env that follows Gymnasium-Robotics' `GoalEnv`.

    Attributes:
        reward: Its `compute_reward`.
        terminated: Its `compute_terminated`; None if it has none.
    """

    def __init__(self, source: EnvSource) -> None:
        fields = {field.name: field for field in source.layouts.observations.fields}
        if missing := [name for name in (ACHIEVED, DESIRED) if name not in fields]:
            raise UsageError(
                f"Hindsight replay needs a goal env, but the observation of {source.name} has no "
                f"{' or '.join(missing)}."
            )
        if fields[ACHIEVED].shape != fields[DESIRED].shape:
            raise UsageError(f"The {ACHIEVED} and {DESIRED} of {source.name} differ in shape.")
        if source.frame_skip > 1 or source.frame_stack > 1:
            raise UsageError("Hindsight replay rewards single steps: use no frame skip or stack.")
        # The functions outlive this copy, since a simulator may allow only one at a time.
        with source.probe() as env:
            if not (isinstance(env, gym.Env) and env.has_wrapper_attr("compute_reward")):
                raise UsageError(
                    f"Hindsight replay needs compute_reward, which {source.name} lacks."
                )
            firsts = [env.reset(seed=seed)[0] for seed in range(TRIED_GOALS)]
            goals = np.array([first[name] for first in firsts for name in (ACHIEVED, DESIRED)])

            def function(name: str) -> GoalFunction:
                try:
                    return GoalFunction(
                        env.get_wrapper_attr(name), f"{source.name}'s {name}", goals
                    )
                except EnvError as error:
                    raise UsageError(str(error)) from error

            self.reward, self.terminated = function("compute_reward"), None
            if env.has_wrapper_attr("compute_terminated"):
                with suppress(NotImplementedError):  # As in the base class.
                    self.terminated = function("compute_terminated")
