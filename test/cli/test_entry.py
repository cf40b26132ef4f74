import re
import subprocess
import sys

import pytest
from support.cli import TINY_PPO, rlkit

from rlkit.recipes import RECIPES


@pytest.mark.parametrize("words", [["--help"], ["--version"], ["eval", "--help"]])
def test_help_imports_nothing_heavy(words):
    command = [sys.executable, "-X", "importtime", "-m", "rlkit", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "rlkit.cli.entry" in imported and "rlkit" in done.stdout
    assert not imported & {"torch", "numpy", "gymnasium", "tensordict"}


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipes_help_shows_about_a_dozen_settings(name):
    outcome, recipe = rlkit(f"train {name} --help"), RECIPES[name]
    shown = re.findall(
        r"^  --(?:\[no-\])?([\w-]+)", outcome.out.partition("main settings")[2], re.M
    )
    assert 10 <= len(shown) <= 14 and len(outcome.out.splitlines()) < 45
    assert {each.replace("-", "_") for each in shown} >= {*recipe.main_settings, "frames", "lr"}
    assert f"rlkit train {name} --help-all" in outcome.out


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipes_full_help_lists_every_setting(name):
    outcome = rlkit(f"train {name} --help-all")
    assert outcome.status == 0
    for setting in RECIPES[name].settings():
        assert f"{setting.replace('_', '-')} " in outcome.out or f"[[{setting}]]" in outcome.out
    text, recipe = " ".join(outcome.out.split()), RECIPES[name]
    assert f"(default: {recipe.frames})" in text
    assert f"(default: {recipe.lr.default}; range: log({recipe.lr.low:g}," in text
    assert f"\n  {name} " in rlkit("train -h").out


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("trian", ["Did you mean 'train'"]),
        ("--verbose", ["Unknown option '--verbose'"]),
        ("train", ["Name a recipe", "ppo"]),
        ("train ppoo --env CartPole-v1", ["Did you mean 'ppo'"]),
        ("train ppo", ["No env"]),
        ("train ppo CartPole-v1", ["Unexpected argument 'CartPole-v1'"]),
        ("train ppo.toml", ["--config ppo.toml"]),
        ("train ppo --config absent.toml", ["absent.toml", "cannot be read"]),
        ("train ppo --env Cartpole-v1", ["Did you mean 'CartPole-v1'"]),
        ("train ppo --env absent_module:Env-v0", ["absent_module"]),
        ("train dqn --env Pendulum-v1", ["cannot handle", "sac"]),
        ("train ppo --env Blackjack-v1 --drop-fields 7", ["no observation field"]),
        ("train ppo --env CartPole-v1 --gama 0.9", ["Did you mean '--gamma'"]),
        ("train ppo --env CartPole-v1 --learning-rate 0.1", ["Did you mean '--lr'"]),
        ("train ppo --env CartPole-v1 --lr 0.1..0.01", ["--lr", "Impossible range"]),
        ("train ppo --env CartPole-v1 --lr {low=", ["--lr", "TOML table"]),
        ("train ppo --env CartPole-v1 --lr --seed 1", ["--lr needs a value"]),
        ("train ppo --env CartPole-v1 --frames -5", ["--frames", "at least 1"]),
        ("train ppo --env CartPole-v1 --no-evolve true", ["takes no value"]),
        ("train ppo --env CartPole-v1 --schedule x", ["--config"]),
        ("train ppo --env CartPole-v1 --seeds 2 --population 2", ["not both"]),
        ("train ppo --env CartPole-v1 --device abacus", ["abacus"]),
        ("train ppo --env CartPole-v1 --out", ["--out needs a path"]),
        ("eval", ["DIR", "rlkit eval --help"]),
        ("eval run other", ["Unexpected argument 'other'"]),
        ("eval run --episode 3", ["Did you mean '--episodes'"]),
        ("eval run --episodes 0", ["--episodes", "at least 1"]),
        ("resume run --frames lots", ["--frames", "'lots'"]),
        ("export run --format tflite", ["tflite", "onnx"]),
        *[(f"{name} run", ["holds no run"]) for name in ("resume", "eval", "report", "export")],
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(tmp_path, line, words):
    rlkit(line).assert_refused(*words)
    assert not list(tmp_path.iterdir())


def test_a_failing_env_exits_1_with_a_traceback_only_if_asked(write_env):
    line = f"train ppo --env {write_env('1 / 0')} {TINY_PPO}"
    plain, traced = rlkit(line), rlkit(f"{line} --traceback")
    assert plain.status == traced.status == 1
    assert "ZeroDivisionError" in plain.err and "Traceback" not in plain.err
    assert "Traceback" in traced.err and "in step" in traced.err


def test_an_unforeseen_error_gets_a_message_too(monkeypatch):
    monkeypatch.setattr("rlkit.cli.export.load_policy", lambda *arguments: {}["key"])
    message = "rlkit: error: KeyError: 'key' (Add --traceback to see where.)\n"
    assert rlkit("export run") == (1, "", message)


@pytest.mark.filterwarnings("default")
def test_the_users_own_warnings_show_but_not_those_of_packages(write_env):
    theirs = "warnings.warn_explicit('theirs', Warning, gym.__file__, 1)"
    env = write_env(f"warnings.warn('mine'); {theirs}")
    outcome = rlkit(f"train ppo --env {env} {TINY_PPO}")
    assert outcome.status == 0
    assert outcome.err.startswith("rlkit: warning: ") and ": mine\n" in outcome.err
    assert "theirs" not in outcome.err
