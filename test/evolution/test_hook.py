import json
import random
from functools import partial

import numpy as np
import pytest
import torch
from support.training import Signs, poison, same_state, tiny_dqn, watch, weights

from rlkit.envs.global_draws import global_states
from rlkit.errors import RunError, UsageError
from rlkit.evolution import (
    EvaluationReturns,
    Evolution,
    Halving,
    MultiFrequency,
    Mutate,
    Playoff,
    Tournament,
    TrainingReturns,
    Truncation,
    WeightNoise,
)
from rlkit.modules import MLPSpec
from rlkit.population import Choice, Integer, LogUniform
from rlkit.population.rows import copy_state
from rlkit.population.spec import encode_value
from rlkit.recipes import PPOConfig, SACConfig, build_trainer

SPACE = MLPSpec(Integer(1, 2), Integer(2, 8), Choice("relu", "tanh"))
searching = partial(tiny_dqn, lr=LogUniform(1e-4, 1e-1), spec=SPACE)


def by_id(member):
    return member.id


def attach(trainer, **options):
    options = {
        "fitness": TrainingReturns(fewest=2, most=5),
        "selection": Tournament(2, elite=1, margin=0),
        "mutation": Mutate(hyperparameters=0.8, architecture=0.8),
        "narrowing": None,
        "playoff": None,
        "every_frames": 1,
        **options,
    }
    evolution = Evolution(trainer.population, **options)
    evolution.register(trainer)
    return evolution


def rows_by_id(population):
    return {member.id: population.read_row(member.index) for member in population}


def test_generations_are_spread_over_the_budget_but_none_is_in_warm_up_or_at_the_end():
    trainer = searching(2, batches=10, warm_up=24)
    evolution = attach(trainer, generations=5, every_frames=None)
    trainer.train()
    found = [(record["kind"], record["frames"]) for record in evolution.history]
    assert found == [("generation", 64), ("generation", 96), ("generation", 128), ("final", 160)]


def test_survivors_are_untouched_and_every_clone_is_mutated():
    trainer = searching(4)
    trainer.train()
    population, before = trainer.population, rows_by_id(trainer.population)
    elite = population[3].values
    mutations = [Mutate(), WeightNoise(0.1)]
    attach(trainer, fitness=by_id, selection=Truncation(0.25), mutation=mutations).step()
    after = rows_by_id(population)
    assert [same_state(before[row], after[row]) for row in range(4)] == [False, True, True, True]
    assert population[0].values != elite


def test_a_users_selection_clones_the_members_as_they_were_before_it():
    trainer = searching(3)
    trainer.train()
    before = rows_by_id(trainer.population)
    attach(trainer, selection=lambda ratings, rng: {0: 1, 1: 0, 2: 2}, mutation=None).step()
    after = rows_by_id(trainer.population)
    assert all(same_state(after[child], before[parent]) for child, parent in enumerate([1, 0, 2]))


def test_a_users_mutations_apply_in_turn_and_reach_the_lineage():
    def double(member, rng):
        member.set("lr", member.values["lr"] * 2)

    trainer = tiny_dqn(2, lr=0.25)
    mutations = [double, lambda member, rng: f"saw {member.values['lr']}", double]
    evolution = attach(trainer, fitness=by_id, mutation=mutations)
    evolution.step()
    child = evolution.history[0]["members"][0]
    assert trainer.optimizer.lr.values == [1.0, 0.25]
    assert (child["mutations"], child["notes"]) == ({"lr": [0.25, 1.0]}, ["saw 0.5"])


@pytest.mark.parametrize("answer", [None, [1, 0], {0: 2}, {-1: 0}, {0: "best"}])
def test_a_selection_with_a_wrong_answer_changes_nobody(answer):
    trainer = searching(2)
    before = rows_by_id(trainer.population)
    with pytest.raises(UsageError, match=r"must return \{child: parent\} with rows from 0 to 1"):
        attach(trainer, selection=lambda ratings, rng: answer).step()
    assert same_state(rows_by_id(trainer.population), before)


@pytest.mark.parametrize(
    "part", [{"selection": "tournament"}, {"mutation": 0.1}, {"mutation": [0.1]}, {"narrowing": 2}]
)
def test_a_part_that_is_no_function_is_refused_before_training(part):
    with pytest.raises(UsageError, match=next(iter(part))):
        attach(tiny_dqn(2), **part)


@pytest.mark.parametrize(
    ("selection", "size", "needed"),
    [
        (Tournament(4), 3, 4),
        (Tournament(2, elite=3), 3, 4),
        (Truncation(), 1, 2),
        (MultiFrequency((1, 2, 4)), 11, 12),
    ],
)
def test_a_strategy_that_needs_more_members_says_so_before_training(selection, size, needed):
    with pytest.raises(UsageError, match=f"at least {needed} members, but there are {size}"):
        attach(tiny_dqn(size), selection=selection)


def test_evolution_refuses_another_populations_trainer():
    with pytest.raises(UsageError, match="another population"):
        Evolution(tiny_dqn(8).population).register(tiny_dqn(8))


@pytest.mark.parametrize(
    "env", [partial(Signs, length=1000), partial(Signs, reward=-1.0)], ids=["no-episode", "equal"]
)
def test_nobody_is_replaced_or_dropped_without_evidence(env):
    plain, evolved = searching(4, env=env), searching(4, env=env)
    evolution = attach(evolved, narrowing=Halving(1, by=0.1))
    plain.train()
    evolved.train()
    assert len(evolution.history) == 3
    assert same_state(rows_by_id(evolved.population), rows_by_id(plain.population))


def test_a_migrant_has_its_parents_network_and_the_settings_of_its_new_groups_best():
    trainer = searching(8)
    population = trainer.population
    before, migrant = [member.values for member in population], weights(population, 0)
    evolution = attach(trainer, fitness=lambda m: -m.id, selection=MultiFrequency((1, 2)))
    evolution.step()
    evolution.step()
    assert population[6].values == {"network": before[0]["network"], "lr": before[4]["lr"]}
    assert torch.equal(weights(population, 6), migrant)
    assert evolution.history[1]["members"][6]["notes"] == ["migration"]


def test_narrowing_keeps_the_best_and_gives_them_the_remaining_frames():
    trainer = searching(8, total_frames=256)
    evolution = attach(trainer, fitness=by_id, narrowing=Halving(2, by=0.5))
    ids = watch(trainer, "pre_optim_steps", lambda: trainer.population.ids)
    trainer.train()
    assert ids == [list(range(8)), *[[4, 5, 6, 7]] * 2, *[[6, 7]] * 8]
    assert [each["id"] for each in evolution.history[2]["members"] if each["dropped"]] == [4, 5]
    assert trainer.collected_frames == 256


@pytest.mark.parametrize(("wanted", "left"), [(2, [3, 4, 5]), (1, [5])])
def test_narrowing_leaves_enough_members_for_the_selection_or_just_one(wanted, left):
    trainer = searching(6)
    attach(trainer, fitness=by_id, selection=Tournament(3), narrowing=lambda *_: wanted)
    trainer.train()
    assert trainer.population.ids == left


def test_the_lineage_tells_what_happened():
    trainer = searching(6, batches=6)
    population = trainer.population

    def snapshot():
        return {m.id: (m.values, population.read_row(m.index)["episodes"]) for m in population}

    befores = watch(trainer, "post_steps", snapshot)
    evolution = attach(trainer, narrowing=Halving(3, by=0.5))
    afters = watch(trainer, "post_steps", snapshot)
    trainer.train()

    *generations, final = json.loads(json.dumps(evolution.history, allow_nan=False))
    children = 0
    for record, before, after in zip(generations, befores[:-1], afters[:-1], strict=True):
        ranked = sorted(record["members"], key=lambda each: each["rank"])
        assert sorted(each["id"] for each in ranked) == list(before)
        assert [e["fitness"] for e in ranked] == sorted(e["fitness"] for e in ranked)[::-1]
        for each in ranked:
            values, log = before[each["id"]]
            assert each["values"] == {name: encode_value(v) for name, v in values.items()}
            returns = [episode[-1] for episode in log["episodes"][-each["samples"] :]]
            assert each["fitness"] == pytest.approx(np.mean(returns))
            assert each["dropped"] == (each["id"] not in after)
            if each["dropped"]:
                continue
            old, inherited = before[each["id"] if each["parent"] is None else each["parent"]]
            new, log = after[each["id"]]
            assert log == inherited
            assert each["mutations"] == {
                name: [encode_value(old[name]), encode_value(new[name])]
                for name in new
                if new[name] != old[name]
            }
            children += each["parent"] is not None
    assert children >= 5 and population.size == 3
    assert min(final["members"], key=lambda each: each["rank"])["id"] == population.best().id


def full_run(seed=0):
    trainer = searching(4, total_frames=600, envs=2, seed=seed, lr=LogUniform(0.05, 0.5))
    evolution = attach(
        trainer,
        fitness=EvaluationReturns(2),
        mutation=[Mutate(), WeightNoise(0.1)],
        narrowing=Halving(3, by=0.2),
        playoff=Playoff(0.1),
    )
    return trainer, evolution


def test_the_seed_decides_every_stream_selection_and_mutation_whatever_the_global_state():
    results = []
    for seed, global_seed in (0, 1), (0, 2), (1, 1):
        for reseed in random.seed, np.random.seed, torch.manual_seed:
            reseed(global_seed)
        before = global_states()
        trainer, evolution = full_run(seed)
        starts = watch(trainer, "pre_steps_log", lambda b: b["observation"][:, :, 0, 0].flatten())
        trainer.train()
        assert global_states() == before
        assert len(starts[0].unique()) == 8
        assert sum(bool(e["mutations"]) for r in evolution.history for e in r["members"]) > 3
        results.append({"history": evolution.history, "rows": rows_by_id(trainer.population)})
    assert same_state(results[0], results[1])
    assert results[0]["history"] != results[2]["history"]


def test_a_run_loaded_after_narrowing_evolves_like_an_unbroken_one():
    (unbroken, expected), (stopped, _), (loaded, found) = (full_run() for _ in range(3))
    stopped.register_op("post_batch", stopped.request_stop, every=4)
    stopped.train()
    assert stopped.population.size == 3 and stopped.frames_left > 50
    loaded.load_state_dict(copy_state(stopped.state_dict()))
    loaded.train()
    unbroken.train()
    assert found.history == expected.history
    assert same_state(rows_by_id(loaded.population), rows_by_id(unbroken.population))


def continuous(recipe, **settings):
    common = {"population": 3, "frames": 150, "frames_per_batch": 8, "envs_per_member": 1}
    env = partial(Signs, continuous=True)
    config = recipe(env=env, width=4, batch_size=8, evolve=False, **common, **settings)
    return build_trainer(config)


@pytest.mark.parametrize("recipe", ["sac", "ppo"])
def test_a_diverged_member_is_replaced_at_once_and_logged(recipe, caplog):
    if recipe == "ppo":
        trainer = continuous(PPOConfig, num_epochs=1, normalize_observations=True)
    else:
        trainer = continuous(
            SACConfig, init_random_frames=0, shared_replay=True, updates_per_frame=0.25
        )
    population = trainer.population
    evolution = attach(trainer, every_frames=10**6)
    handle = trainer.register_op(
        "post_batch", lambda: (poison(population, 1), handle.remove()), every=2
    )
    healthy = watch(trainer, "post_steps", lambda: population.finite().all())
    trainer.train()

    rescue, _ = evolution.history
    parent = rescue["members"][1]["parent"]
    assert (rescue["kind"], rescue["frames"], rescue["members"][1]["rank"]) == ("rescue", 72, 3)
    assert f"Member 1 is replaced by a clone of {parent}" in caplog.text
    assert all(healthy) and trainer.finished_frames
    if recipe == "sac":
        stored = trainer.modules["replay"].state_dict()
        assert stored["size"] == 3 * trainer.collector.member_frames - 8
        assert all(values.isfinite().all() for values in stored["entries"].values())


def test_evolution_does_not_hide_that_all_have_diverged():
    trainer = tiny_dqn(3, lr=1e30, batches=10, optim_steps_per_batch=4)
    attach(trainer)
    with pytest.raises(RunError, match="Every member's weights diverged"):
        trainer.train()


@pytest.mark.parametrize(
    ("batches", "length", "idle", "unrated"), [(1, 2, 1, 0), (1, 99, 1, 1), (3, 2, 0, 0)]
)
def test_a_run_too_short_to_evolve_or_to_rate_says_so(batches, length, idle, unrated, caplog):
    trainer = tiny_dqn(2, batches=batches, env=partial(Signs, length=length))
    Evolution(trainer.population, playoff=None).register(trainer)
    trainer.train()
    assert caplog.text.count("No generation ran") == idle
    assert caplog.text.count("the winner is arbitrary") == unrated
