"""Who plays against whom in a competitive game, and evaluation against random players."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlkit.envs.info import InfoTable, fill_in
from rlkit.errors import UsageError
from rlkit.multiagent.env import TeamEnv, spare_game
from rlkit.multiagent.matches import line_up, play, players_of
from rlkit.population import Population
from rlkit.population.ranges import COUNT

Seats = list[list[Any]]


def checked_seats(env: TeamEnv, seats: Sequence[Sequence[Any]] | None) -> Seats:
    """Check `seats`, the groups of agents that play together.

    By default each policy has a seat, or each agent if all share one policy.
    """
    groups = [side.agents for side in env.sides.values()]
    if seats is None:
        seats = groups if len(groups) > 1 else [[agent] for agent in groups[0]]
    seated = [agent for seat in seats for agent in seat]
    if len(seats) < 2 or sorted(map(str, seated)) != sorted(map(str, env.layout.agents)):
        raise UsageError(
            f"A competition needs two or more seats that hold each of {env.layout.agents} once, "
            f"but the seats are {seats}."
        )
    return [list(seat) for seat in seats]


class AgainstRandom:
    """An `Evaluator` for a competitive game: against random players, in each seat in turn.

    An episode's return is the sum over the agents in the member's seat, and its `info` their mean.
    """

    def __init__(self, population: Population, env: TeamEnv, seats: Seats) -> None:
        self._population, self._env, self._seats = population, env, seats
        self.frames, self.lengths = 0, np.zeros((0, 0), np.int64)
        self.info: InfoTable = {}

    def __call__(
        self,
        episodes: int,
        *,
        seed: int = 0,
        members: Sequence[int] | None = None,
        max_frames: float = np.inf,
    ) -> np.ndarray:
        COUNT.check("episodes", episodes)
        population = self._population
        rows = range(population.size) if members is None else members
        finite = population.finite()
        teams = {row: players_of(population[row].module()) for row in rows if finite[row]}
        returns = np.full((population.size, episodes), np.nan)
        self.frames, self.lengths, self.info = 0, np.zeros(returns.shape, np.int64), {}
        with spare_game(self._env) as game:
            for episode in range(episodes):
                seat = self._seats[(seed + episode) % len(self._seats)]
                for row, home in teams.items():
                    left = max_frames - self.frames
                    paid = play(game, line_up(seat, home), seed + episode, most_moves=left)
                    self.frames += game.moves
                    if not game.over and game.moves >= left:
                        return returns
                    returns[row, episode] = sum(paid[agent] for agent in seat)
                    self.lengths[row, episode] = game.moves
                    fill_in(self.info, returns.shape, (row, episode), game.info(seat))
        return returns

    def close(self) -> None:
        """Do nothing, since no game stays open between calls."""
