"""Deep Q-learning."""

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn
from torch.nn import functional

from rlkit.data.batches import unchecked
from rlkit.errors import UsageError, suggest
from rlkit.modules import QNetwork
from rlkit.objectives.values import member_mean, outcome, td_target
from rlkit.population import Tunable
from rlkit.population.ranges import FRACTION

DISTANCES = {"l2": functional.mse_loss, "smooth_l1": functional.smooth_l1_loss}


class DQNLoss(nn.Module):
    """`loss_q`: the distance from Q(s, a) to r + gamma Q'(s', a').

    Args:
        q: The action values. It gains a target copy, Q'.
        gamma: The discount.
        double: Choose a' with the online network, not the target.
        loss_function: "l2" or "smooth_l1".
    """

    def __init__(
        self,
        q: QNetwork,
        *,
        gamma: Tunable[float] = 0.99,
        double: bool = True,
        loss_function: str = "l2",
    ) -> None:
        super().__init__()
        if loss_function not in DISTANCES:
            hint = suggest(loss_function, DISTANCES)
            raise UsageError(f"Unknown loss_function {loss_function!r}. {hint}")
        self.q = q
        self.gamma = q.population.setting("gamma", gamma, FRACTION)
        self.double_q = double
        self._distance = DISTANCES[loss_function]
        q.network.add_target()

    def target(self, batch: TensorDictBase) -> Tensor:
        next_observation, reward, terminated = outcome(batch)
        with torch.no_grad():
            values = self.q.outputs(next_observation, target=True)
            chooser = self.q.outputs(next_observation) if self.double_q else values
            next_value = values.gather(-1, chooser.argmax(-1, keepdim=True)).squeeze(-1)
            return td_target(reward, terminated, next_value, self.gamma.tensor(reward.ndim))

    def forward(self, batch: TensorDictBase) -> TensorDict:
        values = self.q.outputs(batch.get("observation"))
        value = values.gather(-1, batch.get("action").unsqueeze(-1)).squeeze(-1)
        loss = member_mean(self._distance(value, self.target(batch), reduction="none"), batch)
        return unchecked({"loss_q": loss}, loss.shape)
