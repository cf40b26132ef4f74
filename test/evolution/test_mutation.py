import numpy as np
import pytest
import torch
from support.training import same_state, tiny_dqn, weights

from rlkit.evolution import Mutate, Ratings, Redraw, Reversion, WeightNoise
from rlkit.modules import MLPSpec, Network
from rlkit.modules.weights import TARGET
from rlkit.population import Choice, Integer, LogUniform, Population, Uniform

SPACE = MLPSpec(Integer(1, 3), Integer(2, 12), Choice("relu", "tanh"))


def walk(mutation, steps=150):
    """The member's values after each mutation, and the names that each one changed."""
    population = Population(2)
    population.tune("lr", LogUniform(1e-4, 1e-2))
    population.tune("epochs", Integer(1, 4))
    population.tune("network", SPACE)
    population.tune("fixed", 0.5)
    rng, other, path = np.random.default_rng(0), population[0].values, [population[1].values]
    for _ in range(steps):
        mutation(population[1], rng)
        path.append(population[1].values)
    assert population[0].values == other
    return path, [{n for n in new if new[n] != path[i][n]} for i, new in enumerate(path[1:])]


def test_mutate_always_moves_something_and_explores_within_the_ranges():
    path, changes = walk(Mutate(hyperparameters=0.2, architecture=0.5, strength=0.3))
    assert all(changes) and set().union(*changes) == {"lr", "epochs", "network"}
    assert all(1e-4 <= values["lr"] <= 1e-2 for values in path)
    assert {values["epochs"] for values in path} == {1, 2, 3, 4}
    specs = [values["network"] for values in path]
    assert {spec.depth for spec in specs} == {1, 2, 3}
    assert {spec.activation for spec in specs} == {"relu", "tanh"}
    assert {2, 3, 4} & {spec.width for spec in specs} and all(2 <= s.width <= 12 for s in specs)


@pytest.mark.parametrize(
    ("hyperparameters", "architecture", "moved"),
    [(1, 0, {"lr", "epochs"}), (0, 0.01, {"network"}), (0, 0, set())],
)
def test_a_chance_of_zero_rules_a_kind_of_mutation_out(hyperparameters, architecture, moved):
    _, changes = walk(Mutate(hyperparameters=hyperparameters, architecture=architecture), 20)
    assert changes == [moved] * 20


def test_strength_is_the_typical_step_as_a_share_of_the_range():
    population, rng = Population(), np.random.default_rng(0)
    value, steps = population.tune("x", Uniform(0, 10)), []
    for _ in range(400):
        value[0] = 5.0
        Mutate(hyperparameters=1, strength=0.05)(population[0], rng)
        steps.append(value[0] - 5)
    assert np.std(steps) == pytest.approx(0.5, rel=0.15)


def test_weight_noise_moves_one_members_weights_and_targets_alike():
    trainer = tiny_dqn(2, spec=MLPSpec(2, 32))
    trainer.train()
    population = trainer.population
    other, online = population.read_row(0), weights(population, 1)
    target = weights(population, 1, TARGET)

    note = WeightNoise(0.1, chance=1)(population[1], np.random.default_rng(0))

    noise = weights(population, 1) - online
    assert (noise.norm() / online.norm()).item() == pytest.approx(0.1, rel=0.15)
    torch.testing.assert_close(weights(population, 1, TARGET) - target, noise)
    assert same_state(population.read_row(0), other)
    assert note == "weight noise 0.1"


def test_weight_noise_that_does_not_strike_leaves_no_note():
    population = tiny_dqn().population
    before = weights(population, 0)
    assert WeightNoise(0.1, chance=0)(population[0], np.random.default_rng(0)) is None
    assert torch.equal(weights(population, 0), before)


def test_weight_noise_after_a_change_of_shape_in_the_same_round_is_kept():
    quiet, noisy = (tiny_dqn(2).population for _ in range(2))
    for population, chance in (quiet, 0), (noisy, 1):
        with population.editing():
            population[1].set("network", MLPSpec(1, 6))
            WeightNoise(0.1, chance=chance)(population[1], np.random.default_rng(0))
    assert (weights(quiet, 1) != weights(noisy, 1)).all()


@pytest.mark.parametrize("chance", [0.0, 0.3, 1.0])
def test_a_reversion_puts_hyperparameters_that_have_a_default_back_to_it(chance):
    population, rng, reverted = Population(1), np.random.default_rng(0), []
    population.tune("lr", LogUniform(1e-4, 1e-2, default=1e-3))
    population.tune("epochs", Integer(1, 4))
    population.tune("network", MLPSpec(1, Integer(2, 12, default=4)))
    member, others = population[0], {"epochs": 3, "network": MLPSpec(1, 9)}
    for _ in range(300):
        for name, value in (others | {"lr": 5e-3}).items():
            member.set(name, value)
        Reversion(chance)(member, rng)
        reverted.append(member.values["lr"] == 1e-3)
        assert others.items() <= member.values.items()
    assert np.mean(reverted) == pytest.approx(chance, abs=0.07 * (0 < chance < 1))


@pytest.mark.parametrize(
    ("samples", "share"),
    [
        ([[0, 2], [4, 6]], 1 / 8),  # Errors of 1, and a variance of 8 between the means.
        ([[0, 2], [0.5, 2.5]], 1),
        ([[0], [9]], 1),
        ([[0, 2], [4, 6], [np.nan, 1], []], 1 / 8),
    ],
)
def test_reversion_goes_by_how_much_of_the_ratings_is_noise(samples, share):
    assert Reversion(0.5).given(Ratings.from_samples(samples)).chance == pytest.approx(0.5 * share)


def test_a_redraw_takes_hyperparameters_by_its_chance_and_leaves_the_network():
    population, rng = Population(1), np.random.default_rng(0)
    population.tune("share", Uniform(0, 1))
    network = population.tune("network", SPACE)[0]
    member, leaps = population[0], []
    for _ in range(400):
        member.set("share", 0.0)
        Redraw(0.25)(member, rng)
        leaps.append(member.values["share"] > 0.01)
    assert np.mean(leaps) == pytest.approx(0.25, abs=0.06) and member.values["network"] == network


def test_members_that_start_near_the_defaults_draw_only_some_values():
    population = Population(400, start_alike=True)
    lr = population.tune("lr", LogUniform(1e-4, 1e-2, default=1e-3))
    free = population.tune("free", Uniform(0, 1))
    network = population.tune("network", MLPSpec(1, Integer(2, 12, default=5)))
    assert lr[0] == 1e-3 and np.mean(lr.array() != 1e-3) == pytest.approx(0.5, abs=0.06)
    assert len(set(free.values)) == 400 and set(network.values) == {MLPSpec(1, 5)}


@pytest.mark.parametrize("start_alike", [True, False])
def test_members_that_start_alike_have_the_same_weights_but_each_its_own_copy(start_alike):
    network = Network(Population(2, start_alike=start_alike), MLPSpec(1, 4), 3, 2, copies=2)
    first, second = (network.weights(member)["head.weight"] for member in (0, 1))
    assert torch.equal(first, second) == start_alike and not torch.equal(*first)
    first += 1
    assert not torch.equal(first, second)
