"""What a clone, a mutation and a resume make of a script's settings, rates and other state."""

from collections import deque

import numpy as np
import pytest
import torch
from support.scripts import BATCH, dqn, dqn_parts, learn, train_on, trained
from torch import nn
from torch.testing import assert_close

from rlkit.errors import UsageError
from rlkit.evolution import Evolution, Truncation
from rlkit.interop import ScriptTrainer
from rlkit.modules import MLPSpec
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
