"""Short runs of the recipes on the accelerator of the device tests."""

from contextlib import closing

import numpy as np
import pytest
from gymnasium.spaces import Box
from probe_envs import lopsided_box

from rlkit.modules.weights import MemberWeights
from rlkit.population import Choice
from rlkit.recipes import RECIPES, build_trainer
from support.devices import DEVICE
from support.tasks import small_settings

MEMORY = {"recurrent": True, "sequence_length": 4, "memory_width": 4}
# Beside the recipes as they are. The recipe is the part of a name before the slash.
VARIANTS = {
    "ppo/uneven": {"batch_size": Choice(4, 8), "num_epochs": Choice(1, 2), "kl_penalty": True},
    "ppo/memory": MEMORY,
    "sac/uneven": {"batch_size": Choice(4, 8), "actor_every": Choice(1, 2), "n_steps": 2},
    "sac/discrete": {"env": "probe_envs:ProbeDrifting-v0"},
    "dqn/pixels": {"env": "rlkit/Catch-v0", "cnn_channels": 2, "cnn_features": 4},
    "slateq/greedy": {"target_construction": "greedy"},
    "cql/continuous": {"action_samples": 2, "target_gap": 1.0, "cloning_updates": 6},
    "dqn/memory": MEMORY | {"memory_cell": "gru", "burn_in": 2},
    "td3/curious": {"curiosity": True, "network": "residual", "noise": "ou"},
}
CASES = [*RECIPES, *VARIANTS]
# The files in which an update may wait for the device, as docs/performance.md lists them.
MAY_WAIT = {
    "rainbow": {"priorities.py"},
    "apex": {"priorities.py"},
    "slateq": {"slates.py"},
    "dqn/pixels": {"builder.py"},
    **dict.fromkeys(["grpo", "dpo"], frozenset(["base.py", "feeds.py", "losses.py", "passes.py"])),
}
# Members run one by one, or their work differs.
UNBATCHED = {"grpo", "dpo", "slateq", "dqn/pixels", "ppo/uneven", "sac/uneven"}
# With unequal batch sizes, a loss's noise is not the CPU's. Nor are a language model's answers.
COMPARABLE = [case for case in CASES if case not in ("sac/uneven", "grpo", "dpo")]
BRIEF = {"eval_episodes": 1, "logger": "none", "critics": 2, "updates_per_batch": 2}
BRIEF |= {"prompts_per_batch": 2, "pairs_per_batch": 4}


def some(*quick, of):
    """The cases `of`, all but the `quick` ones marked as thorough."""
    return [pytest.param(case, marks=[pytest.mark.thorough] * (case not in quick)) for case in of]


def assert_no_waits(case, updates):
    waits = {line for work in updates for line in work.waits}
    assert {line for line in waits if line.split(":")[0] not in MAY_WAIT.get(case, ())} == set()


def config(case, folder, **changes):
    name = case.partition("/")[0]
    folder.mkdir(exist_ok=True)
    changes = {"device": DEVICE} | BRIEF | VARIANTS.get(case, {}) | changes
    if case == "cql/continuous":
        changes |= continuous_steps(folder / "continuous")
    return RECIPES[name](**small_settings(name, folder, **changes))


def continuous_steps(folder):
    from support.offline import dataset, episode

    space = lopsided_box()
    steps = episode(actions=np.linspace(space.low, space.high, 3))
    data = dataset(folder, [steps], Box(-np.inf, np.inf, (4,)), space)
    return {"data": data, "env": "probe_envs:ProbeDriftingBox-v0"}


def update(trainer, count):
    """Train on for `count` updates, and to the end of their round."""
    end = trainer.optim_steps + count
    stop = trainer.register_op(
        "post_steps", lambda: trainer.optim_steps >= end and trainer.request_stop()
    )
    trainer.train()
    stop.remove()
    assert trainer.optim_steps >= end


def first_updates(config, count):
    with closing(build_trainer(config)) as trainer:
        update(trainer, count)
    return trainer


def planes(trainer):
    parts = trainer.population.components.items()
    return {
        (name, member, plane): part.weights(member, plane)
        for name, part in parts
        if isinstance(part, MemberWeights)
        for member in range(trainer.population.size)
        for plane in part.fills
    }
