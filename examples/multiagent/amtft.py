"""Approximate Markov tit-for-tat (amTFT; Lerer and Peysakhovich, 2017), in the prisoner's dilemma.

It trains a cooperative and a selfish team. In play it cooperates, and counts what its partner gains
by not doing so. When that debit passes a threshold, it plays selfishly until it has taken it back.
"""

import copy
import sys

from pettingzoo.utils import BaseParallelWrapper

from rlkit.games import PrisonersDilemma
from rlkit.multiagent import Players
from rlkit.recipes import PGConfig, build_trainer

PARTNER = {"player_0": "player_1", "player_1": "player_0"}
HORIZON, THRESHOLD, MULTIPLIER = 20, 0.5, 2.0


class CommonReward(BaseParallelWrapper):
    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(rewards, sum(rewards.values())), *rest


def train_team(frames, seed, wrappers=()):
    config = PGConfig(
        env="rlkit.games:PrisonersDilemma",
        wrappers=wrappers,
        policy_sharing="separate",
        frames=frames,
        frames_per_batch=320,
        envs_per_member=16,
        gamma=0.5,
        normalize_observations=False,
        seed=seed,
    )
    trainer = build_trainer(config)
    trainer.train()
    trainer.close()
    return Players(trainer.population[0].module())


class Fixed:
    """Plays one team's policy, whatever its partner does."""

    def __init__(self, name, team):
        self.name, self.team = name, team

    def act(self, observations):
        return self.team.act(observations[self.name], self.name)

    def watch(self, game, observations, actions):
        """Called before each step, with the moves that are about to be made."""


class AmTFT(Fixed):
    def __init__(self, name, cooperative, selfish):
        super().__init__(name, cooperative)
        self.cooperative, self.selfish, self.partner = cooperative, selfish, PARTNER[name]
        self.debit, self.punishments_left = 0.0, 0

    def watch(self, game, observations, actions):
        if self.punishments_left:
            self.punishments_left -= 1
        elif actions[self.partner] != self.cooperative.act(observations)[self.partner]:
            fair = self.partners_return(game, observations, self.cooperative.act(observations))
            self.debit += self.partners_return(game, observations, actions) - fair
            if self.debit > THRESHOLD:
                self.punishments_left = self.length_of_punishment(game, observations, actions)
                self.debit = 0.0
        self.team = self.selfish if self.punishments_left else self.cooperative

    def length_of_punishment(self, *position):
        unpunished = self.partners_return(*position)
        for length in range(1, HORIZON):
            if unpunished - self.partners_return(*position, length) > MULTIPLIER * self.debit:
                return length
        return HORIZON

    def partners_return(self, game, observations, actions, selfish_steps=0):
        """In a copy of the game: after `actions`, both play selfishly, and then cooperate."""
        game, total = copy.deepcopy(game), 0.0
        for step in range(HORIZON + 1):
            observations, rewards, *_ = game.step(actions)
            total += rewards[self.partner]
            if not game.agents:
                break
            actions = (self.selfish if step < selfish_steps else self.cooperative).act(observations)
        return total


def play(*players, rounds=100):
    """Each player's return."""
    game, returns = PrisonersDilemma(rounds), [0.0, 0.0]
    observations, _ = game.reset()
    while game.agents:
        actions = {player.name: player.act(observations) for player in players}
        for player in players:
            player.watch(game, observations, actions)
        observations, rewards, *_ = game.step(actions)
        returns = [own + rewards[each.name] for own, each in zip(returns, players, strict=True)]
    return returns


def tournament(frames=20_000, seed=0):
    """By partner: amTFT's return, and the partner's."""
    teams = train_team(frames, seed, [CommonReward]), train_team(frames, seed)
    partners = {
        "itself": AmTFT("player_1", *teams),
        "a cooperator": Fixed("player_1", teams[0]),
        "a defector": Fixed("player_1", teams[1]),
    }
    return {name: play(AmTFT("player_0", *teams), each) for name, each in partners.items()}


if __name__ == "__main__":
    for name, (own, other) in tournament(*map(int, sys.argv[1:])).items():
        print(f"With {name}, amTFT earns {own:.0f} in 100 rounds, and its partner {other:.0f}")
