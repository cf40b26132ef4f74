"""Sizes past a limit, or past the memory that the process may use, are refused with their cause."""

import re
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import psutil
import pytest
import torch

from rlkit import memory
from rlkit.bandits import Bandit
from rlkit.collectors import Collector
from rlkit.data import ReplayBuffer
from rlkit.envs import make_env
from rlkit.errors import RunError, UsageError
from rlkit.modules import Actor, CNNSpec, LSTMSpec, MLPSpec, Network, ResidualSpec
from rlkit.population import Choice, Integer, Population, Uniform
from rlkit.population.ceilings import CEILINGS, DERIVED
from rlkit.recipes import DQNConfig, PGConfig, PPOConfig, SACConfig, build_trainer, resume, train
from rlkit.reopening import reopening
from rlkit.settings.config_file import config_to_data, read_config_file
from rlkit.settings.registry import all_recipes

CPU, ENV = torch.device("cpu"), "CartPole-v1"


class ManyActions(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(10**12)

    def reset(self, *, seed=None, options=None):
        return 0, {}


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """A stand-in control group, whose parent's cap leaves this process 1 GiB."""
    (tmp_path / "jobs/mine").mkdir(parents=True)
    (tmp_path / "jobs/mine/memory.max").write_text("max\n")
    (tmp_path / "jobs/memory.max").write_text(f"{memory.resident_bytes() + 2**30}\n")
    (tmp_path / "own").write_text("0::/jobs/mine\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        (PPOConfig, {"population": 20_000}, "population is 20,000, but the limit is 16,384"),
        (PPOConfig, {"depth": Integer(1, 5000)}, "depth goes up to 5,000"),
        (PPOConfig, {"population": 999, "depth": 999}, "layers in all members' actor"),
        (PPOConfig, {"population": 2000, "envs_per_member": 1024}, "members times envs"),
        (PPOConfig, {"schedule": ({"frame": 9, "Batch-Size": "1B"},)}, "entry 1 .*batch_size"),
        (PPOConfig, {"policy_settings": {"red": {"width": 10**5}}}, "of red: width"),
        (DQNConfig, {"env": ManyActions}, "number of actions"),
        (SACConfig, {"critics": 10**6}, "critics is"),
    ],
)
def test_a_recipe_past_a_limit_is_refused(recipe, settings, message):
    with pytest.raises(UsageError, match=message):
        build_trainer(recipe(**{"env": ENV} | settings))


@pytest.mark.parametrize(
    "build",
    [
        lambda: Population(20_000),
        lambda: Network(Population(), MLPSpec(10**9), 3, 1),
        lambda: Network(Population(), ResidualSpec(width=Integer(8, 10**6, default=8)), 3, 1),
        lambda: Network(Population(), LSTMSpec(depth=10**9), 3, 1),
        lambda: Network(Population(), CNNSpec(depth=10**9), (1, 20, 20), 1),
        lambda: Network(Population(), MLPSpec(), 3, 1, copies=10**9),
        lambda: Network(Population(), MLPSpec(), 3, 1).spec.check(MLPSpec(10**9)),
        lambda: ReplayBuffer(9, n_steps=10**9, population=Population()),
        lambda: ReplayBuffer(9, sequence_length=10**9),
        lambda: Bandit(3, 10**12),
        lambda: Bandit({"user": range(10**12)}, 2),
    ],
)
def test_a_part_past_a_limit_is_refused(build):
    with pytest.raises(UsageError, match="but the limit is"):
        build()


def test_ranges_that_cannot_be_drawn_from_are_refused():
    with pytest.raises(UsageError, match="at most 1,048,576 options"):
        Choice(range(10**30))
    with pytest.raises(UsageError, match="64 bits"):
        Integer(0, 10**30)


def test_limits_can_be_lifted(monkeypatch):
    with reopening():
        assert Population(20_000).size == 20_000
    monkeypatch.setenv("RLKIT_NO_LIMITS", "1")
    assert Population(20_000).size == 20_000


def test_the_page_states_every_limit_and_each_is_a_settings():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    rows = re.findall(r"^\| ([\d,]+) \|(.*)", page, re.MULTILINE)
    stated = {n: int(most.replace(",", "")) for most, row in rows for n in row.split("`")[1::2]}
    assert stated == CEILINGS
    settings = {name for recipe in all_recipes().values() for name in recipe.settings()}
    assert CEILINGS.keys() - set(DERIVED) <= settings


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        (PPOConfig, {"width": 12_000}, "Training the actor networks"),
        (PPOConfig, {"width": Choice(8, 12_000, default=8), "population": 2}, "Training"),
        (PPOConfig, {"population": 4, "frames_per_batch": 2**23}, "A rollout of 33,554,432 steps"),
        (PGConfig, {"width": 4096, "depth": 1, "frames_per_batch": 2**17}, "131,072 inputs"),
        (DQNConfig, {"batch_size": 2**23}, "Lower batch_size"),
        (PPOConfig, {"workers": 1000}, "1,000 workers need"),
    ],
)
def test_what_exceeds_a_control_groups_cap_is_refused(cgroup, recipe, settings, message):
    with pytest.raises(UsageError, match=message):
        build_trainer(recipe(env=ENV, frames=10**9, **settings))


def test_a_network_refuses_a_batch_whose_activations_do_not_fit(cgroup):
    network = Network(Population(2), MLPSpec(1, 4096), 1, 1)
    assert network(torch.zeros(2, 8, 1)).shape == (2, 8, 1)
    with pytest.raises(UsageError, match="Passing 200,000 inputs"):
        network(torch.zeros(2, 100_000, 1))


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux's ulimit")
def test_ulimit_counts_with_what_is_already_mapped():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2**30, before[1]))
    try:
        memory.require_memory("Little", 2**28, CPU, "")
        with pytest.raises(UsageError, match="`ulimit -v` leaves"):
            memory.require_memory("Much", 1.1 * 2**30, CPU, "")
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)


def test_only_a_failed_allocation_is_reworded():
    with pytest.raises(RunError, match="ran out while x"), memory.naming_exhaustion("x"):
        torch.empty(2**58)
    with pytest.raises(RuntimeError, match="invalid for input"), memory.naming_exhaustion("x"):
        torch.empty(2).view(3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 2**21, "larger than 1 MiB"),
        ("env_kwargs = {a = " + "[" * 900 + "]" * 900 + "}", "nested too deeply"),
        ("env_kwargs" + ".a" * 200_000 + " = 1", "nested too deeply"),
    ],
    ids=["large", "brackets", "dots"],
)
def test_a_config_file_past_a_limit_is_refused(tmp_path, text, message):
    (path := tmp_path / "c.toml").write_text(text)
    with pytest.raises(UsageError, match=f"c.toml: .*{message}"):
        read_config_file(path, "ppo")


def test_brackets_in_strings_and_comments_are_no_nesting(tmp_path):
    many = "[" * 99
    (path := tmp_path / "c.toml").write_text(
        f"env_kwargs = {{a = '{many}', b = \"{many}\"}} #{many}"
    )
    assert read_config_file(path, "ppo")[1] == {"env_kwargs": {"a": many, "b": many}}


def test_a_setting_that_holds_itself_is_refused():
    loop = {}
    loop["again"] = loop
    with pytest.raises(UsageError, match="nested too deeply"):
        config_to_data(PPOConfig(env=ENV, policies=loop))
    # An env may take any object, so there it is only left out of the stored settings.
    assert len(str(config_to_data(PPOConfig(env=ENV, env_kwargs=loop))["env_kwargs"])) < 200


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("given", [{"gamma": Choice(0.9, 0.8)}, {"depth": Integer(1, 2)}])
def test_seeds_refuse_a_range_whatever_is_drawn(seed, given):
    fixed = {"width": 8, "activation": "relu"}
    with pytest.raises(UsageError, match=f"give {next(iter(given))} one value"):
        build_trainer(PPOConfig(env=ENV, seeds=2, seed=seed, **fixed, **given))


def test_seeds_warn_that_they_take_only_the_default_of_a_given_range(caplog):
    build_trainer(PPOConfig(env=ENV, seeds=2)).close()
    assert not caplog.text
    build_trainer(PPOConfig(env=ENV, seeds=2, gamma=Uniform(0.8, 1, default=0.9))).close()
    assert "gamma is 0.9 in every agent" in caplog.text


def test_a_run_past_a_limit_still_resumes(tmp_path, monkeypatch):
    config = PPOConfig(env=ENV, frames=16, frames_per_batch=8, width=8, num_epochs=1, logger="none")
    train(config, tmp_path / "run", progress=False).close()
    monkeypatch.setitem(CEILINGS, "width", 4)
    with pytest.raises(UsageError, match="width is 8"):
        build_trainer(config)
    with closing(resume(tmp_path / "run", frames=32, progress=False)) as trainer:
        assert trainer.collected_frames == 32


def test_envs_and_collectors_past_a_limit_are_refused():
    class ManyStates(ManyActions):
        observation_space, action_space = ManyActions.action_space, ManyActions.observation_space

    with pytest.raises(UsageError, match="observation as an input is 1,000,000,000,000"):
        make_env(ManyStates, Population())
    with pytest.raises(UsageError, match="envs_per_member is"):
        make_env(ENV, Population(), envs_per_member=10**9)
    env = make_env(ENV, Population())
    with pytest.raises(UsageError, match="frames_per_batch is"):
        Collector(env, Actor(env), frames_per_batch=10**12)


def test_a_failed_allocation_in_training_says_what_to_lower():
    with closing(build_trainer(PPOConfig(env=ENV, frames=8))) as trainer:
        trainer.register_op("setup", lambda: torch.empty(2**58))
        with pytest.raises(RunError, match="Memory ran out while training"):
            trainer.train()
