"""Distributional SAC: worked values, and its mean against plain SAC's target."""

import math
from types import SimpleNamespace

import pytest
import torch
from probe_envs import Drifting, lopsided_box
from support.core import SMALL, per_member, random_batch, scramble, set_output
from torch.testing import assert_close

from rlkit.envs import make_env
from rlkit.errors import UsageError
from rlkit.modules import CriticEnsemble, DistributionalCritics, TanhGaussianActor
from rlkit.objectives import DistributionalSACLoss, SACLoss
from rlkit.optim import Adam
from rlkit.population import Population
from rlkit.recipes import RECIPES, build_trainer
from rlkit.trainers import FusedUpdate


def parts(fused=True, **support):
    population = Population(3, fused=fused)
    env = make_env(lambda: Drifting(lopsided_box()), population)
    spec = per_member(population, "spec", SMALL)
    batch = random_batch(SimpleNamespace(env=env, population=population, gae=None))
    return TanhGaussianActor(env, spec), DistributionalCritics(env, spec, **support), batch


def test_the_targets_mean_is_plain_sacs_target():
    actor, critics, batch = parts(atoms=201, v_min=-50, v_max=50)
    gamma = per_member(actor.population, "g", [0.6, 0.7, 0.5])
    pessimism = per_member(actor.population, "p", [1.0, 0.3, 0.0])
    loss = DistributionalSACLoss(actor, critics, gamma=gamma, alpha_init=0.5, pessimism=pessimism)
    scramble(critics.network, "target", 1.0)
    noise = torch.randn(batch["action"].shape, generator=torch.Generator().manual_seed(0))
    target = loss.target(batch, noise)
    assert_close(target.sum(-1), torch.ones(batch.shape))
    assert_close(target @ critics.atoms, SACLoss.target(loss, batch, noise), atol=1e-4, rtol=0)


def test_a_worked_cross_entropy():
    actor, critics, batch = parts(atoms=3, v_min=-1, v_max=1)
    loss = DistributionalSACLoss(actor, critics)
    set_output(critics.network, torch.tensor([0.25, 0.25, 0.5]).log())
    batch["next", "reward"].fill_(0.25)
    batch["next", "terminated"].fill_(True)
    # The reward lies a quarter of the way from the middle atom to the last.
    each = -(0.75 * math.log(0.25) + 0.25 * math.log(0.5))
    assert_close(loss(batch)["loss_qvalue"], torch.full((3,), 2 * each))
    assert_close(critics(batch, batch["action"]), torch.full((3, 2, 2, 8), 0.25))


def test_the_actors_term_trains_no_critic():
    actor, critics, batch = parts()
    DistributionalSACLoss(actor, critics)(batch)["loss_actor"].sum().backward()
    assert critics.network.gradients(0) is None
    assert actor.network.gradients(0)["head.weight"].any()


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("reward", "warns"), [(0.1, False), (8.0, True)])
def test_targets_that_keep_missing_the_atoms_are_warned_of(fused, reward, warns, caplog):
    actor, critics, batch = parts(fused)
    loss = DistributionalSACLoss(actor, critics)
    loss._watch.EVERY = 1
    update = FusedUpdate(loss, Adam(loss))
    batch["next", "reward"].fill_(reward)
    for _ in range(10):
        update(batch)
    assert ("keeps falling outside" in caplog.text) == warns


def test_what_does_not_fit_is_refused():
    actor, critics, _ = parts()
    with pytest.raises(UsageError, match="needs a DistributionalCritics"):
        DistributionalSACLoss(actor, CriticEnsemble(critics.env))
    with pytest.raises(UsageError, match="must be below"):
        parts(v_min=1, v_max=1)
    with pytest.raises(UsageError, match="continuous actions"):
        build_trainer(RECIPES["sac"](env="CartPole-v1", distributional=True))
