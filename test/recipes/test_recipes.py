from functools import partial

import pytest
import torch
from support.training import VARIANTS, Signs, outputs, tiny_config, watch, weights

from rlkit.errors import UsageError
from rlkit.population import Choice, Integer, LogUniform, Range, Uniform
from rlkit.recipes import RECIPES, build_trainer

TASKS = dict.fromkeys(
    ["dqn", "rainbow", "apex", "ppo", "a2c", "pg", "impala", "appo"], "CartPole-v1"
)
TASKS |= dict.fromkeys(["sac", "redq", "ddpg", "td3"], "Pendulum-v1")


def short_run(name, **settings):
    """The recipe's own search space on a real task, with few and small updates."""
    effort = {"init_random_frames": 16, "updates_per_frame": 0.05, "num_epochs": 1}
    effort |= {"batch_size": 32, "workers": 0}
    effort = {key: value for key, value in effort.items() if key in RECIPES[name].settings()}
    sizes = {"envs_per_member": 1, "frames_per_batch": 100}
    config = RECIPES[name](env=TASKS[name], **sizes, **effort, **settings)
    return config, build_trainer(config)


@pytest.mark.parametrize("name", TASKS)
def test_one_agent_trains_at_the_defaults_without_evolution(name):
    config, trainer = short_run(name, frames=400)
    agent, before = trainer.population[0], weights(trainer.population, 0)
    trainer.train()
    for key, value in agent.values.items():
        for field, own in value.fields().items() if key == "network" else [(key, value)]:
            given = getattr(config, field)
            assert own == (given.default if isinstance(given, Range) else given)
    assert "evolution" not in trainer.modules
    assert trainer.collected_frames == trainer.collector.member_frames == 400
    assert not torch.equal(weights(trainer.population, 0), before)


@pytest.mark.parametrize("name", TASKS)
def test_a_population_searches_evolves_and_gives_a_policy(name):
    _, trainer = short_run(name, frames=2400, population=4, generations=4, default_members=1)
    drawn = len({member.values["lr"] for member in trainer.population})
    assert drawn > 1 if trainer.population.start_alike else drawn == 4
    trainer.train()
    kinds = [record["kind"] for record in trainer.modules["evolution"].history]
    assert kinds[0] == "generation" and kinds[-1] == "final"
    assert trainer.collected_frames <= 2400
    env = trainer.collector.env
    observation = torch.zeros(env.observation_space.shape)
    action = trainer.population.best().module()(observation)
    assert env.action_space.contains(action.detach().numpy())


@pytest.mark.parametrize(
    ("settings", "replaced", "mutated", "notes"),
    [
        ({"selection": "tournament"}, True, True, set()),
        ({"selection": "truncation", "mutate": False}, True, False, set()),
        ({"selection": "multi-frequency"}, True, True, {"migration"}),
        ({"selection": "truncation", "weight_noise": 0.5}, True, True, {"weight noise 0.5"}),
        ({"evolve": False}, False, False, set()),
    ],
)
def test_the_settings_of_evolution_take_effect(settings, replaced, mutated, notes):
    sizes = {"population": 8, "final_population": 8, "frames": 1300, "generations": 10}
    settings = {"mutate": True, "weight_noise": 0.0, "lr": LogUniform(1e-4, 0.1), **settings}
    trainer = build_trainer(tiny_config("dqn", **sizes, **settings))
    trainer.train()
    history = getattr(trainer.modules.get("evolution"), "history", [])
    standings = [each for record in history for each in record["members"]]
    assert any(each["parent"] is not None for each in standings) == replaced
    assert any(each["mutations"] for each in standings) == mutated
    assert {note for each in standings for note in each["notes"]} == notes


def test_fitness_episodes_count_against_the_budget_and_logged_evaluations_do_not():
    steps = []
    config = tiny_config(
        "ppo",
        env=partial(Signs, steps=steps),
        population=2,
        final_population=2,
        frames=160,
        generations=2,
        fitness_episodes=3,
        eval_every=100,
        eval_episodes=5,
    )
    trainer = build_trainer(config)
    trainer.train()
    assert trainer.modules["evolution"].history[0]["members"][0]["samples"] == 3
    # One is due at frame 100, and the last offers the final policies as the best.
    logged, compared = 2 * 2 * 5 * 4, len({trainer.population.best().id, 0}) * 5 * 4
    assert len(steps) == trainer.collected_frames + logged + compared
    assert trainer.collected_frames <= 160


@pytest.mark.parametrize("variant", VARIANTS)
def test_with_seeds_an_agent_learns_as_it_does_alone(variant):
    make = partial(tiny_config, variant, normalize_observations=True, seed=5)
    alone, three = build_trainer(make(frames=44)), build_trainer(make(frames=132, seeds=3))
    start = outputs(alone.population, 0)
    updates = [watch(trainer, "post_optim", lambda: 1) for trainer in (alone, three)]
    alone.train()
    three.train()
    end = outputs(alone.population, 0)
    assert updates[0] == updates[1] and (end - start).abs().max() > 0.1
    torch.testing.assert_close(outputs(three.population, 0), end, atol=1e-4, rtol=0)
    assert (outputs(three.population, 1) - end).abs().max() > 0.01
    assert "evolution" not in three.modules


@pytest.mark.parametrize(
    ("name", "env", "able", "unable"),
    [
        ("dqn", "Pendulum-v1", ["ppo", "sac", "td3"], "dqn"),
        ("td3", "CartPole-v1", ["dqn", "ppo", "sac"], "redq"),
        ("redq", "CartPole-v1", ["dqn", "ppo", "sac"], "td3"),
    ],
)
def test_a_wrong_action_space_names_the_recipes_that_can_take_it(name, env, able, unable):
    with pytest.raises(UsageError, match=f"{name} cannot handle the actions of {env}") as error:
        build_trainer(RECIPES[name](env=env))
    advice = str(error.value).rpartition("Use ")[2]
    assert all(recipe in advice for recipe in able) and unable not in advice


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": None}, "No env"),
        ({"seeds": 2, "population": 2}, "not both"),
        ({"seeds": 3, "lr": LogUniform(1e-4, 1e-2)}, "give lr one value"),
        ({"gamma": Uniform(0.9, 1.1)}, "gamma must be"),
        ({"batch_size": Uniform(2, 8)}, "batch_size must be a whole number"),
        ({"frames": Integer(1, 5)}, "frames is the same for all members"),
        ({"activation": Choice("relu", "tahn")}, "Did you mean 'tanh'"),
        ({"frames_per_batch": 7}, "multiple of envs_per_member"),
        ({"population": 4, "selection": "multi-frequency"}, "needs at least"),
    ],
)
def test_a_config_that_cannot_work_is_refused_before_training(settings, message):
    with pytest.raises(UsageError, match=message):
        build_trainer(tiny_config("dqn", **settings))
