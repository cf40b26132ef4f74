"""What recording the numbers in `info` adds to the CPU time of the speed workloads.

    python benchmarks/info_cost.py [WORKLOAD ...] [--population P]

Trainers with one seed do the same work, and take turns a batch at a time, so that a busy machine
slows all alike. In one of them, nothing reads `info`. CartPole's is empty, so its workloads also
run with four numbers added to every step. Each result is appended to results/info_cost.jsonl.
"""

import argparse
import gc
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import torch
from records import RESULTS, save_result
from speed import build_workload
from torchrl.record.loggers import CSVLogger
from workloads import FRAMES, SETTINGS

from rlkit.runs.history import History
from rlkit.trainers import Log
from rlkit.trainers.hook_host import run_stage
from rlkit.trainers.loop import denormals_flushed

# In all, so many times the frames that `speed.py` times for one agent, to narrow the intervals.
LONGER = 3
READERS = (
    "rlkit.envs.serial_pool.numbers_in",
    "rlkit.trainers.logs.recent_info",
    "rlkit.runs.history.recent_info",
)


class FourNumbers(gym.Wrapper):
    def step(self, action: Any) -> Any:
        *result, _ = self.env.step(action)
        return *result, {"is_success": result[3], "cost": 0.5, "items": 3, "speed": result[0][1]}


@contextmanager
def unread() -> Iterator[None]:
    with ExitStack() as stack:
        for reader in READERS:
            stack.enter_context(patch(reader, lambda _: {}))
        yield


def measure(workload: str, population: int, added: bool) -> dict[str, Any]:
    key = "cost" if added else "reward_ctrl" if workload.startswith("sac") else None
    arms = {"unread": {}, "recorded": {}} | (
        {"summed": {"info_totals": f"sum:{key}"}} if key else {}
    )
    seconds: dict[str, list[float]] = {arm: [] for arm in arms}
    frames = FRAMES[workload] * LONGER // population
    with ExitStack() as stack, denormals_flushed():
        trainers = {}
        for arm, changes in arms.items():
            changes = changes | ({"wrappers": [FourNumbers]} if added else {})
            trainer, warm_up, timed = build_workload(workload, population, frames, **changes)
            trainers[arm] = stack.enter_context(closing(trainer))
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            for hook in Log(CSVLogger("speed", folder)), History():
                hook.register(trainer)
            run_stage(trainer, "setup")
        gc.freeze()  # A full collection would charge one trainer for every module's objects.
        order = list(arms)
        while (done := trainer.collected_frames) < warm_up + timed:
            order = order[1:] + order[:1]  # So that none always follows the same one.
            for arm in order:
                with unread() if arm == "unread" else ExitStack():
                    start = time.process_time()
                    trainers[arm].loop.train_on_batch()
                    if done >= warm_up:
                        seconds[arm].append(time.process_time() - start)
    base = np.array(seconds.pop("unread"))
    result = {"workload": workload, "population": population, "added_numbers": added}
    result |= {"cpu_seconds": round(base.sum(), 2), "load": round(os.getloadavg()[0], 1)}
    draws = np.random.default_rng(0).integers(len(base), size=(2000, len(base)))
    for arm, own in seconds.items():
        shares = np.array(own)[draws].sum(1) / base[draws].sum(1) - 1
        result[arm] = round(sum(own) / base.sum() - 1, 4)
        result[f"{arm}_interval"] = np.percentile(shares, [2.5, 97.5]).round(4).tolist()
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["dqn", "ppo", "sac"])
    parser.add_argument("--population", type=int, default=1)
    args = parser.parse_args()
    torch.set_num_threads(1)
    for workload in args.workloads:
        for added in (False, True) if SETTINGS[workload]["env"] == "CartPole-v1" else (False,):
            save_result(RESULTS / "info_cost.jsonl", measure(workload, args.population, added))


if __name__ == "__main__":
    main()
