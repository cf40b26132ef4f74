"""A PettingZoo environment as a population of teams sees it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rlkit.envs import PopulationEnv
from rlkit.envs.actions import ActionLayout
from rlkit.envs.measure import RETURN, Measure
from rlkit.envs.normalizer import MemberNormalizer
from rlkit.envs.observations import ObservationLayout, usable_part
from rlkit.envs.sources import Layouts
from rlkit.envs.variation import Adjustable, Variation, common_arguments
from rlkit.envs.wrappers import Wrapper
from rlkit.errors import UsageError, suggest
from rlkit.multiagent.game import Game
from rlkit.multiagent.matches import play
from rlkit.multiagent.pool import GameAsEnv, TeamLayout
from rlkit.multiagent.roster import PolicyOf, Roster
from rlkit.multiagent.scripts import RANDOM
from rlkit.multiagent.sources import GameSource
from rlkit.population import Population
from rlkit.population.ranges import COUNT, POSITIVE

STATES = ("none", "auto", "env", "observations")
PROBE_GAMES, PROBE_MOVES = 20, 2000


class Side(PopulationEnv):
    """One policy's view of a game, which serves as the env for its networks and losses.

    Each of the policy's agents counts as an env of its own. A side has its own observation
    statistics.
    """

    def __init__(
        self, team: "TeamEnv", name: str, layouts: Layouts, agents: list[Any], normalize: bool
    ) -> None:
        self.team, self.policy_name, self.agents = team, name, agents
        self.source: Any = None
        self.name = f"{team.name}'s {name}"
        self.population, self.reward_scale = team.population, team.reward_scale
        self.clip_rewards, self.measure, self.variation = False, RETURN, team.variation
        self.envs_per_member = team.envs_per_member * len(agents)
        self.observations, self.actions = layouts
        self.observation_space, self.action_space = self.observations.space, self.actions.space
        self.normalizer = MemberNormalizer(self.population, self.observations, normalize)


class TeamSource:
    """Makes the copies of a game that a pool steps."""

    def __init__(self, games: GameSource, roster: Roster, layout: TeamLayout) -> None:
        self.games, self.roster, self.name = games, roster, games.name
        self.copies, self.info_totals = games.copies, games.info_totals
        self.layouts = Layouts(layout, layout)  # type: ignore[arg-type]
        self._with_state = layout.state is not None

    def make(self, /, **arguments: Any) -> GameAsEnv:
        game = self.games.make_game(self.roster.scripts, **arguments)
        if set(game.env.possible_agents) != set(self.roster.agents):
            game.close()
            raise UsageError(
                f"The copies of {self.name} differ in their possible_agents. Ids of your own "
                "class need __eq__ and __hash__, as a frozen dataclass has."
            )
        return GameAsEnv(game, self._with_state)

    def unvectorized(self) -> "TeamSource":
        return self

    def describe(self) -> dict[str, Any] | None:
        """Its `id` and arguments; None if it was given as code."""
        if not (games := self.games).is_named:
            return None
        wrappers = {"wrappers": games.wrappers.names} if games.wrappers else {}
        totals = {"info_totals": list(self.info_totals)} if self.info_totals else {}
        return {"id": self.name, "env_kwargs": games.kwargs, **wrappers, **totals}


class TeamEnv(Adjustable):
    """A PettingZoo game for a population of teams. `make_team_env` builds one.

    A frame is one step of the game, however many agents act in it.

    Attributes:
        sides: By the policy's name. `env[name]` is short for `env.sides[name]`.
        state: The global state, as a `Side` with no agents; None if none was asked for.
    """

    def __init__(
        self,
        games: GameSource,
        roster: Roster,
        population: Population,
        envs_per_member: int,
        normalize_observations: bool,
        reward_scale: float,
        state: str,
    ) -> None:
        COUNT.check("envs_per_member", envs_per_member)
        POSITIVE.check("reward_scale", reward_scale)
        if state not in STATES:
            raise UsageError(f"Unknown state {state!r}. {suggest(str(state), STATES)}")
        if state == "env" and roster.state_space is None:
            raise UsageError(f'{games.name} has no state_space. Use the state "observations".')
        self.name, self.population, self.roster = games.name, population, roster
        self.envs_per_member, self.reward_scale = envs_per_member, reward_scale
        self.measure, self.variation = RETURN, Variation()
        self.sides = {
            name: Side(self, name, layouts, agents, normalize_observations)
            for name, (agents, layouts) in roster.groups.items()
        }
        own = None
        if state in ("env", "auto") and roster.state_space is not None:
            own = ObservationLayout(usable_part(f"{self.name}'s state", roster.state_space, ()))
        self.layout = TeamLayout(roster.groups, own)
        self.source = TeamSource(games, roster, self.layout)
        self.state = None
        if state != "none":
            layouts = Layouts(own or self._joined_observations(), ActionLayout(Box(0, 1)))
            self.state = Side(self, "state", layouts, [], normalize_observations)

    def _joined_observations(self) -> ObservationLayout:
        sides = self.sides.values()
        if any(side.observations.images for side in sides):
            raise UsageError(
                f"The agents of {self.name} see images, which cannot be joined into a state for a "
                "central critic. Give the env a state() and a state_space."
            )
        size = sum(len(side.agents) * side.normalizer.size for side in sides)
        return ObservationLayout(Box(-np.inf, np.inf, (size,), np.float32))

    def learned_reward(self, reward: np.ndarray) -> np.ndarray:
        """Scale the game's rewards, to give those that batches hold."""
        return reward * self.reward_scale

    def __getitem__(self, name: str) -> Side:
        if name not in self.sides:
            raise UsageError(f"{self.name} has no policy {name!r}. {suggest(name, self.sides)}")
        return self.sides[name]

    def make_game(self) -> Game:
        """A copy of the game, with its scripted agents, for you to `close()`."""
        return self.source.games.make_game(self.roster.scripts)

    def is_zero_sum(self) -> bool:
        """Whether, in random play, the unscripted agents' returns differ but always cancel."""
        scripts, paid, moves = dict.fromkeys(self.layout.agents, RANDOM), False, 0
        with spare_game(self, borrow=True) as game:
            for seed in range(PROBE_GAMES):
                play(game, scripts, seed, most_moves=PROBE_MOVES)
                returns = [game.returns[agent] for agent in self.layout.agents]
                if abs(sum(returns)) > 1e-6 * max(map(abs, returns)):
                    return False
                paid, moves = paid or any(returns), moves + game.moves
                if moves > PROBE_MOVES:
                    break
        return paid


@contextmanager
def spare_game(env: TeamEnv, *, borrow: bool = False) -> Iterator[Game]:
    """A game for matches: one of training's if the env may allow no other, or if `borrow`."""
    copies, game = env.source.copies, None
    lender = None if copies.is_stock else copies.lender
    if lender is None or not (borrow or copies.must_borrow):
        try:
            game = env.make_game()
        except UsageError:
            if lender is None:
                raise
            copies.is_scarce = True
    if game is not None:
        with closing(game):
            yield game
    elif lender is not None:
        yield lender.lend(1).first_game


def make_team_env(
    env: Any,
    population: Population,
    *,
    policy_of: PolicyOf = "auto",
    scripts: Mapping[Any, Any] | None = None,
    state: str = "none",
    envs_per_member: int = 1,
    normalize_observations: bool = False,
    reward_scale: float = 1.0,
    env_kwargs: Mapping[str, Any] | None = None,
    drop_fields: Collection[str] = (),
    images: bool | None = None,
    action_masks: bool = True,
    wrappers: Sequence[Wrapper] = (),
    info_totals: Collection[str] = (),
    maximize: str | None = None,
    minimize: str | None = None,
) -> TeamEnv:
    """Give each member, which is a whole team, its own copies of a PettingZoo environment.

    Args:
        env: Parallel or turn-based: `module:name`, a function that returns one, or an instance.
        population: Who will act in it.
        policy_of: The name of each agent's policy: a function of the agent, or a table by agents'
            names or patterns. Or "shared", "separate", or "auto", which shares among agents whose
            names differ only in a number and whose spaces are equal.
        scripts: Agents that no policy controls, by name or pattern. See `Scripted`.
        state: What central critics see: the "env"'s `state()`, all agents' "observations" joined,
            or "auto" for the first if there is one.

    The other options are those of `make_env`. A number in `info` is the mean over the unscripted
    agents that have it.
    """
    measure = Measure.of(maximize, minimize)
    games = GameSource(
        env, common_arguments(env_kwargs), wrappers, measure.with_totals(info_totals)
    )
    roster = Roster(games, policy_of, scripts or {}, drop_fields, images, action_masks)
    scaling = normalize_observations, reward_scale
    made = TeamEnv(games, roster, population, envs_per_member, *scaling, state)
    made.measure = measure
    made.variation.tune(population, env_kwargs, games.spaces_with)
    return made
