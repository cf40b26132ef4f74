"""The MLP with layer norm. The kernels' gradients are compared with torch's in test/kernels."""

import pytest
import torch
from torch.testing import assert_close

from rlkit.errors import UsageError
from rlkit.modules import LayerNormSpec, MLPSpec, Network
from rlkit.optim import Adam
from rlkit.population import Population, Spec

X = torch.randn(2, 70, 3, generator=torch.Generator().manual_seed(0))


def network(first, fused=True):
    population = Population(2, fused=fused)
    return Network(population, population.tune("spec", first), 3, 2)


def test_a_worked_value():
    net = network(LayerNormSpec(1, 2))
    weights = net.weights(0)
    weights["hidden.0.weight"].zero_()
    weights["hidden.0.bias"].copy_(torch.tensor([7.0, 3.0]))  # The norm makes these 1 and -1.
    weights["head.weight"].copy_(torch.tensor([[2.0, 9.0], [-4.0, 9.0]]))
    weights["head.bias"].fill_(1)
    assert_close(net(X)[0], torch.tensor([3.0, -3.0]).expand(70, 2))


@pytest.mark.parametrize("fused", [True, False])
def test_each_row_is_its_plain_module(fused):
    net = network(LayerNormSpec(2, 20, "elu"), fused)
    net.spec[1] = LayerNormSpec(3, 9, "silu", skips=1)
    for member, outputs in enumerate(net(X)):
        assert_close(outputs, net.export(member)(X[member]))


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize(
    ("change", "error"), [({"depth": 3}, 1e-5), ({"width": 256}, 1e-5), ({"width": 160}, 0.2)]
)
def test_growth_keeps_the_function_and_new_weights_learn(activation, change, error):
    net = network(LayerNormSpec(2, 128, activation))
    optimizer, before = Adam(net, 1e-3), net(X).detach()
    net.spec[0] = net.spec[0].changed(**change)
    assert (net(X) - before)[0].norm() < error * before[0].norm()
    for _ in range(3):
        optimizer.zero_grad()
        (net(X) - 1).square().mean().backward()
        optimizer.step()
    first = net.weights(0)["hidden.0.weight"][0]
    assert len(first.unique(dim=0)) == len(first)
    assert all(each.any() for each in net.weights(0).values())


def test_one_unit_is_refused():
    with pytest.raises(UsageError, match="width of 2"):
        LayerNormSpec(width=1)


def test_a_spec_of_the_users_may_have_the_same_name(monkeypatch):
    monkeypatch.setattr(Spec, "_kinds", dict(Spec._kinds))
    own = type("LayerNormSpec", (MLPSpec,), {})
    for kind in own, LayerNormSpec:
        assert type(Spec.from_json(kind().to_json())) is kind
