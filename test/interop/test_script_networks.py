"""How a script's networks follow a mutation."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from support.scripts import BATCH, Signs, dqn_parts, outputs, train_on, trained
from torch import nn
from torch.testing import assert_close
from torchrl.collectors import Collector
from torchrl.envs import CatFrames, UnaryTransform
from torchrl.modules import BatchRenorm1d, QValueActor

from rlkit.evolution import WeightNoise
from rlkit.interop import ScriptTrainer
from rlkit.modules import Carry, MLPSpec, NetworkSpec
from rlkit.population import Population


def test_a_grown_network_and_its_target_keep_their_functions():
    trainer = trained(batches=7, q=MLPSpec(1, 8))
    member, sample = trainer.population[0], trainer.get("buffer").sample()

    def seen():
        loss = trainer.get("loss", member)(sample.clone())["loss"]
        return outputs(member.policy()), loss.detach()

    before = seen()
    member.set("q", MLPSpec(2, 12))
    assert_close(seen(), before)
    assert member.parameter_count == 3 * 12 + 13 * 12 + 13 * 2
    train_on(trainer)
    assert not torch.equal(seen()[0], before[0])


@dataclass(frozen=True)
class RenormedTailSpec(NetworkSpec):
    width: int = 6

    def build(self, inputs, outputs):
        norm = BatchRenorm1d(self.width)
        return nn.Sequential(nn.Linear(inputs, self.width), norm, nn.Linear(self.width, outputs))

    def carry(self, new, old, fresh):
        last = (torch.arange(self.width - new.width, self.width),)
        return {n: Carry(w, n, last) if n[0] == "1" else Carry(w) for n, w in fresh.items()}


@pytest.mark.filterwarnings("ignore:The name .*normed", "ignore:No target network updater")
@pytest.mark.parametrize("copies", [None, 2])
def test_running_statistics_keep_the_units_that_the_specs_plan_keeps(copies):
    def script(q):
        parts = dqn_parts()
        parts.loss.convert_to_functional(q.build(2, 1), "normed", copies, create_target_params=True)
        yield vars(parts)

    def means():
        loss = trainer.get("loss")
        both = loss.normed_params, loss.target_normed_params
        return [each["1", "running_mean"] for each in both]

    trainer = ScriptTrainer(Population(1), script, {"q": RenormedTailSpec()}, total_frames=1)
    before = [each.data.normal_().clone() for each in means()]
    trainer.population[0].set("q", RenormedTailSpec(2))
    assert_close(means(), [each[..., 4:] for each in before])


def test_weight_noise_moves_a_network_and_its_target_alike():
    trainer = trained(batches=5)  # The target has just been copied.
    before = outputs(trainer.population[0].policy())
    WeightNoise(0.5)(trainer.population[0], np.random.default_rng(0))
    loss = trainer.get("loss", trainer.population[0])
    assert not torch.equal(outputs(trainer.population[0].policy()), before)
    assert (loss.value_network_params.data == loss.target_value_network_params.data).all()


def test_a_policy_on_stacked_pixels_with_batch_norm_is_widened():
    def draw(x):
        return x[..., None, None, :].expand(*x.shape[:-1], 1, 2, 2).clone()

    def script(channels):
        env = Signs(2).append_transform(UnaryTransform([("seen", "x")], ["pixels"], fn=draw))
        env.append_transform(CatFrames(2, -3, in_keys=["pixels"]))
        cnn = nn.Conv2d(2, channels, 2), nn.BatchNorm2d(channels), nn.Flatten()
        layers = nn.Sequential(*cnn, nn.Linear(channels, 2)).eval()
        policy = QValueActor(layers, in_keys=["pixels"], action_space="categorical")
        collector = Collector(env, policy, frames_per_batch=BATCH)
        yield {"collector": collector}
        for batch in collector:
            layers.train()(batch["pixels"].flatten(0, 1))
            layers.eval()
            yield batch

    def means():
        return trainer.get("policy").module[0].module[1].running_mean.clone()

    trainer = trained(script, size=1, channels=3)
    before = means()
    trainer.population[0].set("channels", 5)
    assert before.all() and means().tolist() == [*before.tolist(), 0, 0]
    train_on(trainer)
    assert means().all() and len(trainer.collector.episodes.of(0)) == 8
