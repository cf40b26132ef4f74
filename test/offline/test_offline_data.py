"""What cql reads, refuses and learns from a dataset or a saved buffer."""

import json
import sys

import gymnasium as gym
import h5py
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple
from support.cli import rlkit
from support.offline import cql, dataset, episode, held
from support.runs import short, train

from rlkit.errors import UsageError
from rlkit.recipes import build_trainer

CARTPOLE = json.loads(gym.spec("CartPole-v1").to_json())


def spec(**changes):
    return json.dumps(CARTPOLE | changes)


def test_endings_are_kept_apart_and_no_step_leads_into_another_episode(tmp_path, caplog):
    episodes = [episode(2), episode(1, "truncations"), episode(2, None)]
    trainer = build_trainer(cql(dataset(tmp_path, episodes), reward_scale=0.5))
    steps = held(trainer)
    assert steps["observation"][:, 0].tolist() == [0, 1, 0, 0, 1]
    assert steps["next.observation"][:, 0].tolist() == [1, 2, 1, 1, 2]
    assert steps["next.terminated"].flatten().tolist() == [0, 1, 0, 0, 0]
    assert steps["next.truncated"].flatten().tolist() == [0, 0, 1, 0, 1]
    assert steps["next.reward"].unique().tolist() == [0.5]
    assert trainer.collector.figures["data_mean_return"] == pytest.approx(5 / 3)
    assert "1 episodes end with neither flag" in caplog.text


def test_every_member_standardises_by_all_the_data(tmp_path):
    trainer = build_trainer(cql(dataset(tmp_path, [episode(40), episode(10)]), seeds=2))
    seen, normalizer = np.r_[:40, :10], trainer.population[1].module().normalizer
    assert normalizer.loc.tolist() == pytest.approx([seen.mean()] * 4)
    assert normalizer.scale.tolist() == pytest.approx([seen.std()] * 4)


@pytest.mark.parametrize(("end", "value"), [("terminations", 1), ("truncations", 2)])
def test_values_bootstrap_past_a_truncation_only(tmp_path, end, value):
    steps = episode(1, end, observations=np.zeros((2, 4), np.float32))
    settings = {"gamma": 0.5, "tau": 0.5, "lr": 0.05, "conservatism": 0.0, "frames": 1200}
    trainer = build_trainer(cql(dataset(tmp_path, [steps]), **settings))
    trainer.train()
    assert (trainer.collected_frames, trainer.optim_steps) == (1200, 150)
    values = trainer.collector.policy.values(torch.zeros(1, 1, 4))
    assert values[0, 0, 0].item() == pytest.approx(value, abs=0.05)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rewards": np.array([1, np.nan, 1])}, "reward at step 1 is NaN"),
        ({"observations": np.full((4, 4), 1e300)}, "observation at step 0 overflows"),
        ({"observations": np.zeros((3, 4))}, "3 observations, but its 3 rewards need 4"),
        ({"observations": np.zeros((4, 5))}, r"shape \(5,\), not \(4,\)"),
        ({"actions": np.array([0, 1, 2])}, r"action at step 2 is not in Discrete\(2\)"),
        ({"actions": np.array([0, 0.5, 1])}, "action at step 1 is not in"),
        ({"actions": ["a", "b", "c"]}, "action is no number"),
        ({"terminations": np.array([0, 1, 1])}, "goes on after a termination at step 1"),
        ({"truncations": np.zeros(2)}, "2 truncations for 3 steps"),
        ({"infos": {"action_mask": np.array([[1, 0]] * 4)}}, "step 1 is one that its mask forbids"),
        ({"infos": {"action_mask": np.ones((3, 2))}}, "one for each of its 4 observations"),
    ],
)
def test_a_broken_episode_is_named_with_its_cause(tmp_path, changes, cause):
    first = episode(infos={"action_mask": np.ones((4, 2))} if "infos" in changes else None)
    with pytest.raises(UsageError, match=f"{tmp_path}, episode 1: .*{cause}"):
        build_trainer(cql(dataset(tmp_path, [first, episode(**changes)])))


def test_broken_files_are_refused_before_a_run_is_made(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    data = dataset(tmp_path / "carts/test-v0")

    def attempt(name):
        return rlkit("train cql --out", tmp_path / "run", "--data", name)

    attempt("carts/test-v1").assert_refused("downloads nothing", "Did you mean 'carts/test-v0'")
    attempt(tmp_path / "carts").assert_refused("neither a Minari dataset")
    attempt(dataset(tmp_path / "few", total_steps=4)).assert_refused("episode 1", "past the 4")
    with h5py.File(data / "data/main_data.hdf5", "a") as file:
        del file["episode_1/rewards"]
    attempt("carts/test-v0").assert_refused("episode 1: it cannot be read", "rewards")
    (data / "data/main_data.hdf5").write_bytes(b"half a download")
    attempt(data).assert_refused("episode 0: it cannot be read")
    (data / "data/metadata.json").write_text("{")
    attempt(data).assert_refused("metadata.json cannot be read")
    assert not (tmp_path / "run").exists()


def test_no_module_that_a_dataset_names_is_imported(tmp_path, monkeypatch, caplog):
    (tmp_path / "named_by_data.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    own = spec(id="Own-v0", entry_point="named_by_data:Env")
    cases = [
        ({"env_spec": own}, False),
        ({"rlkit_env": {"id": "named_by_data:Own-v0"}}, False),
        ({"env_spec": spec(additional_wrappers=[{"name": "Mine"}])}, False),
        ({"env_spec": spec(entry_point="named_by_data:Env"), "action_space": None}, True),
    ]
    for number, (about, has_env) in enumerate(cases):
        feed = build_trainer(cql(dataset(tmp_path / str(number), **about))).collector
        assert feed.has_env == has_env
    assert "Own-v0, is not in Gymnasium's registry" in caplog.text
    data = dataset(tmp_path / "bare", env_spec=own, observation_space=None)
    with pytest.raises(UsageError, match="does not record its spaces"):
        build_trainer(cql(data))
    assert build_trainer(cql(data, env="CartPole-v1")).collector.has_env
    assert "named_by_data" not in sys.modules


def test_the_datas_time_limit_holds_and_an_env_must_fit(tmp_path):
    data = dataset(tmp_path, env_spec=spec(max_episode_steps=4))
    assert build_trainer(cql(data)).collector.evaluator()(2).tolist() == [[4, 4]]
    with pytest.raises(UsageError, match=r"observation of Acrobot-v1 is a Box of shape \(6,\)"):
        build_trainer(cql(data, env="Acrobot-v1"))
    with pytest.raises(UsageError, match="action_samples is for continuous actions"):
        build_trainer(cql(data, action_samples=2))


def test_text_is_dropped_on_request_and_actions_are_clipped_aloud(tmp_path, caplog):
    seen = {"x": np.zeros((4, 4)), "note": ["a"] * 4}
    steps = episode(observations=seen, actions=np.array([0.5, 3, -1]))
    data = dataset(tmp_path, [steps], Dict(x=Box(0, 1, (4,)), note=Text(3)), Box(0, 1, (1,)))
    with pytest.raises(UsageError, match="--drop-fields note"):
        build_trainer(cql(data))
    assert held(build_trainer(cql(data, drop_fields="note")))["action"].tolist() == [
        [0.5],
        [1],
        [0],
    ]
    assert "2 actions lie outside" in caplog.text


def test_mixed_actions_are_refused(tmp_path):
    steps, space = episode(actions=(np.zeros(3), np.zeros(3))), Tuple([Discrete(2), Box(0, 1, ())])
    with pytest.raises(UsageError, match="discrete or continuous"):
        build_trainer(cql(dataset(tmp_path, [steps], actions=space)))


def test_a_saved_buffer_gives_its_steps_with_the_envs_own_rewards(tmp_path):
    saved = (
        train(short("dqn", reward_scale=0.25, n_steps=1), tmp_path).modules["replay"].state_dict()
    )
    trainer = build_trainer(cql(tmp_path))
    for name, values in held(trainer).items():
        if name != "is_init":
            factor = 4 if name == "next.reward" else 1
            assert torch.equal(values.float(), saved["entries"][name].float() * factor), name
    assert trainer.collector.env.name == "ProbeDrifting-v0"
    with pytest.raises(UsageError, match="which step follows which"):
        build_trainer(cql(tmp_path, n_steps=2))


def test_members_own_buffers_are_joined_and_put_in_order(tmp_path):
    train(short("dqn", seeds=2, population=1, n_steps=2, depth=1, width=8), tmp_path)
    trainer = build_trainer(cql(tmp_path, recurrent=True))
    steps = held(trainer)
    goes_on = ~steps["next.done"][:-1, 0]
    assert len(steps["action"]) == 2 * 200 and goes_on.float().mean() > 0.6
    assert torch.equal(steps["observation"][1:][goes_on], steps["next.observation"][:-1][goes_on])
    trainer.train()


def test_a_run_without_a_buffer_points_to_collect(tmp_path):
    train(short("ppo", frames=64), tmp_path)
    with pytest.raises(UsageError, match="rlkit collect"):
        build_trainer(cql(tmp_path))


def test_episodes_that_the_metadata_omits_are_reported(tmp_path, caplog):
    build_trainer(cql(dataset(tmp_path, total_episodes=1)))
    assert "counts 8 steps, but the 1 episodes that it lists hold 3" in caplog.text


def test_a_curiosity_bonus_in_a_saved_buffer_is_reported(tmp_path, caplog):
    options = "--frames 64 --envs-per-member 2 --width 8 --curiosity --n-steps 2 --eval-episodes 1"
    rlkit(f"train dqn --env CartPole-v1 {options} --logger none --json --out", tmp_path).json()
    build_trainer(cql(tmp_path))
    assert "include its curiosity bonus" in caplog.text
