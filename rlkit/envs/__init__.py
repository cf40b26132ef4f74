"""Gymnasium, dm_control and TorchRL environments for a population."""

from rlkit.envs.env import PopulationEnv, make_env

__all__ = ["PopulationEnv", "make_env"]
