"""Recipes on the accelerator that RLKIT_TEST_DEVICE names: "cuda", or "standin"."""

import math
from contextlib import closing

import pytest
import torch
from support.cli import rlkit
from support.device_runs import (
    CASES,
    COMPARABLE,
    UNBATCHED,
    assert_no_waits,
    config,
    first_updates,
    planes,
    some,
    update,
)
from support.devices import DEVICE, counting, counting_updates
from support.runs import train

from rlkit.data import priorities
from rlkit.recipes import RECIPES, build_trainer

SHORT_RUNS = {"iql": 400, "bc": 400, "cql": 400, "cql/continuous": 400, "grpo": 96, "dpo": 96}


def test_waits_and_launches_are_noticed():
    ones = torch.ones(3, device=DEVICE)
    for wait in ones.tolist, ones.nonzero, ones[0].item, lambda: torch.ones(3).to(DEVICE):
        with counting() as work:
            wait()
        assert work.waits
    with counting() as work:
        ones.view(3, 1).mul(2).exp_()
    assert (work.launches.total(), work.waits) == (2, {})
    with pytest.raises(RuntimeError):
        ones + torch.ones(3)


@pytest.mark.parametrize("case", some(*RECIPES, "ppo/memory", "sac/uneven", of=CASES))
def test_an_update_does_not_wait_and_launches_no_more_for_more_members(case, tmp_path):
    alike = {"depth": 1, "width": 8, "activation": "relu", "evolve": False}
    alike |= {"n_steps": 1, "split_batch": False}
    is_batched, launches = case not in UNBATCHED, set()
    for size in (2, 4) if is_batched else (2,):
        # The same number of updates in each round, since they share their sampling.
        sizes = {"population": size, "final_population": size, "updates_per_frame": 0.25 / size}
        with counting_updates() as updates:
            trainer = first_updates(config(case, tmp_path / str(size), **alike, **sizes), 4)
        assert trainer.population.finite().all()
        assert_no_waits(case, updates)
        launches.add(tuple(work.launches.total() for work in updates[2:4]))
    assert len(launches) == 1 and all(launches.pop())


@pytest.mark.parametrize("case", some("rainbow", "ppo/uneven", "redq", of=COMPARABLE))
def test_it_learns_what_the_cpu_does(case, tmp_path, monkeypatch):
    monkeypatch.setattr(priorities, "LATE_REPORTS", 1)
    # A large eps, or Adam would turn the rounding error of a tiny gradient into a whole step.
    same = {"evolve": False, "adam_eps": 1e-3, "actor_every": 2}
    here, there = (
        planes(first_updates(config(case, tmp_path / str(index), device=device, **same), 6))
        for index, device in enumerate(["cpu", DEVICE])
    )
    torch.testing.assert_close(there, here, check_device=False, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("case", some(of=["rainbow", "ppo", "sac", "matd3", "slateq", "neural-ts"]))
def test_the_others_go_on_when_a_member_diverges(case, tmp_path):
    """On CUDA, an index that is computed from a NaN could end the process."""
    with closing(build_trainer(config(case, tmp_path, evolve=False))) as trainer:
        update(trainer, 2)
        for (_, member, _), weights in planes(trainer).items():
            for each in weights.values() if member == 1 else ():
                each.fill_(torch.nan)
        update(trainer, 4)
    assert trainer.population.finite().tolist() == [True, False, True, True]


@pytest.mark.parametrize("case", some("rainbow", "ppo", of=CASES))
def test_a_run_evolves_on_the_device_and_moves_to_the_cpu_and_back(case, tmp_path):
    run, frames = tmp_path / "run", SHORT_RUNS.get(case, 192)
    with counting_updates() as updates:
        trainer = train(config(case, tmp_path, frames=frames, generations=2), run)
    assert trainer.population.size == 3 and any(work.launches for work in updates)
    assert_no_waits(case, updates)
    for times, device in (2, "cpu"), (3, DEVICE):
        with counting_updates() as updates:
            line = f"resume --device {device} --frames {times * frames} --json --quiet"
            result = rlkit(line, run).json()
        assert result["frames"] > (times - 1) * frames and math.isfinite(result["mean_return"])
        assert updates and any(work.launches for work in updates) == (device == DEVICE)
