"""Plays a saved team in a PettingZoo game, and films it if asked."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from rlkit.collectors.play import warn_of_cut_episode
from rlkit.envs.info import Info
from rlkit.errors import RlkitError, UsageError
from rlkit.multiagent.game import MOST_SCRIPTED_MOVES, Game
from rlkit.multiagent.matches import line_up, play
from rlkit.multiagent.plain import PlainTeam, Players, take_ids
from rlkit.multiagent.pool import GameAsEnv
from rlkit.multiagent.roster import by_agent
from rlkit.multiagent.scripts import RANDOM
from rlkit.multiagent.sources import GameSource
from rlkit.population.ranges import COUNT
from rlkit.runs.policy import load_policy
from rlkit.runs.video import draw_without_a_screen, drawable, filming

log = logging.getLogger(__name__)


class Played(NamedTuple):
    """The result of one episode."""

    returns: dict[Any, float]
    """The return of each agent that the team played."""
    total: float
    """The sum over its trained agents; in a competitive game, over its seat."""
    outcome: int | None
    """In a competitive game, 1 for a win, 0 for a draw and -1 for a loss, by return per agent."""
    info: Info
    """The mean over the agents that it played."""


def play_team(
    team: PlainTeam,
    games: GameSource,
    scripts: Mapping[Any, Any],
    *,
    episodes: int,
    seed: int = 0,
    video: Path | None = None,
    most_moves: int = MOST_SCRIPTED_MOVES,
) -> list[Played]:
    """Play a team for some episodes, of which number `i` has the seed `seed + i`.

    A competitive team plays against random players. The keys of `scripts` are agents' names or
    patterns. An agent with no policy and no script acts at random.
    """
    COUNT.check("episodes", episodes)
    with games.probe() as probe:
        agents = list(probe.env.possible_agents)
    take_ids(team, agents)
    players, results = Players(team).players, []
    trained = [agent for name in team.trained for agent in team.agents[name]]
    rest = _for_the_rest(games, agents, players, scripts)
    with _opened(games, rest, video) as (game, through):
        for own_seed in range(seed, seed + episodes):
            seat = team.seats[own_seed % len(team.seats)] if team.seats else list(players)
            scripted = line_up(seat, players)
            paid = play(game, scripted, own_seed, most_moves=most_moves, through=through)
            if not game.over and most_moves == MOST_SCRIPTED_MOVES:
                warn_of_cut_episode(most_moves)
            own, info = {agent: paid[agent] for agent in seat}, game.info(seat)
            if team.seats:
                lead = fmean(own.values()) - fmean(paid[a] for a in players if a not in seat)
                results.append(Played(own, sum(own.values()), int(np.sign(lead)), info))
            else:
                results.append(Played(own, sum(own[agent] for agent in trained), None, info))
    return results


def _for_the_rest(
    games: GameSource, agents: list[Any], players: Mapping[Any, Any], scripts: Mapping[Any, Any]
) -> dict[Any, Any]:
    if lacking := [str(agent) for agent in players if agent not in agents]:
        raise UsageError(f"The team plays {', '.join(lacking)}, which {games.name} does not have.")
    found = by_agent(games.name, scripts, agents)
    rest = [agent for agent in agents if agent not in players]
    if unknown := [str(agent) for agent in rest if agent not in found]:
        log.warning(
            f"With no policy and no stored script, {', '.join(unknown)} will act at random."
        )
    return {agent: found.get(agent, RANDOM) for agent in rest}


class _Drawn(GameAsEnv):
    def __init__(self, game: Game) -> None:
        super().__init__(game, with_state=False)
        self.game, self.metadata = game, getattr(game.env, "metadata", {})

    def render(self) -> Any:
        return self.game.env.render()


class _DrawnSource:
    """What `filming` needs of an `EnvSource`."""

    def __init__(self, games: GameSource, scripts: Mapping[Any, Any]) -> None:
        self.name, self._games, self._scripts = games.name, games, scripts

    def make(self, render_mode: str) -> _Drawn:
        try:
            return _Drawn(self._games.make_game(self._scripts, render_mode=render_mode))
        except UsageError as error:
            raise UsageError(f"{self.name} cannot be filmed. {error}") from error


@contextmanager
def _opened(
    games: GameSource, scripts: Mapping[Any, Any], video: Path | None
) -> Iterator[tuple[Game, Any]]:
    if video is None:
        with closing(games.make_game(scripts)) as game:
            yield game, None
        return
    draw_without_a_screen()
    source: Any = _DrawnSource(games, scripts)
    with filming(source, video, 1) as filmed:
        yield filmed.get_wrapper_attr("game"), filmed


def check_drawable(games: GameSource, scripts: Mapping[Any, Any]) -> None:
    source: Any = _DrawnSource(games, scripts)
    with drawable(source):
        pass


def is_competitive(directory: str | os.PathLike[str]) -> bool:
    """Whether the run in `directory` trained a team by games against itself."""
    with suppress(RlkitError):
        return bool(getattr(load_policy(directory).module, "seats", None))
    return False
