from functools import partial
from itertools import permutations
from math import nan

import numpy as np
import pytest
import torch
from support.training import Signs, poison, same_state, tiny_dqn, watch

from rlkit.collectors import Evaluator
from rlkit.envs.measure import Measure
from rlkit.errors import UsageError
from rlkit.evolution import (
    Advantages,
    EvaluationReturns,
    Evolution,
    Fitness,
    OwnReturns,
    Playoff,
    Tournament,
    TrainingReturns,
)
from rlkit.modules import MLPSpec
from rlkit.population.rows import copy_state


def evolve(trainer, **options):
    plain = {"selection": Tournament(2, elite=1, margin=0), "mutation": None, "narrowing": None}
    options = {**plain, "playoff": None, "every_frames": 1, **options}
    evolution = Evolution(trainer.population, **options)
    evolution.register(trainer)
    trainer.train()
    return evolution.history


def column(record, key):
    return [standing[key] for standing in record["members"]]


@pytest.mark.parametrize(("since", "count"), [(0, 4), (12, 3), (20, 2), (24, 2)])
def test_training_returns_are_the_fresh_episodes_within_the_limits(since, count):
    trainer = tiny_dqn(2, batches=3)
    rewards = watch(trainer, "pre_steps_log", lambda batch: batch["next", "reward"].view(2, 2, 4))
    trainer.train()
    samples = TrainingReturns(fewest=2, most=4)(trainer, since)
    np.testing.assert_allclose(samples, torch.cat(rewards, 1).sum(-1)[:, -count:], atol=1e-6)


def test_evaluation_returns_give_clones_the_same_episodes_and_new_ones_each_time():
    trainer = tiny_dqn(3, batches=10)
    trainer.population.clone({1: 0})
    fitness, before = EvaluationReturns(2), copy_state(trainer.population.state_dict()["rows"])
    first, second = fitness(trainer, 0), fitness(trainer, 0)
    assert first[0] == first[1] != second[1] and len(set(first[0])) == 2
    assert trainer.collected_frames == 2 * (3 * 2 * 4)
    assert same_state(trainer.population.state_dict()["rows"], before)


@pytest.mark.parametrize("budget", [150, 301, 433])
@pytest.mark.parametrize("length", [4, 35])
def test_fitness_and_playoff_steps_are_counted_and_stay_within_the_budget(budget, length):
    steps = []
    trainer = tiny_dqn(3, total_frames=budget, env=partial(Signs, length, steps=steps))
    evolve(trainer, fitness=EvaluationReturns(2), playoff=Playoff(0.2, finalists=2, episodes=50))
    assert trainer.collected_frames == len(steps)
    assert budget - 3 <= len(steps) <= budget
    assert trainer.collector.member_frames * 3 < 0.8 * budget - 20


def test_a_price_per_parameter_lets_the_smallest_of_equals_win():
    trainer = tiny_dqn(3, env=partial(Signs, reward=1.0))
    population = trainer.population
    for row, width in enumerate([8, 2, 4]):
        population[row].set("network", MLPSpec(1, width))
    history = evolve(
        trainer,
        fitness=lambda member: member.score - 0.01 * member.parameter_count,
        selection=Tournament(3, elite=2, margin=0),
        playoff=Playoff(0.5),
    )
    assert column(history[0], "fitness") == pytest.approx([4 - 0.42, 4 - 0.12, 4 - 0.22])
    assert population.best().values["network"] == MLPSpec(1, 2)
    assert population.best().score == pytest.approx(3.88)
    assert trainer.collector.member_frames == 24  # No play-off, so no frames are kept for one.


def test_a_function_of_the_score_has_no_evidence_before_an_episode_ends(caplog):
    trainer = tiny_dqn(2, env=partial(Signs, length=1000))
    record = evolve(trainer, fitness=lambda member: member.score - 1 if member.id else 0)[0]
    assert column(record, "parent") == [None, None]
    assert "NaN" not in caplog.text


def test_a_function_may_give_a_number_several_a_tensor_or_nothing():
    answers = [1, [2.0, 4.0], torch.tensor([[5.0]], requires_grad=True), None]
    record = evolve(tiny_dqn(4), fitness=lambda member: answers[member.id])[0]
    assert column(record, "fitness") == [1, 3, 5, None]
    assert column(record, "samples") == [1, 2, 1, 0]


def test_a_fitness_class_rates_all_at_once_and_is_closed():
    calls = []

    class ByRow(Fitness):
        def __call__(self, trainer, since):
            calls.append(since)
            return [[row] for row in range(trainer.population.size)]

        def close(self):
            calls.append("closed")

    trainer = tiny_dqn(3)
    evolve(trainer, fitness=ByRow())
    assert calls == [0, 8, 16, "closed"]
    assert trainer.population.best().id == 2


def test_a_fitness_that_raises_for_one_member_is_reported_and_leaves_it_alone(caplog):
    trainer = tiny_dqn(3)
    history = evolve(trainer, fitness=lambda m: 1 / m.id, selection=Tournament(3, margin=0))
    assert "member 0 with ZeroDivisionError" in caplog.text
    assert column(history[0], "parent") == [None, None, 1]
    assert trainer.finished_frames and trainer.population.best().id == 1


def test_a_nan_fitness_is_reported_ranks_last_and_is_replaced(caplog):
    record = evolve(tiny_dqn(3), fitness=lambda member: [nan, -2, -1][member.id])[0]
    assert "NaN or infinite for members [0]" in caplog.text
    assert column(record, "rank") == [3, 2, 1]
    assert column(record, "parent")[::2] == [2, None]


class Broken(Fitness):
    def __init__(self, answer):
        self.answer = answer

    def __call__(self, trainer, since):
        return self.answer()


@pytest.mark.parametrize(
    ("fitness", "message"),
    [
        (lambda member: nan, "NaN or infinite"),
        (lambda member: member.retrun, "AttributeError"),
        (lambda member: "good", "ValueError"),
        (Broken(lambda: {}["key"]), "KeyError"),
        (Broken(lambda: [[1.0]]), "rated 1 members, not 3"),
        (Broken(lambda: None), "TypeError"),
    ],
)
def test_a_fitness_that_never_works_loses_no_run(fitness, message, caplog):
    plain, trainer = tiny_dqn(3), tiny_dqn(3)
    plain.train()
    evolve(trainer, fitness=fitness, narrowing=lambda first, progress: 1)
    assert message in caplog.text
    assert same_state(
        trainer.population.state_dict()["rows"], plain.population.state_dict()["rows"]
    )
    assert trainer.population.best().id == plain.population.best().id


def test_a_fitness_that_is_no_function_is_refused():
    with pytest.raises(UsageError, match="fitness must be callable"):
        Evolution(tiny_dqn(2).population, fitness="return")


def hand_made(*signs, budget, env=Signs):
    """Members who always act rightly (1) or wrongly (-1); the first has the best score so far."""
    trainer = tiny_dqn(len(signs), total_frames=budget, spec=MLPSpec(1, 1, "tanh"), env=env)
    for row, sign in enumerate(signs):
        own = trainer.loss_module.q.network.weights(row)
        for tensor in own.values():
            tensor.zero_()
        own["hidden.0.weight"][0, 0, 0], own["head.weight"][0, 1, 0] = 1, sign
    trainer.population.scores = -np.arange(len(signs), dtype=float)
    return trainer


def test_the_playoff_overturns_a_lucky_training_score_among_its_finalists():
    trainer = hand_made(-1, 1, 1, budget=1000)
    assert Evaluator(trainer.collector.policy)(1)[2] > 0
    ratings = Playoff(finalists=2, episodes=5).play(trainer)
    scores = trainer.population.scores
    assert trainer.population.best().id == 1
    assert scores[1] == -scores[0] > 0 and np.isnan(scores[2])
    assert ratings.count.tolist() == [5, 5, 0]
    assert trainer.collected_frames == 2 * 5 * 4


@pytest.mark.parametrize(("budget", "winner"), [(15, 0), (16, 1)])
def test_the_training_scores_stand_unless_the_playoff_affords_two_episodes(budget, winner):
    trainer = hand_made(-1, 1, budget=budget)
    Playoff(finalists=2, episodes=5).play(trainer)
    assert trainer.population.best().id == winner
    assert trainer.collected_frames <= budget


@pytest.mark.parametrize(("budget", "samples"), [(6, 1), (15, 1), (24, 3)])
def test_a_playoff_that_cuts_episodes_decides_on_any_budget(budget, samples, caplog):
    trainer = hand_made(-1, 1, budget=budget)
    ratings = Playoff(finalists=2, episodes=5, cut=True).play(trainer)
    assert trainer.population.best().id == 1 and ratings.count.tolist() == [samples] * 2
    assert trainer.collected_frames <= budget and "cut off" not in caplog.text


@pytest.mark.parametrize("length", [40, None])
def test_a_playoff_that_cuts_is_not_held_on_the_frames_that_training_left_over(length):
    trainer = tiny_dqn(4, total_frames=163, env=partial(Signs, length))
    history = evolve(trainer, playoff=Playoff(0.1, cut=True), every_frames=1000)
    assert trainer.collected_frames == 160
    assert history[-1]["kind"] == "final"


class Lasting(Signs):
    """Ends at the first wrong action, and tells only then how long it has lasted."""

    def step(self, action):
        observation, reward, *_ = super().step(action)
        return observation, reward, reward < 0, False, {"lasted": self.time} if reward < 0 else {}


def test_a_finalist_does_not_lose_by_being_cut_off_before_it_has_the_measure():
    trainer = hand_made(1, -1, budget=20, env=Lasting)
    trainer.collector.env.measure = Measure("lasted")
    assert Playoff(finalists=2, cut=True).play(trainer) is None
    assert trainer.population.best().id == 0


def test_a_fitness_starts_afresh_on_the_state_of_another():
    for one, other in permutations([OwnReturns(), Advantages()]):
        before = one.state_dict()
        one.load_state_dict(other.state_dict())
        assert one.state_dict() == before


def test_a_clone_is_rated_only_on_the_episodes_that_it_has_played():
    trainer, fitness, restored = tiny_dqn(2, batches=3), OwnReturns(), OwnReturns()
    fitness.attach(trainer)
    trainer.train()
    log, now = trainer.collector.episodes, trainer.collector.member_frames
    parents = [each.total for each in log.of(0)]
    trainer.population.clone({1: 0})
    fitness.inherit({1: 0})
    assert fitness(trainer, 0) == [parents, []]
    log.extend(1, [(now + 4, 4, 7.0)])
    restored.load_state_dict(fitness.state_dict())
    assert restored(trainer, now) == fitness(trainer, now) == [parents[-2:], [7.0]]


def test_a_diverged_member_takes_no_place_in_the_playoff():
    trainer = hand_made(1, -1, 1, budget=1000)
    poison(trainer.population, 0)
    assert Playoff(finalists=2, episodes=2).play(trainer).count.tolist() == [0, 2, 2]


def test_a_playoff_alone_keeps_its_share_of_the_budget():
    trainer = tiny_dqn(2, total_frames=160)
    Playoff(0.2, finalists=2, episodes=30).register(trainer)
    trainer.train()
    assert (trainer.collector.member_frames, trainer.collected_frames) == (64, 160)
