"""Every script and config under examples/ gets a short run."""

import json
import runpy
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from support.runs import assert_same_state

import rlkit
from rlkit.cli import main
from rlkit.envs.drawing import gl_thread
from rlkit.errors import UsageError
from rlkit.evolution import Mutate
from rlkit.recipes import RECIPES
from rlkit.runs import Run

EXAMPLES = Path(__file__).parent.parent / "examples"
# Each script takes its budget as its one argument.
FRAMES = {"dqn": 3_000, "ppo": 10_000, "redq": 1_060}
FRAMES |= {"crossq": 1_700, "tqc": 1_700}
# By the tests of their families, which have the data and models that they need.
RUN_ELSEWHERE = ("multiagent", "bandits", "grpo", "dpo", "cql", "slateq", "own_recipe", "torchrl")
RUN_ELSEWHERE += ("bakery",)


def found(pattern):
    paths = [path.relative_to(EXAMPLES) for path in EXAMPLES.rglob(pattern)]
    scripts = [path for path in paths if path.name != "bit_flip.py"]  # That one is an env.
    return sorted(str(path) for path in scripts if path.parts[0] not in RUN_ELSEWHERE)


def skip_without_box2d(name):
    if "LunarLander" in (EXAMPLES / name).read_text():
        pytest.importorskip("Box2D")


@pytest.fixture
def run_script(monkeypatch, tmp_path):
    def run(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, str(FRAMES[Path(name).parts[0]])])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run


@pytest.mark.parametrize("name", found("*.py"))
def test_a_script_evolves_and_prints_its_winner(name, run_script, capsys):
    skip_without_box2d(name)
    script = run_script(name)
    trainer, out = script["trainer"], capsys.readouterr().out
    winner = trainer.population.best()
    assert trainer.optim_steps and trainer.modules["evolution"].history[-1]["kind"] == "final"
    assert np.isfinite(winner.score) and f"{winner.score:.1f}" in out
    assert all(setting in out for setting in winner.values)


def smoke_version(given):
    """The same env and algorithm, with short episodes and small networks."""
    atari = given["env"].startswith("ALE/")
    pytest.importorskip("ale_py" if atari else "dm_control")
    if given.get("pixels"):
        try:
            gl_thread()
        except UsageError as error:
            pytest.skip(f"No usable OpenGL: {error}")
    limit = "{max_num_frames_per_episode = 200}" if atari else "{time_limit = 0.5}"
    small = {"width": 32, "cnn_channels": 4, "cnn_features": 16, "batch_size": 16}
    return small | {"frames": 96, "env_kwargs": limit}


@pytest.mark.parametrize("name", found("*.toml"))
def test_a_config_trains_from_the_command_line(name, tmp_path):
    skip_without_box2d(name)
    given = tomllib.loads((EXAMPLES / name).read_text())
    short = {"frames": 600, "frames_per_batch": 32, "envs_per_member": 1, "eval_episodes": 1}
    short |= {"init_random_frames": 32, "updates_per_frame": 0.05, "logger": "none"}
    short |= {"workers": 0, "max_lag": 0}
    if given["env"].startswith(("ALE/", "dm_control/")):
        short |= smoke_version(given)
    settings = RECIPES[given["recipe"]].settings()
    flags = [f"--{key}={value}" for key, value in short.items() if key in settings]

    status = main(["train", "--config", str(EXAMPLES / name), "--out", str(tmp_path), *flags])

    assert status == 0
    manifest = json.loads((tmp_path / "run.json").read_text())
    assert (manifest["recipe"], manifest["env"]["id"]) == (given["recipe"], given["env"])
    assert rlkit.load_policy(tmp_path).frames > 0.8 * short["frames"]


def test_the_demo_sets_the_winner_beside_the_defaults(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES / "bakery")
    config = str(EXAMPLES / "bakery" / "evolve.toml")
    short = ["--frames", "20k", "--eval-episodes", "4", "--out", str(tmp_path)]
    assert main(["train", "--config", config, *short]) == 0
    printed = capsys.readouterr().out
    assert "Defaults:" in printed and "env.waste_penalty" in printed


def test_the_dqn_hook_stops_at_its_threshold_and_pays_for_its_episodes(run_script):
    script = run_script("dqn/train.py")
    trainer = script["trainer"]
    trainer.total_frames, spent = 100_000, trainer.collected_frames
    script["stop_when_solved"](threshold=501)
    assert trainer.stop_reason is None and trainer.collected_frames > spent
    script["stop_when_solved"](threshold=5)
    assert trainer.stop_reason == "solved"


def test_the_redq_hook_reports_each_members_spread(run_script, capsys):
    script = run_script("redq/train.py")
    trainer = script["trainer"]
    assert "Critics' spread at frame 1,000, by member: 0: " in capsys.readouterr().out
    for weight in script["critics"].network.weights(0).values():
        weight[1:] = weight[0]
    spread = script["watch_critics"](trainer.modules["replay"].sample(8))["critic_spread"]
    assert spread[0] < 1e-5 < spread[1:].min()


@pytest.mark.parametrize("name", ["crossq", "tqc"])
def test_an_algorithm_of_under_80_lines_resumes_bit_for_bit(name, tmp_path):
    path = EXAMPLES / name / "train.py"
    assert len(path.read_text().splitlines()) < 80
    build = runpy.run_path(str(path))["build"]
    whole, broken, resumed = (build(1_152) for _ in range(3))
    for trainer, folder in (whole, "whole"), (broken, "broken"), (resumed, "broken"):
        Run(tmp_path / folder, resume=True).register(trainer)
        population = trainer.population

        def mutate(population=population):
            population.clone({0: 1})
            Mutate(architecture=1)(population[0], np.random.default_rng(0))

        # So short a run has no returns to select by.
        trainer.register_op("post_steps", mutate, every=17)
        if trainer is broken:
            trainer.register_op("post_steps", trainer.request_stop, every=17)
        trainer.train()
    assert 0 < broken.optim_steps < whole.optim_steps
    assert_same_state(resumed.population.state_dict(), whole.population.state_dict())
