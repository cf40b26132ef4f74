"""Population-based training: tuning hyperparameters and architectures during one run."""

from rlkit.evolution.advantages import Advantages
from rlkit.evolution.control import Control
from rlkit.evolution.fitness import EvaluationReturns, Fitness, OwnReturns, TrainingReturns
from rlkit.evolution.hook import Evolution
from rlkit.evolution.mutation import Mutate, Redraw, Reversion, WeightNoise
from rlkit.evolution.narrowing import Halving
from rlkit.evolution.playoff import Playoff
from rlkit.evolution.ratings import Ratings
from rlkit.evolution.schedule import Schedule
from rlkit.evolution.selection import MultiFrequency, Tournament, Truncation

__all__ = [
    "Advantages",
    "Control",
    "EvaluationReturns",
    "Evolution",
    "Fitness",
    "Halving",
    "MultiFrequency",
    "Mutate",
    "OwnReturns",
    "Playoff",
    "Ratings",
    "Redraw",
    "Reversion",
    "Schedule",
    "Tournament",
    "TrainingReturns",
    "Truncation",
    "WeightNoise",
]
