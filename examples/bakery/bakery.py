"""A bakery whose goal is not its reward: serve nearly every customer, and waste little.

Use it as `--env bakery:Bakery-v0` from this folder.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

DAYS, TRAY, MOST_TRAYS = 28, 4, 12
PRICE, UNIT_COST = 1.0, 0.3
FILL_RATE_GOAL, WASTE_LIMIT = 0.92, 0.18


class Bakery(gym.Env):
    """Each morning, see the forecast and the shelf, and bake some trays of bread.

    Half of what is left in the evening keeps until the next day, and the rest is thrown away.
    The reward is the loaves sold, less a penalty that is meant to steer the baker away from waste.

    Args:
        waste_penalty: Per loaf thrown away. The default is so harsh that the shelves run empty.
        spread: How far demand strays from the forecast, as a share of it.

    Every step's `info` has that day's `profit`. The last also has the four weeks' `fill_rate` and
    `waste_share`, and `is_success` if both met the goal.
    """

    def __init__(self, waste_penalty=4.0, spread=0.3):
        self.waste_penalty, self.spread = waste_penalty, spread
        self.observation_space = spaces.Box(0, np.inf, (2,), np.float32)
        self.action_space = spaces.Discrete(MOST_TRAYS + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = self.shelf = self.baked = self.wanted = self.sold = self.wasted = 0
        return self.next_morning(), {}

    def step(self, action):
        baked = TRAY * int(action)
        wanted = max(round(self.forecast * self.np_random.normal(1, self.spread)), 0)
        sold = min(self.shelf + baked, wanted)
        left = self.shelf + baked - sold
        self.shelf, wasted = left // 2, left - left // 2
        self.baked, self.wanted = self.baked + baked, self.wanted + wanted
        self.sold, self.wasted = self.sold + sold, self.wasted + wasted
        self.day += 1

        info = {"profit": PRICE * sold - UNIT_COST * baked}
        if is_over := self.day == DAYS:
            fill_rate, waste = self.sold / max(self.wanted, 1), self.wasted / max(self.baked, 1)
            is_success = fill_rate >= FILL_RATE_GOAL and waste <= WASTE_LIMIT
            info |= {"fill_rate": fill_rate, "waste_share": waste, "is_success": is_success}
        reward = (sold - self.waste_penalty * wasted) / 20
        return self.next_morning(), reward, False, is_over, info

    def next_morning(self):
        self.forecast = self.np_random.uniform(10, 30)
        return np.array([self.forecast / 20, self.shelf / 20], np.float32)


gym.register("Bakery-v0", entry_point=Bakery, max_episode_steps=DAYS)
