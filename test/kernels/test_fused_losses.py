"""Each fused update against the eager one, on the same samples and from the same state."""

from contextlib import closing
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from support.core import MIXED, SMALL, assert_same_state, scramble
from support.kernels import INSTRUCTION_SETS, needs_kernels
from support.spaces import NESTED_ACTION, Masked, Strict, vectorised
from support.training import Signs, poison, stores, weights

from rlkit.modules import LayerNormSpec
from rlkit.population import Choice, Integer, LogUniform, Uniform
from rlkit.recipes import RECIPES, build_trainer

pytestmark = needs_kernels

BOX = partial(Strict, actions=Box(np.float32([-2, 1, -1]), np.float32([4, 2, 1])))
CHOICES = partial(Strict, actions=MultiDiscrete([2, 3]))
# Sizes on both sides of a panel of 64 samples, and of a vector.
REPLAY = {"batch_size": Choice(5, 64, 83), "updates_per_frame": Choice(0.01, 0.02, 0.03)}
REPLAY |= {"init_random_frames": 96, "frames": 192}
ROLLOUT = {"batch_size": Choice(23, 70, 140), "num_epochs": Integer(1, 2), "frames": 840}
ROLLOUT |= {
    "frames_per_batch": 140,
    "lr": LogUniform(3e-3, 1e-2),
    "clip_epsilon": Choice(0.05, 0.3),
}
PRIORITIZED = {"prioritized": True, "n_steps": Integer(1, 3)}
PESSIMISM = {"pessimism": Uniform(0.0, 1.0)}
CASES = {
    "dqn": ("dqn", Signs, REPLAY),
    "dqn huber": ("dqn", Strict, REPLAY | {"double": False, "loss_function": "smooth_l1"}),
    "dqn masks": ("dqn", Masked, REPLAY | {"batch_size": 64}),
    "dqn choices": ("dqn", CHOICES, REPLAY | PRIORITIZED),
    "dqn one-hot": ("dqn", partial(Strict, Discrete(37)), REPLAY | {"previous_action": True}),
    "ppo": ("ppo", Signs, ROLLOUT | {"batch_size": 70, "normalize_advantage": False}),
    "ppo masks": ("ppo", Masked, ROLLOUT),
    "ppo box": ("ppo", BOX, ROLLOUT),
    "ppo mixed": ("ppo", partial(Strict, actions=NESTED_ACTION), ROLLOUT),
    "ppo filler steps": ("ppo", vectorised(Strict), ROLLOUT),
    "sac": ("sac", partial(Signs, continuous=True), REPLAY | {"batch_size": 64}),
    "sac prioritized": ("sac", BOX, REPLAY | PRIORITIZED | PESSIMISM | {"critics": 3}),
    "sac distributional": (
        "sac",
        BOX,
        REPLAY | PRIORITIZED | PESSIMISM | {"distributional": True, "atoms": 19},
    ),
    "redq": ("redq", BOX, REPLAY | PESSIMISM | {"critics": 4, "actor_every": Integer(2, 3)}),
}


def build(case, *, fused=True, specs=MIXED, **changes):
    recipe, env, settings = CASES[case]
    common = {"population": len(specs), "evolve": False, "default_members": 0, "playoff_share": 0}
    common |= {"envs_per_member": 2, "frames_per_batch": 16, "adam_eps": 1e-2, "fused": fused}
    trainer = build_trainer(RECIPES[recipe](env=env, **common | settings | changes))
    for member, spec in zip(trainer.population, specs, strict=True):
        member.set("network", spec)
    for store in stores(trainer.population):
        for seed, plane in enumerate(sorted({"online", "target"} & store.fills.keys())):
            scramble(store, plane, scale=0.1, seed=seed)
    return trainer


def assert_close(actual, expected):
    tolerance = 1e-6 + 2e-5 * float(expected.abs().max())
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


class Shadow:
    """Makes each of the eager trainer's updates with the fused one too, and compares the two."""

    def __init__(self, eager, fused):
        self.eager, self.fused, self.compared = eager, fused, 0
        eager.register_op("process_optim_batch", self.repeat)
        eager.register_op("optimizer", self.compare_losses)
        eager.register_op("post_optim_log", self.compare_state)
        fused.stages["post_loss"].handles = ()  # Its buffer is empty, and takes no priorities.

    def repeat(self, sample):
        for name, part in self.eager.population.components.items():
            for member in range(len(MIXED) * (name != "replay")):
                self.fused.population.components[name].write_row(member, part.read_row(member))
        self.fused.population.active = self.eager.population.active
        self.fused.optimizer.lr_scale = self.eager.optimizer.lr_scale
        self.sample = sample.clone()
        self.losses = self.fused.update(self.sample)

    def compare_losses(self, losses, *_):
        assert self.fused.update.eager_reason is None
        assert self.eager.update.eager_reason == "fused is off"
        assert set(self.losses.keys()) == set(losses.keys())
        loss, active = self.eager.loss_module, self.eager.population.active
        for name, expected in losses.items():
            for member in range(len(MIXED)):
                learns = active is None or active[member]
                if learns and (name == "loss_qvalue" or loss.actor.network.is_learning(member)):
                    assert_close(self.losses[name][member], expected[member].detach())
                else:
                    assert self.losses[name][member].isnan()

    def compare_state(self, sample):
        pairs = zip(stores(self.fused.population), stores(self.eager.population), strict=True)
        for ours, theirs in pairs:
            for member in range(len(MIXED)):
                expected = theirs.gradients(member)
                assert (ours.gradients(member) is None) == (expected is None)
                if expected is not None and theirs.is_learning(member):
                    flat = [
                        torch.cat([*map(torch.flatten, each.values())])
                        for each in (ours.gradients(member), expected)
                    ]
                    assert flat[1].any()
                    assert_close(*flat)
                for plane in theirs.fills:
                    assert_same_state(
                        ours.weights(member, plane), theirs.weights(member, plane), 1e-4
                    )
        if "index" in sample:
            real = sample["index"] >= 0
            assert_close(self.sample["td_error"][real], sample["td_error"][real])
        for name in {
            "adam",
            "loss_noise",
            "actor_schedule",
        } & self.eager.population.components.keys():
            for member in range(len(MIXED)):
                ours, theirs = (t.population.components[name] for t in (self.fused, self.eager))
                assert_same_state(ours.read_row(member), theirs.read_row(member))
        self.compared += 1


def check(case, **changes):
    built = (closing(build(case, fused=each, **changes)) for each in (False, True))
    with next(built) as eager, next(built) as fused:
        shadow = Shadow(eager, fused)
        eager.train()
    assert shadow.compared >= 3


@pytest.mark.parametrize("case", CASES)
def test_losses_gradients_and_steps_are_the_eager_ones(case):
    check(case)


@pytest.mark.parametrize("case", ["dqn masks", "ppo mixed", "redq"])
@pytest.mark.parametrize("name", INSTRUCTION_SETS[1:])
def test_the_other_instruction_sets_give_them_too(use_build, name, case):
    use_build(name)
    check(case)


@pytest.mark.parametrize("name", INSTRUCTION_SETS)
def test_layer_norm_gives_them_too(use_build, name):
    use_build(name)
    specs = [LayerNormSpec(**spec.fields()) for spec in MIXED]
    check("sac distributional", specs=specs, network="layer_norm")


@pytest.mark.parametrize("case", ["dqn", "ppo box", "sac", "sac distributional"])
def test_a_member_that_diverges_stays_so_and_harms_no_other(case):
    ends = []
    for poisoned in False, True:
        own = {"shared_replay": False, "frames": 900}
        own = {"shared_rollouts": False} if case.startswith("ppo") else own
        with closing(build(case, **own)) as trainer:
            if poisoned:
                poison(trainer.population, 3)
            trainer.train()
            assert trainer.update.eager_reason is None
            assert trainer.diverged.tolist() == [poisoned and row == 3 for row in range(len(MIXED))]
            ends.append(torch.cat([weights(trainer.population, row) for row in (0, 1, 2, 4, 5)]))
    assert torch.equal(*ends)


def both_results(case, change):
    """The losses and errors of one sample that `change(sample, loss)` has altered, on each path."""
    results = []
    for fused in False, True:
        settings = {"prioritized": True, "batch_size": 8, "frames": 48, "init_random_frames": 96}
        with closing(build(case, fused=fused, specs=SMALL, **settings)) as trainer:
            trainer.train()  # Only fills the buffer.
            sample = trainer.modules["replay"].sample(8)
            change(sample, trainer.loss_module)
            losses = trainer.update(sample).detach()
            assert (trainer.update.eager_reason is None) == fused
            results.append(losses.to_dict() | {"td_error": sample["td_error"]})
    torch.testing.assert_close(*results, equal_nan=True, atol=1e-4, rtol=1e-4)
    return results[0]


@pytest.mark.parametrize("case", ["dqn", "sac"])
def test_a_sample_without_weight_still_gets_its_priority(case):
    def change(sample, loss):
        sample["sample_weight"] = torch.ones(3, 8).index_fill(1, torch.tensor([6, 7]), 0)

    assert both_results(case, change)["td_error"].all()


def test_a_nan_among_the_next_values_is_not_passed_over():
    def change(sample, loss):
        loss.q.network.weights(1, "target")["head.bias"][0, 1] = torch.nan

    assert both_results("dqn huber", change)["loss_qvalue"].isnan().tolist() == [False, True, False]


@pytest.mark.parametrize("critic", [0, 1])
def test_a_nan_from_one_critic_is_not_passed_over(critic):
    def change(sample, loss):
        loss.critics.network.weights(1)["head.bias"][critic] = torch.nan

    assert both_results("sac", change)["loss_actor"].isnan().tolist() == [False, True, False]
