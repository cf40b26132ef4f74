"""What a loaded policy gives beyond one best action."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.vector.utils import batch_space, iterate
from support.tasks import small_settings
from tensordict import TensorDict

from rlkit import load_policy
from rlkit.errors import UsageError
from rlkit.recipes import RECIPES, train

SEEN = np.random.default_rng(0).uniform(-1, 1, (5, 2)).astype(np.float32)
MASKS = np.array([[1, 1, 0], [0, 1, 1], [1, 1, 1], [1, 0, 1], [0, 0, 1]], np.int8)


class PaysThirty(gym.Env):
    """One step an episode, so every value is 30."""

    observation_space = Box(-1, 1, (2,))

    def __init__(self, actions):
        self.action_space = actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), 30.0, True, False, {}


def trained(recipe, actions, folder, **changes):
    usual = {"env": lambda: PaysThirty(actions), "population": 1, "frames": 64, "logger": "none"}
    config = RECIPES[recipe](**small_settings(recipe, folder, **usual | changes))
    trainer = train(config, folder / "run", progress=False)
    trainer.close()
    return trainer.loss_module, load_policy(folder / "run")


def as_batch(**entries):
    return TensorDict({k: torch.as_tensor(v)[None] for k, v in entries.items()}, [1, len(SEEN)])


def test_a_distributional_critic_learns_its_mean_in_the_envs_rewards(tmp_path):
    own = {"distributional": True, "network": "layer_norm", "lr": 0.05, "updates_per_frame": 2}
    _, policy = trained("sac", Box(-1, 1, (1,)), tmp_path, frames=96, reward_scale=0.5, **own)
    assert policy.value(SEEN) == pytest.approx(30, rel=0.03)


def test_probabilities_and_samples_are_the_actors_and_values_are_in_the_envs_rewards(tmp_path):
    actions = Dict(gear=MultiDiscrete([2, 3], start=[5, 0]), push=Box(-9, 9, (1,)))
    loss, policy = trained("ppo", actions, tmp_path, frames=320, lr=0.05, reward_scale=0.5)
    assert policy.value(SEEN) == pytest.approx(30, rel=0.1)
    assert policy.value(SEEN[1]) == pytest.approx(policy.value(SEEN)[1])
    logits = loss.actor.outputs(as_batch(observation=SEEN))[0].detach()
    first, second = policy.probabilities(SEEN)
    assert second == pytest.approx(logits[:, 3:].softmax(-1).numpy(), abs=1e-5)

    many = SEEN[:1].repeat(4000, 0)
    policy.seed(1)
    drawn = policy.act_batch(many, sample=True)
    assert batch_space(actions, 4000).contains(drawn)
    assert (drawn["gear"][:, 0] == 6).mean() == pytest.approx(first[0, 1], abs=0.03)
    spread = float(loss.actor.log_std().detach().exp())
    expected = 9 * torch.normal(float(logits[0, 0]), spread, (4000,)).clamp(-1, 1)
    assert drawn["push"].std() == pytest.approx(float(expected.std()), rel=0.1)
    policy.seed(1)
    assert (policy.act_batch(many, sample=True)["push"] == drawn["push"]).all()
    with pytest.raises(UsageError, match="Only a Q-network"):
        policy.q_values(SEEN)


def test_q_values_keep_to_the_mask(tmp_path):
    loss, policy = trained("rainbow", Discrete(3, start=1), tmp_path, reward_scale=0.5)
    q = next(each for each in loss.modules() if hasattr(each, "action_value"))
    expected = 2 * q.values(as_batch(observation=SEEN))[0].detach().numpy()
    assert policy.q_values(SEEN) == pytest.approx(expected, abs=1e-4)
    masked = policy.q_values(SEEN, action_mask=MASKS)
    assert (np.isinf(masked) == (MASKS == 0)).all()
    assert (policy.act_batch(SEEN, action_mask=MASKS) == masked.argmax(1) + 1).all()
    assert policy.value(SEEN[4], action_mask=MASKS[4]) == pytest.approx(masked[4, 2], abs=1e-4)
    for call, message in (
        (lambda: policy.probabilities(SEEN), "use q_values"),
        (lambda: policy.act(SEEN[0], sample=True), "deterministic"),
        (lambda: policy.act_batch(SEEN[0]), "call act"),
        (lambda: policy.act_batch(SEEN[:, :1]), r"shape \(5, 2\)"),
        (lambda: policy.act_batch(SEEN, action_mask=MASKS[:2]), "3 entries a row"),
    ):
        with pytest.raises(UsageError, match=message):
            call()


def test_sacs_value_is_its_critics_of_its_own_action(tmp_path):
    loss, policy = trained("sac", Box(0, 4, (2,)), tmp_path)
    batch, best = as_batch(observation=SEEN), policy.act_batch(SEEN)
    expected = loss.critics(batch, torch.from_numpy(best)[None])[0].mean(0).detach().numpy()
    assert policy.value(SEEN) == pytest.approx(expected, abs=1e-5)
    policy.seed(0)
    drawn = policy.act_batch(SEEN[:1].repeat(4000, 0), sample=True)
    own = loss.actor.act(torch.from_numpy(SEEN[:1]).expand(1, 4000, 2), torch.randn(1, 4000, 2))
    assert drawn.std(0) == pytest.approx(own[0].detach().std(0).numpy(), rel=0.1)


def test_each_row_of_a_batch_has_its_own_memory_which_a_question_leaves_alone(tmp_path):
    memory = {"recurrent": True, "previous_action": True, "previous_reward": True}
    _, policy = trained("ppo", Box(-1, 1, (1,)), tmp_path, sequence_length=4, **memory)
    singles, rewards = [load_policy(tmp_path / "run") for _ in SEEN], np.arange(5.0)
    for step in range(3):
        if step == 2:
            policy.reset([1])
            singles[1].reset()
        values = policy.value(SEEN, reward=rewards)
        actions = iterate(
            batch_space(policy.action_space, 5), policy.act_batch(SEEN, reward=rewards)
        )
        for single, seen, paid, value, action in zip(
            singles, SEEN, rewards, values, actions, strict=True
        ):
            assert single.value(seen, reward=paid) == pytest.approx(value, abs=1e-4)
            assert single.act(seen, reward=paid) == pytest.approx(action, abs=1e-6)
    with pytest.raises(UsageError, match="remembers 5 open episodes"):
        policy.act(SEEN[0], reward=0)


def test_a_critic_with_an_encoder_of_its_own_gives_no_value(tmp_path):
    _, policy = trained("td3", Box(-1, 1), tmp_path, recurrent=True, share_encoder=False)
    with pytest.raises(UsageError, match="memory of its own"):
        policy.value(SEEN[0])
