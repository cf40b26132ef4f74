"""Worked values, TorchRL's GRPO, and what the losses hold in memory."""

import math
import weakref
from types import SimpleNamespace

import pytest
import torch
from support.llm import disturb, plain_log_probs, tiny_config
from tensordict import TensorDict

from rlkit.llm.losses import centred_rewards, dpo_terms, group_advantages, grpo_terms
from rlkit.llm.passes import PAD, log_probs
from rlkit.recipes import build_trainer


def wired(recipe, model, data, **settings):
    trainer = build_trainer(tiny_config(recipe, model, data, **{"seeds": 2} | settings))
    disturb(trainer.collector.adapters)
    return trainer.loss_module, trainer.collector.adapters, trainer.collector.collect()


def test_advantages_by_hand_and_in_equal_groups():
    rewards = torch.tensor([[0, 1, 2], [0.1] * 3, [1e9 + 0.1] * 3], dtype=torch.float64)
    assert group_advantages(rewards).tolist() == [[-1, 0, 1], [0] * 3, [0] * 3]


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_advantages_have_no_unit_and_leave_skipped_answers_out(unit):
    rewards = torch.tensor([[0, math.nan, 1, 2], [math.nan] * 3 + [5]], dtype=torch.float64)
    assert group_advantages(unit * rewards).tolist() == [[-1, 0, 0, 1], [0] * 4]


def test_centred_rewards_keep_their_unit_and_leave_skipped_answers_out():
    nan = math.nan
    groups = [[nan, -4, 0, 10], [0.1, nan, 0.1, 0.1], [1e9 + 0.1] * 4, [nan] * 3 + [5], [nan] * 4]
    advantages = centred_rewards(torch.tensor(groups, dtype=torch.float64))
    assert advantages.tolist() == [[0, -6, -2, 8]] + [[0] * 4] * 4


@pytest.mark.parametrize("weighted", [True, False])
def test_the_weight_decides_which_kl_the_gradient_is_of(weighted):
    logits = torch.tensor([0.9, 0.099, 0.001]).log().requires_grad_()
    log_prob, reference = logits.log_softmax(0), torch.tensor([0.2, 0.3, 0.5]).log()
    old = log_prob.detach()
    loss = grpo_terms(log_prob, old, reference, torch.zeros(3), 1, 0.2, weighted)["loss"]
    expected = (old.exp() * loss).sum()
    from_policy = (log_prob.exp() * (log_prob - reference)).sum()
    from_reference = (reference.exp() * (reference - log_prob)).sum()
    torch.testing.assert_close(expected, from_policy)
    ours, exact = (
        torch.autograd.grad(each, logits, retain_graph=True)[0]
        for each in (expected, from_policy if weighted else from_reference)
    )
    torch.testing.assert_close(ours, exact)
    # The last token is 500 times rarer than in the reference.
    pull = -torch.autograd.grad(loss[2], log_prob)[0][2]
    assert pull.item() == pytest.approx(math.log(500) if weighted else 499, rel=1e-4)


def test_the_weighted_kl_by_hand_after_an_update():
    # A ratio of 1.5, which is not clipped here; the reference gives half.
    log_prob, old, reference = torch.tensor([0.6, 0.4, 0.3]).log()
    log_prob = log_prob.clone().requires_grad_()
    loss = grpo_terms(log_prob, old, reference, torch.tensor(0.0), 0.1, 0.2, True)["loss"]
    loss.backward()
    assert loss.item() == pytest.approx(0.15 * (math.log(2) - 0.5), rel=1e-5)
    assert log_prob.grad.item() == pytest.approx(0.15 * math.log(2), rel=1e-5)


def test_the_recipe_weights_the_kl_and_may_only_centre_rewards(model, data):
    def gradient(**settings):
        loss, adapters, batch = wired("grpo", model, data, scale_rewards=False, **settings)
        loss(batch)["loss"].sum().backward()
        return batch, adapters.parameter(0).grad

    batch, weighted = gradient()
    rewards = batch["next", "reward"]
    assert batch["advantage"].any()
    torch.testing.assert_close(batch["advantage"], rewards - rewards.mean(2, keepdim=True))
    assert not torch.allclose(weighted, gradient(weighted_kl=False)[1])


def test_grpo_by_hand():
    # Ratios of 1.5, 1.5, 0.5 and 0.5; the reference gives half, so the KL term is ln 2 - 1/2.
    log_prob = torch.tensor([0.6, 0.6, 0.2, 0.2]).log().requires_grad_()
    old, advantage = torch.full((4,), 0.4).log(), torch.tensor([2.0, -2, 2, -2])
    loss = grpo_terms(log_prob, old, log_prob.detach() - math.log(2), advantage, 0.1, 0.2)["loss"]
    loss.sum().backward()
    torch.testing.assert_close(loss, torch.tensor([-2.4, 3, -1, 1.6]) + 0.1 * (math.log(2) - 0.5))
    torch.testing.assert_close(log_prob.grad, torch.tensor([0.0, 3, -1, 0]) + 0.05)


def test_dpo_by_hand():
    policy = torch.tensor([[0.3, 0.1], [0.1, 0.2], [0.5, 0.1]]).log()
    reference = torch.tensor([[0.1, 0.3], [0.1, 0.2], [0.5, 0.025]]).log()
    terms = dpo_terms(policy, reference, beta=0.5)
    torch.testing.assert_close(terms["loss"], torch.tensor([4 / 3, 2, 3]).log())
    assert terms["accuracy"].tolist() == [1, 0.5, 0]


@pytest.mark.filterwarnings("ignore")
def test_grpo_matches_torchrl_in_value_and_gradient(model, data):
    from torchrl.objectives.llm.grpo import GRPOLoss

    settings = {"beta": 0.3, "temperature": 0.8, "max_new_tokens": 8, "tokens_per_pass": 1}
    loss, adapters, batch = wired("grpo", model, data, weighted_kl=False, **settings)
    assert not loss(batch)["clip_fraction"].any()
    disturb(adapters)
    batch["advantage"] = torch.linspace(-1, 2, 16).view(2, 2, 4, 1)
    ours = loss(batch)
    ours["loss"].sum().backward()
    assert ((ours["clip_fraction"] > 0) & (ours["clip_fraction"] < 1)).all()
    assert (batch["answer"] == PAD).any()

    for member, own in enumerate(batch.unbind(0)):
        inputs, mask = (own["prompt"][:, 0], own["answer"], 0.8), own["answer"] != PAD
        # As one sequence with no padding, which TorchRL would count in the mean of its KL term.
        current = log_probs(adapters.base, adapters.of(member), *inputs)[mask][None]
        everywhere = torch.ones_like(current, dtype=torch.bool)
        dist = SimpleNamespace(log_prob=lambda _, current=current: current, mask=everywhere)
        actor = torch.nn.Module()
        actor.get_dist = lambda *_, dist=dist, **__: dist
        fields = {
            ("tokens", "full"): own["answer"][mask],
            ("log_probs", "full"): own["action_log_prob"][mask],
            ("next", "ref_log_probs", "full"): log_probs(adapters.base, None, *inputs)[mask],
            "advantage": own["advantage"].expand(mask.shape)[mask][:, None],
        }
        theirs = GRPOLoss(actor, clip_epsilon=0.2, entropy_bonus=False, kl_to_ref_coeff=0.3)
        result = theirs(TensorDict({key: value[None] for key, value in fields.items()}, [1]))
        total, parameter = result.loss_objective + result.loss_kl_to_ref, adapters.parameter(member)
        torch.testing.assert_close(ours["loss"][member], total)
        torch.testing.assert_close(parameter.grad, torch.autograd.grad(total, parameter)[0])


def test_dpo_sums_over_answers_only_whatever_the_passes(model, data, tmp_path):
    from rlkit.llm import load_adapter

    loss, adapters, batch = wired("dpo", model, data, beta=0.7, tokens_per_pass=40)
    adapters.export(1).save(tmp_path)
    policy, expected = load_adapter(tmp_path).model, []
    for pair in batch[1]:
        prompt, *answers = (row[row != PAD].tolist() for row in (pair["prompt"], *pair["answer"]))
        chosen, rejected = (
            (plain_log_probs(policy, prompt, a) - plain_log_probs(adapters.base.model, prompt, a))
            for a in answers
        )
        expected.append(math.log1p(math.exp(0.7 * (rejected.sum() - chosen.sum()))))
    assert loss(batch)["loss"][1].item() == pytest.approx(sum(expected) / 8, abs=1e-5)


def test_equal_rewards_move_nothing(model, data):
    trainer = build_trainer(tiny_config("grpo", model, data, reward_function=lambda text: 0.1))
    before = trainer.collector.adapters.parameter(0).clone()
    trainer.train()
    assert trainer.optim_steps and trainer.metrics == {}
    assert torch.equal(trainer.collector.adapters.parameter(0), before)


def test_four_members_hold_no_more_activations_than_one(model, data):
    def most_held(seeds):
        loss, _, batch = wired("dpo", model, data, seeds=seeds)
        held, counts = weakref.WeakSet(), []

        def pack(tensor):
            held.add(box := type("Box", (), {"tensor": tensor.detach()})())
            counts.append(len(held))
            return box

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda box: box.tensor):
            loss(batch)
        return max(counts)

    assert most_held(4) <= most_held(1) + 3  # Each earlier member's gradient.
