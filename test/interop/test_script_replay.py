"""How a script's replay buffers move to its next copy."""

import pytest
import torch
from support.scripts import BATCH, dqn_parts, train_on, trained
from torch.testing import assert_close
from torchrl.data import (
    LazyMemmapStorage,
    LazyTensorStorage,
    ListStorage,
    PrioritizedSampler,
    ReplayBuffer,
    TensorDictReplayBuffer,
)
from torchrl.data.replay_buffers.samplers import prioritized

from rlkit.errors import UsageError
from rlkit.interop import ScriptTrainer
from rlkit.population import Population
from rlkit.runs import Run, load_checkpoint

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
