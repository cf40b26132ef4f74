import gc
import os
import signal
import subprocess
import sys

import psutil
import pytest
import torch
from support.core import assert_same_state
from support.engines import Inline, Mixed
from support.shards import split

from rlkit.distributed.engines.engine import WorkerError
from rlkit.distributed.engines.processes import Processes
from rlkit.evolution import Evolution
from rlkit.runs import Run

DRIVER = """
import os, time
from rlkit.distributed.engines.processes import Processes

def fork():
    if not (child := os.fork()):
        time.sleep(100)
        os._exit(0)
    return child

class Busy:
    def pids(self):
        return os.getpid(), fork()

    def work(self):
        time.sleep(100)

worker = Processes().start("Worker 1", Busy)
pids = worker.call("pids")
worker.send("work")
print(fork(), *pids, flush=True)
time.sleep(100)
"""


def held():
    gc.collect()  # Or what earlier tests left behind may close in between.
    own = psutil.Process()
    return {child.pid for child in own.children(recursive=True)}, own.num_fds()


def has_ended(process):
    for _ in range(300):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
            process.wait(0.1)
        except psutil.NoSuchProcess:
            return True
        except psutil.TimeoutExpired:
            continue
    return False


def test_a_run_outlives_a_killed_worker_saves_on_ctrl_c_and_leaves_nothing(tmp_path, caplog):
    before = held()
    trainer = split(engine=Mixed(1, 2))  # Worker 2, and its replacement.
    Evolution(trainer.population, narrowing=None, generations=5).register(trainer)
    Run(tmp_path / "run").register(trainer)

    def disturb():
        if trainer.collected_frames == 96:
            os.kill(max(held()[0] - before[0]), signal.SIGKILL)
        if trainer.collected_frames == 320:
            signal.raise_signal(signal.SIGINT)

    trainer.register_op("post_steps", disturb)
    trainer.train()
    assert "died, with signal 9. It is replaced" in caplog.text
    assert trainer.stop_reason == "Ctrl-C"
    assert list(tmp_path.glob("run/checkpoints/*-320"))
    assert held()[0] - before[0] == {trainer.engine.workers[2].process.pid}
    trainer.close()
    assert held() == before


def test_twenty_rounds_of_starting_and_closing_leave_nothing():
    before = held()
    for _ in range(20):
        worker = Processes().start("Worker 1", list)
        for _ in range(3):
            worker.send("append", torch.zeros(2**16))
        worker.close()
        trainer = split(2, engine=Inline(), frames=32)
        Evolution(trainer.population, generations=2).register(trainer)
        trainer.train()
        trainer.close()
        assert not trainer.engine.living
    assert held() == before


def test_tensors_cross_and_a_death_is_noticed_though_a_fork_lives_on():
    class Echo:
        def echo(self, value):
            return value

        def die(self):
            if not os.fork():
                signal.pause()
            os._exit(3)

    before, worker = held(), Processes().start("Worker 7", Echo)
    large = torch.arange(2.0**16).view(256, 256)
    sent = {"view": large.T[1:], "empty": torch.zeros(0, 3), "one": torch.tensor(True)}
    assert_same_state(worker.call("echo", sent), sent)
    with pytest.raises(WorkerError, match=r"Worker 7 .* died, with exit status 3"):
        worker.call("die")
    assert held() == before


def test_a_busy_worker_and_its_children_end_with_a_killed_driver():
    with subprocess.Popen([sys.executable, "-c", DRIVER], stdout=subprocess.PIPE) as driver:
        try:
            fork, *others = (psutil.Process(int(pid)) for pid in driver.stdout.readline().split())
        finally:
            driver.kill()
    try:
        assert [has_ended(process) for process in others] == [True, True]
    finally:
        fork.kill()


def test_a_message_that_cannot_be_sent_is_an_error_and_no_endless_wait(monkeypatch):
    def refuse():
        raise OSError(24, "Too many open files")

    monkeypatch.setattr("rlkit.distributed.engines.channel._anonymous_file", refuse)
    worker = Processes().start("Worker 1", list)
    with pytest.raises(WorkerError, match=r"Worker 1 could not be sent .* Too many open files"):
        worker.call("append", torch.zeros(2**15))
    assert worker.process.poll() is not None
