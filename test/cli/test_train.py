import shlex
import shutil
import statistics
from pathlib import Path

import pytest
import torch
from support.cli import TINY_PPO, rlkit
from support.kernels import needs_kernels

from rlkit.intervals import mean_interval
from rlkit.recipes import build_trainer
from rlkit.runs import load_policy, read_manifest


def same_policy(first, second):
    first, second = (load_policy(each).module.state_dict() for each in (first, second))
    return all(torch.equal(first[name], second[name]) for name in first)


def test_it_prints_the_winner_and_finds_the_env_in_the_working_directory(write_env):
    line = f"train ppo --env {write_env()} {TINY_PPO} --population 3 --gamma 0.75 --activation elu"
    outcome = rlkit(f"{line} --out 'my run'")
    assert outcome.status == 0, outcome.err
    text = " ".join(outcome.out.split())
    assert f"Winner: member {load_policy('my run').member} of 3" in text
    assert "Return: 2.50 over 3 episodes" in text
    assert "gamma = 0.75" in text
    assert "1 x 8 elu (58 parameters" in text
    assert "Run directory: my run" in text


@needs_kernels
def test_it_says_which_way_the_updates_went():
    line = f"train ppo --env CartPole-v1 {TINY_PPO}"
    assert "Updates: fused" in " ".join(rlkit(f"{line} --out run").out.split())
    assert "Updates" not in rlkit("resume run").out
    assert "eager, since KLPenaltyPPOLoss has no kernel" in rlkit(f"{line} --kl-penalty").out


def test_runs_without_out_get_a_directory_each():
    line = f"train ppo --env CartPole-v1 {TINY_PPO} --json"
    first, second = (rlkit(line).json()["directory"] for _ in range(2))
    assert first != second and first.startswith("runs/ppo-CartPole-v1-")
    assert same_policy(first, second)


def test_a_taken_out_is_left_as_it_was(cartpole_run):
    def contents():
        return {path: path.read_bytes() for path in cartpole_run.rglob("*") if path.is_file()}

    before = contents()
    outcome = rlkit(f"train ppo --env CartPole-v1 {TINY_PPO} --out", cartpole_run)
    outcome.assert_refused("already holds a run")
    assert contents() == before


def test_the_stored_config_repeats_the_run(cartpole_run):
    assert rlkit("train --quiet --out again --config", cartpole_run / "config.toml").status == 0
    assert same_policy("again", cartpole_run)


def test_seeds_report_each_agent_and_their_interval():
    result = rlkit(f"train ppo --env Pendulum-v1 {TINY_PPO} --seeds 3 --out run --json").json()
    returns = result["agent_returns"]
    assert len(set(returns)) == 3
    assert result["mean_return"] == pytest.approx(statistics.mean(returns))
    assert result["interval"] == pytest.approx(mean_interval(returns))

    text = rlkit("resume run --quiet").out
    assert all(f"{each:.2f} over 3 episodes" in text for each in returns)
    assert "95% interval {:.2f} to {:.2f}".format(*result["interval"]) in text


def test_a_diverged_seed_is_named_and_the_warning_has_a_line_of_its_own(monkeypatch):
    def build_with_a_nan(config):
        trainer = build_trainer(config)
        with torch.no_grad():
            next(trainer.loss_module.parameters())[1] = torch.nan
        return trainer

    monkeypatch.setattr("rlkit.launch.running.build_as_given", build_with_a_nan)
    options = TINY_PPO.replace("--quiet", "--json")
    outcome = rlkit(f"train ppo --env Pendulum-v1 {options} --seeds 3")
    result = outcome.json()
    first, lost, last = result["agent_returns"]
    assert lost is None and result["mean_return"] == pytest.approx((first + last) / 2)
    assert "frames/s" in outcome.err
    for warning in "Member 1 diverged", "1 of 3 agents diverged":
        assert any(s.startswith(f"rlkit: warning: {warning}") for s in outcome.err.splitlines())


def test_one_agent_with_a_range_is_told_so():
    outcome = rlkit(f"train ppo --env CartPole-v1 {TINY_PPO} --gamma '0.1..0.2,default=0.125'")
    assert "warning: One agent cannot search a range, so it takes gamma = 0.125" in outcome.err
    assert "gamma = 0.125" in outcome.out


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_prints_a_resume_command_that_works(write_env, name):
    env = write_env(f"Env.total_steps == 40 and signal.raise_signal(signal.{name})")
    line = f"train ppo --env {env} {TINY_PPO}"
    directory = "-it's $my run"
    stopped = rlkit(line, f"--out={directory}")
    assert (stopped.status, stopped.out) == (1, "")
    assert "saved at frame 64 of 256" in stopped.err
    command = shlex.split(stopped.err.splitlines()[-1])
    assert command == ["rlkit", "resume", f"./{directory}"]
    assert rlkit("resume --json", command[2]).json()["frames"] == 256
    assert rlkit(f"{line} --out unbroken").status == 0
    assert same_policy(directory, "unbroken")


def test_an_interrupt_without_saving_prints_the_command_too(write_env):
    env = write_env("if Env.total_steps == 40: raise KeyboardInterrupt")
    stopped = rlkit(f"train ppo --env {env} {TINY_PPO} --out run")
    assert stopped.status == 1 and stopped.err.endswith("  rlkit resume run\n")
    assert rlkit("resume run --json").json()["frames"] == 256


def test_resume_raises_the_budget_but_never_lowers_it(cartpole_run):
    shutil.copytree(cartpole_run, "run")
    rlkit("resume run --frames 100").assert_refused("256")
    assert rlkit("resume run --frames 0.5k --json").json()["frames"] > 400
    assert read_manifest("run")["config"]["frames"] == 500


def test_report_writes_the_page_and_a_config_that_trains(cartpole_run):
    shutil.copytree(cartpole_run, "run", ignore=shutil.ignore_patterns("winner.toml", "*.html"))
    outcome = rlkit("report run")
    assert outcome.status == 0 and "report.html" in outcome.out
    assert "CartPole-v1" in Path("run/report.html").read_text()
    for name in "winner", "schedule":
        assert rlkit(f"train --config run/{name}.toml --seed 5 --json").json()["frames"] > 0
