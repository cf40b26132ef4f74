"""Rating members by the advantages of their own steps in a shared pool."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from support.training import poison

from rlkit.errors import UsageError
from rlkit.evolution import Advantages, Evolution
from rlkit.evolution.advantages import advantage_samples
from rlkit.launch.building import build_members
from rlkit.population import Population
from rlkit.recipes import PPOConfig


class Lever(gym.Env):
    """Action 1 pays, and no episode ever ends."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action), False, False, {}


def levers(*biases, **settings):
    """Members that do not learn, and lean to the paying action by these logits."""
    size = len(biases)
    small = {"envs_per_member": 1, "frames_per_batch": 64, "num_epochs": 1, "lr": 0.0, "gamma": 0.9}
    settings = small | {"env": Lever, "frames": 3 * 64 * size} | settings
    config = PPOConfig(population=size, **settings)
    trainer = build_members(config, Population(size, default_members=size))
    for member, bias in enumerate(biases):
        trainer.collector.policy.network.weights(member)["head.bias"].view(-1)[-1] = bias
    return trainer


def rated(trainer):
    fitness = Advantages()
    fitness.attach(trainer)
    trainer.train()
    return fitness


def test_a_worked_sample():
    advantage = torch.tensor([[1.0, 3.0], [5.0, 100.0]])
    present = torch.tensor([[True, True], [True, False]])
    weight = torch.tensor([[[2.0, 1], [0, 0]], [[1, 1], [1, 0]]])
    # Less their mean, the advantages are -2, 0 and 2. Weighted, they average -4/3 and 0.
    expected = (torch.tensor([-2 / 3, 2 / 3]) + 0.03 * torch.tensor([-1, 2])) / (8 / 3) ** 0.5
    torch.testing.assert_close(advantage_samples(advantage, weight, present), expected)
    assert advantage_samples(torch.ones(2, 2), weight, present).tolist() == [0, 0]


def test_a_short_last_rollout_counts_by_its_length():
    trainer = levers(0.0, 1.0, frames=2 * (3 * 64 + 8))
    *whole, short = rated(trainer)(trainer, 0)[1]
    assert 0 < short < np.mean(whole) / 4


def test_a_slight_lead_shows_in_every_rollout():
    trainer = levers(0.0, 0.4, frames=10 * 128, gamma=0.0)
    behind, ahead = np.array(rated(trainer)(trainer, 0))
    assert len(ahead) == 10 and (ahead > behind).all()


class Effort(Lever):
    """Every move costs."""

    action_space = gym.spaces.Box(-1, 1, (1,))

    def step(self, action):
        return np.zeros(1, np.float32), -float(action[0] ** 2), False, False, {}


def test_less_noise_earns_a_member_little_until_a_quarter_of_the_run_is_over():
    trainer = levers(0.0, 0.0, env=Effort, frames=18 * 128, gamma=0.0)
    log_std = trainer.collector.policy.log_std
    log_std().detach()[1] = -2.0
    loud, quiet = np.array(rated(trainer)(trainer, 0))
    assert (quiet - loud)[:4].max() < 0.1 and (quiet - loud)[4:].min() > 0.5
    assert log_std().flatten().tolist() == [-0.5, -2.0]


def test_each_rollout_ranks_the_members_though_no_episode_ends():
    trainer = levers(0.0, 4.0, -4.0)
    fitness = rated(trainer)
    middle, best, worst = np.array(fitness(trainer, 0))
    assert len(best) == 3 and (best > middle).all() and (middle > worst).all()


def test_too_few_fresh_samples_are_topped_up_from_a_members_line():
    trainer = levers(0.0, 4.0, -4.0, frames=5 * 64 * 3)
    fitness = rated(trainer)
    middle, best, _ = fitness(trainer, 0)
    fitness.inherit({2: 1})
    assert len(best) == 5 and fitness(trainer, 0) == [middle[2:], best[2:], best[2:]]


def test_without_a_playoff_the_best_advantages_win_and_not_the_older_returns():
    trainer = levers(0.0, 4.0, -4.0)
    Evolution(trainer.population, fitness=Advantages(), generations=1, playoff=None).register(
        trainer
    )
    for member, total in enumerate([9.0, 1.0, 5.0]):
        trainer.collector.episodes.extend(member, [(0, 10, total)])
    trainer.train()
    best = trainer.population.best()
    assert (best.index, best.score) == (1, 1.0)


def test_a_members_own_discount_does_not_change_its_rating():
    trainers = levers(0.0, 1.0), levers(0.0, 1.0)
    trainers[1].population[1].set("gamma", 0.1)
    first, second = (rated(each)(each, 0) for each in trainers)
    assert first == second


def test_another_member_judges_once_the_first_has_diverged():
    trainer = levers(0.0, 4.0, -4.0)
    poison(trainer.population, 0)
    _, best, worst = np.array(rated(trainer)(trainer, 0))
    assert (best > worst).all()


def test_a_checkpoint_holds_the_samples():
    trainer, restored = levers(0.0, 1.0), Advantages()
    fitness = rated(trainer)
    restored.load_state_dict(fitness.state_dict())
    assert restored(trainer, 0) == fitness(trainer, 0) != [[], []]


def test_it_is_refused_without_a_pool():
    trainer = levers(0.0, 1.0, shared_rollouts=False)
    with pytest.raises(UsageError, match="Register SharedRollouts before Evolution"):
        Evolution(trainer.population, fitness=Advantages()).register(trainer)
