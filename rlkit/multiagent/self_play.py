"""Fitness in a competitive game, where a team's return against itself says nothing."""

import itertools
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase

from rlkit.envs.pool import SEED_LIMIT
from rlkit.errors import UsageError
from rlkit.evolution import Fitness
from rlkit.evolution.fitness import Samples
from rlkit.multiagent.env import spare_game
from rlkit.multiagent.game import Game
from rlkit.multiagent.matches import line_up, play, players_of
from rlkit.multiagent.plain import PlainTeam
from rlkit.multiagent.team import Team
from rlkit.population import RowTensors
from rlkit.population.ranges import COUNT, FRACTION, WHOLE, Limits
from rlkit.population.rows import copy_state
from rlkit.trainers import Trainer

# The last rating picks the winner, so it gets as much as several generations' ratings.
FINAL_SHARE = 0.2


class SelfPlay(Fitness):
    """A member's mean score against the other members and past winners: 1 a win, 0.5 a draw.

    In a round, every pair plays a match: each takes each of the team's `seats` against the other,
    on the same seed, and the higher total return wins. So neither luck nor a better seat counts.
    The games' steps come out of the budget.

    Args:
        trainer: One whose collector has a `Team`.
        rounds: The most rounds in a rating.
        share: The share of the frames that ratings may take, beyond one round each.
        past_winners: How many of the latest generations' winners stay on as opponents.
        slip: The chance that a move is random. Without it, two deterministic teams would play
            the same game every time.
    """

    def __init__(
        self,
        trainer: Trainer,
        *,
        rounds: int = 20,
        share: float = 0.1,
        past_winners: int = 3,
        slip: float = 0.15,
    ) -> None:
        COUNT.check("rounds", rounds)
        Limits(0, 0.5).check("Self-play's share", share)
        WHOLE.check("past_winners", past_winners)
        FRACTION.check("slip", slip)
        if not isinstance(team := trainer.collector.policy, Team):
            raise UsageError("Self-play needs a game with several agents.")
        team.compete(team.seats)
        players_of(team.export(0))
        self._env, self.seats = team.team_env, team.seats or []
        self.rounds, self.share, self.past_winners, self.slip = rounds, share, past_winners, slip
        self._trainer, self._winners = trainer, list[PlainTeam]()
        self._spent, self._match_frames = 0, 0.0
        unrated = torch.tensor(torch.nan, dtype=torch.float64)
        self._ratings = RowTensors(trainer.population, "self_play", rating=unrated)
        trainer.register_module("self_play", self)
        trainer.register_op("pre_steps_log", self._show_ratings)
        trainer.register_op("setup", self._reserve)
        trainer.register_op("post_batch", self._reserve)

    def _show_ratings(self, batch: TensorDictBase) -> None:
        """Use the ratings as the members' scores, so that `population.best()` follows them."""
        if not (ratings := self._ratings["rating"]).isnan().all():
            self._trainer.population.scores = ratings.numpy().copy()

    def _reserve(self) -> None:
        """Reserve frames for the final rating, estimated from the cost of earlier matches."""
        trainer, size = self._trainer, self._trainer.population.size
        cost = self._match_frames * (size * (size - 1) / 2 + size * len(self._winners))
        wanted = self.share * FINAL_SHARE * trainer.total_frames
        # Games differ in length, and a round that is cut short counts for nothing.
        wanted = max(min(wanted, cost * self.rounds), 1.5 * cost)
        trainer.reserved_frames = min(int(wanted), trainer.total_frames // 4)

    def __call__(self, trainer: Trainer, since: int) -> Samples:
        population = trainer.population
        teams: list[Any] = [member.module() for member in population]
        players = [players_of(team) for team in [*teams, *self._winners]]
        rows = [*population.finite().nonzero()[0].tolist(), *range(len(teams), len(players))]
        pairs = [pair for pair in itertools.combinations(rows, 2) if pair[0] < len(teams)]
        scores: list[list[float]] = [[] for _ in players]
        left = allowed = max(trainer.total_frames - trainer.collected_frames, 0)
        if trainer.frames_left:
            left = trainer.frames_left
            allowed = min(int(self.share * trainer.collected_frames) - self._spent, left)
        rng, self._left = population.rng("self_play"), left
        with spare_game(self._env) as game:
            for _ in range(self.rounds if pairs else 0):
                # Every pair gets the same seed, so that luck is alike for all.
                before, seed = self._left, int(rng.integers(SEED_LIMIT))
                leads = [self._lead(game, players[a], players[b], seed) for a, b in pairs]
                if np.isnan(leads).any():
                    break
                for (home, away), sign in zip(pairs, np.sign(leads).tolist(), strict=True):
                    scores[home].append(0.5 + sign / 2)
                    scores[away].append(0.5 - sign / 2)
                cost = before - self._left
                self._match_frames = cost / len(pairs)
                if left - self._left + cost > allowed:
                    break
        self._spent += left - self._left
        trainer.collected_frames += left - self._left
        if any(scores):
            self._keep(teams, scores[: len(teams)])
        return scores[: len(teams)]

    def _lead(self, game: Game, home: Any, away: Any, seed: int) -> float:
        """How much more `home` than `away` is paid over all seats; NaN if the frames run out."""
        lead = 0.0
        # With two seats, each game seats both teams.
        turns = [(home, away, 1)] + [(away, home, -1)] * (len(self.seats) > 2)
        for (one, others, sign), seat in itertools.product(turns, self.seats):
            scripts = line_up(seat, one, others)
            paid = play(game, scripts, seed, slip=self.slip, most_moves=self._left)
            self._left -= game.moves
            if not (game.over or self._left):
                return np.nan
            lead += sign * fmean(paid[agent] for agent in seat)
            if len(self.seats) == 2:
                lead -= fmean(paid[agent] for agent in scripts if agent not in seat)
        return round(lead, 9)

    def _keep(self, teams: list[Any], scores: list[list[float]]) -> None:
        means = np.array([fmean(own) if own else np.nan for own in scores])
        self._ratings["rating"].copy_(torch.from_numpy(means))
        self._trainer.population.scores = means
        winners = [*self._winners, teams[int(np.nanargmax(means))]]
        self._winners = winners[max(len(winners) - self.past_winners, 0) :]

    def state_dict(self) -> dict[str, Any]:
        winners = [[team.description, dict(team.state_dict())] for team in self._winners]
        return {"winners": winners, "spent": self._spent, "match_frames": self._match_frames}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._winners = []
        for description, weights in state["winners"]:
            self._winners.append(PlainTeam.from_description(description))
            self._winners[-1].load_state_dict(copy_state(weights))
        self._spent, self._match_frames = state["spent"], state["match_frames"]
