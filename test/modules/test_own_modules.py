"""Ordinary torch modules as specs: one pass, the two modes, buffers and random numbers."""

from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import manual
from support.collecting import assert_same_batch, with_workers
from support.core import assert_same_gradients, learner, random_batch, update
from support.own_specs import SandwichSpec, network_of, noise
from support.runs import assert_same_state
from support.training import tiny_dqn, weights
from torch import nn
from torch.testing import assert_close

from rlkit import load_policy
from rlkit.collectors import Collector
from rlkit.distributed.learners.peers import LearnerPeers
from rlkit.envs import make_env
from rlkit.envs.global_draws import global_states
from rlkit.errors import UsageError
from rlkit.modules import Carry, Encoder, MemberLoop, Network, NetworkSpec, QNetwork, StackedPass
from rlkit.objectives import HardUpdate, SoftUpdate
from rlkit.population import Population
from rlkit.population.rows import copy_state
from rlkit.runs import Run
from rlkit.trainers import Update

PLAIN = ["layer norm", "tied", "convolution", "attention", "gru", "branch"]
PLAIN += ["gains", "mean over rows", "rows in the shape"]
STATEFUL = ["batch norm", "cumulative batch norm", "batch renorm", "spectral norm", "centring"]
RANDOM = ["dropout", "functional dropout", "attention dropout", "noise", "host noise"]
LOOPED = ["gru", "branch", "cumulative batch norm", "spectral norm", *RANDOM[2:]]


def calls_in_a_pass(network, x):
    network(x)
    calls = []
    module = network._builder.shared(network.spec[0])
    with module.register_forward_pre_hook(lambda *_: calls.append(1)):
        network(x)
    return len(calls)


def buffers(network, member, plane="online"):
    return copy_state(network.read_row(member)["buffers"][plane])


@pytest.mark.parametrize("layer", [*PLAIN, *STATEFUL, *RANDOM, "norm and dropout"])
def test_equal_specs_run_in_one_call_unless_vmap_cannot_batch_them(layer, recwarn):
    network = network_of([SandwichSpec(layer)] * 3, copies=2)
    assert calls_in_a_pass(network, noise(3, 7, 5)) == (6 if layer in LOOPED else 1)
    assert not recwarn.list and torch.backends.mha.get_fastpath_enabled()


@pytest.mark.parametrize("layer", PLAIN + STATEFUL)
def test_outputs_gradients_and_buffers_are_those_of_the_plain_module_in_each_mode(layer):
    network = network_of([SandwichSpec(layer, width) for width in (6, 4, 6)], copies=2)
    assert [block.members for block in network.blocks] == [[0, 2], [1]]
    twins = {(m, c): network.export(m, c) for m in range(3) for c in range(2)}
    for seed in range(3):
        x, upstream = noise(3, 7, 5, seed=seed), noise(3, 2, 7, 3, seed=9)
        network.zero_grad()
        (trained := network(x)).backward(upstream)
        with torch.no_grad():
            acted = network(x)
        for (member, copy), twin in twins.items():
            twin.train().zero_grad()
            (expected := twin(x[member])).backward(upstream[member, copy])
            assert_close(trained[member, copy], expected)
            assert_same_gradients(network, member, twin, copy)
            assert_close(acted[member, copy], twin.eval()(x[member]))
    for (member, copy), twin in twins.items():
        assert_close(network.export(member, copy).state_dict(), twin.state_dict())


@pytest.mark.parametrize("layer", ["layer norm", "tied", "gains", "dropout"])
def test_an_mlp_does_without_vmap(layer, monkeypatch):
    monkeypatch.delattr(torch.func, "vmap")
    assert calls_in_a_pass(network_of([SandwichSpec(layer)] * 3), noise(3, 7, 5)) == 1


def test_a_spec_can_ask_for_the_loop():
    @dataclass(frozen=True)
    class LoopingSpec(SandwichSpec):
        def stacked_pass(self):
            return MemberLoop

    assert calls_in_a_pass(network_of([LoopingSpec("layer norm")] * 3), noise(3, 7, 5)) == 3


def test_only_a_pass_that_trains_the_weights_is_in_training_mode():
    network, x = network_of([SandwichSpec()] * 2, copies=2), noise(2, 7, 5).requires_grad_()
    network.add_target()
    before, subset = network.population.read_row(0), torch.tensor([[0, 1], [0, 1]])
    with torch.no_grad():
        acted = network(x)
    for options in {"frozen": True}, {"target": True}, {"subset": subset}, {"training": False}:
        assert_close(network(x, **options), acted)
    assert_close(network.eval()(x), acted)
    assert_same_state(network.population.read_row(0), before)
    for options in {"target": True}, {"subset": subset}:
        assert not torch.allclose(network(x, training=True, **options), acted, atol=0.01)
    assert_same_state(network.read_row(0)["buffers"], before["network"]["buffers"])
    network.train()(x)
    assert buffers(network, 0)["1.0.num_batches_tracked"].tolist() == [1, 1]


def test_a_policy_that_is_called_acts():
    rig = learner("dqn", [SandwichSpec()] * 2)
    before = rig.population.read_row(0)
    rig.policy(random_batch(rig))
    assert_same_state(rig.population.read_row(0), before)
    assert rig.q.network.training


def test_a_backward_pass_survives_a_later_change_of_the_statistics():
    network, x = network_of([SandwichSpec("batch renorm")] * 2), noise(2, 7, 5).requires_grad_()
    (network(x, frozen=True) + network(x) + network(x)).sum().backward()
    assert x.grad.isfinite().all()


@dataclass(frozen=True)
class MaskSpec(NetworkSpec):
    """Its outputs are the mask."""

    p: float = 0.3

    def build(self, inputs, outputs):
        layer = nn.Linear(inputs, outputs)
        nn.init.zeros_(layer.weight), nn.init.ones_(layer.bias)
        return nn.Sequential(layer, nn.Dropout(self.p, inplace=True))


def test_dropout_has_its_rate_and_a_new_mask_for_each_member_copy_and_pass():
    network, x = Network(Population(2), MaskSpec(), 5, 50, copies=2), torch.zeros(2, 200, 5)
    masks = torch.cat([network(x), network(x)]).detach().flatten(0, 1).flatten(1)
    assert masks.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert (masks == 0).float().mean(1).tolist() == pytest.approx([0.3] * 8, abs=0.02)
    assert_close(masks.corrcoef(), torch.eye(8), atol=0.05, rtol=0)
    assert not Network(Population(2), MaskSpec(1.0), 5, 3)(x).any()


@pytest.mark.parametrize("layer", [*RANDOM, "norm and dropout", "dropout in both modes"])
def test_draws_come_from_the_members_own_stream(layer):
    spec, x, untouched = SandwichSpec(layer), noise(1, 7, 5), global_states()
    among, alone = network_of([spec] * 3), network_of([SandwichSpec(layer, 4), spec])
    alone.write_row(1, among.read_row(2))
    among.population.clone({0: 2})
    outputs = []
    for has_gradient in True, True, False:
        with torch.set_grad_enabled(has_gradient):
            outputs.append(y := among(x.expand(3, -1, -1)))
            assert_close(alone(x.expand(2, -1, -1))[1], y[2])
        assert_close(y[0], y[2])
    assert not torch.allclose(outputs[0], outputs[1])
    assert global_states() == untouched


@pytest.mark.parametrize("how", ["inactive", "resting"])
def test_a_member_that_sits_an_update_out_keeps_its_buffers_and_its_stream(how):
    network = network_of([SandwichSpec()] * 2)
    before = [copy_state(network.read_row(member)) for member in range(2)]
    network.population.active = np.array([False, True]) if how == "inactive" else None
    network.resting = np.array([True, False]) if how == "resting" else None
    network(noise(2, 7, 5))
    assert_same_state(network.read_row(0), before[0])
    assert network.read_row(1)["stream"] != before[1]["stream"]
    assert buffers(network, 1)["1.0.running_mean"].all()


def test_a_nan_stays_in_its_row_and_counts_as_divergence():
    network, x = network_of([SandwichSpec()] * 3), noise(3, 7, 5)
    x[1] = torch.nan
    assert network(x)[[0, 2]].isfinite().all()
    assert network.population.finite().tolist() == [True, False, True]


def test_a_targets_buffers_follow_as_its_weights_do():
    network, x = network_of([SandwichSpec("batch norm")] * 2), noise(2, 7, 5)
    network.add_target()
    network(x)
    online = buffers(network, 1)
    network.population.active = np.array([False, True])
    SoftUpdate(network, tau=0.25).step()
    assert not buffers(network, 0, "target")["1.running_mean"].any()
    target = buffers(network, 1, "target")
    assert_close(target["1.running_mean"], online["1.running_mean"] / 4)
    assert target["1.num_batches_tracked"] == 1
    assert not torch.allclose(network(x, target=True)[1], network(x, frozen=True)[1])
    HardUpdate(network, interval=1).step()
    assert torch.equal(network(x, target=True)[1], network(x, frozen=True)[1])


@pytest.mark.parametrize("algorithm", ["dqn", "noisy", "ppo", "redq"])
def test_buffers_and_streams_go_through_clone_mutate_narrow_save_and_load(algorithm, monkeypatch):
    if algorithm == "noisy":
        algorithm = "dqn"
        monkeypatch.setattr("support.core.QNetwork", partial(QNetwork, noisy=True))
    rig, loaded = (learner(algorithm, [SandwichSpec(width=w) for w in (6, 4, 6)]) for _ in range(2))
    population, network = rig.population, (rig.q if algorithm == "dqn" else rig.policy).network
    update(rig, random_batch(rig))
    population.clone({1: 2})
    assert_same_state(network.read_row(1), network.read_row(2))
    old = buffers(network, 0)
    population[0].set("spec", SandwichSpec(width=8))
    for name, fill in ("1.0.running_mean", 0), ("1.0.running_var", 1):
        assert torch.equal(buffers(network, 0)[name][:, :6], old[name])
        assert old[name].ne(fill).all() and buffers(network, 0)[name][:, 6:].eq(fill).all()
    population[1].set("spec", SandwichSpec("layer norm"))
    update(rig, random_batch(rig, 1))
    population.keep([1, 0])
    loaded.population.load_state_dict(population.state_dict())
    for each in rig, loaded:
        each.population[0].set("spec", SandwichSpec())
        update(each, random_batch(each, 2))
    assert_same_state(loaded.population.state_dict(), population.state_dict())


def test_a_buffer_keeps_the_units_that_the_specs_plan_keeps_and_a_constant_is_built_anew():
    @dataclass(frozen=True)
    class LastUnitsSpec(SandwichSpec):
        def carry(self, new, old, fresh):
            last = (torch.arange(self.width - new.width, self.width),)
            return {n: Carry(w, n, last) if n[:2] == "1." else Carry(w) for n, w in fresh.items()}

    network = network_of([LastUnitsSpec("batch norm", 6), SandwichSpec("tied", 4)])
    network(noise(2, 7, 5))
    old = buffers(network, 0)["1.running_mean"]
    network.spec[0], network.spec[1] = LastUnitsSpec("batch norm", 2), SandwichSpec("tied", 16)
    assert torch.equal(buffers(network, 0)["1.running_mean"], old[:, 4:])
    assert network.export(1)[1].scale == 0.25 and "buffers" not in network.read_row(1)


def test_a_run_stored_before_there_were_modes_goes_on_without_them(caplog):
    network, x = network_of([SandwichSpec()] * 2), noise(2, 7, 5)
    state = copy_state(network.population.state_dict())
    for row in state["rows"].values():
        del row["network"]["buffers"], row["network"]["stream"]
    network.population.load_state_dict(state)
    assert_close(network(x)[1], network.export(1)(x[1]))
    assert_same_state(network.population.state_dict(), state)
    assert caplog.text.count("without dropout") == 1


def test_workers_act_with_the_latest_statistics():
    alone, spread = (tiny_dqn(2, spec=SandwichSpec(), envs=2).collector for _ in range(2))
    with_workers(spread)
    for turn in range(3):
        for each in alone, spread:
            each.policy.start[0] = each.policy.end[0] = 0.0
            each.policy.greedy.network(30 * (-1) ** turn + noise(2, 7, 2))
        assert_same_batch(alone.collect(), spread.collect())


def test_learners_average_their_statistics():
    rig = learner("dqn", [SandwichSpec("batch norm")])
    rig.q.network(noise(1, 7, 3))
    before = buffers(rig.q.network, 0)
    # The other learner's tensors are all ones.
    rig.population.peers = LearnerPeers(SimpleNamespace(size=2, sum=lambda flat: flat + 1))
    rig.optimizer.step()
    after = buffers(rig.q.network, 0)
    assert_close(after["1.running_mean"], (before["1.running_mean"] + 1) / 2)
    assert after["1.num_batches_tracked"] == 1


def test_an_image_network_trains_in_one_call_and_its_export_takes_a_single_image():
    @dataclass(frozen=True)
    class NormedCNNSpec(NetworkSpec):
        def build(self, inputs, outputs):
            features = nn.Conv2d(inputs[0], 2, 3), nn.BatchNorm2d(2), nn.AdaptiveAvgPool2d(2)
            return nn.Sequential(*features, nn.Flatten(), nn.Linear(8, outputs))

    env = make_env("rlkit/Catch-v0", Population(2))
    q = QNetwork(Encoder(env, cnn=NormedCNNSpec(), cnn_features=4))
    batch, (cnn,) = Collector(env, q, frames_per_batch=8).collect(), q.encoder.cnns
    assert calls_in_a_pass(cnn, noise(2, 3, *cnn.inputs)) == 1
    policy, images = q.export(1), batch["observation"][1]
    assert policy.cnns[0][1].num_batches_tracked == 2
    actions = q(batch)["action"][1]
    assert torch.equal(policy(images), actions) and policy(images[0, 0]) == actions[0, 0]


class Shifted(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.register_buffer("shift", torch.randn(inputs), persistent=False)
        self.scale = float(np.random.rand())

    def forward(self, x):
        return super().forward(x + self.shift) * self.scale


@dataclass(frozen=True)
class ShiftedSpec(NetworkSpec):
    def build(self, inputs, outputs):
        return Shifted(inputs, outputs)


def test_a_loaded_policy_has_the_random_constants_that_it_trained_with(tmp_path):
    trainer = tiny_dqn(spec=ShiftedSpec(), batches=1)
    Run(tmp_path / "run").register(trainer)
    trainer.train()
    network = trainer.population.components["q"]
    x = noise(1, 7, network.inputs)
    assert_close(load_policy(tmp_path / "run").module.network(x[0]), network(x)[0])


class CentringPass(StackedPass):
    def forward(self, weights, x):
        x = x @ weights["0.weight"].mT + weights["0.bias"][:, None]
        if self.training:
            weights["1.0.running_mean"] = x.detach().mean(1)
        return self.dropout(x - weights["1.0.running_mean"][:, None], 0.3)[..., :3]


def test_a_pass_of_the_users_own_has_the_mode_the_buffers_and_dropout():
    @dataclass(frozen=True)
    class OwnPassSpec(SandwichSpec):
        def stacked_pass(self):
            return CentringPass

    network, x = network_of([OwnPassSpec()] * 2), noise(2, 400, 5)
    trained, acted = network(x), network(x, frozen=True)
    assert_close(acted.mean(1), torch.zeros(2, 3))
    assert (trained == 0).float().mean().item() == pytest.approx(0.3, abs=0.04)
    assert_close(trained, acted / 0.7 * (trained != 0))


class Late(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.register_buffer("peak", torch.tensor(100.0))

    def forward(self, x):
        if x.max() > self.peak:
            self.peak.copy_(x.max())
        return super().forward(x)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda i, o: nn.LazyLinear(o), "lazy layer"),
        (lambda i, o: nn.Identity(), "no parameters"),
        (lambda i, o: [nn.Linear(i, o)], "must build a torch module"),
        (Late, "members share it"),
    ],
)
def test_what_cannot_be_a_members_network_is_refused(build, message):
    @dataclass(frozen=True)
    class OddSpec(NetworkSpec):
        def build(self, inputs, outputs):
            return build(inputs, outputs)

    with pytest.raises(UsageError, match=message):
        network_of([OddSpec()] * 2)(torch.full((2, 7, 5), 200.0))


def test_the_modules_own_error_is_raised_as_it_is():
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        network_of([SandwichSpec("cumulative batch norm")] * 2)(noise(2, 1, 5))


def test_the_manuals_script_trains():
    names = {"__name__": "builtins"}
    exec(manual.script("networks.md", "A module of your own", "Any torch optimiser"), names)
    population, update = names["population"], Update(names["loss"], names["optimizer"])
    before = weights(population, 0)
    update(Collector(names["env"], names["q"], frames_per_batch=8).collect())
    assert not torch.equal(weights(population, 0), before) and len(names["q"].network.blocks) == 2
