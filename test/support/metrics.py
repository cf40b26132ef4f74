"""Envs whose `info` can be worked out by hand, and small runs on them."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

from rlkit.launch import scaling
from rlkit.recipes import RECIPES
from support.engines import Inline

LEVER = "support.metrics:Lever-v0"


class Lever(gym.Env):
    """Each pull is paid `pay`, and costs 1 in `info`. So the return and the cost disagree."""

    observation_space, action_space = Box(-9, 9, (2,)), Discrete(2)

    def __init__(self, pay=1.0, length=4, size=2, band=None):
        self.pay, self.length, self.band, self.level = pay, length, band, 0
        self.observation_space, self.info = Box(-9, 9, (size,)), {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.pulls = self.position = 0
        self.info.clear()  # One dict for all steps, as some envs have.
        return self.observe(), self.info

    def step(self, action):
        self.time, self.pulls = self.time + 1, self.pulls + int(action)
        self.position += self.level / 10
        self.info.update(cost=int(action), time=np.int64(self.time), name="text", list=[1, 2])
        if is_over := self.time == self.length:
            self.info.update(pulls=self.pulls, idle=self.pulls == 0, nan=np.nan)
            self.info.update(env={"pay": self.pay, "level": np.array(self.level)})
        return self.observe(), self.pay * int(action), is_over, False, self.info

    def observe(self):
        values = [self.position, self.np_random.normal()]
        return np.resize(np.float32(values), self.observation_space.shape)


gym.register("Lever-v0", entry_point=Lever)


class Levers(ParallelEnv):
    """Two agents for three rounds. The first one's `fee` is 1 a round, and the second one's 3."""

    possible_agents = ("a_0", "a_1")

    def __init__(self, pay=1.0, rivals=False):
        self.pay, self.rivals, self.level, self.metadata = pay, rivals, 0, {}
        self.render_mode = None

    def observation_space(self, agent):
        return Box(-9, 9, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self.each(np.zeros(1, np.float32)), self.each({"fee": 100})

    def step(self, actions):
        self.time += 1
        paid = [self.pay * actions[agent] for agent in self.possible_agents]
        paid = [paid[0] - paid[1], paid[1] - paid[0]] if self.rivals else paid
        infos = {
            agent: {"fee": fee, "pay": self.pay, "level": self.level}
            for agent, fee in zip(self.agents, (1, 3), strict=True)
        }
        self.agents = self.agents if self.time < 3 else []
        rewards, ends = dict(zip(infos, paid, strict=True)), self.each(not self.agents)
        return self.each(np.zeros(1, np.float32)), rewards, ends, self.each(False), infos

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)


def small(recipe="ppo", **changes):
    settings = {"env": LEVER, "frames": 256, "frames_per_batch": 12, "envs_per_member": 2}
    settings |= {"width": 4, "depth": 1, "batch_size": 8, "num_epochs": 1, "generations": 3}
    settings |= {"init_random_frames": 12, "updates_per_frame": 0.1, "logger": "none"}
    known = RECIPES[recipe].settings()
    return RECIPES[recipe](**{k: v for k, v in settings.items() if k in known} | changes)


def use_inline_workers(monkeypatch):
    monkeypatch.setattr(scaling, "open_engine", lambda address: Inline())


@torch.no_grad()
def always(trainer, action, row=0):
    """Make a member take one action, whatever it sees."""
    bias = trainer.collector.policy.network.weight_groups(row)[-1][0]
    bias.copy_(torch.eye(2)[action] * 50)
