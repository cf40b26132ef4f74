"""Replay and rollout buffers."""

from rlkit.data.replay import ReplayBuffer
from rlkit.data.rollout import RolloutBuffer

__all__ = ["ReplayBuffer", "RolloutBuffer"]
