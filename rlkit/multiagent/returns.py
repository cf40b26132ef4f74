"""Hooks that log each policy's return, and a team's return against random players."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np
from tensordict import TensorDictBase

from rlkit.collectors.episodes import RECENT, Episode, EpisodeLog
from rlkit.envs.info import means_of
from rlkit.envs.pool import SEED_LIMIT
from rlkit.errors import UsageError
from rlkit.multiagent.batches import PRESENT
from rlkit.multiagent.matches import players_of
from rlkit.multiagent.team import Team
from rlkit.trainers import Trainer
from rlkit.trainers.hook_host import register_spread
from rlkit.trainers.logs import POINTS

SPARRING_POINTS, SPARRING_SHARE = 100, 0.03


def _team_of(trainer: Trainer, user: str) -> Team:
    if not isinstance(team := trainer.collector.policy, Team):
        raise UsageError(f"{user} needs a game with several agents.")
    return team


class PolicyReturns:
    """Logs `NAME/return` for each policy: the mean of its agents' latest training episodes.

    Attributes:
        episodes: An `EpisodeLog` by the policy's name, in which each agent counts as an env.
    """

    def register(self, trainer: Trainer) -> None:
        """Log for `trainer`, whose collector must have a `Team`."""
        self._env = env = _team_of(trainer, "PolicyReturns").team_env
        self._collector, self.episodes = trainer.collector, {}
        for name, side in env.sides.items():
            self.episodes[name] = EpisodeLog(env.population, side.envs_per_member)
            trainer.register_module(f"returns/{name}", self.episodes[name])
        trainer.register_op("batch_process", self._record)
        register_spread(trainer, "pre_steps_log", self._means, POINTS)

    def _record(self, batch: TensorDictBase) -> None:
        fresh = batch.get("is_init")[:, :, 0, 0].numpy(force=True)
        began = self._collector.member_frames - batch.shape[1:].numel()
        for name, log in self.episodes.items():
            keys = ("next", name, "reward"), ("next", name, "done"), (name, PRESENT)
            reward, done, present = (
                batch.get(key).transpose(2, 3).flatten(1, 2).flatten(2).numpy(force=True)
                for key in keys
            )
            agents = len(self._env[name].agents)
            log.restart(fresh.repeat(agents, 1))
            unscaled = reward.astype(float) / self._env.reward_scale
            log.record(unscaled, done & present, present, began * agents)

    def _means(self, batch: TensorDictBase) -> dict[str, np.ndarray]:
        return {f"{name}/return": log.recent_means() for name, log in self.episodes.items()}


class _GamesPlayedApart(EpisodeLog):
    def record(self, *rollout: Any, **options: Any) -> None:
        """Record nothing, since these games are the team's against itself."""


class Sparring:
    """In a competitive game, fills `collector.episodes` with games against random players.

    A team's return against itself is always 0. With this hook, the logged return, the progress
    bar, the report's curves and the stops show how it fares against a fixed opponent. The games
    add about 3% to the steps taken, outside the budget, and change no member's training.
    """

    def register(self, trainer: Trainer) -> None:
        """Spar for `trainer`, whose collector must have a `Team`. It makes the team `compete`."""
        team = _team_of(trainer, "Sparring")
        team.compete(team.seats)
        players_of(team.export(0))
        self._trainer, self._seats, self._spent = trainer, len(team.seats or ()), 0
        envs = team.team_env.envs_per_member
        trainer.collector.episodes = _GamesPlayedApart(
            trainer.population, envs, team.team_env.measure
        )
        trainer.register_module("sparring", self)
        register_spread(trainer, "batch_process", self._play, SPARRING_POINTS)

    def _play(self, batch: TensorDictBase) -> None:
        trainer, collector = self._trainer, self._trainer.collector
        if (allowed := SPARRING_SHARE * trainer.collected_frames - self._spent) < 0:
            return
        log, finite = collector.episodes, trainer.population.finite()
        lengths = [each.length for row in range(len(finite)) for each in log.of(row)[-RECENT:]]
        games = allowed / (len(finite) * max(fmean(lengths), 1)) if lengths else 0
        games = max(int(min(games, RECENT)) // self._seats, 1) * self._seats
        evaluator = collector.evaluator()
        returns = evaluator(
            games, seed=int(trainer.population.rng("sparring").integers(SEED_LIMIT))
        )
        self._spent += evaluator.frames
        for row in finite.nonzero()[0].tolist():
            played = zip(evaluator.lengths[row].tolist(), returns[row].tolist(), strict=True)
            new = [
                Episode.of(
                    (collector.member_frames, *each), means_of(evaluator.info, (row, [game]))
                )
                for game, each in enumerate(played)
            ]
            log.write_row(row, {"episodes": [*log.of(row), *new]})

    def state_dict(self) -> dict[str, Any]:
        return {"spent": self._spent}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._spent = state["spent"]
