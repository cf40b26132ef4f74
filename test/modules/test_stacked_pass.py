"""Stacked passes that a user writes with public names, against their plain modules."""

from dataclasses import dataclass
from functools import cached_property

import pytest
import torch
from support import manual
from support.core import (
    GatedSpec,
    assert_same_gradients,
    assert_same_state,
    learner,
    per_member,
    random_batch,
    scramble,
    target_module,
    update,
)
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from rlkit.errors import UsageError
from rlkit.modules import (
    GRUSpec,
    LSTMSpec,
    MLPSpec,
    Network,
    NetworkSpec,
    ResidualSpec,
    StackedPass,
)
from rlkit.modules.noisy import NoisyNetwork
from rlkit.population import Population


def linear(weights, name, x):
    return torch.baddbmm(weights[f"{name}.bias"][:, None], x, weights[f"{name}.weight"].mT)


class NormedPass(StackedPass):
    def normalized(self, x):
        return functional.layer_norm(x, x.shape[-1:])

    def forward(self, weights, x):
        x = self.normalized(linear(weights, "0", x))
        x = torch.addcmul(weights["1.bias"][:, None], x, weights["1.weight"][:, None])
        return linear(weights, "3", x.relu())


class PaddedPass(NormedPass):
    @classmethod
    def key(cls, spec):
        return "any width"

    @cached_property
    def mask(self):
        widths = torch.tensor([spec.width for spec in self.specs], device=self.device)
        return torch.arange(self.shapes["0.bias"][0], device=self.device) < widths[:, None, None]

    def normalized(self, x):
        share = self.mask / self.mask.sum(-1, keepdim=True)
        x = (x - (x * share).sum(-1, keepdim=True)) * self.mask
        return x * ((x.square() * share).sum(-1, keepdim=True) + 1e-5).rsqrt()


@dataclass(frozen=True)
class LayerNormSpec(NetworkSpec):
    width: int = 8

    def build(self, inputs, outputs):
        hidden = nn.Linear(inputs, self.width), nn.LayerNorm(self.width), nn.ReLU()
        return nn.Sequential(*hidden, nn.Linear(self.width, outputs))

    def stacked_pass(self):
        return NormedPass


@dataclass(frozen=True)
class PaddedLayerNormSpec(LayerNormSpec):
    def stacked_pass(self):
        return PaddedPass


either_spec = pytest.mark.parametrize("kind", [LayerNormSpec, PaddedLayerNormSpec])
WIDTHS = (6, 9, 6, 4)


def network_of(specs, kind=Network, **options):
    population = Population(len(specs))
    network = kind(population, per_member(population, "spec", specs), 5, 3, **options)
    scramble(network)
    return network


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def groups(network):
    return [block.members for block in network.blocks]


def assert_equals_plain_modules(network):
    network.zero_grad()
    members, copies = network.population.size, network.copies
    x = noise(members, 7, network.inputs).requires_grad_()
    y = network(x)
    upstream = noise(*y.shape, seed=1)
    y.backward(upstream)
    with torch.no_grad():
        assert_close(network(x), y)
    for member in range(members):
        own = x[member].detach().requires_grad_()
        for copy in range(copies or 1):
            at, module = (member, copy) if copies else member, network.export(member, copy)
            (expected := module(own)).backward(upstream[at])
            assert_close(y[at], expected)
            assert_same_gradients(network, member, module, copy)
        assert_close(x.grad[member], own.grad, atol=1e-5, rtol=1e-4)


@either_spec
@pytest.mark.parametrize("copies", [None, 2])
def test_values_and_gradients_are_the_plain_modules(kind, copies):
    network = network_of([kind(width) for width in WIDTHS], copies=copies)
    assert groups(network) == ([[0, 2], [1], [3]] if kind is LayerNormSpec else [[0, 1, 2, 3]])
    assert_equals_plain_modules(network)
    for member in range(4):
        for gradient in network.gradients(member).values():
            gradient.zero_()
    assert not any(parameter.grad.any() for parameter in network.parameters()), "in the padding"


def test_members_of_different_kinds_are_grouped_by_key():
    own = [PaddedLayerNormSpec(4), LayerNormSpec(4), PaddedLayerNormSpec(7), LayerNormSpec(4)]
    stock = [ResidualSpec(1, 4), MLPSpec(1, 4), ResidualSpec(1, 4), LSTMSpec(3), LSTMSpec(5)]
    network = network_of([*own, *stock, GRUSpec(3), GatedSpec(), GatedSpec()])
    assert groups(network) == [[0, 2], [1, 3], [4, 6], [5], [7, 8], [9], [10, 11]]
    assert_equals_plain_modules(network)


@either_spec
def test_target_and_subset_passes_follow_the_weights_and_give_them_no_gradient(kind):
    network = network_of([kind(width) for width in WIDTHS], copies=3)
    network.add_target()
    x, subset = noise(4, 7, 5).requires_grad_(), noise(4, 3).argsort()[:, :2]
    for seed in 1, 2:
        scramble(network, "target", seed=seed)
        whole, part = network(x, target=True), network(x, target=True, subset=subset)
        for member in range(4):
            expected = torch.stack([target_module(network, member, c)(x[member]) for c in range(3)])
            assert_close(whole[member], expected)
            assert_close(part[member], expected[subset[member]])
    (whole.sum() + part.sum() + network(x, frozen=True).sum()).backward()
    assert x.grad.any() and all(parameter.grad is None for parameter in network.parameters())


@either_spec
def test_noisy_weights_give_what_the_loop_gives(kind):
    @dataclass(frozen=True)
    class LoopedSpec(LayerNormSpec):
        stacked_pass = NetworkSpec.stacked_pass

    stacked, looped = (network_of([k(w) for w in WIDTHS], NoisyNetwork) for k in (kind, LoopedSpec))
    for member in range(4):
        row = stacked.read_row(member) | {"spec": looped.read_row(member)["spec"]}
        looped.write_row(member, row)
    draw = stacked.draw([(m, stacked.population.new_rng(str(m))) for m in range(4)], 1)[:, 0]
    x = noise(4, 7, 5)
    outputs = [network(x, noise=draw) for network in (stacked, looped)]
    assert_close(*outputs)
    with torch.no_grad():
        assert_close(stacked(x, noise=draw), outputs[1])
    sum(y.square().sum() for y in outputs).backward()
    for member in range(4):
        assert_close(stacked.gradients(member), looped.gradients(member), atol=1e-4, rtol=1e-4)


@either_spec
def test_rows_never_mix(kind):
    network, x = network_of([kind(width) for width in WIDTHS]), noise(4, 7, 5)
    before = network(x).detach()
    x[0] = torch.nan
    for tensor in network.weights(0).values():
        tensor.fill_(torch.nan)
    (after := network(x)).sum().backward()
    assert torch.equal(after[1:], before[1:])
    assert all(g.isfinite().all() for m in (1, 2, 3) for g in network.gradients(m).values())


@either_spec
def test_a_learner_goes_through_clone_mutate_narrow_save_and_load(kind):
    rig = learner("dqn", [kind(width) for width in WIDTHS])
    population, network = rig.population, rig.q.network

    def train_and_check(seed):
        update(rig, random_batch(rig, seed))
        assert_equals_plain_modules(network)

    train_and_check(0)
    population.clone({3: 1})
    assert_same_state(network.read_row(3), network.read_row(1))
    train_and_check(1)
    kept = network.weights(0)["0.weight"].clone()
    network.spec[0], network.spec[1] = kind(12), kind(3)
    assert torch.equal(network.weights(0)["0.weight"][:, :6], kept)
    train_and_check(2)
    rows = [network.read_row(member) for member in (0, 1, 3)]
    population.keep([0, 1, 3])
    for member, row in enumerate(rows):
        assert_same_state(network.read_row(member), row)
    train_and_check(3)
    loaded = learner("dqn", [kind(width) for width in WIDTHS])
    loaded.population.load_state_dict(population.state_dict())
    for each in rig, loaded:
        update(each, random_batch(each, 4))
    for member in range(3):
        assert_same_state(loaded.q.network.read_row(member), network.read_row(member))


@pytest.mark.parametrize("parent", [MLPSpec, ResidualSpec])
def test_a_subclass_of_a_stock_spec_runs_its_own_module(parent):
    @dataclass(frozen=True)
    class SquashedSpec(parent):
        def build(self, inputs, outputs):
            return nn.Sequential(super().build(inputs, outputs), nn.Tanh())

    assert_equals_plain_modules(network_of([SquashedSpec(1, 4)] * 2))


def test_a_wrong_stacked_pass_is_named():
    @dataclass(frozen=True)
    class FunctionSpec(LayerNormSpec):
        def stacked_pass(self):
            return linear

    with pytest.raises(UsageError, match=r"FunctionSpec.stacked_pass\(\) must return a subclass"):
        network_of([FunctionSpec()])


def test_the_manuals_pass_equals_its_plain_modules():
    names = {"__name__": "builtins"}
    exec(manual.script("networks.md", "A stacked pass of your own"), names)
    network = names["network"]
    assert len(network.blocks) == 1 < len(set(network.spec.values))
    assert_equals_plain_modules(network)
