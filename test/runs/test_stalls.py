"""A hung env is named, a hung worker is replaced, and a second SIGTERM ends the process."""

import ctypes
import itertools
import os
import signal
import subprocess
import sys
import time

import gymnasium as gym
import pytest
from support.engines import Mixed
from support.shards import Breaking, split

from rlkit import stalls
from rlkit.distributed.engines.engine import WorkerError
from rlkit.distributed.engines.processes import Processes
from rlkit.recipes import RECIPES, PPOConfig, train
from rlkit.runs import Run, signals, sigterm_watcher

SIZES = {"frames": 64, "frames_per_batch": 32, "batch_size": 32, "num_epochs": 1, "logger": "none"}
# The second hangs in compiled code, where Python runs no signal handler.
HANGS = {"time.sleep(60)": -signal.SIGTERM, "sum(itertools.repeat(0))": -signal.SIGKILL}
SCRIPT = """
import itertools, sys, time, types, rlkit
# Without the rest of the package, whose import takes seconds.
sys.modules["rlkit.runs"] = runs = types.ModuleType("rlkit.runs")
runs.__path__ = [rlkit.__path__[0] + "/runs"]
from rlkit.runs.signals import StopSignals
StopSignals().install()
print(flush=True)
{}
"""


def env_that(folder, *faults):
    """It has each fault once, in whichever process."""

    class Stuck(gym.Wrapper):
        def step(self, action):
            for number, fault in enumerate(faults):
                if not (marker := folder / f"fault {number}").exists():
                    marker.touch()
                    fault()
            time.sleep(0.02)
            return super().step(action)

    def simulator():
        return Stuck(gym.make("CartPole-v1"))

    return simulator


def test_a_hung_step_is_named_once_and_many_slow_ones_are_not(tmp_path, caplog):
    env = env_that(tmp_path, lambda: time.sleep(1.5))
    train(PPOConfig(env=env, stall_seconds=0.5, **SIZES), tmp_path / "run", progress=False).close()
    assert caplog.text.count("has not returned") == 1
    assert f"simulator has not returned from step() ({__file__}, line" in caplog.text


def test_a_hung_bandit_env_is_named(tmp_path, caplog, monkeypatch):
    env = env_that(tmp_path, lambda: time.sleep(1))
    monkeypatch.setitem(gym.registry, "Stuck-v0", gym.envs.registration.EnvSpec("Stuck-v0", env))
    config = RECIPES["neural-ucb"](env="Stuck-v0", frames=4, stall_seconds=0.25, logger="none")
    train(config, tmp_path / "run", progress=False).close()
    assert "Stuck-v0 has not returned from step()" in caplog.text


def test_a_worker_whose_env_hangs_is_replaced(tmp_path, caplog):
    driver = os.getpid()
    env = lambda: Breaking(lambda: os.getpid() == driver or time.sleep(600))  # noqa: E731
    trainer = split(engine=Mixed(0), env=env, frames=64)
    Run(tmp_path / "run", stall_seconds=1).register(trainer)
    trainer.train()
    trainer.close()
    assert "has not returned from step()" in caplog.text
    assert caplog.text.count("It is replaced") == 1 and trainer.finished_frames == 64


def worker_of_functions():
    """It has finished its first call, and has a limit of half a second."""

    class Runner:
        def run(self, function):
            return function()

    with stalls.Watchdog(0.5):
        worker = Processes().start("Worker 1", Runner)
    worker.call("run", lambda: setattr(stalls, "SLACK_SECONDS", 1.5))
    return worker


def test_a_suspended_worker_is_killed():
    worker = worker_of_functions()
    with pytest.raises(WorkerError, match="hung: it was suspended"):
        worker.call("run", lambda: os.kill(os.getpid(), signal.SIGSTOP))


def test_a_worker_outlives_the_whole_runs_suspension_but_not_a_hang_with_the_gil(capfd):
    worker = worker_of_functions()
    # The driver's threads stand still too, during a call that keeps the GIL.
    pause = ctypes.PyDLL(None).sleep
    worker.process.send_signal(signal.SIGSTOP)
    pause(3)
    worker.process.send_signal(signal.SIGCONT)
    assert worker.call("run", lambda: time.sleep(0.5)) is None

    def spin():
        sum(itertools.repeat(0))

    with pytest.raises(WorkerError, match="hung: it gave no sign of life"):
        worker.call("run", spin)
    assert "in spin" in capfd.readouterr().err


@pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="Linux's")
def test_the_watcher_ends_with_its_run_though_a_fork_holds_the_pipe():
    with subprocess.Popen(["sleep", "1"]) as run:
        command = [sys.executable, "-I", "-S", sigterm_watcher.__file__, str(run.pid), "0.1"]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as watcher:
            assert watcher.wait(30) == 0


@pytest.mark.parametrize("hang", HANGS)
def test_a_second_sigterm_ends_the_process_but_an_echo_does_not(hang):
    command = [sys.executable, "-c", SCRIPT.format(hang)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(0.5)
            process.terminate()
            process.terminate()
            time.sleep(1.2 + signals.ECHO_SECONDS)
            assert process.poll() is None
            process.terminate()
            assert process.wait(20) == HANGS[hang]
        finally:
            process.kill()


def test_the_files_in_which_calls_are_watched_exist():
    """They are named as text, so moving one would silently end the watch on it."""
    assert [name for name in stalls.CALLERS if not os.path.exists(stalls.PACKAGE + name)] == []
