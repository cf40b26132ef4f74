"""A setting that can be searched must change what its member does, and nothing else."""

from functools import cache

import pytest
import torch
from support.training import VARIANTS, outputs, tiny_config

from rlkit.population.rows import copy_state
from rlkit.recipes import build_trainer

# Settings that decide how many samples or updates a member gets move both ways, because the
# others then wait for it or it waits for them.
CHANGES = {
    "depth": [3],
    "width": [12],
    "activation": ["elu"],
    "lr": [0.05],
    "gamma": [0.2],
    "tau": [0.9],
    "max_grad_norm": [1e-4],
    "batch_size": [2, 8],
    "updates_per_frame": [0.25, 0.75],
    "num_epochs": [1, 4],
    "epsilon_end": [1.0],
    "exploration_frames": [1000],
    "lmbda": [0.1],
    "clip_epsilon": [0.001],
    "entropy_coeff": [2.0],
    "critic_coeff": [0.0],
    "target_entropy": [5.0],
    "pessimism": [0.3],
    "actor_every": [1, 3],
    "n_steps": [2],
    "priority_alpha": [0.0],
    "priority_beta": [1.0],
    "noise_scale": [0.9],
    "noise_theta": [1.0],
    "policy_noise": [0.01],
    "noise_clip": [0.0],
    "rho_max": [0.5],
    "c_max": [0.1],
}
# The other families have tests of their own for this.
TABLE = [*VARIANTS, "rainbow", "a2c", "pg", "ddpg", "td3", "impala", "appo"]
IN_THE_SPEC = ("depth", "width", "activation")


def in_use(variant):
    config = tiny_config(variant)
    in_specs = {name for fields in config.spec_fields.values() for name in fields}
    return [
        name
        for name, setting in config.settings().items()
        if setting.searchable and setting.is_in_use(config)
        if name in IN_THE_SPEC or name not in in_specs
    ]


CASES = [
    (variant, name, value)
    for variant in TABLE
    for name in in_use(variant)
    for value in CHANGES.get(name, ["missing from CHANGES"])
]


def fresh(variant):
    own_replay = {"shared_replay": False} if hasattr(tiny_config(variant), "shared_replay") else {}
    return build_trainer(tiny_config(variant, seeds=2, frames=64, **own_replay))


def behaviour(trainer):
    trainer.train()
    return [outputs(trainer.population, row) for row in range(2)]


@cache
def baseline(variant):
    return behaviour(fresh(variant))


@pytest.mark.parametrize(("variant", "name", "value"), CASES)
def test_a_setting_changes_its_member_alone_also_after_loading(variant, name, value):
    changed, loaded = fresh(variant), fresh(variant)
    member = changed.population[1]
    if name in IN_THE_SPEC:
        member.set("network", member.values["network"].changed(**{name: value}))
    else:
        member.set(name, value)
    loaded.load_state_dict(copy_state(changed.state_dict()))

    other, own = behaviour(changed)

    assert (own - baseline(variant)[1]).abs().max() > 1e-3
    assert torch.equal(behaviour(loaded)[1], own)
    torch.testing.assert_close(other, baseline(variant)[0], atol=1e-4, rtol=0)
