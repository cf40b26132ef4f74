"""Action values for discrete actions, and epsilon-greedy exploration on them."""

import torch
from torch import Tensor, nn

from rlkit.envs import PopulationEnv
from rlkit.modules.encoder import Encoder
from rlkit.modules.exploration import Exploring
from rlkit.modules.heads import ValueHead
from rlkit.modules.mlp import MLPSpec
from rlkit.modules.network import Network
from rlkit.modules.noisy import NoisyNetwork
from rlkit.modules.policy import NetworkPolicy, Policy, check_combinations
from rlkit.modules.specs import NetworkSpec
from rlkit.modules.view import Observed, as_view
from rlkit.population import RowStreams, RowTensors, Tunable
from rlkit.population.ranges import FRACTION, NON_NEGATIVE, Limits

ATOMS = Limits(2, integer=True)


def cache_children(module: nn.Module) -> None:
    """Make its submodules plain attributes too, which are many times as fast to look up."""
    vars(module).update(module.named_children())


class QNetwork(NetworkPolicy):
    """The value of each action. As a policy, it is greedy.

    If an action is several choices, as in a `MultiDiscrete`, each combination has a value. `joint`
    numbers the combinations.

    Args:
        env: From `make_env`, or an encoder on one.
        spec: The architecture, fixed or tuned.
        dueling: Learn the state's value and each action's advantage as separate outputs.
        noisy: Give the linear layers learned noise, with which it explores in a collector.
        noise_init: The first size of that noise.
        distributional: Learn each action's distribution of returns, not just its mean.
        atoms: How many evenly spaced returns a distribution has.
        v_min: The lowest of them.
        v_max: The highest.
    """

    head: ValueHead

    def __init__(
        self,
        env: PopulationEnv | Encoder,
        spec: Tunable[NetworkSpec] = MLPSpec(),
        *,
        dueling: bool = False,
        noisy: bool = False,
        noise_init: float = 0.5,
        distributional: bool = False,
        atoms: int = 51,
        v_min: float = -100.0,
        v_max: float = 100.0,
    ) -> None:
        super().__init__(env, "discrete")
        check_combinations(self, self.env)
        ATOMS.check("atoms", atoms)
        self.noisy, self.distributional = noisy, distributional
        self.head = ValueHead(dueling, atoms if distributional else 1, v_min, v_max)
        self.greedy = self.head.build(self.env.actions).to(self.population.device)
        self.joint = self.greedy.joint
        shape = (self.population, spec, self.encoder.size, self.greedy.size)
        if noisy:
            self.network = NoisyNetwork(*shape, name="q", noise_init=noise_init)
        else:
            self.network = Network(*shape, name="q")
        self._is_plain = not (dueling or distributional)
        cache_children(self)

    def estimates(
        self,
        observation: Observed,
        *,
        target: bool = False,
        frozen: bool = False,
        noise: Tensor | None = None,
    ) -> Tensor:
        """`[member, ..., action]` values, with a further dimension of logits if distributional.

        Args:
            observation: A `View`, a batch, or a tensor of observations.
            target: Use the target weights, which get no gradient.
            frozen: Give the last network's weights no gradient.
            noise: One draw for a noisy network; None for its means.
        """
        features = self.encoder.forward(observation, target=target)
        if noise is None:
            outputs = self.network.forward(features, target=target, frozen=frozen)
        else:
            outputs = self.network(features, target=target, frozen=frozen, noise=noise)
        if self._is_plain:
            return outputs
        return self.greedy.estimates(outputs, self.encoder.action_mask(observation))

    def values(
        self, observation: Observed, noise: Tensor | None = None, *, target: bool = False
    ) -> Tensor:
        """`[member, ..., action]` expected returns. `target` needs `add_target` first."""
        return self.greedy.values(self.estimates(observation, target=target, noise=noise))

    def action_value(
        self, observation: Observed, action: Tensor, *, target: bool = False
    ) -> Tensor:
        """`[member, ...]`: the value of each `action`, as a batch stores it."""
        values = self.values(observation, target=target)
        return values.gather(-1, self.joint.index(action).unsqueeze(-1)).squeeze(-1)

    def best_value(self, observation: Observed, *, target: bool = False) -> Tensor:
        """`[member, ...]`: the highest value among the legal actions."""
        values = self.values(observation, target=target)
        best = self.joint.best(values, self.encoder.action_mask(observation))
        return values.gather(-1, best.unsqueeze(-1)).squeeze(-1)

    def draw_noise(self, streams: RowStreams, steps: int, envs: int) -> Tensor | None:
        """For a noisy network, new noise at every step, which all of a member's envs share."""
        if not isinstance(self.network, NoisyNetwork):
            return None
        return self.network.draw(enumerate(streams.generators), steps)[:, :, None]

    def act(self, observation: Observed, noise: Tensor | None = None) -> Tensor:
        values = self.values(observation, None if noise is None else noise[:, 0])
        return self.joint.action(self.joint.best(values, self.encoder.action_mask(observation)))


class EGreedy(Exploring):
    """Takes a random legal action with a chance that goes linearly from `start` to `end`.

    Args:
        greedy: The policy that acts otherwise, such as a `QNetwork`.
        start: The first chance of a random action.
        end: The final chance.
        anneal_frames: How many of a member's own frames it takes to get from one to the other.
        pooled: Count all members' frames, as suits a shared replay buffer.
    """

    def __init__(
        self,
        greedy: Policy,
        *,
        start: Tunable[float] = 1.0,
        end: Tunable[float] = 0.05,
        anneal_frames: Tunable[int] = 10_000,
        pooled: bool = False,
    ) -> None:
        super().__init__(greedy, "discrete")
        self._is_masked = bool(self.env.observations.mask_size)
        population, self.pooled = self.population, pooled
        self.start = population.setting("epsilon_start", start, FRACTION)
        self.end = population.setting("epsilon_end", end, FRACTION)
        self.anneal_frames = population.setting("anneal_frames", anneal_frames, NON_NEGATIVE)
        self._schedule = RowTensors(population, "epsilon_schedule", frames=torch.tensor(0))
        cache_children(self)

    @property
    def epsilon(self) -> Tensor:
        """Each member's present chance of a random action."""
        frames = self._schedule["frames"].to(self.population.device)
        progress = (frames / self.anneal_frames.tensor()).nan_to_num(1.0).clamp(max=1)
        return torch.lerp(self.start.tensor(), self.end.tensor(), progress)

    def _rungs(self, envs: int) -> Tensor:
        """The epsilons, to broadcast over `[member, env]`."""
        return self.epsilon[:, None]

    def draw_noise(self, streams: RowStreams, steps: int, envs: int) -> Tensor:
        """The random action for each step that explores, and -1 for the others.

        With action masks, the legal actions are not known yet, so it gives uniform numbers instead.
        """
        draws = streams.uniform(1 + len(self.actions.choices), steps, envs).movedim(1, -1)
        explores = draws[..., :1] < self._rungs(envs)[:, None, :, None]
        self._schedule["frames"].add_(steps * envs * (self.population.size if self.pooled else 1))
        if self._is_masked:
            return torch.where(explores, draws[..., 1:], -1)
        random = self.actions.random(draws[..., 1:])
        return torch.where(explores if random.ndim == 4 else explores[..., 0], random, -1)

    def act(self, observation: Observed, noise: Tensor | None = None) -> Tensor:
        best = self.greedy.act(observation)
        if noise is None:
            return best
        if self._is_masked:
            random = self.actions.random(noise, as_view(observation).entries.get("action_mask"))
            return torch.where(noise.view_as(best) < 0, best, random)
        return torch.where(noise < 0, best, noise)
