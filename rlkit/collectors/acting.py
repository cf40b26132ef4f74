"""One step of a policy on a pool's observations."""

import numpy as np
import torch
from torch import Tensor

from rlkit.envs import PopulationEnv
from rlkit.envs.pool import Pool, Step, all_finite
from rlkit.envs.spaces import to_env_actions
from rlkit.modules import Policy

CPU = torch.device("cpu")


def by_member(env: PopulationEnv, lanes: np.ndarray) -> Tensor:
    """From `[lane, ...]` to `[member, env, ...]` on the population's device."""
    population = env.population
    tensor = torch.from_numpy(lanes.reshape(population.size, -1, *lanes.shape[1:]))
    return tensor if population.device == CPU else tensor.to(population.device)


def choose(policy: Policy, pool: Pool, noise: Tensor | None = None) -> np.ndarray:
    """The policy's action for each lane."""
    actions = policy.act(by_member(policy.env, pool.observation), noise).numpy(force=True)
    return actions.reshape(pool.size, *actions.shape[2:])


def take(
    env: PopulationEnv, pool: Pool, actions: np.ndarray, live: np.ndarray | None = None
) -> Step:
    if actions.dtype.kind == "f" and not all_finite(actions):
        # A diverged member must not crash a simulator. Its batch still shows the NaN.
        actions = np.nan_to_num(actions, posinf=0, neginf=0)
    return pool.step(to_env_actions(env.action_space, actions), live)
