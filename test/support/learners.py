"""What each of two learners does in the tests. In `test/`: python -m support.learners RANK DIR."""

import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from probe_envs import Drifting, lopsided_box

from rlkit.distributed.engines.supervisor import GivenUpError
from rlkit.distributed.learners import Learners
from rlkit.distributed.learners.state import portable, read_agent
from rlkit.recipes import RECIPES, build_trainer
from rlkit.runs import Run
from rlkit.trainers import Update
from rlkit.trainers.ordering import move_first

TINY = {"width": 8, "memory_width": 8, "workers": 0, "max_lag": 0, "split": "auto"}
WHOLE = {"batch_size": 10**6, "num_epochs": 2, "max_grad_norm": 0.05, "lr": 0.01}
# No schedule, so that a batch is learned from alike whoever counts its frames.
JOINED = {
    "ppo": {"env": lambda: Drifting(centre=1000.0), "final_lr_scale": 1.0, **WHOLE},
    # Agents leave at different times, so the learners have unequal numbers of real steps.
    "appo": {
        "env": "rlkit.games:CartPoles",
        "recurrent": True,
        "normalize_observations": False,
        "normalize_advantage": True,
        "final_lr_scale": 1.0,
        **WHOLE,
    },
}
SAC = {"env": lambda: Drifting(lopsided_box()), "init_random_frames": 8, "batch_size": 4}
SAC |= {"updates_per_frame": 0.25, "buffer_size": 200, "frames": 96, "frames_per_batch": 8}
SAC |= {"scale_rewards": True}


def tiny(recipe, **settings):
    usual = {"envs_per_member": 2, "frames_per_batch": 48, "frames": 288, **TINY}
    return build_trainer(RECIPES[recipe](**usual | settings))


def learner(recipe="ppo", timeout=120, **settings):
    usual = {"env": Drifting, "num_epochs": 2} if recipe == "ppo" else {}
    trainer = tiny(recipe, **usual | settings)
    dist.barrier()
    Learners(2, timeout=timeout).register(trainer)
    return trainer


def at_frame(trainer, frame, action):
    trainer.register_op("post_steps", lambda: trainer.collected_frames == frame and action())


def result(trainer):
    return {
        "agent": read_agent(trainer.population),
        "state": portable(trainer.state_dict()),
        "frames": trainer.collected_frames,
        "updates": trainer.optim_steps,
        "stop_reason": trainer.stop_reason,
        "ending": trainer.ending,
    }


def trained(trainer):
    try:
        trainer.train()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return result(trainer)


def recorded(recipe):
    trainer, batches = learner(recipe, **JOINED[recipe]), []
    move_first(trainer.register_op("batch_process", lambda batch: batches.append(batch.clone())))
    trainer.train()
    return result(trainer) | {"batches": batches}


def sac_run(rank, directory, interrupted_at=None):
    trainer = learner("sac", **SAC)
    if rank == 0:
        Run(directory, resume=True).register(trainer)
    else:
        at_frame(trainer, interrupted_at, lambda: signal.raise_signal(signal.SIGINT))
    return trained(trainer)


def disturbed(on, action, **settings):
    trainer = learner(**settings)
    if on:
        at_frame(trainer, 192, lambda: action(trainer))
    return trained(trainer)


class TwoSteps(Update):
    def step(self, sample, losses):
        super().step(sample, losses)
        super().step(sample, self.loss_module(sample))


def with_own_update():
    trainer = learner()
    own = trainer.update = TwoSteps(trainer.loss_module, trainer.optimizer)
    outcome = trained(trainer)
    return outcome | {"is_restored": trainer.update is own and trainer.population.peers is None}


def lose_workers(trainer):
    """As CollectorWorkers does when it gives up."""

    def draw_noise(*_):
        raise GivenUpError("no workers are left")

    trainer.collector.policy.draw_noise = draw_noise


def wait_for(path):
    while not path.exists():
        time.sleep(0.05)


def scenarios(rank, directory):
    for recipe in JOINED:
        yield recipe, recorded(recipe)
    yield "unbroken", sac_run(rank, directory / "unbroken")
    yield "stopped", sac_run(rank, directory / "broken", interrupted_at=48)
    yield "resumed", sac_run(rank, directory / "broken")
    yield "reloaded", sac_run(rank, directory / "broken")
    yield "other seeds", trained(learner(seed=rank, frames=200))
    short = learner(batch_size=16, num_epochs=1, kl_penalty=True)
    short.register_op("pre_epoch", lambda _: short.epoch_steps.fill(1 if rank else 3))
    yield "fewer updates", trained(short)
    yield "own update", with_own_update()
    yield "finish", disturbed(rank == 0, lambda trainer: trainer.request_finish("enough"))
    yield "drift", disturbed(rank == 0, lambda t: t.optimizer.parameters()[0].data.mul_(2))
    yield "miswired", trained(learner(frames_per_batch=48 * (1 + rank)))
    yield "0 raises", disturbed(rank == 0, lambda _: 1 / 0)
    yield "1 raises", disturbed(rank == 1, lambda _: 1 / 0)
    yield "no workers", disturbed(rank == 0, lose_workers)
    yield "silent", disturbed(rank == 1, lambda _: wait_for(directory / "silent.0"), timeout=3)
    yield "killed", disturbed(rank == 1, lambda _: os.kill(os.getpid(), signal.SIGKILL))


if __name__ == "__main__":
    rank, directory = int(sys.argv[1]), Path(sys.argv[2])
    torch.set_num_threads(1)
    meeting = (directory / "rendezvous").as_uri()
    dist.init_process_group("gloo", meeting, timedelta(seconds=120), world_size=2, rank=rank)
    for name, outcome in scenarios(rank, directory):
        torch.save(outcome, directory / f"{name}.{rank}")
