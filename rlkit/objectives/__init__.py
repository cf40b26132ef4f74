"""Losses, which give one value per member, and the updates of their targets.

In the equations, a step goes from the observation s by the action a to s', with the reward r. A
prime on a network, as in Q', marks its target copy. `mean` is a member's weighted mean over its
samples. A target y has no gradient, and its `gamma` term is 0 if the step terminated its episode.
In an n-step sample, r sums n discounted rewards and `gamma` is raised to the power n.
"""

from rlkit.objectives.advantages import GAE, DiscountedReturns
from rlkit.objectives.cql import CQLLoss, DiscreteCQLLoss
from rlkit.objectives.curiosity import ICM
from rlkit.objectives.discrete_sac import DiscreteSACLoss
from rlkit.objectives.distributional_sac import DistributionalSACLoss
from rlkit.objectives.dqn import DQNLoss
from rlkit.objectives.imitation import BCLoss, IQLLoss
from rlkit.objectives.policy_gradient import PolicyGradientLoss
from rlkit.objectives.ppo import ClipPPOLoss, KLPenaltyPPOLoss
from rlkit.objectives.sac import REDQLoss, SACLoss
from rlkit.objectives.targets import HardUpdate, SoftUpdate
from rlkit.objectives.td3 import DDPGLoss, TD3Loss
from rlkit.objectives.values import discount, member_mean, report_errors
from rlkit.objectives.vtrace import APPOLoss, VTrace

__all__ = [
    "GAE",
    "ICM",
    "APPOLoss",
    "BCLoss",
    "CQLLoss",
    "ClipPPOLoss",
    "DDPGLoss",
    "DQNLoss",
    "DiscountedReturns",
    "DiscreteCQLLoss",
    "DiscreteSACLoss",
    "DistributionalSACLoss",
    "HardUpdate",
    "IQLLoss",
    "KLPenaltyPPOLoss",
    "PolicyGradientLoss",
    "REDQLoss",
    "SACLoss",
    "SoftUpdate",
    "TD3Loss",
    "VTrace",
    "discount",
    "member_mean",
    "report_errors",
]
