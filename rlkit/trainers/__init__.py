"""The training loop, its stages, and the stock hooks."""

from rlkit.trainers.annealing import AnnealLR
from rlkit.trainers.curiosity import Curiosity
from rlkit.trainers.evaluation import Evaluation
from rlkit.trainers.fused_update import FusedUpdate
from rlkit.trainers.hindsight import Hindsight
from rlkit.trainers.logs import Log
from rlkit.trainers.progress import ProgressBar
from rlkit.trainers.reward_scaling import ScaleRewards
from rlkit.trainers.rewards import NormalizeRewards
from rlkit.trainers.sampling import Minibatches, Replay
from rlkit.trainers.shared_rollouts import SharedRollouts
from rlkit.trainers.stages import OpHandle
from rlkit.trainers.stopping import StopAfter, StopIfBelow, StopOnPlateau, StopOnReturn
from rlkit.trainers.time_budget import TimeBudget
from rlkit.trainers.trainer import Trainer
from rlkit.trainers.trust_region import AdaptKL, TargetKL
from rlkit.trainers.update import Update

__all__ = [
    "AdaptKL",
    "AnnealLR",
    "Curiosity",
    "Evaluation",
    "FusedUpdate",
    "Hindsight",
    "Log",
    "Minibatches",
    "NormalizeRewards",
    "OpHandle",
    "ProgressBar",
    "Replay",
    "ScaleRewards",
    "SharedRollouts",
    "StopAfter",
    "StopIfBelow",
    "StopOnPlateau",
    "StopOnReturn",
    "TargetKL",
    "TimeBudget",
    "Trainer",
    "Update",
]
