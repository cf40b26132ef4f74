"""`pessimism` moves the critics' joint value between their minimum and their mean."""

from contextlib import closing
from types import SimpleNamespace

import pytest
import torch
from gymnasium.spaces import Discrete
from probe_envs import Drifting, lopsided_box
from support.core import SMALL, per_member, random_batch, set_output
from torch.testing import assert_close

from rlkit.envs import make_env
from rlkit.errors import UsageError
from rlkit.modules import Actor, CriticEnsemble, DiscreteCritics, TanhGaussianActor
from rlkit.objectives import DiscreteSACLoss, REDQLoss, SACLoss
from rlkit.population import Population, Uniform
from rlkit.recipes import RECIPES, build_trainer

# The critics say 1, 2 and 6, and the members' pessimism is 1, 0.25 and 0.
JOINT, MEAN = torch.tensor([1.0, 2.5, 3.0]), torch.full((3,), 3.0)


@pytest.mark.parametrize(
    ("make_loss", "options", "for_actor"),
    [(SACLoss, {}, JOINT), (DiscreteSACLoss, {}, JOINT), (REDQLoss, {"subset": 3}, MEAN)],
)
def test_worked_values(make_loss, options, for_actor):
    population, is_discrete = Population(3), make_loss is DiscreteSACLoss
    env = make_env(lambda: Drifting(Discrete(3) if is_discrete else lopsided_box()), population)
    spec = per_member(population, "spec", SMALL)
    actor = (Actor if is_discrete else TanhGaussianActor)(env, spec)
    critics = (DiscreteCritics if is_discrete else CriticEnsemble)(env, spec, size=3)
    pessimism = per_member(population, "p", [1.0, 0.25, 0.0])
    loss = make_loss(
        actor, critics, gamma=0.5, alpha_init=1e-9, actor_every=1, pessimism=pessimism, **options
    )
    for plane in "online", "target":
        set_output(critics.network, [[1.0], [2.0], [6.0]], plane)
    batch = random_batch(SimpleNamespace(env=env, population=population, gae=None))
    batch["next", "reward"].zero_()
    batch["next", "terminated"].zero_()
    terms = loss(batch)
    errors = torch.tensor([1.0, 2.0, 6.0]) - 0.5 * JOINT[:, None]
    assert_close(terms["loss_qvalue"], errors.square().sum(1))
    assert_close(terms["loss_actor"], -for_actor)


@pytest.mark.parametrize(
    ("recipe", "env"), [("sac", "Pendulum-v1"), ("sac", "CartPole-v1"), ("redq", "Pendulum-v1")]
)
def test_a_population_can_search_it(recipe, env):
    config = RECIPES[recipe](env=env, population=4, width=8, pessimism=Uniform(0.0, 0.9))
    with closing(build_trainer(config)) as trainer:
        searched = [member.values["pessimism"] for member in trainer.population]
        assert list(trainer.loss_module._pessimism.values) == searched
    assert len(set(searched)) > 1


def test_a_share_above_1_is_refused():
    with pytest.raises(UsageError, match="pessimism"):
        RECIPES["sac"](env="Pendulum-v1", pessimism=1.5)


@pytest.mark.parametrize("distributional", [False, True])
def test_a_loss_runs_under_autocast(distributional):
    config = RECIPES["sac"](env="Pendulum-v1", network="residual", distributional=distributional)
    with closing(build_trainer(config)) as trainer:
        trainer.loop.train_on_batch()
        with torch.autocast("cpu", dtype=torch.bfloat16):
            terms = trainer.loss_module(trainer.modules["replay"].sample(8))
    assert terms["loss_actor"].isfinite().all()


def test_a_row_from_before_the_setting_can_be_written():
    with closing(build_trainer(RECIPES["sac"](env="Pendulum-v1", pessimism=0.5))) as trainer:
        population, row = trainer.population, trainer.population.read_row(0)
        row = {name: part for name, part in row.items() if "pessimism" not in name}
        assert len(row) == len(population.components) - 1
        population.write_row(0, row)
        assert trainer.loss_module._pessimism[0] == 0.5
