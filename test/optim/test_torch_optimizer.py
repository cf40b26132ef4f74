"""Torch's optimisers on a population, against the same optimisers on plain modules."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch
from support.core import SMALL, per_member
from support.own_specs import SandwichSpec, network_of, noise
from support.runs import assert_same_state, once_at, stop
from support.shards import split
from support.training import tiny_dqn, watch, weights
from torch import nn, optim
from torch.testing import assert_close

from rlkit.errors import UsageError
from rlkit.evolution import Evolution, Halving, Mutate, Truncation, WeightNoise
from rlkit.modules import MemberParameter, MLPSpec, NetworkSpec
from rlkit.optim import Adam, TorchOptimizer
from rlkit.population import Choice, Integer, LogUniform, Population, Uniform
from rlkit.population.rows import copy_state
from rlkit.runs import Run


def muon(parameters, lr):
    matrices, rest = ([p for p in parameters if (p.ndim == 2) == is_2d] for is_2d in (True, False))
    return optim.Muon(matrices, lr), optim.AdamW(rest, lr)


class Counting(optim.Optimizer):
    """Keeps a count in its group, and replaces each parameter's memory."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr, "count": 0})

    def step(self):
        for group in self.param_groups:
            group["count"] += 1
            for p in group["params"]:
                p.data = p.data - group["lr"] / group["count"] * p.grad.view(-1).view_as(p)


NAMES = "Adadelta Adafactor Adagrad Adam Adamax AdamW ASGD NAdam RAdam RMSprop Rprop"
KINDS = {name: getattr(optim, name) for name in NAMES.split()}
KINDS |= {"SGD": partial(optim.SGD, momentum=0.9, nesterov=True), "Muon": muon, "own": Counting}
KINDS["fused"] = partial(optim.Adam, fused=True, amsgrad=True)
RATES = [0.01, 0.003, 0.02]


def rig(kind, specs=SMALL, **options):
    network = network_of(specs, copies=2)
    lr = per_member(network.population, "lr", RATES[: len(specs)])
    return network, TorchOptimizer(network, kind, lr, **options)


def step(network, optimizer, seed=0):
    optimizer.zero_grad()
    (
        network(noise(1, 7, 5, seed=seed).expand(network.population.size, -1, -1)) - 1
    ).square().sum().backward()
    optimizer.step()


def state_of(optimizer, member):
    return copy_state(optimizer.read_row(member)["optimizers"][0]["weights"])


@pytest.mark.parametrize("name", KINDS)
def test_each_member_steps_as_its_plain_modules_would(name):
    network, optimizer = rig(KINDS[name], max_grad_norm=20.0)
    optimizer.lr_scale = 1.0 if name == "Rprop" else 0.5
    twins = [nn.ModuleList(network.export(m, copy) for copy in range(2)) for m in range(3)]
    rates = [rate * optimizer.lr_scale for rate in RATES]
    plain = [KINDS[name](list(t.parameters()), lr=r) for t, r in zip(twins, rates, strict=True)]
    for seed in range(4):
        network.population.active = active = np.array([True, seed != 1, True])
        step(network, optimizer, seed)
        for member in active.nonzero()[0]:
            # The same gradients, since Muon's rounding to bf16 would magnify any difference.
            for key, parameter in twins[member].named_parameters():
                copy, _, own = key.partition(".")
                parameter.grad = network.gradients(member)[own][int(copy)].clone()
            nn.utils.clip_grad_norm_(twins[member].parameters(), 20.0)
            for each in plain[member] if name == "Muon" else [plain[member]]:
                each.step()
    for member, copy in np.ndindex(3, 2):
        expected = twins[member][copy].state_dict()
        tolerance = 1e-3 if name == "Muon" else 1e-6
        assert_close(network.export(member, copy).state_dict(), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", KINDS)
def test_it_goes_on_through_clone_mutate_narrow_save_and_load(name):
    (network, optimizer), (loaded, other) = rig(KINDS[name]), rig(KINDS[name])
    population = network.population
    step(network, optimizer)
    population.clone({0: 1})
    step(network, optimizer, 1)
    assert_close(
        network.weights(0), network.weights(1), atol=1e-3 if name == "Muon" else 1e-6, rtol=0
    )
    population[0].set("spec", MLPSpec(3, 16, "silu", skips=1))
    population[2].set("lr", 0.0 if name != "Rprop" else 0.01)
    population.keep([2, 0])
    loaded.population.load_state_dict(population.state_dict())
    before = [copy_state(network.weights(member)) for member in range(2)]
    for seed in 2, 3:
        step(network, optimizer, seed)
        step(loaded, other, seed)
    assert_same_state(loaded.population.state_dict(), population.state_dict())
    assert (network.weights(1)["head.weight"] != before[1]["head.weight"]).all()
    # These two use the rate only in their first step, and one step late.
    if name not in ("Rprop", "ASGD"):
        assert_same_state(network.weights(0), before[0])


def test_moments_keep_the_units_that_the_weights_keep_and_new_units_start_gently():
    network, optimizer = rig(optim.Adam, [MLPSpec(1, 8, "tanh")] * 2)
    step(network, optimizer)
    key, biases = "network/1/hidden.0.bias", network.weights(0)["hidden.0.bias"][1].tolist()
    old = [state_of(optimizer, member)[key] for member in range(2)]
    network.spec[0], network.spec[1] = MLPSpec(1, 3, "tanh"), MLPSpec(1, 11, "tanh")
    kept = [biases.index(bias) for bias in network.weights(0)["hidden.0.bias"][1].tolist()]
    small, large = (state_of(optimizer, member)[key] for member in range(2))
    assert kept != [0, 1, 2] and torch.equal(small["exp_avg"], old[0]["exp_avg"][kept])
    assert torch.equal(large["exp_avg"][:8], old[1]["exp_avg"]) and not large["exp_avg"][8:].any()
    assert_close(large["exp_avg_sq"][8:], old[1]["exp_avg_sq"].mean().expand(3))
    step(network, optimizer)
    assert state_of(optimizer, 1)[key]["step"] == 2


def test_weights_that_change_shape_without_a_plan_as_an_adapters_do_start_afresh():
    network, optimizer = rig(optim.Adam, [MLPSpec(1, 8)])
    step(network, optimizer)
    network.on_move.clear()
    network.spec[0] = MLPSpec(1, 5)
    step(network, optimizer)
    state = state_of(optimizer, 0)
    assert [state[f"network/0/head.{name}"]["step"] for name in ("weight", "bias")] == [1, 2]


def test_other_options_are_tuned_too_and_one_that_needs_other_state_starts_afresh():
    network = network_of(SMALL)
    population = network.population
    betas = TorchOptimizer(network, optim.Adam, betas=(Uniform(0.1, 0.8), 0.9))
    step(network, betas)
    for member in population:
        moment = state_of(betas, member.index)["network/0/head.bias"]["exp_avg"]
        gradient = network.gradients(member.index)["head.bias"][0]
        assert_close(moment, (1 - member.values["betas_1"]) * gradient)
    optimizer = TorchOptimizer(network, optim.RMSprop, momentum=population.tune("momentum", 0.0))
    step(network, optimizer)
    population[0].set("momentum", 0.9)
    step(network, optimizer)
    assert ["momentum_buffer" in state_of(optimizer, m)["network/0/head.bias"] for m in (0, 1)] == [
        True,
        False,
    ]


@dataclass(frozen=True)
class HalfFrozenSpec(NetworkSpec):
    def build(self, inputs, outputs):
        return nn.Sequential(nn.Linear(inputs, 4).requires_grad_(False), nn.Linear(4, outputs))


def test_weights_that_are_frozen_resting_or_unused_do_not_decay():
    network = network_of([HalfFrozenSpec()] * 2)
    unused = MemberParameter(network.population, "unused", torch.tensor(1.0))
    optimizer = TorchOptimizer([network, unused], optim.AdamW, 0.1, weight_decay=0.5)
    before, network.resting = (
        copy_state([network.weights(m) for m in (0, 1)]),
        np.array([False, True]),
    )
    step(network, optimizer)
    moved = [
        [n for n, w in before[m].items() if (network.weights(m)[n] != w).any()] for m in (0, 1)
    ]
    assert moved == [["1.weight", "1.bias"], []] and unused().tolist() == [1, 1]


@pytest.mark.parametrize("change", ["decay", "noise"])
def test_frozen_weights_are_left_alone_by_rlkits_adam_and_by_weight_noise(change):
    network = network_of([HalfFrozenSpec()] * 2)
    before = copy_state(network.weights(1))
    if change == "decay":
        step(network, Adam(network, 0.1, weight_decay=0.5))
    else:
        WeightNoise()(network.population[1], np.random.default_rng(0))
    moved = [name for name, weight in before.items() if (network.weights(1)[name] != weight).any()]
    assert moved == ["1.weight", "1.bias"]


def evolving(spec=SandwichSpec(width=Integer(4, 9)), optimizer=None, **options):
    trainer = tiny_dqn(4, batches=12, spec=spec, optimizer=None)
    loss = trainer.loss_module
    wrapped = partial(TorchOptimizer, optimizer=optim.RMSprop, lr=LogUniform(1e-3, 1e-2))
    trainer.optimizer = (
        optimizer(loss.parameters()) if optimizer else wrapped(loss, momentum=Choice(0.0, 0.5))
    )
    usual = {"selection": Truncation(margin=0), "mutation": Mutate(architecture=1), "playoff": None}
    usual |= {"generations": 6, "narrowing": Halving(by=0.6)}
    Evolution(trainer.population, **usual | options).register(trainer)
    return trainer


def test_an_evolving_run_learns_at_every_batch_and_resumes_bit_for_bit(tmp_path):
    whole, broken, resumed = evolving(), evolving(), evolving()
    before, after = (
        watch(whole, stage, lambda: weights(whole.population, 0))
        for stage in ("pre_optim_steps", "post_epoch")
    )
    once_at(broken, 150, stop)
    for trainer, name in (whole, "whole"), (broken, "broken"), (resumed, "broken"):
        Run(tmp_path / name, resume=True).register(trainer)
        trainer.train()
    assert whole.population.size == 2 and not any(map(torch.equal, before, after))
    assert len({len(each) for each in after}) > 1 and broken.collected_frames < 200
    assert_same_state(resumed.population.state_dict(), whole.population.state_dict())


def test_members_that_are_split_over_workers_take_their_state_along():
    def more(trainer):
        trainer.optimizer = TorchOptimizer(trainer.loss_module, optim.NAdam, 0.01)

    ends = []
    for workers in 0, 1:
        trainer = split(workers=workers, more=more, frames=320)
        options = {"mutation": Mutate(architecture=1), "generations": 4}
        Evolution(trainer.population, selection=Truncation(margin=0), **options).register(trainer)
        trainer.train()
        ends.append(trainer.state_dict()["population"]["rows"])
    assert_same_state(*ends)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (optim.LBFGS, {}, "needs no closure"),
        (optim.SparseAdam, {}, "SparseAdam cannot train these weights: .*dense"),
        (optim.Muon, {}, "Muon cannot train these weights: .*2D"),
        (optim.SGD, {"momentun": 0.9}, "momentun"),
        (optim.Adam, {"betas": (Uniform(0.5, 1.5), 0.9)}, "Invalid beta"),
        (optim.SGD, {"lr": -1}, "lr must be"),
        (lambda parameters: optim.SGD(parameters[1:]), {}, "would never learn"),
        (lambda parameters: None, {}, "must make a torch optimiser"),
        ("sgd", {}, "the optimiser's class"),
    ],
)
def test_what_cannot_train_is_refused_up_front(kind, options, message):
    with pytest.raises(UsageError, match=message):
        TorchOptimizer(network_of(SMALL), kind, **options)


def test_parameters_are_refused_in_place_of_modules():
    with pytest.raises(UsageError, match="Give TorchOptimizer the modules"):
        TorchOptimizer(MemberParameter(Population(), "x", torch.ones(1)).parameters(), optim.SGD)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spec": MLPSpec(1, 4)}, r"TorchOptimizer\(loss, torch.optim.Adam"),
        ({"narrowing": None}, r"TorchOptimizer\(loss, torch.optim.Adam"),
        ({"optimizer": optim.LBFGS}, "needs no closure"),
    ],
)
def test_a_bare_optimiser_that_would_stop_learning_is_refused_before_training(options, message):
    trainer = evolving(**{"optimizer": optim.Adam} | options)
    with pytest.raises(UsageError, match=message):
        trainer.train()
    assert trainer.collected_frames == 0


def test_a_bare_optimiser_trains_until_its_weights_are_replaced_and_then_says_so(caplog):
    trainer = evolving(MLPSpec(1, 4), optim.Adam, narrowing=None)
    before = weights(trainer.population, 0)
    trainer.train()
    assert "takes all members for one agent" in caplog.text
    assert not torch.equal(weights(trainer.population, 0), before)
    trainer.population.keep([1])
    for call in trainer.optimizer.zero_grad, trainer.optimizer.step:
        with pytest.raises(UsageError, match="would learn nothing more"):
            call()
