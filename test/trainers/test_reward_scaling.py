from contextlib import closing
from functools import partial

import pytest
from support.training import Signs, tiny_config

from rlkit.recipes import build_trainer


class Limited(Signs):
    def step(self, action):
        observation, reward, is_last, _, info = super().step(action)
        return observation, reward, False, is_last, info


def sampled_rewards(reward, before=lambda trainer: None, kind=Signs, **changes):
    """Each member's at the last update, on episodes of 3 steps that straddle the batches."""
    env = partial(kind, length=3, continuous=True, reward=reward)
    own = {"frames": 48, "gamma": 0.5, "n_steps": 1, "frames_per_batch": 4, "playoff_share": 0}
    config = tiny_config("sac", env=env, scale_rewards=True, evolve=False, **own | changes)
    with closing(build_trainer(config)) as trainer:
        samples = []
        trainer.register_op("post_loss", lambda sample: samples.append(sample["next", "reward"]))
        before(trainer)
        trainer.train()
    return [rewards.unique().item() for rewards in samples[-1]]


@pytest.mark.parametrize(("reward", "scaled"), [(1e-6, 2), (-400.0, -2), (0.0, 0)])
def test_the_largest_return_comes_to_3_5_whatever_the_rewards(reward, scaled):
    # It is 1 + 0.5 + 0.25 rewards.
    assert sampled_rewards(reward) == pytest.approx([scaled])


@pytest.mark.parametrize(("gamma", "largest"), [(0.5, 1.75), (0.99, 0.8 * 100), (1.0, 3)])
def test_values_that_run_on_past_a_short_time_limit_stay_within_the_atoms(gamma, largest):
    assert sampled_rewards(1.0, kind=Limited, gamma=gamma) == pytest.approx([3.5 / largest])


@pytest.mark.parametrize(("shared", "second"), [(True, 1), (False, 2)])
def test_members_on_one_buffer_go_by_the_largest_return_of_any(shared, second):
    def first_has_seen_more(trainer):
        scaling = trainer.population.components["reward_scaling"]
        scaling.write_row(0, scaling.read_row(0) | {"peak": 3.5})

    own = {"population": 2, "shared_replay": shared}
    assert sampled_rewards(1.0, first_has_seen_more, **own) == pytest.approx([1, second])
