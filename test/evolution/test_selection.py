import inspect
from math import inf, nan

import numpy as np
import pytest

from rlkit import evolution
from rlkit.errors import UsageError
from rlkit.evolution import Halving, MultiFrequency, Ratings, Tournament, Truncation

STRATEGIES = pytest.mark.parametrize(
    "selection",
    [
        Tournament(2, elite=1, margin=1.0),
        Tournament(8, elite=1, margin=0.0),
        Truncation(0.5, margin=1.0),
        MultiFrequency((1, 2)),
    ],
    ids=["pairs", "all-comers", "truncation", "multi-frequency"],
)


def rated(*means, generation=2):
    """Exact ratings; None is no evidence."""
    return Ratings.from_samples([[] if mean is None else [mean] for mean in means], generation)


def outcomes(selection, ratings, draws=60):
    return [selection(ratings, np.random.default_rng(seed)) for seed in range(draws)]


def pairs(selection, ratings):
    return {pair for parents in outcomes(selection, ratings) for pair in parents.items()}


def test_ratings_rank_the_rated_then_the_unknown_then_the_failed():
    assert rated(nan, -5, None, -1, inf).order == [3, 1, 2, 0, 4]


def test_the_error_of_a_rating_borrows_from_the_pooled_variance():
    ratings = Ratings.from_samples([[0, 2], [3, 9], [4], [1, nan]])
    # Squares 2, 18 and 0 on 1, 1 and 0 degrees of freedom pool to a variance of 10.
    assert ratings.mean[:3].tolist() == [1, 6, 4]
    assert ratings.error[:3] ** 2 == pytest.approx([22 / 3 / 2, 38 / 3 / 2, 10])
    assert ratings.beats(1, 0, margin=1.58) and not ratings.beats(1, 0, margin=1.59)


@STRATEGIES
@pytest.mark.parametrize("failure", [nan, inf, -inf])
def test_a_failed_member_is_always_replaced_and_never_a_parent(selection, failure):
    for parents in outcomes(selection, rated(failure, -7, -6, -5, -4, -3, -2, -1)):
        assert 0 in parents and 0 not in parents.values()


@STRATEGIES
def test_the_best_is_kept_and_parents_are_better_even_if_all_are_negative(selection):
    rng = np.random.default_rng(0)
    replaced = 0
    for _ in range(100):
        means = -rng.random(rng.integers(8, 14)) - 1
        parents = selection(rated(*means), rng)
        assert means.argmax() not in parents
        assert all(means[parent] > means[child] for child, parent in parents.items())
        replaced += len(parents)
    assert replaced >= 100


@STRATEGIES
@pytest.mark.parametrize("mean", [3.0, None, nan], ids=["equal", "no-episodes", "all-failed"])
def test_nobody_is_replaced_without_evidence(selection, mean):
    assert not pairs(selection, rated(*[mean] * 8))


@STRATEGIES
def test_an_unrated_member_is_neither_child_nor_parent(selection):
    found = pairs(selection, rated(None, *range(9)))
    assert found and all(0 not in pair for pair in found)


@pytest.mark.parametrize("strategy", [Tournament, Truncation])
def test_a_lead_within_the_noise_replaces_nobody(strategy):
    noisy = Ratings.from_samples([[0, 10], [2, 12]])
    assert pairs(strategy(margin=1.0), noisy) == set()
    assert pairs(strategy(margin=0.2), noisy) == {(0, 1)}


def test_a_tournament_spares_the_elite_and_takes_the_best_rival():
    ratings = rated(1, 4, 2, 3)
    assert pairs(Tournament(4, elite=2), ratings) == {(0, 1), (2, 1)}
    assert pairs(Tournament(2, elite=2), ratings) == {(0, 1), (0, 2), (0, 3), (2, 1), (2, 3)}
    assert pairs(Tournament(3, elite=3), ratings) == {(0, 1), (0, 3)}


def test_truncation_replaces_the_worst_share_from_the_best_share():
    ratings = rated(5, 0, 7, 3, 1, 6, 2, 4)
    assert all(parents.keys() == {1, 4} for parents in outcomes(Truncation(0.25), ratings))
    assert pairs(Truncation(0.25), ratings) == {(1, 2), (1, 5), (4, 2), (4, 5)}


def test_truncation_can_take_its_parents_from_a_smaller_share():
    found = pairs(Truncation(0.5, parents=0.25), rated(5, 0, 7, 3, 1, 6, 2, 4))
    assert found == {(child, parent) for child in (1, 3, 4, 6) for parent in (2, 5)}


def test_multi_frequency_groups_evolve_in_their_own_turns():
    selection, rng = MultiFrequency((1, 3)), np.random.default_rng(0)
    means = [8, 7, 6, 5, 4, 3, 2, 1]
    assert selection(rated(*means, generation=2), rng) == {3: 0}
    assert selection(rated(*means, generation=3), rng) == {3: 0, 7: 4, 6: 0}


def test_a_migrant_brings_its_settings_only_from_a_slower_group():
    selection, rng = MultiFrequency((1, 3)), np.random.default_rng(0)
    to_slow = selection(rated(8, 7, 6, 5, 4, 3, 2, 1, generation=3), rng)[6]
    to_fast = selection(rated(4, 3, 2, 1, 8, 7, 6, 5, generation=3), rng)[2]
    assert (to_slow, to_slow.settings_from) == (0, 4)
    assert (to_fast, to_fast.settings_from) == (4, 4)


@pytest.mark.parametrize(
    ("first", "final", "sizes"),
    [
        (16, 2, [16, 16, 8, 4, 2, 2]),
        (7, 1, [7, 7, 4, 2, 1, 1]),
        (5, 3, [5, 5, 5, 5, 3, 3]),
        (2, 4, [2] * 6),
    ],
)
def test_halving_reaches_its_final_size_on_time(first, final, sizes):
    halving = Halving(final, by=0.6)
    assert [halving(first, progress) for progress in (0, 0.19, 0.2, 0.4, 0.6, 1)] == sizes


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Tournament(1), "tournament size"),
        (lambda: Tournament(elite=0), "elite"),
        (lambda: Truncation(0.6), "share"),
        (lambda: Truncation(margin=-1), "margin"),
        (lambda: MultiFrequency((2, 2)), "distinct periods"),
        (lambda: Halving(0), "final_size"),
    ],
)
def test_impossible_parameters_are_named(make, cause):
    with pytest.raises(UsageError, match=cause):
        make()


@pytest.mark.parametrize("name", ["selection", "mutation", "narrowing", "playoff"])
def test_a_default_part_shows_its_settings_and_cannot_be_changed_for_later_runs(name):
    part = inspect.signature(evolution.Evolution).parameters[name].default
    assert eval(repr(part), dict(vars(evolution))) == part
    with pytest.raises(AttributeError):
        setattr(part, next(iter(vars(part))), 3)
