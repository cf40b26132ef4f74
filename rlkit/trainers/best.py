"""The best policy that a run's evaluations have found, for the run to store."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

from rlkit.modules.estimator import with_estimators
from rlkit.modules.plain import PlainPolicy
from rlkit.trainers.trainer import Trainer


class StoredPolicy(NamedTuple):
    """One member's policy as data. `module` describes it, or is None if only code could."""

    module: dict[str, Any] | None
    member: int
    score: float | None
    frames: int
    tensors: dict[str, Tensor]

    @classmethod
    def of(cls, module: Any, member: int, score: float, frames: int) -> "StoredPolicy":
        description = getattr(module, "description", None)
        is_team = isinstance(description, dict) and "team" in description
        known = score if math.isfinite(score) else None
        if type(module) is PlainPolicy or is_team:
            description, tensors = with_estimators(module)
            return cls(description, member, known, frames, tensors)
        return cls(None, member, known, frames, {})

    def about(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if name != "tensors"}


class BestPolicy:
    """Holds a copy of the policy with the highest score so far. Of two equal ones, the later."""

    name = "best_policy"

    def __init__(self, trainer: Trainer) -> None:
        self.kept: StoredPolicy | None = None
        self.measured_at = -1  # A member's own frames when the latest evaluation began.
        trainer.register_module(self.name, self)

    def offer(
        self, scores: Mapping[int, float], frames: int, policy_of: Callable[[int], nn.Module]
    ) -> None:
        """Keep the leader's policy if it is the best yet. Members go by their ids."""
        rated = [member for member, score in scores.items() if math.isfinite(score)]
        if not rated:
            return
        leader = max(rated, key=scores.__getitem__)
        if self.kept is None or scores[leader] >= (self.kept.score or 0):
            try:
                module = policy_of(leader)
            except NotImplementedError:  # An outside recipe's policy need not be exportable.
                return
            if (policy := StoredPolicy.of(module, leader, scores[leader], frames)).module:
                self.kept = policy

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"measured_at": self.measured_at}
        if self.kept is not None:
            state |= {"about": json.dumps(self.kept.about()), "tensors": self.kept.tensors}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.measured_at, self.kept = state["measured_at"], None
        if "about" in state:
            tensors = {name: each.clone() for name, each in state["tensors"].items()}
            self.kept = StoredPolicy(**json.loads(state["about"]), tensors=tensors)


def best_policy_of(trainer: Trainer) -> StoredPolicy | None:
    holder = trainer.modules.get(BestPolicy.name)
    return holder.kept if isinstance(holder, BestPolicy) else None
