import json
import os
import shutil
import subprocess
import sys
from dataclasses import fields
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import torch
from probe_envs import Drifting
from support.kernels import INSTRUCTION_SETS, needs_kernels
from support.runs import (
    Crash,
    assert_same_outcome,
    assert_same_state,
    at_frame,
    crash,
    files,
    resume,
    saved_frames,
    short,
    stop,
    train,
)

from rlkit.errors import UsageError
from rlkit.launch import running
from rlkit.population import Integer
from rlkit.recipes import DQNConfig, build_trainer
from rlkit.runs import load_checkpoint, read_manifest
from rlkit.settings.config_file import config_to_data, read_config_file
from rlkit.settings.fields import defaults_of
from rlkit.settings.scheme import Scheme, with_scheme

TESTS = Path(__file__).parents[1]
CASES = {
    "dqn": ("dqn", {}),
    "ppo": ("ppo", {}),
    "sac": ("sac", {}),
    "redq": ("redq", {}),
    "replay per member": ("dqn", {"shared_replay": False, "buffer_size": 50}),
    "fitness episodes": (
        "dqn",
        {"fitness_episodes": 2, "generations": 4, "eval_every": 100, "weight_noise": 0.1},
    ),
    "multi-frequency": ("dqn", {"population": 8, "selection": "multi-frequency"}),
    "unequal work": ("ppo", {"batch_size": Integer(2, 8), "num_epochs": Integer(1, 3)}),
    "random search": ("ppo", {"evolve": False}),
    "seeds": ("sac", {"population": 1, "seeds": 3}),
    "one agent": ("ppo", {"population": 1, "frames": 480, "frames_per_batch": 32}),
    "schedule": (
        "dqn",
        {"population": 1, "schedule": ({"frame": 90, "width": 6}, {"frame": 400, "lr": 0.02})},
    ),
    "LunarLander": ("ppo", {"env": "LunarLander-v3", "frame_skip": 8}),
    "Hopper": ("sac", {"env": "Hopper-v5", "normalize_observations": True}),
    "dm_control": ("ppo", {"env": "dm_control/cartpole-swingup", "population": 2}),
}
NEEDS = {"LunarLander": "Box2D", "Hopper": "mujoco", "dm_control": "dm_control"}


@pytest.mark.parametrize("case", CASES)
def test_a_broken_run_ends_like_an_unbroken_one(case, tmp_path, caplog):
    if case in NEEDS:
        pytest.importorskip(NEEDS[case])
    recipe, settings = CASES[case]
    config = short(recipe, **settings)
    whole = train(config, tmp_path / "whole")
    with at_frame(30, stop):
        assert train(config, tmp_path / "broken").stop_reason
    with at_frame(270, crash), pytest.raises(Crash):
        resume(tmp_path / "broken")
    assert 160 <= saved_frames(tmp_path / "broken")[-1] < 270
    with at_frame(400, stop):
        resume(tmp_path / "broken")
    resumed = resume(tmp_path / "broken")

    assert resumed.stop_reason is None and resumed.optim_steps > 0
    assert_same_state(whole.population.state_dict(), resumed.population.state_dict())
    assert_same_outcome(tmp_path / "whole", tmp_path / "broken")
    warned = [record.getMessage() for record in caplog.records if record.name.startswith("rlkit")]
    # In so short a run, no dm_control episode ends, and little is learned.
    no_gain = [text for text in warned if text.startswith("The run ends no better")]
    assert no_gain in ([], no_gain[:1] * 2)  # Both runs say so in the same words, or neither.
    others = [text for text in warned if text not in no_gain]
    expected = "With seeds, no range" if config.seeds > 1 else "No member has a rating"
    assert not [text for text in others if not text.startswith(expected)]
    if case == recipe:
        assert resumed.population.size == 2
        history = resumed.modules["evolution"].history
        assert any(member["mutations"] for record in history for member in record["members"])


def test_members_of_three_widths_resume_in_a_new_process(tmp_path):
    config = short(population=3, final_population=3, generations=4, width=Integer(4, 64))
    whole = train(config, tmp_path / "whole")
    assert len(whole.modules["evolution"].history) >= 4
    with at_frame(320, stop):
        stopped = train(config, tmp_path / "broken")
    history = stopped.modules["evolution"].history
    assert len(history) == 2
    assert len({member["values"]["network"]["width"] for member in history[0]["members"]}) == 3
    # A report comes first, when nothing else has imported the recipes.
    reported = shutil.copytree(tmp_path / "whole", tmp_path / "reported")
    (reported / "winner.toml").unlink()
    code = f"import sys, rlkit.cli; assert not rlkit.cli.main(['report', {str(reported)!r}]); "
    code += "import support.runs; support.runs.resume(sys.argv[1])"
    environment = {**os.environ, "PYTHONPATH": str(TESTS), "PYTHONHASHSEED": "7"}
    subprocess.run([sys.executable, "-c", code, tmp_path / "broken"], check=True, env=environment)
    assert files(reported)["winner.toml"] == files(tmp_path / "whole")["winner.toml"]
    assert_same_outcome(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize("recipe", ["dqn", "ppo", "redq"])
def test_five_rounds_of_saving_and_loading_change_no_setting(recipe, tmp_path):
    config = short(recipe, envs_per_member=4, mutate=False, evolve=False)
    with at_frame(1, stop):
        first = train(config, tmp_path)
        stored = {name: files(tmp_path)[name] for name in ("run.json", "config.toml")}
        for batches in range(2, 7):
            trainer = resume(tmp_path)
            assert trainer.collected_frames == batches * first.collected_frames
    assert trainer.collector.env.envs_per_member == first.collector.env.envs_per_member == 1
    assert [m.values for m in trainer.population] == [m.values for m in first.population]
    assert stored.items() <= files(tmp_path).items()
    kind, values = read_config_file(tmp_path / "config.toml")
    settled = config_to_data(with_scheme(config))
    assert config_to_data(kind(**values)) == settled
    assert read_manifest(tmp_path)["config"] == json.loads(json.dumps(settled))


def test_an_env_that_ignores_its_seed_restarts_its_episodes_and_says_so(tmp_path, caplog):
    class Unseeded(Drifting):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=int(np.random.default_rng().integers(2**31)))

    with at_frame(60, stop):
        train(short(env=Unseeded, frames=200), tmp_path)
    with pytest.raises(UsageError, match=r"resume\(directory, env="):
        resume(tmp_path)
    assert resume(tmp_path, env=Unseeded).finished_frames == 200
    assert "open episodes of Unseeded" in caplog.text and "restart" in caplog.text


def test_resuming_a_finished_run_changes_nothing(tmp_path):
    pytest.importorskip("tensorboard")
    finished = train(short(frames=200, logger="tensorboard"), tmp_path)

    def stamps():
        return {name: (tmp_path / name).stat().st_mtime_ns for name in files(tmp_path)}

    before = stamps()
    assert {"winner.toml", "schedule.toml", "lineage.jsonl"} <= before.keys()
    loaded = resume(tmp_path, frames=200)
    assert stamps() == before
    assert_same_state(finished.population.state_dict(), loaded.population.state_dict())


def test_a_raised_budget_is_remembered(tmp_path):
    train(short(frames=200, buffer_size=10_000), tmp_path)
    with pytest.raises(UsageError, match="can only rise"):
        resume(tmp_path, frames=199)
    with at_frame(250, crash), pytest.raises(Crash):
        resume(tmp_path, frames=400)
    assert read_config_file(tmp_path / "config.toml")[1]["frames"] == 400
    trainer = resume(tmp_path)
    assert trainer.finished_frames == 400 and len(trainer.modules["replay"]) > 320


def test_stored_settings_outlast_the_defaults_and_later_ones_take_theirs(tmp_path, monkeypatch):
    with at_frame(1, stop):
        train(short(), tmp_path)
    manifest = read_manifest(tmp_path)
    # What is left out is unset, so a default of None must stay None in every later version.
    unset = {name for name, default in defaults_of(DQNConfig).items() if default is None}
    unset -= {field.name for field in fields(Scheme)}  # A population stores these.
    assert manifest["config"].keys() == DQNConfig.settings().keys() - unset | {"env"}
    assert manifest["packages"]["torch"] == metadata.version("torch")
    stored_loss = manifest["config"]["loss_function"]
    del manifest["config"]["eval_episodes"]
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    monkeypatch.setitem(DQNConfig.__init__.__kwdefaults__, "loss_function", "no longer valid")
    monkeypatch.setitem(DQNConfig.__init__.__kwdefaults__, "eval_episodes", 77)
    monkeypatch.setattr(running, "_run", lambda config, *_, **__: config)
    config = running.resume(tmp_path)
    assert (config.loss_function, config.eval_episodes) == (stored_loss, 77)


def test_other_package_versions_are_pointed_out(tmp_path, caplog):
    with at_frame(1, stop):
        train(short(), tmp_path)
        manifest = read_manifest(tmp_path)
        manifest["packages"]["torch"] = "0.4"
        (tmp_path / "run.json").write_text(json.dumps(manifest))
        resume(tmp_path)
    assert "began with torch 0.4" in caplog.text


@needs_kernels
def test_a_resume_without_the_kernels_is_pointed_out(tmp_path, caplog, request):
    with at_frame(1, stop):
        train(short(), tmp_path)
        request.getfixturevalue("torch_alone")
        resume(tmp_path)
    assert f"began with kernels {INSTRUCTION_SETS[0]} (now none)" in caplog.text


def test_the_thread_count_holds_for_the_run_only(tmp_path):
    seen, before = [], torch.get_num_threads()
    with at_frame(1, lambda trainer: seen.append(torch.get_num_threads())):
        train(short(frames=32, threads=before + 1), tmp_path)
    assert (seen, torch.get_num_threads()) == ([before + 1], before)


def test_load_checkpoint_fills_a_trainer_and_writes_nothing(tmp_path):
    config = short(frames=200)
    finished, before = train(config, tmp_path), files(tmp_path)
    trainer = build_trainer(config)
    load_checkpoint(tmp_path, trainer)
    assert_same_state(finished.population.state_dict(), trainer.population.state_dict())
    assert files(tmp_path) == before
