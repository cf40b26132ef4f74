"""The numbers in `info` reach episode logs and evaluations, from every kind of env."""

from contextlib import closing
from functools import partial

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from support.metrics import LEVER, Lever, Levers, small, use_inline_workers

from rlkit.errors import UsageError
from rlkit.recipes import build_trainer

TOTALS = "sum:cost, mean:time, sum:env.pay"


def vector(mode):
    # Wrapped, since rlkit resets the copies of a bare one by itself.
    return lambda: VectorWrapper(SyncVectorEnv([Lever] * 2, autoreset_mode=mode))


def assert_is_true(info, total):
    pulls = {"pulls": total, "idle": total == 0, "sum:cost": total, "cost": info["cost"]}
    rest = {"time": 4, "mean:time": 2.5, "env.pay": 1, "sum:env.pay": 1, "env.level": 0}
    assert info == pulls | rest


@pytest.mark.parametrize(
    "options",
    [
        {"env": LEVER},
        {"env": LEVER, "frame_skip": 3},
        {"env": Lever, "envs_per_member": 1, "seeds": 1},  # Evaluations borrow its one copy.
        *({"env": vector(mode)} for mode in AutoresetMode),
    ],
)
def test_an_episode_has_its_last_numbers_and_its_totals(options):
    with closing(build_trainer(small(info_totals=TOTALS, **{"seeds": 2} | options))) as trainer:
        for _ in range(3):
            trainer.collector.collect()
        episodes = [e for m in trainer.population for e in trainer.collector.episodes.of(m.index)]
        assert len(episodes) >= 6 and len({each.total for each in episodes}) > 1
        for episode in episodes:
            _, _, total = episode
            assert_is_true(episode.info, total)
        with closing(trainer.collector.evaluator(envs_per_member=2)) as evaluator:
            last = trainer.population.size - 1
            returns = evaluator(3, members=[last])
        np.testing.assert_array_equal(evaluator.info["sum:cost"], returns)
        for index, total in enumerate(returns[last]):
            assert_is_true({key: own[last, index] for key, own in evaluator.info.items()}, total)


def test_a_total_covers_the_steps_before_a_resume():
    config = small(info_totals=TOTALS)
    with closing(build_trainer(config)) as first, closing(build_trainer(config)) as second:
        first.collector.collect()  # It ends in the middle of an episode.
        second.load_state_dict(first.state_dict())
        second.collector.collect()
        episodes = second.collector.episodes.of(0)
    assert len(episodes) == 6
    for episode in episodes:
        assert_is_true(episode.info, episode.total)


def as_turns():
    from pettingzoo.utils import parallel_to_aec

    return parallel_to_aec(Levers())


@pytest.mark.parametrize("env", [Levers, as_turns])
def test_a_game_gives_the_mean_over_its_agents(env):
    with closing(build_trainer(small("ippo", env=env, minimize="mean:pay"))) as trainer:
        trainer.collector.collect()
        assert trainer.collector.episodes.of(0)[0].info == {
            **{"fee": 2, "pay": 1, "level": 0, "mean:pay": 1}
        }
        assert trainer.population.scores.tolist() == [-1]


@pytest.mark.parametrize("env", [Levers, as_turns])
def test_a_games_total_leaves_out_what_a_reset_gives(env):
    with closing(build_trainer(small("ippo", env=env, info_totals="sum:fee"))) as trainer:
        trainer.collector.collect()
        assert trainer.collector.episodes.of(0)[0].info["sum:fee"] == 6


def test_a_competitive_game_gives_the_seats_own_numbers():
    config = small("ippo", env=partial(Levers, rivals=True), minimize="fee", population=2)
    with closing(build_trainer(config)) as trainer:
        evaluator = trainer.collector.evaluator()
        evaluator(2)
        assert evaluator.info["fee"].tolist() == [[1, 3], [1, 3]]
        trainer.train()
        assert {each.info["fee"] for each in trainer.collector.episodes.of(0)} == {1, 3}


@pytest.mark.parametrize("split", ["members", "envs"])
def test_workers_send_each_episodes_numbers(split, monkeypatch):
    use_inline_workers(monkeypatch)
    config = small(population=2, workers=2, split=split, minimize="sum:cost", info_totals=TOTALS)
    with closing(build_trainer(config)) as trainer:
        trainer.train()
        for row in range(trainer.population.size):
            episodes = trainer.collector.episodes.of(row)
            assert len(episodes) > 8
            for episode in episodes:
                assert_is_true(episode.info, episode.total)
        with closing(trainer.collector.evaluator()) as evaluator:
            returns = evaluator(3)
        np.testing.assert_array_equal(evaluator.info["pulls"], returns)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"maximize": "pulls", "minimize": "cost"}, "not both"),
        ({"info_totals": "cost"}, "sum:cost and mean:speed, not 'cost'"),
        ({"maximize": "sum:"}, "not 'sum:'"),
    ],
)
def test_bad_names_are_refused_with_the_config(settings, words):
    with pytest.raises(UsageError, match=words):
        small(**settings)
