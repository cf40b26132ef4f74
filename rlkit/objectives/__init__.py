"""Losses, which give one value per member, and the updates of their targets."""

from rlkit.objectives.dqn import DQNLoss
from rlkit.objectives.ppo import GAE, ClipPPOLoss
from rlkit.objectives.sac import REDQLoss, SACLoss
from rlkit.objectives.targets import HardUpdate, SoftUpdate
from rlkit.objectives.values import member_mean

__all__ = [
    "GAE",
    "ClipPPOLoss",
    "DQNLoss",
    "HardUpdate",
    "REDQLoss",
    "SACLoss",
    "SoftUpdate",
    "member_mean",
]
