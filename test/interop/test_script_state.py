"""What a clone, a mutation and a resume move from one copy of a script to the next."""

from collections import deque
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch
from support.scripts import BATCH, Signs, dqn, dqn_parts, learn, outputs, train_on, trained
from torch import nn
from torch.testing import assert_close
from torchrl.collectors import Collector
from torchrl.data import (
    LazyMemmapStorage,
    LazyTensorStorage,
    ListStorage,
    PrioritizedSampler,
    ReplayBuffer,
    TensorDictReplayBuffer,
)
from torchrl.data.replay_buffers.samplers import prioritized
from torchrl.envs import CatFrames, RewardScaling, SerialEnv, StepCounter, UnaryTransform, VecNormV2
from torchrl.modules import BatchRenorm1d, QValueActor

from rlkit.errors import UsageError
from rlkit.evolution import Evolution, Truncation, WeightNoise
from rlkit.interop import ScriptTrainer
from rlkit.interop.scripts.nests import tensors_in
from rlkit.modules import Carry, MLPSpec, NetworkSpec
from rlkit.population import Integer, LogUniform, Population
from rlkit.runs import Run, load_checkpoint, write_report


def learned(trainer, row):
    state = trainer.population.read_row(row)["scripts"]
    moments = [own for _, own in state["moments"]]
    return state["tensors"], moments, state["replay"]["buffer"]["data"].to_dict()


def test_a_clone_has_its_parents_state_shares_none_of_it_and_plays_its_own_episodes():
    trainer = trained(batches=7, lr=LogUniform(1e-3, 1e-1), q=MLPSpec(1, Integer(4, 16)))
    child, parent = population = trainer.population
    before = learned(trainer, 1)
    population.clone({0: 1})
    assert child.values == parent.values
    assert_close(learned(trainer, 0), before, rtol=0, atol=0)
    assert trainer.get("targets", child).counter == 2
    assert trainer.get("collector", child).state_dict()["frames"] == 7 * BATCH

    sample = trainer.get("buffer", parent).sample()
    for member in child, parent:
        assert_close(learned(trainer, 1), before, rtol=0, atol=0)
        optimizer = trainer.get("optimizer", member)
        optimizer.zero_grad()
        trainer.get("loss", member)(sample.clone())["loss"].backward()
        optimizer.step()
    assert_close(learned(trainer, 0), learned(trainer, 1), rtol=0, atol=0)

    train_on(trainer)
    latest = [trainer.get("buffer", member)[-BATCH:]["seen", "x"] for member in population]
    assert not torch.isin(*latest).any()


def test_a_mutation_changes_the_setting_and_keeps_the_rest():
    trainer = trained(batches=6, lr=0.01, gamma=0.5, batch_size=8, q=MLPSpec(1, 8))
    member, before = trainer.population[0], learned(trainer, 0)
    with trainer.population.editing():
        for name, value in {"lr": 0.03, "gamma": 0.9, "batch_size": 5}.items():
            member.set(name, value)
    after = learned(trainer, 0)
    changed = [name for name, value in after[0].items() if not torch.equal(value, before[0][name])]
    assert [name.rpartition(".")[2] for name in changed] == ["gamma"]
    assert_close(after[1:], before[1:], rtol=0, atol=0)
    assert trainer.get("optimizer", member).param_groups[0]["lr"] == 0.03
    assert float(trainer.get("loss", member).value_estimator.gamma) == pytest.approx(0.9)
    assert len(trainer.get("buffer", member).sample()) == 5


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


def test_a_scheduled_rate_keeps_its_factor_under_a_new_rate():
    def script(lr):
        parts = dqn_parts(lr)
        scheduler = torch.optim.lr_scheduler.LinearLR(parts.optimizer, 1, 0, total_iters=10)
        yield vars(parts) | {"scheduler": scheduler}
        for batch in parts.collector:
            learn(parts, batch)
            scheduler.step()
            yield batch

    trainer = trained(script, size=1, batches=4, lr=0.01)
    trainer.population[0].set("lr", 0.1)
    assert trainer.get("optimizer").param_groups[0]["lr"] == pytest.approx(0.06)
    train_on(trainer, 2)
    assert trainer.get("optimizer").param_groups[0]["lr"] == pytest.approx(0.04)


@pytest.mark.parametrize(("first", "second"), [(0.0, 0.0), (0.1, 0.5)])
def test_a_rate_that_has_warmed_up_follows_its_base_rate_alone(first, second):
    def script(lr, start):
        parts, schedulers = dqn_parts(lr), torch.optim.lr_scheduler
        warm_up = schedulers.LambdaLR(parts.optimizer, lambda step: start)
        decay = schedulers.ExponentialLR(parts.optimizer, 0.5)
        scheduler = schedulers.SequentialLR(parts.optimizer, [warm_up, decay], [1])
        yield vars(parts) | {"schedulers": [scheduler, warm_up, decay]}
        for batch in parts.collector:
            learn(parts, batch)
            scheduler.step()
            yield batch

    trainer = trained(script, size=1, batches=2, lr=0.01, start=first)
    trainer.population[0].set("start", second)
    trainer.population[0].set("lr", 0.08)
    train_on(trainer)
    assert trainer.get("optimizer").param_groups[0]["lr"] == pytest.approx(0.02)


def normalized_envs(outer=True):
    inner = SerialEnv(2, lambda: Signs().append_transform(VecNormV2([("seen", "x")], decay=1)))
    return inner.append_transform(StepCounter()) if outer else inner


def steps_seen(env):
    return [int(each) for path, each in tensors_in(env.state_dict(), "") if "count" in path]


@pytest.mark.parametrize("has_collector", [True, False])
def test_statistics_inside_a_batch_of_envs_are_carried_under_an_outer_transform(has_collector):
    def by_hand():
        env = normalized_envs()
        yield {"policy": dqn_parts().policy, "env": env}
        while True:
            yield env.rollout(4)

    trainer = trained(partial(dqn, env=normalized_envs) if has_collector else by_hand, batches=2)
    trainer.population.clone({0: 1})
    child, parent = (steps_seen(trainer.get("env", each).base_env) for each in trainer.population)
    assert min(parent) > 8
    assert child == [count + has_collector for count in parent]  # A reset more.


@pytest.mark.parametrize("outer", [True, False])
def test_those_statistics_outlast_the_collectors_last_batch(outer):
    script = partial(dqn, env=partial(normalized_envs, outer), total_frames=4 * BATCH)
    trainer = trained(script, batches=4)
    trainer.population.clone({0: 1})
    env = trainer.get("env", trainer.population[0])
    assert min(steps_seen(env.base_env if outer else env)) > 15


class Leaves:
    """Stands in for TorchRL's compiled trees, which do not load with every release of torch."""

    def __init__(self, size):
        self.values = torch.zeros(size)

    def __getitem__(self, index):
        return self.values[index]

    def __setitem__(self, index, values):
        self.values[index] = torch.as_tensor(values, dtype=torch.float32)


def test_priorities_and_an_annealed_beta_go_through_a_checkpoint_and_a_mutation(
    tmp_path, monkeypatch
):
    for name in (
        "SumSegmentTreeFp32",
        "SumSegmentTreeFp64",
        "MinSegmentTreeFp32",
        "MinSegmentTreeFp64",
    ):
        monkeypatch.setattr(prioritized, name, Leaves)

    def script(alpha):
        parts, sampler = dqn_parts(), PrioritizedSampler(20, alpha, 0.25)
        parts.buffer = ReplayBuffer(storage=LazyTensorStorage(20), sampler=sampler)
        yield vars(parts)
        for batch in parts.collector:
            index = parts.buffer.extend(batch)
            parts.buffer.update_priority(index, index + 1.0)
            sampler.beta += 0.25
            yield batch

    first, second = (
        ScriptTrainer(Population(1), script, {"alpha": 1.0}, total_frames=2 * BATCH) for _ in "ab"
    )
    Run(tmp_path / "run").register(first)
    first.train()
    load_checkpoint(tmp_path / "run", second)
    second.population[0].set("alpha", 0.5)
    sampler = second.get("buffer").sampler
    assert (sampler.alpha, sampler.beta) == (0.5, 0.75)
    assert_close(sampler.state_dict()["_sum_tree"][:16], torch.arange(1.0, 17).sqrt())


def test_a_folder_that_all_members_buffers_would_write_to_is_refused(tmp_path):
    def script():
        storage = LazyMemmapStorage(20, scratch_dir=tmp_path, existsok=True)
        yield vars(dqn_parts()) | {"buffer": ReplayBuffer(storage=storage)}

    with pytest.raises(UsageError, match="write over each other's steps"):
        trained(script)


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


def test_an_envs_statistics_are_carried_and_its_tuned_transform_is_not():
    def env(scale):
        normalized = Signs().append_transform(VecNormV2([("seen", "x")], decay=1.0))
        return normalized.append_transform(RewardScaling(0, scale))

    trainer = trained(lambda scale: dqn(env=partial(env, scale)), size=1, batches=20, scale=1.0)
    before = trainer.get("env").transform[0].loc["seen", "x"].clone()
    trainer.population[0].set("scale", 3.0)
    statistics, scaling = trainer.get("env").transform
    assert scaling.scale == 3
    assert_close(statistics.loc["seen", "x"], before, atol=0.03, rtol=0)  # One reset later.


def test_plain_containers_tensors_and_generators_are_filled_in_place():
    def script(rate):
        parts, counts, recent = dqn_parts(), {"batches": 0, "rate": rate}, deque(maxlen=2)
        temperature, rng = nn.Parameter(torch.zeros(())), np.random.default_rng(0)
        optimizers = [parts.optimizer, torch.optim.SGD([temperature], rate)]
        own = {"counts": counts, "recent": recent, "temperature": temperature, "rng": rng}
        yield vars(parts) | own | {"optimizer": optimizers}
        for batch in parts.collector:
            learn(parts, batch)
            temperature.grad = -torch.ones(())
            optimizers[1].step()
            counts["batches"] += 1
            recent.append(rng.random())
            yield batch

    trainer = trained(script, size=1, rate=1.0)
    trainer.population[0].set("rate", 10.0)
    train_on(trainer)
    assert trainer.get("counts") == {"batches": 4, "rate": 10.0}
    assert trainer.get("temperature") == 13
    assert list(trainer.get("recent")) == np.random.default_rng(0).random(4)[2:].tolist()


@pytest.mark.parametrize("seeds_itself", [True, False])
def test_a_random_buffer_is_kept_where_a_computed_one_follows_its_setting(seeds_itself):
    def script(q, top):
        if seeds_itself:
            torch.manual_seed(0)
        parts = dqn_parts(q=q)
        yield vars(parts) | {
            "projection": torch.randn(3),
            "support": torch.linspace(0, top, 3),
            "top": nn.Parameter(torch.tensor(top), False),
        }
        yield from parts.collector

    trainer = trained(script, size=1, batches=1, q=MLPSpec(1, 4), top=2.0)
    member, before = trainer.population[0], trainer.get("projection")
    with trainer.population.editing():
        member.set("q", MLPSpec(1, 6))
        member.set("top", 4.0)
    assert torch.equal(trainer.get("projection"), before)
    assert trainer.get("support").tolist() == [0, 2, 4] and trainer.get("top") == 4


BUFFERS = {
    "tensors": lambda size: TensorDictReplayBuffer(storage=LazyTensorStorage(size)),
    "list": lambda size: ReplayBuffer(storage=ListStorage(size)),
    "by env": lambda size: ReplayBuffer(storage=LazyTensorStorage(size, ndim=2)),
}


@pytest.mark.parametrize("kind", BUFFERS)
def test_a_full_buffer_goes_on_at_its_cursor_and_a_smaller_one_keeps_the_latest(kind):
    def script(size, lr):
        parts, buffer, count = dqn_parts(), BUFFERS[kind](size), {"steps": 0}
        yield vars(parts) | {"buffer": buffer, "count": count}
        for batch in parts.collector:
            steps = batch.clone().set("order", count["steps"] + torch.arange(BATCH))
            buffer.extend(steps.reshape(BATCH // 2, 2).permute(1, 0) if kind == "by env" else steps)
            count["steps"] += BATCH
            yield batch

    def held():
        steps = trainer.get("buffer").storage.get(slice(None))
        return sorted(order for each in steps for order in each["order"].flatten().tolist())

    trainer = ScriptTrainer(Population(), script, {"size": 20, "lr": 1.0}, total_frames=3 * BATCH)
    trainer.train()
    trainer.population[0].set("lr", 2.0)
    train_on(trainer)
    assert held() == list(range(12, 32))
    trainer.population[0].set("size", 10)
    assert held() == list(range(22, 32))
    train_on(trainer)
    assert held() == list(range(30, 40))


def test_weight_noise_moves_a_network_and_its_target_alike():
    trainer = trained(batches=5)  # The target has just been copied.
    before = outputs(trainer.population[0].policy())
    WeightNoise(0.5)(trainer.population[0], np.random.default_rng(0))
    loss = trainer.get("loss", trainer.population[0])
    assert not torch.equal(outputs(trainer.population[0].policy()), before)
    assert (loss.value_network_params.data == loss.target_value_network_params.data).all()


def test_a_value_that_the_script_refuses_leaves_the_member_as_it_was():
    trainer = trained(size=1, lr=0.01)
    before = learned(trainer, 0)
    with pytest.raises(ValueError, match="learning rate"):
        trainer.population[0].set("lr", -1.0)
    assert_close(learned(trainer, 0), before, rtol=0, atol=0)
    assert trainer.get("optimizer").param_groups[0]["lr"] == trainer.population[0].values["lr"]


def evolving(directory=None, script=dqn, stop_at=None):
    values = {"lr": LogUniform(1e-3, 1e-1), "q": MLPSpec(1, Integer(4, 16))}
    trainer = ScriptTrainer(Population(3), script, values, total_frames=24 * BATCH)
    selection = Truncation(0.5, margin=0)
    Evolution(trainer.population, selection=selection, generations=4).register(trainer)
    if directory is not None:
        Run(directory, resume=True).register(trainer)
    if stop_at is not None:
        trainer.register_op("post_steps", trainer.request_stop, every=stop_at)
    return trainer


def test_a_run_resumes_with_all_that_was_named_and_has_a_report(tmp_path):
    first = evolving(tmp_path, stop_at=5)
    first.train()
    history = first.modules["evolution"].history
    assert first.population.size == 2 and any(m["mutations"] for m in history[0]["members"])

    loaded = evolving()
    load_checkpoint(tmp_path, loaded)
    for row in range(2):
        assert_close(learned(loaded, row), learned(first, row), rtol=0, atol=0)
        assert loaded.population[row].values == first.population[row].values
        assert loaded.collector.episodes.of(row) == first.collector.episodes.of(row)

    resumed = evolving(tmp_path)
    for trainer in loaded, resumed:
        trainer.train()
    assert resumed.modules["evolution"].history[: len(history)] == history
    assert resumed.collected_frames == 24 * BATCH
    assert_close(learned(loaded, 0), learned(resumed, 0), rtol=0, atol=0)
    write_report(tmp_path)
    assert "lr" in (tmp_path / "report.html").read_text()

    with pytest.raises(UsageError, match="differs from what"):
        load_checkpoint(tmp_path, evolving(script=lambda lr, q: dqn(lr=lr, q=MLPSpec(3, 5))))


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
