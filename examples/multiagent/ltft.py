"""Learning tit-for-tat (LTFT; Clifton and Riché, 2020), in the prisoner's dilemma.

While it plays, it learns how to cooperate, how to punish, and how its partner would play if that
were learning to cooperate too. If the partner's moves are too unlikely under that last policy, it
punishes for an episode. It announces this, so that a partner does not take it for a defection.
"""

import sys

import numpy as np
import torch
from tensordict import TensorDict

from rlkit.data import ReplayBuffer
from rlkit.games import PrisonersDilemma
from rlkit.modules import MLPSpec, QNetwork
from rlkit.multiagent import make_team_env
from rlkit.objectives import DQNLoss, SoftUpdate
from rlkit.optim import Adam
from rlkit.population import Population

PARTNER = {"player_0": "player_1", "player_1": "player_0"}
ROUNDS, UPDATES_PER_EPISODE, LAST_EPSILON = 20, 10, 0.01
# The test allows the partner this much more randomness, and wrongs a fair one this rarely.
TOLERANCE, FALSE_ALARMS = 0.1, 0.001


class Selfish:
    """Learns by DQN from its own rewards. Each thing that it learns is a member of a population."""

    lessons = 1

    def __init__(self, name, seed):
        self.name, self.is_punishing, self.rng = name, False, np.random.default_rng(seed)
        population = Population(self.lessons, seed=seed)
        env = make_team_env(PrisonersDilemma, population, policy_of="separate")[name]
        self.q = QNetwork(env, MLPSpec(depth=1, width=16))
        self.loss = DQNLoss(self.q, gamma=0.5)
        self.optimizer, self.targets = Adam(self.loss, lr=0.01), SoftUpdate(self.loss, tau=0.1)
        self.buffer = ReplayBuffer(1000, shared=False, population=population)

    @torch.no_grad()
    def best_moves(self, observations):
        """`[lesson, observation]`."""
        return self.q.act(torch.tensor(np.array(observations)).expand(self.lessons, -1, -1)).numpy()

    def act(self, observation, epsilon):
        if self.rng.random() < epsilon:
            return self.rng.integers(2)
        return self.best_moves([observation])[int(self.is_punishing), 0]

    def experiences(self, rewards):
        """For each lesson, whose steps it is learned from, and with what rewards."""
        return [(self.name, rewards[self.name])]

    def learn(self, observations, actions, rewards, epsilon, partner_is_punishing):
        """The first three are one episode's arrays, by player."""
        rows = []
        for player, reward in self.experiences(rewards):
            seen, never = observations[player], torch.zeros(ROUNDS, 1, dtype=torch.bool)
            after = {"observation": seen[1:], "reward": reward[:, None], "terminated": never}
            steps = {"observation": seen[:-1], "action": actions[player], "next": after}
            rows.append(TensorDict(steps, [ROUNDS]))
        self.buffer.extend(torch.stack(rows))
        for sample in self.buffer.samples(64, UPDATES_PER_EPISODE):
            self.optimizer.zero_grad()
            self.loss(sample)["loss_qvalue"].sum().backward()
            self.optimizer.step()
            self.targets.step()


class LTFT(Selfish):
    lessons = 3

    def experiences(self, rewards):
        partner, welfare = PARTNER[self.name], sum(rewards.values())
        return [(self.name, welfare), (self.name, -rewards[partner]), (partner, welfare)]

    def learn(self, observations, actions, rewards, epsilon, partner_is_punishing):
        partner = PARTNER[self.name]
        fair = self.best_moves(observations[partner][:-1])[-1]
        # Under an epsilon-greedy policy, the likelihood falls with each move that is not its best.
        surprises = (actions[partner] != fair).sum()
        simulated = self.rng.binomial(ROUNDS, min(epsilon + TOLERANCE, 1) / 2, 10_000)
        is_unlikely = (simulated >= surprises).mean() < FALSE_ALARMS
        self.is_punishing = is_unlikely and not partner_is_punishing
        super().learn(observations, actions, rewards, epsilon, partner_is_punishing)


def play_and_learn(players, epsilon):
    """One episode. Returns the sum of both players' rewards."""
    game = PrisonersDilemma(ROUNDS)
    seen, moves, paid = [game.reset()[0]], [], []
    while game.agents:
        moves.append({each.name: each.act(seen[-1][each.name], epsilon) for each in players})
        observations, rewards, *_ = game.step(moves[-1])
        seen.append(observations)
        paid.append({name: np.float32(reward) for name, reward in rewards.items()})
    episode = [
        {n: np.array([each[n] for each in own]) for n in PARTNER} for own in (seen, moves, paid)
    ]
    announced = {each.name: each.is_punishing for each in players}
    for player in players:
        player.learn(*episode, epsilon, announced[PARTNER[player.name]])
    return float(sum(episode[2].values()).sum())


def tournament(frames=4_000, seed=0):
    """By partner: the two players' summed return, over the last quarter of the episodes."""
    episodes, results = frames // ROUNDS, {}
    epsilons = np.interp(range(episodes), [0, episodes / 2], [1, LAST_EPSILON])
    for name, kind in ("itself", LTFT), ("a selfish learner", Selfish):
        players = LTFT("player_0", 2 * seed), kind("player_1", 2 * seed + 1)
        returns = [play_and_learn(players, epsilon) for epsilon in epsilons]
        results[name] = float(np.mean(returns[-episodes // 4 :]))
    return results


if __name__ == "__main__":
    for name, total in tournament(*map(int, sys.argv[1:])).items():
        print(f"With {name}, LTFT and its partner earn {total:.1f} together in {ROUNDS} rounds")
