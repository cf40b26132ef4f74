"""Which hooks belong in a worker's trainer and which in the driver's, and stand-ins there."""

from collections.abc import Mapping
from typing import Any, NoReturn

from rlkit.collectors import Collector
from rlkit.errors import UsageError
from rlkit.evolution import Evolution
from rlkit.multiagent import SelfPlay
from rlkit.population import Population
from rlkit.runs.history import History
from rlkit.trainers import Log, TimeBudget, Trainer
from rlkit.trainers.stages import ARGUMENTS
from rlkit.trainers.stopping import StopAfter, StopIfBelow, StopOnPlateau, StopOnReturn
from rlkit.trainers.trainer import check_can_learn

DRIVER_STAGES = (
    *("setup", "pre_steps_log", "post_optim_complete_log", "post_steps", "post_steps_log"),
    *("post_batch", "finish", "shutdown"),
)
DRIVER_HOOKS = (
    *(Evolution, SelfPlay, History, Log, TimeBudget),
    *(StopAfter, StopIfBelow, StopOnPlateau, StopOnReturn),
)


def check_stage(stage: str) -> None:
    if stage in ARGUMENTS and stage not in DRIVER_STAGES:
        raise UsageError(
            f"With the members split, {stage} runs in the workers. Register this op or hook inside "
            "build(), or give it to a recipe among learner_hooks."
        )


def check_built(trainer: Any, population: Population) -> Trainer:
    if not isinstance(trainer, Trainer) or trainer.population is not population:
        raise UsageError("build(population) must return a Trainer of the population that it gets.")
    check_can_learn(trainer)
    if not isinstance(trainer.collector, Collector):
        raise UsageError("Only members that act through a Collector can be split over workers.")
    for module in trainer.modules.values():
        if isinstance(module, DRIVER_HOOKS):
            hook = "Run" if isinstance(module, History) else type(module).__name__
            raise UsageError(
                f"{hook} must see all members, and build() wires only a worker's. Register it on "
                "the trainer that splits them."
            )
    return trainer


class RemoteOptimizer:
    """The driver's stand-in for the workers' optimisers. It shows their `lr_scale`."""

    latest: float | None = None

    @property
    def lr_scale(self) -> float | None:
        return self.latest

    @lr_scale.setter
    def lr_scale(self, value: float) -> None:
        self.step()

    def step(self) -> NoReturn:
        raise UsageError("With the members split, the optimisers are in the workers. Use build().")

    zero_grad = step


class RemoteModule:
    """The driver's stand-in for a module whose state is in the workers. It reserves the name."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The workers load it."""
