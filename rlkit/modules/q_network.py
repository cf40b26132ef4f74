"""Action values for discrete actions, and epsilon-greedy exploration on them."""

import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from rlkit.envs import PopulationEnv
from rlkit.envs.spaces import flat_size
from rlkit.errors import UsageError
from rlkit.modules.mlp import MLPSpec
from rlkit.modules.network import Network
from rlkit.modules.policy import NetworkPolicy, Policy
from rlkit.modules.specs import NetworkSpec
from rlkit.population import RowStreams, RowTensors, Tunable
from rlkit.population.ranges import FRACTION, NON_NEGATIVE


class QNetwork(NetworkPolicy):
    """`outputs(observation)` is the value of each action. As a policy, it is greedy."""

    head = "argmax"

    def __init__(self, env: PopulationEnv, spec: Tunable[NetworkSpec] = MLPSpec()) -> None:
        super().__init__(env, Discrete)
        actions = flat_size(env.action_space)
        self.network = Network(env.population, spec, env.encoder.size, actions, name="q")

    def act(self, observation: Tensor, noise: Tensor | None = None) -> Tensor:
        return self.outputs(observation).argmax(-1)


class EGreedy(Policy):
    """Acts at random with a chance that goes from `start` to `end` in a member's first frames.

    With `pooled`, as suits a shared replay buffer, all members' frames count.
    """

    def __init__(
        self,
        greedy: Policy,
        *,
        start: Tunable[float] = 1.0,
        end: Tunable[float] = 0.05,
        anneal_frames: Tunable[float] = 10_000,
        pooled: bool = False,
    ) -> None:
        super().__init__(greedy.env)
        if not isinstance(self.env.action_space, Discrete):
            raise UsageError(
                f"EGreedy needs Discrete actions, but {self.env.name} has {self.env.action_space}."
            )
        population = self.population
        self.greedy, self.pooled = greedy, pooled
        self.start = population.setting("epsilon_start", start, FRACTION)
        self.end = population.setting("epsilon_end", end, FRACTION)
        self.anneal_frames = population.setting("anneal_frames", anneal_frames, NON_NEGATIVE)
        self._schedule = RowTensors(population, "epsilon_schedule", frames=torch.tensor(0))

    @property
    def epsilon(self) -> Tensor:
        frames = self._schedule["frames"].to(self.population.device)
        progress = (frames / self.anneal_frames.tensor()).nan_to_num(1.0).clamp(max=1)
        return torch.lerp(self.start.tensor(), self.end.tensor(), progress)

    def draw_noise(self, streams: RowStreams, steps: int, envs: int) -> Tensor:
        """The random action where the member explores, and -1 where it does not."""
        coin, pick = streams.uniform(2, steps, envs).unbind(1)
        count = flat_size(self.env.action_space)
        random = (pick * count).long().clamp_(max=count - 1)
        noise = torch.where(coin < self.epsilon.view(-1, 1, 1), random, -1)
        self._schedule["frames"].add_(steps * envs * (self.population.size if self.pooled else 1))
        return noise

    def act(self, observation: Tensor, noise: Tensor | None = None) -> Tensor:
        best = self.greedy.act(observation)
        return best if noise is None else torch.where(noise < 0, best, noise)

    def export(self, member: int) -> nn.Module:
        return self.greedy.export(member)
