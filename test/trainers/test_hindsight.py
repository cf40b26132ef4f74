from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from support.runs import assert_same_outcome, at_frame, stop, train

from rlkit.distributed.learners.peers import LearnerPeers
from rlkit.errors import UsageError
from rlkit.recipes import RECIPES, build_trainer, resume

STEPS = 5


class Counter(gym.Env):
    """What it achieves is (a number for the episode, the step). It never reaches its own goal."""

    observation_space = Dict(
        {name: Box(-1e6, 1e6, (2,)) for name in ("achieved_goal", "desired_goal")}
    )

    def __init__(self, is_box=False):
        self.action_space = Box(-1, 1, (1,)) if is_box else Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.array([self.np_random.integers(10**6), 0], np.float32)
        return self.observe(), {}

    def step(self, action):
        self.place = self.place + np.float32([0, 1])
        return self.observe(), -1.0, False, self.place[1] == STEPS, {}

    def observe(self):
        return {"achieved_goal": self.place, "desired_goal": np.float32([-1, -1])}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1) - 1.0


class Ending(Counter):
    def compute_terminated(self, achieved, desired, info):
        return bool((achieved == desired).all())  # For one pair of goals only, as in the mazes.


def config(env=Counter, recipe="dqn", **settings):
    small = {"frames": 240, "frames_per_batch": 12, "envs_per_member": 2, "init_random_frames": 60}
    small |= {"width": 8, "batch_size": 8, "updates_per_frame": 0.1, "n_steps": 1}
    return RECIPES[recipe](env=env, her=True, **small | settings)


def sample_of(env, **settings):
    with closing(build_trainer(config(env, **settings))) as trainer:
        trainer.train()
        return trainer.modules["replay"].sample(3000)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"population": 2, "evolve": False},
        {"seeds": 2},
        {"buffer_size": 50},
        {"prioritized": True},
    ],
)
def test_goals_come_from_the_same_episode_and_no_earlier(settings):
    sample = sample_of(Counter, her_share=0.75, reward_scale=2.0, **settings).reshape(-1)
    goal, reached = (
        sample["observation", "desired_goal"],
        sample["next", "observation", "achieved_goal"],
    )
    is_new = goal[:, 0] >= 0
    assert is_new.float().mean() == pytest.approx(0.75, abs=0.03)
    assert torch.equal(goal, sample["next", "observation", "desired_goal"])
    assert torch.equal(goal[is_new, 0], reached[is_new, 0]) and (goal >= reached)[is_new].all()
    assert torch.equal(sample["next", "reward"][:, 0], -2.0 * (goal != reached).any(1))
    assert not sample["next", "terminated"].any()


def test_each_later_step_is_as_likely_a_goal():
    sample = sample_of(Counter, her_share=1.0)[0]
    first = sample[sample["observation", "achieved_goal"][:, 1] == 0]
    shares = first["observation", "desired_goal"][:, 1].long().bincount()[1:] / len(first)
    assert shares.tolist() == pytest.approx([1 / STEPS] * STEPS, abs=0.05)


def test_an_n_step_sum_stops_where_the_new_goal_is_met():
    sample = sample_of(Ending, her_share=1.0, n_steps=3, gamma=0.5)[0]
    now, goal = (sample["observation", name][:, 1] for name in ("achieved_goal", "desired_goal"))
    away = (goal - now).long()
    assert torch.equal(sample["steps_to_next_obs"], away.clamp(max=3))
    assert torch.equal(
        sample["next", "observation", "achieved_goal"][:, 1], now + away.clamp(max=3)
    )
    assert torch.equal(sample["next", "terminated"][:, 0], away <= 3)
    expected = torch.tensor([np.nan, 0, -1, -1.5, -1.75, -1.75])[away]
    assert torch.equal(sample["next", "reward"][:, 0], expected)


class OutOfBounds(Counter):
    def compute_terminated(self, achieved, desired, info):
        return bool(np.any(achieved[..., 1] == STEPS))  # One answer, however many pairs it gets.


class Falling(Counter):
    """Its last step terminates, as `compute_terminated` says only if it `meets_goal` there."""

    def __init__(self, meets_goal=False):
        super().__init__()
        self.meets_goal = meets_goal

    def step(self, action):
        observation, reward, _, is_last, info = super().step(action)
        return observation, reward, is_last, False, info

    def compute_terminated(self, achieved, desired, info):
        return self.meets_goal & (achieved[..., 1] == STEPS) & (desired[..., 0] < 0)


@pytest.mark.parametrize(
    ("env", "ends"), [(OutOfBounds, True), (Falling, True), (partial(Falling, True), False)]
)
def test_a_termination_stays_with_its_step_unless_it_came_from_the_old_goal(env, ends):
    after = sample_of(env, her_share=1.0, n_steps=2)[0]["next"]
    is_last = after["observation", "achieved_goal"][:, 1] == STEPS
    assert torch.equal(after["terminated"][:, 0], is_last & ends)


def test_the_desired_goals_statistics_cover_the_reached_ones():
    with closing(build_trainer(config())) as trainer:
        trainer.train()
        shown = trainer.collector.env.normalizer(
            trainer.modules["replay"].sample(200)["observation"]
        )
    assert shown.abs().max() < 4


@pytest.mark.parametrize(("kind", "largest"), [(Counter, 20), (Ending, 2)])
def test_scaled_rewards_leave_room_for_goals_that_the_env_never_paid_for(kind, largest):
    class Sparse(kind):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, 0.0, *rest

        def compute_reward(self, achieved, desired, info):
            return super().compute_reward(achieved, desired, info) + 1

    sample_rewards, own = [], {"scale_rewards": True, "gamma": 0.9, "reward_scale": 2.0}
    with closing(build_trainer(config(Sparse, "sac", frames=96, **own))) as trainer:
        trainer.register_op("post_loss", lambda each: sample_rewards.append(each["next", "reward"]))
        trainer.train()
    assert torch.cat(sample_rewards).max() == pytest.approx(2 * 3.5 / largest)


def test_learners_pool_the_statistics_of_the_reached_goals():
    twin = LearnerPeers(None)
    twin.sums = lambda tensors: [2 * each for each in tensors]  # Another learner saw the same.
    with closing(build_trainer(config())) as trainer:
        batch, moments = trainer.loop.collect(), trainer.collector.env.normalizer.moments
        before, trainer.population.peers = moments.count.item(), twin
        trainer.loop.process(batch)
    assert moments.count.item() == before + 2 * batch.numel()


@pytest.mark.parametrize("recipe", ["dqn", "sac", "td3", "ddpg"])
def test_an_evolving_run_resumes_bit_for_bit(recipe, tmp_path):
    own = config(Ending, recipe, population=3, env_kwargs={"is_box": recipe != "dqn"})
    train(own, tmp_path / "whole")
    with at_frame(130, stop):
        assert train(own, tmp_path / "broken").stop_reason
    resume(tmp_path / "broken", env=Ending, progress=False).close()
    assert_same_outcome(tmp_path / "whole", tmp_path / "broken")


class NeedsInfo(Counter):
    def compute_reward(self, achieved, desired, info):
        return info["cost"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"env": "CartPole-v1"}, "has no achieved_goal or desired_goal"),
        ({"env": NeedsInfo}, "must do without the step's info"),
        ({"recurrent": True}, "cannot relabel sequences"),
        ({"previous_reward": True}, "Leave out previous_reward"),
        ({"frame_skip": 2}, "no frame skip"),
    ],
)
def test_what_cannot_be_relabelled_is_refused_before_training(settings, words):
    with pytest.raises(UsageError, match=words):
        build_trainer(config(**settings))


def test_rewards_that_compute_reward_does_not_give_are_named(caplog):
    build_trainer(config()).train()
    assert "compute_reward" not in caplog.text
    build_trainer(config(wrappers=[lambda env: gym.wrappers.TransformReward(env, abs)])).train()
    assert caplog.text.count("not those of its compute_reward") == 1


def test_a_maze_of_gymnasium_robotics_is_found_by_its_id():
    pytest.importorskip("gymnasium_robotics")
    sample = sample_of("PointMaze_UMaze-v3", recipe="sac")
    assert 0.2 < sample["next", "reward"].mean() < 0.9
