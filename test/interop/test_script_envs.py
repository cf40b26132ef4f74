"""How the state of a script's env moves to its next copy."""

from functools import partial

import pytest
from support.scripts import BATCH, Signs, dqn, dqn_parts, trained
from torch.testing import assert_close
from torchrl.envs import RewardScaling, SerialEnv, StepCounter, VecNormV2

from rlkit.interop.scripts.nests import tensors_in


def test_an_envs_statistics_are_carried_and_its_tuned_transform_is_not():
    def env(scale):
        normalized = Signs().append_transform(VecNormV2([("seen", "x")], decay=1.0))
        return normalized.append_transform(RewardScaling(0, scale))

    trainer = trained(lambda scale: dqn(env=partial(env, scale)), size=1, batches=20, scale=1.0)
    before = trainer.get("env").transform[0].loc["seen", "x"].clone()
    trainer.population[0].set("scale", 3.0)
    statistics, scaling = trainer.get("env").transform
    assert scaling.scale == 3
    assert_close(statistics.loc["seen", "x"], before, atol=0.03, rtol=0)  # One reset later.


def normalized_envs(outer=True):
    inner = SerialEnv(2, lambda: Signs().append_transform(VecNormV2([("seen", "x")], decay=1)))
    return inner.append_transform(StepCounter()) if outer else inner


def steps_seen(env):
    return [int(each) for path, each in tensors_in(env.state_dict(), "") if "count" in path]


@pytest.mark.parametrize("has_collector", [True, False])
def test_statistics_inside_a_batch_of_envs_are_carried_under_an_outer_transform(has_collector):
    def by_hand():
        env = normalized_envs()
        yield {"policy": dqn_parts().policy, "env": env}
        while True:
            yield env.rollout(4)

    trainer = trained(partial(dqn, env=normalized_envs) if has_collector else by_hand, batches=2)
    trainer.population.clone({0: 1})
    child, parent = (steps_seen(trainer.get("env", each).base_env) for each in trainer.population)
    assert min(parent) > 8
    assert child == [count + has_collector for count in parent]  # A reset more.


@pytest.mark.parametrize("outer", [True, False])
def test_those_statistics_outlast_the_collectors_last_batch(outer):
    script = partial(dqn, env=partial(normalized_envs, outer), total_frames=4 * BATCH)
    trainer = trained(script, batches=4)
    trainer.population.clone({0: 1})
    env = trainer.get("env", trainer.population[0])
    assert min(steps_seen(env.base_env if outer else env)) > 15
