import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from support.cli import rlkit
from support.collecting import assert_same_batch, with_workers
from support.runs import REPLAY, SHORT, assert_same_outcome, at_frame, resume, stop, train
from tensordict import TensorDict

from rlkit import load_env, load_policy
from rlkit.envs import make_env
from rlkit.errors import EnvError, UsageError
from rlkit.modules import MLPSpec
from rlkit.population import Population
from rlkit.recipes import SlateQConfig, build_trainer
from rlkit.runs.export import export_onnx, export_torch
from rlkit.slates import SlateQ, SlateQLoss

SMALL = {"topics": 4, "candidates": 5, "slate_size": 2, "time_budget": 12}


class Shop(gym.Env):
    """Three steps. An item is its logit and its price, and the last `hidden` are masked."""

    def __init__(self, size=2, hidden=1, action=None, **fields):
        self.size, self.available = size, np.arange(4) < 4 - hidden
        self.action_space = MultiDiscrete([4] * size) if action is None else action
        spaces = {
            "user": Box(0, 3, (1,)),
            "candidates": Box(-1, 1, (4, 2)),
            "click": Discrete(size + 1),
            "action_mask": Box(0, 1, (4 * size,), np.int8),
        }
        self.observation_space = Dict({k: v for k, v in (spaces | fields).items() if v is not None})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(self.size), {}

    def step(self, slate):
        assert len(set(slate)) == self.size and self.available[slate].all()
        click = np.append(2 * self.items[slate, 0], 0) + self.np_random.gumbel(size=self.size + 1)
        click, self.time = click.argmax(), self.time + 1
        reward = np.append(self.items[slate, 1], 0)[click]
        return self.observe(click), reward, self.time == 3, False, {}

    def observe(self, click):
        self.items = self.np_random.uniform(-1, 1, (4, 2)).astype(np.float32)
        mask = np.tile(self.available & (self.time < 3), self.size).astype(np.int8)
        user = np.float32([self.time])
        return {"user": user, "candidates": self.items, "click": click, "action_mask": mask}


def small(**settings):
    env = {} if "env" in settings else {"env_kwargs": SMALL}
    return SlateQConfig(**SHORT | REPLAY | env | {"frames": 320} | settings)


def by_hand(shown, **options):
    """An item's logit and value are its two features. Those of no click are 0 and 1."""
    policy = SlateQ(make_env(Shop, Population(1)), MLPSpec(1, 1), construction=shown)
    for network, row in (policy.choice, [0, 1, 0, 0]), (policy.q, [0, 0, 1, 1]):
        given = {"hidden.0.weight": row, "hidden.0.bias": 5, "head.weight": 1, "head.bias": -5}
        for name, weight in network.weights(0).items():
            weight.data.copy_(torch.tensor(given[name]))
    return SlateQLoss(policy, gamma=0.5, **options)


def worked_batch():
    """Clicks on the second place, on nothing, and on the first, where the episode ends."""
    items = torch.tensor([[np.log(2), 1.8], [0, 2], [0, 2], [3, 9]]).float().expand(1, 3, 4, 2)
    seen = {"user": torch.zeros(1, 3, 1), "candidates": items, "click": torch.zeros(1, 3).long()}
    ended = torch.tensor([[[False], [False], [True]]])
    mask = torch.tensor([True, True, True, False] * 2) & ~ended
    after = {"observation": seen, "action_mask": mask, "terminated": ended}
    entries = {"action": torch.tensor([[[1, 0]] * 3]), "click": torch.tensor([[1, 2, 0]])}
    entries |= {"observation": seen, "next": after | {"reward": torch.ones(1, 3, 1)}}
    return TensorDict(entries, [1, 3])


@pytest.mark.parametrize(
    ("shown", "in_target", "worth"),
    [("exact", None, 1 + 2 / 3), ("greedy", None, 1.65), ("exact", "top-k", 1.65)],
)
def test_worked_losses(shown, in_target, worth):
    loss = by_hand(shown, construction=in_target)
    losses, target = loss(worked_batch()), 1 + 0.5 * worth
    errors = np.array([1.8 - target, 1 - target, 2 - 1])
    assert losses["loss_qvalue"].item() == pytest.approx((errors**2).mean(), abs=1e-5)
    assert losses["loss_choice"].item() == pytest.approx(-np.log([2 / 4, 1 / 4, 1 / 4]).mean())
    for key, name, other in ("qvalue", "q", "choice"), ("choice", "choice", "q"):
        loss.zero_grad()
        loss(worked_batch())[f"loss_{key}"].sum().backward()
        assert all(each.grad.any() for each in getattr(loss.policy, name).parameters())
        assert all(each.grad is None for each in getattr(loss.policy, other).parameters())


@pytest.mark.parametrize(("double", "worth"), [(True, 1.65), (False, 1 + 2 / 3)])
def test_the_target_network_values_the_next_slate(double, worth):
    loss = by_hand("exact", double=double)
    loss.policy.q.weights(0)["head.weight"].data.neg_()
    assert loss._target(worked_batch())[0, 0].item() == pytest.approx(1 + 0.5 * worth)


@pytest.mark.parametrize("env", [{}, {"env": Shop}, {"env": partial(Shop, size=1)}])
def test_no_slate_has_a_repeat_in_warm_up_or_exploration(env):
    collector = build_trainer(small(**env, frames_per_batch=64, epsilon_end=1.0)).collector
    for warming_up in True, False:
        assert collector.warming_up == warming_up
        batch = collector.collect()
        slates = batch["action"].reshape(batch.numel(), -1)
        assert slates.sort().values.diff().all() and len(slates[:, -1].unique()) >= 3
        assert torch.equal(batch["click"], batch["next", "observation", "click"])


def test_an_n_step_sample_keeps_the_click_on_its_own_slate():
    trainer = build_trainer(small(env=Shop, n_steps=3, gamma=0.0, reward_scale=1.0))
    trainer.modules["replay"].extend(trainer.collector.collect())
    sample = trainer.modules["replay"].sample(32)
    prices = sample["observation", "candidates"][..., 1].gather(-1, sample["action"])
    paid = torch.nn.functional.pad(prices, (0, 1)).gather(-1, sample["click"][..., None])
    torch.testing.assert_close(sample["next", "reward"], paid)
    assert not torch.equal(sample["click"], sample["next", "observation", "click"])


def test_it_learns_the_true_logits_and_prices():
    sizes = {"frames": 4096, "envs_per_member": 4, "width": 16, "depth": 1, "batch_size": 128}
    config = SlateQConfig(env=Shop, gamma=0.0, lr=0.02, reward_scale=1.0, **sizes)
    trainer = build_trainer(config)
    trainer.train()
    batch = trainer.collector.collect()
    logits, values = trainer.collector.policy.greedy.scores(batch)
    appeal, price = batch["observation", "candidates"].unbind(-1)
    assert (logits[..., :-1] - logits[..., -1:] - 2 * appeal).abs().mean() < 0.25
    assert (values - torch.nn.functional.pad(price, (0, 1))).abs().mean() < 0.1


def test_a_member_learns_in_company_as_alone():
    scores = []
    for seeds in 1, 2:
        sizes = {"population": 1, "seeds": seeds, "frames": 96 * seeds}
        trainer = build_trainer(small(**sizes, lr=0.01, depth=1, width=8, activation="relu"))
        trainer.train()
        scores.append(trainer.collector.policy.greedy.scores(trainer.collector.collect()))
    for alone, together in zip(*scores, strict=True):
        torch.testing.assert_close(together[:1], alone, atol=1e-4, rtol=0)
        assert not torch.allclose(together[1:], alone, atol=1e-2)


def test_the_order_of_candidates_does_not_matter_with_normalisation():
    trainer = build_trainer(small(env=Shop, normalize_observations=True, frames_per_batch=32))
    batch = [trainer.collector.collect() for _ in range(2)][-1]
    policy = trainer.collector.policy.greedy
    values = policy.scores(batch)[1]
    batch["observation", "candidates"] = batch["observation", "candidates"].flip(-2)
    torch.testing.assert_close(policy.scores(batch)[1][..., :-1].flip(-1), values[..., :-1])


def test_workers_collect_the_same_slates():
    here, there = (build_trainer(small(normalize_observations=True)).collector for _ in range(2))
    with_workers(there)
    for _ in range(3):
        assert_same_batch(here.collect(), there.collect())


MEMORY = {"recurrent": True, "memory_width": 4, "sequence_length": 4, "burn_in": 1}


@pytest.mark.parametrize(
    "settings",
    [{}, MEMORY | {"n_steps": 2, "prioritized": True, "normalize_observations": True}],
)
def test_an_evolving_run_resumes_exactly_and_saves_its_policy(settings, tmp_path):
    config = small(**settings)
    trainer = train(config, tmp_path / "whole")
    with at_frame(150, stop):
        train(config, tmp_path / "broken")
    resume(tmp_path / "broken")
    assert_same_outcome(tmp_path / "whole", tmp_path / "broken")
    history = trainer.modules["evolution"].history
    assert any(each["mutations"] for record in history for each in record["members"])
    returns = trainer.collector.evaluator()(8, seed=3)[trainer.population.best().index]
    played = rlkit("eval --episodes 8 --seed 3 --json", tmp_path / "whole").json()
    assert played["mean_return"] == pytest.approx(returns.mean())


def test_exported_programs_give_the_policys_slates(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    trainer = build_trainer(small(env=Shop, frames_per_batch=32))
    policy, batch = trainer.collector.policy, trainer.collector.collect()
    module, expected = policy.export(0), policy.act(batch)[0].flatten(0, 1)
    batch = batch[0].reshape(-1)
    inputs = {f"observation.{name}": value for name, value in batch["observation"].items()}
    inputs = dict(sorted(inputs.items())) | {"action_mask": batch["action_mask"]}
    program = torch.export.load(export_torch(module, tmp_path / "policy.pt2")).module()
    assert torch.equal(program(inputs)["action"], expected)
    session = onnxruntime.InferenceSession(export_onnx(module, tmp_path / "policy.onnx"))
    (slates,) = session.run(None, {name: value.numpy() for name, value in inputs.items()})
    assert np.array_equal(slates, expected)


def test_the_default_env_trains_and_loads_in_a_new_process(tmp_path):
    flags = "--frames 256 --init-random-frames 0 --eval-episodes 2 --logger none --quiet --out"
    assert rlkit(f"train slateq {flags}", tmp_path).status == 0
    slate = load_policy(tmp_path).act(load_env(tmp_path).reset(seed=0)[0])
    code = "from rlkit import *; print(load_policy('.').act(load_env('.').reset(seed=0)[0]))"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert done.stdout.decode().strip() == str(slate), done.stderr.decode()


def shop(**changes):
    return {"env": partial(Shop, **changes, action_mask=None)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "CartPole-v1"}, "no slate env: its observation is a Box"),
        (shop(click=None), "has no 'click', only 'candidates', 'user'"),
        (shop(click=Discrete(5)), r"slate of 2 needs Discrete\(3\)"),
        (shop(click=Discrete(3, start=-1)), r"slate of 2 needs Discrete\(3\)"),
        (shop(candidates=Box(0, 1, (8,))), "its 'candidates' are Box"),
        (shop(candidates=Box(0, 9, (10, 10), np.uint8)), "taken for an image"),
        (shop(action=Discrete(4)), "its action is Discrete"),
        (shop(action=MultiDiscrete([4, 3])), "it has 4 candidates, but"),
        (shop(size=5), "cannot fill a slate of 5"),
        ({"env_kwargs": {"slate_size": 11}}, "needs as many candidates"),
        ({"env_kwargs": {"time_budget": 0}}, "time_budget must be"),
        ({"construction": "gredy"}, "Did you mean 'greedy'"),
        ({"frame_skip": 2}, "cannot use --frame-skip"),
        ({"curiosity": True}, "cannot use --curiosity"),
    ],
)
def test_what_cannot_work_is_refused_before_training(settings, message):
    with pytest.raises(UsageError, match=message):
        build_trainer(small(**settings))


def test_too_few_available_candidates_are_reported():
    with pytest.raises(EnvError, match=r"a slate needs 2 candidates .* has 1"):
        build_trainer(small(env=partial(Shop, hidden=3))).train()


def test_a_users_vector_env_trains():
    def envs():
        return gym.wrappers.vector.RecordEpisodeStatistics(gym.vector.SyncVectorEnv([Shop] * 2))

    trainer = build_trainer(small(env=envs, frames=160))
    trainer.train()
    assert trainer.optim_steps and not trainer.diverged.any()


def test_the_example_runs(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train.py", "3000"])
    script = runpy.run_path(str(Path(__file__).parents[2] / "examples/slateq/train.py"))
    assert script["trainer"].optim_steps and "clicks in a session" in capsys.readouterr().out
