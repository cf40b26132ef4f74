"""Scoring the deterministic policies during a run."""

from typing import Any

from tensordict import TensorDictBase

from rlkit.collectors import Evaluator
from rlkit.envs import PopulationEnv
from rlkit.population.ranges import COUNT
from rlkit.trainers.trainer import Trainer


class Evaluation:
    """Logs `eval_return`: each member's mean over the same `episodes` at every evaluation.

    It chooses nothing, so its steps are outside the budget, and it leaves training unchanged.
    """

    def __init__(
        self, *, every_frames: int, episodes: int = 10, env: PopulationEnv | None = None
    ) -> None:
        COUNT.check("The evaluation episodes", episodes)
        self.every_frames, self.episodes, self._env = every_frames, episodes, env

    def register(self, trainer: Trainer) -> None:
        side_by_side = min(self.episodes, 10)
        policy = trainer.collector.policy
        self._evaluator = Evaluator(policy, self._env, envs_per_member=side_by_side)
        self._seed = int(trainer.population.new_rng("evaluation").integers(2**31))
        trainer.register_op("post_steps_log", self._evaluate, every_frames=self.every_frames)
        trainer.register_op("shutdown", self._evaluator.close)

    def _evaluate(self, batch: TensorDictBase) -> dict[str, Any]:
        return {"eval_return": self._evaluator(self.episodes, seed=self._seed).mean(1)}
