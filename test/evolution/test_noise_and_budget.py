import logging
from dataclasses import replace

import numpy as np
import pytest

from rlkit.evolution import Evolution, Fitness, Halving, TrainingReturns
from rlkit.recipes import DQNConfig, PPOConfig, build_trainer

PENDULUM = PPOConfig(
    env="Pendulum-v1",
    frames=800,
    population=4,
    evolve=False,
    playoff_share=0,
    envs_per_member=1,
    frames_per_batch=20,
    frame_skip=10,
    num_epochs=1,
    width=4,
)


class Spread(Fitness):
    """Two samples around each mean: any two members differ by a standard error of the root of 2."""

    def __init__(self, means):
        self.means = means

    def __call__(self, trainer, since):
        return [[self.means[m] - 1, self.means[m] + 1] for m in trainer.population.ids]


def evolve(means, config=PENDULUM, **options):
    trainer = build_trainer(config)
    first = [member.values for member in trainer.population]
    hook = Evolution(trainer.population, fitness=Spread(means), **options)
    hook.register(trainer)
    trainer.train()
    return trainer.population, hook, first


@pytest.mark.parametrize(
    ("lead", "options", "survivors"),
    [
        (2.0, {"narrowing": Halving(1, by=0.01)}, [0]),
        (2.2, {"narrowing": Halving(1, by=0.01)}, [2]),
        (0.1, {"narrowing": Halving(1, by=0.01), "anchor": False}, [2]),
        (50, {"narrowing": Halving(2, by=0.01)}, [0, 2]),
        (50, {"narrowing": Halving(2, by=0.01), "anchor": False}, [1, 2]),
    ],
)
def test_narrowing_drops_the_anchor_only_for_a_sole_clear_leader(lead, options, survivors):
    population, _, _ = evolve([0, 0.05, lead, -2], **options)
    assert population.ids == survivors


@pytest.mark.parametrize("anchor", [True, False])
def test_the_anchor_takes_a_better_members_network_but_keeps_its_settings(anchor):
    options = {"narrowing": None, "mutation": None, "selection": lambda ratings, rng: {0: 2}}
    population, hook, first = evolve([0, 0, 9, 0], anchor=anchor, **options)
    kept = first[0] | {"network": first[2]["network"]}
    assert kept != first[2] and kept != first[0]
    assert population[0].values == (kept if anchor else first[2])
    assert hook.history[0]["members"][0]["parent"] == 2


def test_one_training_episode_each_is_no_evidence():
    trainer = build_trainer(PENDULUM)
    trainer.collector.collect()
    assert [len(trainer.collector.episodes.of(row)) for row in range(4)] == [1] * 4
    assert TrainingReturns()(trainer, 0) == [[]] * 4
    trainer.collector.collect()
    assert [len(own) for own in TrainingReturns()(trainer, 0)] == [2] * 4


def test_fitness_episodes_leave_most_frames_to_training(caplog):
    changes = {"evolve": True, "frames": 4000, "fitness_episodes": 3, "final_population": 4}
    trainer = build_trainer(replace(PENDULUM, **changes))
    with caplog.at_level(logging.WARNING):
        trainer.train()
    assert 0.65 < 4 * trainer.collector.member_frames / 4000 < 0.8
    assert caplog.text.count("generations will be skipped") == 1


def test_frames_too_few_for_a_playoff_go_to_training():
    trainer = build_trainer(replace(PENDULUM, playoff_share=0.1))
    trainer.train()
    assert 4 * trainer.collector.member_frames == 800


def test_multi_frequency_keeps_its_groups_whole():
    changes = {"evolve": True, "population": 8, "frames": 1600, "selection": "multi-frequency"}
    trainer = build_trainer(replace(PENDULUM, **changes))
    trainer.train()
    assert trainer.population.size == 8


def test_logged_losses_leave_out_the_steps_that_a_member_rests():
    trainer = build_trainer(replace(PENDULUM, frames=80, lr=0.0, batch_size=20))
    trainer.population[0].set("batch_size", 5)
    seen = []
    trainer.register_op("post_optim_complete_log", lambda _, losses: seen.append(losses["entropy"]))
    trainer.train()
    np.testing.assert_allclose(seen[0], seen[0][0].item(), rtol=1e-5)


def test_a_run_that_ends_within_its_warm_up_says_so(caplog):
    build_trainer(DQNConfig(env="CartPole-v1", frames=100, init_random_frames=1000)).train()
    assert "nothing was learned" in caplog.text


def test_a_saved_population_loads_after_a_fixed_setting_is_added():
    old, new = build_trainer(PENDULUM), build_trainer(PENDULUM)
    old.train()
    added = new.population.setting("added_later", 0.5)
    new.load_state_dict(old.state_dict())
    assert added.values == [0.5] * 4
    assert new.collected_frames == 800
