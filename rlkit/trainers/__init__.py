"""The training loop, its stages, and the stock hooks."""

from rlkit.trainers.annealing import AnnealLR
from rlkit.trainers.evaluation import Evaluation
from rlkit.trainers.logs import Log
from rlkit.trainers.progress import ProgressBar
from rlkit.trainers.rewards import NormalizeRewards
from rlkit.trainers.sampling import Minibatches, Replay
from rlkit.trainers.stages import OpHandle
from rlkit.trainers.trainer import Trainer

__all__ = [
    "AnnealLR",
    "Evaluation",
    "Log",
    "Minibatches",
    "NormalizeRewards",
    "OpHandle",
    "ProgressBar",
    "Replay",
    "Trainer",
]
