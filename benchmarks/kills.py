"""SIGKILL evolving runs at random moments, resume each, and compare it with an unbroken run.

Prints one JSON line, and exits 1 if any run failed to resume, lost more than the frames since its
last checkpoint, or ended with any file different. Children are forked, so this needs POSIX.
"""

import argparse
import json
import multiprocessing
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from rlkit.launch import running
from rlkit.population import Integer
from rlkit.recipes import DQNConfig, PPOConfig, RecipeConfig, REDQConfig, SACConfig

EVERY = 128
ATTEMPTS = 20
SHARED: dict[str, Any] = {
    "frames": 1536,
    "population": 4,
    "final_population": 2,
    "generations": 6,
    "width": Integer(8, 24),
    "envs_per_member": 2,
    "frames_per_batch": 16,
    "batch_size": 16,
    "checkpoint_every": EVERY,
}
REPLAY: dict[str, Any] = {"init_random_frames": 64, "buffer_size": 1000, "updates_per_frame": 0.1}
CONFIGS = [
    DQNConfig(env="CartPole-v1", **SHARED, **REPLAY),
    PPOConfig(env="CartPole-v1", num_epochs=2, **SHARED),
    SACConfig(env="Pendulum-v1", frame_skip=10, **SHARED, **REPLAY),
    REDQConfig(env="Pendulum-v1", frame_skip=10, critics=3, actor_every=2, **SHARED, **REPLAY),
]
AIMS = ("anywhere", "save", "creation", "anywhere", "save", "anywhere")
FORK = multiprocessing.get_context("fork")


class Child:
    """A forked run that reports the frames at which it started and that it has got past."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self.started_at, self.passed = FORK.RawValue("q", -1), FORK.RawValue("q", 0)
        self.process = FORK.Process(target=self._run, args=(work,))
        self.process.start()

    def _run(self, work: Callable[[], Any]) -> None:
        build = running.build_as_given

        def build_watched(config: RecipeConfig) -> Any:
            trainer, latest = build(config), [0]

            def on_setup() -> None:
                self.started_at.value = trainer.collected_frames

            def on_batch(batch: Any) -> None:
                self.passed.value = latest[0]

            trainer.register_op("setup", on_setup)
            trainer.register_op("post_batch", lambda: latest.insert(0, trainer.collected_frames))
            trainer.register_op("batch_process", on_batch)
            return trainer

        with patch.object(running, "build_as_given", build_watched):
            work()

    def wait_until(self, condition: Callable[[], bool]) -> None:
        while self.process.is_alive() and not condition():
            time.sleep(0.0002)


def is_saving(run: Path) -> bool:
    return any(run.glob(".*.partial")) or any(run.glob("checkpoints/.*.partial"))


def contents(run: Path) -> dict[str, bytes]:
    """Every file but the checkpoints before the last, whose rotation a kill may cut short."""
    last = max(run.glob("checkpoints/[0-9]*"))
    files = [p for p in run.rglob("*") if run / "checkpoints" not in p.parents] + [*last.iterdir()]
    return {str(path.relative_to(run)): path.read_bytes() for path in files if path.is_file()}


def kill_and_resume(config: RecipeConfig, run: Path, aim: str, delay: float) -> dict[str, Any]:
    """What happened; nothing if the run ended before the kill."""
    victim = Child(lambda: running.train(config, run, progress=False))
    victim.wait_until(run.exists)
    if aim != "creation":
        time.sleep(delay)
    if aim == "save":
        victim.wait_until(lambda: is_saving(run))
    victim.process.kill()
    victim.process.join()
    if victim.process.exitcode == 0:
        return {}
    during_save, had_checkpoint = is_saving(run), any(run.glob("checkpoints/[0-9]*"))
    heir = Child(lambda: running.resume(run, progress=False))
    heir.process.join()
    return {
        "killed": victim.process.exitcode == -9,
        "during_saves": during_save,
        "before_any_checkpoint": not had_checkpoint,
        "resumed": heir.process.exitcode == 0,
        "kept_last_checkpoint": heir.started_at.value // EVERY >= victim.passed.value // EVERY,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(1)
    rng, counts, failures = random.Random(args.seed), Counter[str](), []
    with tempfile.TemporaryDirectory() as scratch:
        root, configs = Path(scratch), CONFIGS[: args.kills]
        # Here, so that the children inherit everything that a run imports.
        running.train(configs[0], root / "warm-up", progress=False).close()
        seconds = {}
        for config in configs:
            start = time.perf_counter()
            running.train(config, root / config.name, progress=False).close()
            seconds[config.name] = time.perf_counter() - start
        for kill in range(args.kills):
            config, aim = configs[kill % len(configs)], AIMS[(kill + kill // 12) % len(AIMS)]
            for _ in range(ATTEMPTS):
                run = Path(tempfile.mkdtemp(dir=root), "run")
                outcome = kill_and_resume(config, run, aim, rng.uniform(0, seconds[config.name]))
                if outcome:
                    break
            else:
                sys.exit(f"{ATTEMPTS} runs in a row ended before a kill aimed at {aim!r}.")
            same = outcome["resumed"] and contents(run) == contents(root / config.name)
            counts.update({key: int(v) for key, v in {**outcome, "bit_for_bit": same}.items()})
            if not (same and outcome["killed"] and outcome["kept_last_checkpoint"]):
                failures.append({"kill": kill, "recipe": config.name, "aim": aim, **outcome})
    print(json.dumps({**counts, "failures": failures}))
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
