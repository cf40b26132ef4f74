"""All of a member's policies, as the one policy that a collector needs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from torch import nn

from rlkit.collectors import Evaluator
from rlkit.collectors.evaluator import check_keeps_measure
from rlkit.errors import UsageError, suggest
from rlkit.modules import Policy
from rlkit.multiagent.env import TeamEnv
from rlkit.multiagent.plain import PlainTeam
from rlkit.multiagent.seats import AgainstRandom, Seats, checked_seats
from rlkit.multiagent.stepping import TeamStepper


class Team(Policy):
    """All the policies of a game, combined into the one policy that a `Collector` takes.

    Its batches hold each policy's agents as a group, under `(name, key)` and `("next", name, key)`.
    A group has the shape `[member, env, time, agent]`, and its `mask` is False where an agent has
    no transition. At the root, the reward is the sum over the agents in training.

    No loss, buffer or statistic takes in a masked step. Under `next`, the mask is True where the
    agent is to act after the step. The root also has the game's `done`, and any `state`.

    An agent's episode ends with its own `terminated` or `truncated`, and the game resets when no
    agent is left. One that vanishes unannounced is truncated. One that joins or returns starts an
    episode, with empty memory. Rewards before an agent's first move, or after its episode's end,
    are in no transition.

    In a turn-based game, a transition runs from a move to the agent's next turn, and has the sum of
    its rewards in between. It is stored at the time of the result, so it may come a rollout after
    its move; an on-policy learner then treats it as a move of the current policy.

    Args:
        env: From `make_team_env`.
        policies: One for each of its sides, built on `env[name]`.
        trained: The names of the policies in training; by default all.

    Attributes:
        seats: In a competitive game, lists of the agents that play together; else None. With
            seats, evaluations play against random opponents. `compete` sets them.
    """

    def __init__(
        self, env: TeamEnv, policies: Mapping[str, Policy], trained: Collection[str] | None = None
    ) -> None:
        super().__init__(env)  # type: ignore[arg-type]
        for name, policy in policies.items():
            if not isinstance(policy, Policy) or policy.env is not env[name]:
                raise UsageError(f"The policy {name!r} must be a Policy built on env[{name!r}].")
        for name, side in env.sides.items():
            if name not in policies:
                agents = ", ".join(map(str, side.agents))
                raise UsageError(f"No policy {name!r} is given for {agents}.")
        self.team_env = env
        self.seats: Seats | None = None
        self.policies = {name: policies[name] for name in env.sides}
        self.parts = nn.ModuleList(self.policies.values())
        self.trained = list(self.policies) if trained is None else trained

    @property
    def trained(self) -> Collection[str]:
        """The policies that explore and learn, and whose returns count. Set it at any time.

        The others are frozen: they act deterministically, and their statistics stand still.
        """
        return self._trained

    @trained.setter
    def trained(self, names: Collection[str]) -> None:
        names = [names] if isinstance(names, str) else list(names)
        for name in names:
            if name not in self.policies:
                raise UsageError(f"There is no policy {name!r}. {suggest(name, self.policies)}")
        if not names:
            raise UsageError("At least one policy must be in training.")
        self._trained = tuple(name for name in self.policies if name in names)
        layout = self.team_env.layout
        self.counted = np.zeros(len(layout.agents))
        for name in names:
            self.counted[layout.places[name]] = 1

    @property
    def state_shape(self) -> tuple[int, ...] | None:
        shapes = (policy.state_shape for policy in self.policies.values())
        return next((shape for shape in shapes if shape is not None), None)

    def compete(self, seats: Sequence[Sequence[Any]] | None = None) -> None:
        """Make the game competitive. `seats` are the lists of agents that play together.

        By default each policy has a seat, or each agent if all share one policy.
        """
        self.seats = checked_seats(self.team_env, seats)

    def evaluator(self, env: Any = None, **options: Any) -> Any:
        """An `Evaluator`; or, with `seats`, one whose games are against random players."""
        if env is not None and not (
            isinstance(env, TeamEnv) and _outline(env) == _outline(self.team_env)
        ):
            raise UsageError(f"{env.name} and {self.env.name} differ in their agents or spaces.")
        if self.seats is None:
            return Evaluator(self, env, **options)  # type: ignore[arg-type]
        check_keeps_measure(env or self.team_env, self)
        return AgainstRandom(self.population, env or self.team_env, self.seats)

    def stepper(self, envs: int) -> TeamStepper:
        """The stepper with which a collector plays `envs` games per member."""
        return TeamStepper(self, envs)

    def export(self, member: int) -> Any:
        """A copy of each of the member's policies, in one module that `Players` takes."""
        modules = {name: policy.export(member) for name, policy in self.policies.items()}
        agents = {name: side.agents for name, side in self.team_env.sides.items()}
        return PlainTeam(modules, agents, self.trained, self.seats)


def _outline(env: TeamEnv) -> Any:
    """Equal for two envs if the policies of one can play in the other."""
    return env.layout.dtype, [
        (side.agents, side.observations.signature(), side.action_space)
        for side in env.sides.values()
    ]
