"""Evolve your own modules, TorchRL losses and torch optimisers."""

from rlkit.interop.agent import Agent
from rlkit.interop.agents import Agents

__all__ = ["Agent", "Agents"]
