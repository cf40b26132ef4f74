"""Discrete SAC, IQL and BC: TorchRL's value and gradient in each row, and worked values."""

import copy
import math
from contextlib import closing
from types import SimpleNamespace

import pytest
import torch
from gymnasium.spaces import Discrete, MultiDiscrete
from probe_envs import Drifting, lopsided_box
from support.core import (
    SMALL,
    assert_same_gradients,
    backward,
    per_member,
    random_batch,
    scramble,
    set_output,
)
from tensordict.nn import TensorDictModule
from torch.distributions import Categorical
from torchrl import objectives
from torchrl.modules import ProbabilisticActor

from rlkit.envs import make_env
from rlkit.errors import UsageError
from rlkit.modules import Actor, Critic, CriticEnsemble, DiscreteCritics, TanhGaussianActor
from rlkit.modules.actors import joint_log_probs
from rlkit.objectives import BCLoss, DiscreteSACLoss, IQLLoss
from rlkit.population import Population
from rlkit.recipes import SACConfig, build_trainer, train

pytestmark = pytest.mark.filterwarnings("ignore:No target network updater")
GAMMAS = [0.9, 0.99, 0.5]


def setting(space):
    population = Population(3)
    env = make_env(lambda: Drifting(space), population)
    batch = random_batch(SimpleNamespace(env=env, population=population, gae=None), shape=(32,))
    return env, per_member(population, "spec", SMALL), per_member(population, "g", GAMMAS), batch


def discrete_parts(env, spec):
    actor, critics = Actor(env, spec), DiscreteCritics(env, spec)
    critics.add_target()
    scramble(actor.network, "online", 1.0), scramble(critics.network, "online", 1.0)
    scramble(critics.network, "target", 1.0, seed=1)
    return actor, critics


def reading(module, output):
    return TensorDictModule(module, ["observation"], [output])


def twin_parts(actor, critics, member, output):
    body = actor.network.export(member)
    policy = ProbabilisticActor(reading(body, "logits"), ["logits"], distribution_class=Categorical)
    values = [reading(copy.deepcopy(critics.network.export(member, i)), output) for i in range(2)]
    return body, policy, values


def take_targets(twin, critics, member):
    twin.make_value_estimator(gamma=GAMMAS[member])
    for name, target in critics.network.weights(member, "target").items():
        twin.target_qvalue_network_params["module", *name.split(".")].data.copy_(target)


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_discrete_sac_agrees_with_torchrl():
    env, spec, gamma, batch = setting(Discrete(3))
    actor, critics = discrete_parts(env, spec)
    loss = DiscreteSACLoss(actor, critics, gamma=gamma, alpha_init=0.4, target_entropy=-0.5)
    scramble(critics.network, "target", 1.0, seed=1)
    backward(ours := loss(batch))
    for member in range(3):
        body, policy, values = twin_parts(actor, critics, member, "action_value")
        twin = objectives.DiscreteSACLoss(
            policy,
            values,
            action_space="categorical",
            num_actions=3,
            loss_function="l2",
            alpha_init=0.4,
            target_entropy=10**-0.5 * math.log(3),
        )
        take_targets(twin, critics, member)
        backward(theirs := twin(batch[member].clone()))
        for name in "loss_qvalue", "loss_actor", "loss_alpha", "entropy":
            assert_close(ours[name][member], theirs[name])
        assert_same_gradients(actor.network, member, body, tolerance=1e-4)


def test_illegal_actions_have_no_part_in_discrete_sac():
    env, spec, gamma, batch = setting(Discrete(3))
    actor, critics = discrete_parts(env, spec)
    loss = DiscreteSACLoss(actor, critics, gamma=gamma, alpha_init=math.e, target_entropy=-0.5)
    legal = torch.tensor([True, False, True]).expand(3, 32, 3)
    actor.encoder.action_mask = lambda _: legal
    set_output(actor.network, [0.0, 9.0, 0.0])
    for plane in "online", "target":
        set_output(critics.network, [1.0, 100.0, 3.0], plane)
    batch["action"].zero_()
    terms, soft_value = loss(batch), 2 + math.e * math.log(2)
    goes_on = ~batch["next", "terminated"][..., 0] * torch.tensor(GAMMAS)[:, None]
    errors = 1 - batch["next", "reward"][..., 0] - goes_on * soft_value
    assert_close(terms["loss_qvalue"], 2 * errors.square().mean(1))
    assert_close(terms["loss_actor"], torch.full((3,), -soft_value))
    assert_close(terms["loss_alpha"], torch.full((3,), (1 - 10**-0.5) * math.log(2)))


@pytest.mark.parametrize(
    ("settings", "frames", "share"),
    [
        ({}, 8, 0.75),
        ({}, 32, 0.45),
        ({}, 64, 0.1),
        ({"first_entropy": 0.0}, 8, 0.1),
        ({"target_entropy": 0.0}, 8, 0.98),
    ],
)
def test_the_entropy_that_the_recipe_aims_for_falls_over_the_run(settings, frames, share):
    small = {"width": 8, "frames": 80, "init_random_frames": 0, "batch_size": 4, "lr": 0.0}
    config = SACConfig(env="CartPole-v1", alpha_init=math.e, **small, **settings)
    with closing(build_trainer(config)) as trainer:
        seen = []
        trainer.loss_module.register_forward_hook(lambda _, __, terms: seen.append(terms))
        while trainer.collected_frames < frames:
            trainer.loop.train_on_batch()
    wanted = seen[-1]["entropy"] - seen[-1]["loss_alpha"]
    assert wanted.item() == pytest.approx(share * math.log(2), abs=1e-5)


def test_distributional_critics_are_refused_for_discrete_actions():
    with pytest.raises(UsageError, match="needs continuous actions"):
        build_trainer(SACConfig(env="CartPole-v1", distributional=True))


def test_several_choices_are_numbered_alike_by_the_actor_and_the_critics():
    *_, batch = setting(Discrete(2))
    batch["action"] = torch.stack([batch["action"] % 2, torch.arange(32).expand(3, 32) % 3], -1)
    env = make_env(lambda: Drifting(MultiDiscrete([2, 3])), Population(3))
    actor, critics = discrete_parts(env, SMALL[0])
    picked = critics.pick(joint_log_probs(actor, batch)[:, None], batch["action"])
    assert_close(picked[:, 0], actor.score(batch, batch["action"])[0])


def test_discrete_iql_agrees_with_torchrl():
    env, spec, gamma, batch = setting(Discrete(3))
    (actor, critics), value = discrete_parts(env, spec), Critic(env, spec)
    loss = IQLLoss(actor, critics, value, expectile=0.8, beta=0.7, gamma=gamma)
    scramble(critics.network, "target", 1.0, seed=1), scramble(value.network, seed=2)
    backward(ours := loss(batch))
    for member in range(3):
        body, policy, values = twin_parts(actor, critics, member, "state_action_value")
        state_value = value.network.export(member)
        twin = objectives.DiscreteIQLLoss(
            policy,
            values,
            reading(state_value, "state_value"),
            action_space="categorical",
            loss_function="l2",
            temperature=0.7,
            expectile=0.8,
        )
        take_targets(twin, critics, member)
        backward(theirs := twin(batch[member].clone()))
        for name in "loss_qvalue", "loss_actor", "loss_value":
            assert_close(ours[name][member], theirs[name])
        assert_same_gradients(actor.network, member, body, tolerance=1e-4)
        assert_same_gradients(value.network, member, state_value, tolerance=1e-4)


@pytest.mark.parametrize(("value", "tilt", "weight"), [(1.0, 0.9, 5.0), (4.0, 0.1, math.exp(-2))])
def test_continuous_iql_weighs_the_cloning_error_by_the_capped_advantage(value, tilt, weight):
    env, spec, _, batch = setting(lopsided_box())
    actor, critics, state = (
        TanhGaussianActor(env, spec),
        CriticEnsemble(env, spec),
        Critic(env, spec),
    )
    loss = IQLLoss(actor, critics, state, expectile=0.9, beta=2.0, max_weight=5.0)
    set_output(critics.network, [3.0], "target"), set_output(state.network, [value])
    terms = loss(batch)
    assert_close(terms["loss_value"], torch.full((3,), tilt * (3 - value) ** 2))
    assert_close(terms["loss_actor"], weight * BCLoss(actor)(batch)["loss_actor"])


def test_cloning_is_the_cross_entropy_of_discrete_actions():
    env, spec, _, batch = setting(Discrete(3))
    actor, _ = discrete_parts(env, spec)
    logits = actor.outputs(batch).movedim(-1, 1)
    expected = torch.nn.functional.cross_entropy(logits, batch["action"], reduction="none").mean(1)
    assert_close(BCLoss(actor)(batch)["loss_actor"], expected)


def test_cloning_actions_on_a_bound_has_a_worked_finite_value():
    env, spec, _, batch = setting(lopsided_box())
    actor = TanhGaussianActor(env, spec)
    set_output(actor.network, [math.atanh(0.5), 0.0, 0.0, 0.0])
    batch["action"] = actor.scale.high.expand(3, 32, 2)
    squared = 0.5**2 + 1
    spread = (squared + 2 * 0.01) / 2 + math.log(2 * math.pi)
    assert_close(BCLoss(actor)(batch)["loss_actor"], torch.full((3,), squared + 0.01 * spread))


@pytest.mark.parametrize(("given", "expected"), [(None, 0.0), (0.85, 0.85)])
def test_a_warm_start_aims_for_a_low_entropy_unless_told_otherwise(given, expected, tmp_path):
    small = {"env": "CartPole-v1", "width": 8, "frames": 16, "eval_episodes": 1, "logger": "none"}
    train(SACConfig(**small), tmp_path, progress=False).close()
    config = SACConfig(**small, init_from=tmp_path, first_entropy=given)
    with closing(build_trainer(config)) as trainer:
        assert trainer.loss_module.first_entropy == expected
