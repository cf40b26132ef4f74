"""Flip bits to match a goal, with no reward until all match: `--env bit_flip:BitFlip --her`."""

import gymnasium as gym
from gymnasium import spaces


class BitFlip(gym.Env):
    """The task of Andrychowicz et al. (2017). An episode has as many steps as there are bits."""

    def __init__(self, bits=15):
        self.bits = bits
        pattern = spaces.MultiBinary(bits)
        self.observation_space = spaces.Dict(achieved_goal=pattern, desired_goal=pattern)
        self.action_space = spaces.Discrete(bits)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype="int8")
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.steps += 1
        is_success = bool(self.compute_terminated(self.state, self.goal, {}))
        reward = float(self.compute_reward(self.state, self.goal, {}))
        return (
            self.observe(),
            reward,
            is_success,
            self.steps == self.bits,
            {"is_success": is_success},
        )

    def observe(self):
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1)
