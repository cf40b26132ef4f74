"""Ranges in `env_kwargs`, and attributes that a hook sets."""

import tomllib
from contextlib import closing

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from support.cli import TINY_PPO, rlkit
from support.metrics import LEVER, Lever, Levers, small, use_inline_workers
from support.runs import assert_same_state

from rlkit.collectors import Collector
from rlkit.data import ReplayBuffer
from rlkit.envs import make_env
from rlkit.errors import UsageError
from rlkit.evolution import TrainingReturns
from rlkit.modules import Actor, MLPSpec
from rlkit.population import Choice, Integer, LogUniform, Population, Uniform
from rlkit.recipes import build_trainer, train
from rlkit.runs import Run, load_env, read_manifest
from rlkit.settings.env_ranges import as_range
from rlkit.trainers import Replay, SharedRollouts, Trainer

PAY = {"pay": Uniform(0, 8)}


def pairs(**arguments):
    return SyncVectorEnv([lambda: Lever(**arguments)] * 2)


def latest(trainer, key):
    rows = range(trainer.population.size)
    return [trainer.collector.episodes.of(row)[-1].info[key] for row in rows]


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({}, "env.pay"),
        ({"env": Lever, "envs_per_member": 1}, "env.pay"),
        ({"env": pairs}, "env.pay"),
        ({"recipe": "dqn"}, "env.pay"),
        ({"recipe": "maddpg", "env": Levers}, "pay"),
    ],
)
def test_each_member_trains_in_its_own_env_and_is_evaluated_in_the_common_one(
    settings, key, caplog
):
    with closing(build_trainer(small(population=3, env_kwargs=PAY, **settings))) as trainer:
        assert "differ in pay" in caplog.text
        assert trainer.loop.sharing is None
        assert not getattr(trainer.modules.get("replay"), "shared", False)
        population, collector = trainer.population, trainer.collector
        collector.env.set_attr("level", 2)
        collector.collect()
        assert latest(trainer, key) == population.tuned["env.pay"].values
        population.clone({0: 2})
        population[1].set("env.pay", 7.5)
        collector.env.source.copies.is_idle = True  # So that evaluations borrow training's copies.
        with closing(collector.evaluator()) as evaluator:
            evaluator(2)
        assert (evaluator.info[key] == 1).all()
        assert (evaluator.info[key.replace("pay", "level")] == 0).all()
        population.keep([0, 1])
        collector.collect()
        assert latest(trainer, key) == [population[0].values["env.pay"], 7.5]
        assert latest(trainer, key.replace("pay", "level")) == [2, 2]


def with_curriculum(directory, stop_at=None, **settings):
    """The level moves what the env observes, and changes in the middle of episodes."""
    sizes = {"population": 3, "final_population": 3, "frames": 720, "selection_margin": 0.0}
    sizes |= {"control": False}
    sizes |= {"fitness_episodes": 2}
    config = small(env_kwargs=PAY | {"length": 5}, maximize="pulls", **sizes | settings)
    with closing(build_trainer(config)) as trainer:
        env = trainer.collector.env

        def harder():
            env.set_attr("level", env.attributes.get("level", 0) + 1)
            if stop_at and len(trainer.modules["evolution"].history) == stop_at:
                trainer.request_stop()

        trainer.register_op("post_batch", harder)
        Run(directory, resume=True).register(trainer)
        trainer.train()
        return trainer, trainer.state_dict()


def test_a_run_with_a_curriculum_and_mutated_envs_resumes_exactly(tmp_path, caplog):
    whole, expected = with_curriculum(tmp_path / "whole")
    with_curriculum(tmp_path / "broken", stop_at=1)
    assert_same_state(with_curriculum(tmp_path / "broken")[1], expected)
    assert "restart" not in caplog.text
    assert max(latest(whole, "env.level")) == whole.collector.env.attributes["level"] - 1 > 9
    first = whole.modules["evolution"].history[0]["members"]
    assert any(each["parent"] is not None for each in first)


@pytest.mark.parametrize("split", ["members", "envs"])
def test_arguments_and_attributes_reach_workers_and_survive_a_resume(split, tmp_path, monkeypatch):
    use_inline_workers(monkeypatch)
    paused, _ = with_curriculum(tmp_path, stop_at=2, workers=2, split=split)
    level = paused.collector.env.attributes["level"]
    assert latest(paused, "env.level") == [level - 1] * 3
    # A clone has its parent's episodes, and so the value that the parent had.
    members = paused.modules["evolution"].history[-1]["members"]
    played = [members[m["id"] if m["parent"] is None else m["parent"]] for m in members]
    assert latest(paused, "env.pay") == [each["values"]["env.pay"] for each in played]
    assert min(latest(with_curriculum(tmp_path)[0], "env.level")) > level


def test_the_command_line_searches_stores_and_replays_a_range(tmp_path):
    run, line = tmp_path / "run", f"train ppo --env {LEVER} {TINY_PPO} --frames 600 --population 3"
    result = rlkit(
        line, "--env-kwargs", '{pay = "0..8", length = 3}', "--json", "--out", run
    ).json()
    assert (result["info"]["env.pay"], result["info"]["time"]) == (1, 3)
    assert rlkit("resume --json --quiet", run).json() == result
    assert rlkit("eval --json", run).json()["info"]["env.pay"] == 1
    stored = {
        name: tomllib.loads((run / f"{name}.toml").read_text()) for name in ("config", "winner")
    }
    assert stored["config"]["env_kwargs"] == {"pay": {"uniform": [0, 8], "default": 1}, "length": 3}
    assert stored["winner"]["env_kwargs"]["pay"] == result["hyperparameters"]["env.pay"]
    again = rlkit(
        "train --json --quiet --config", run / "schedule.toml", "--out", tmp_path / "again"
    )
    assert again.json()["info"]["env.pay"] == 1
    assert "env.pay" in rlkit("report", run).out + (run / "report.html").read_text()


@pytest.mark.parametrize("evolve", [True, False])
def test_no_member_leads_because_its_own_env_pays_more(evolve):
    """In the common env, no episode pays more than 4."""
    rich = {"pay": Choice(1, 100, default=1)}
    sizes = {"population": 6, "final_population": 6, "frames": 720, "playoff_share": 0.2}
    sizes |= {"fitness_episodes": 2}
    with closing(build_trainer(small(env_kwargs=rich, evolve=evolve, **sizes))) as trainer:
        population, seen = trainer.population, []
        trainer.register_op("post_batch", lambda: seen.append(population.scores.max()))
        trainer.train()
    assert seen[0] > 4 and (seen[-1] <= 4) == evolve
    assert (population.scores <= 4).all()


def test_hand_wired_evolution_warns_of_returns_that_do_not_compare(caplog):
    with closing(build_trainer(small(population=2, env_kwargs=PAY))) as trainer:
        TrainingReturns()(trainer, 0)
    assert "may not compare" in caplog.text


def test_a_schedule_changes_an_argument():
    schedule = ({"frame": 24, "env_kwargs": {"pay": 3}},)
    with closing(
        build_trainer(small(frames=48, env_kwargs={"pay": 2}, schedule=schedule))
    ) as trainer:
        trainer.train()
    assert [each.info["env.pay"] for each in trainer.collector.episodes.of(0)] == [2] * 6 + [3] * 6
    with pytest.raises(UsageError, match="must give pay its first value"):
        build_trainer(small(schedule=schedule))


def test_an_env_given_as_code_is_loaded_at_the_default(tmp_path):
    config = small(env=Lever, frames=48, population=2, env_kwargs={"pay": Choice(2, 3, default=3)})
    train(config, tmp_path, progress=False).close()
    assert load_env(tmp_path, Lever).unwrapped.pay == 3


def test_one_agent_takes_the_default(tmp_path, caplog):
    train(small(frames=24, env_kwargs=PAY), tmp_path, progress=False).close()
    assert read_manifest(tmp_path)["config"]["env_kwargs"] == {"pay": 1}
    assert "pay = 1.0" in caplog.text


@pytest.mark.parametrize(
    ("value", "usual", "expected"),
    [
        ("uniform(0, 2)", 1, Uniform(0, 2, default=1)),
        ("log:1e-2..1", 5.0, LogUniform(0.01, 1)),
        ("log(0.1, 4, default=2)", 1.0, LogUniform(0.1, 4, default=2)),
        ("2..6", 4, Integer(2, 6, default=4)),
        ({"low": 0, "high": 1}, 0.5, Uniform(0, 1, default=0.5)),
        ({"int": [1, 3]}, None, Integer(1, 3)),
        ("choice(2, 2.5, easy, true)", "easy", Choice(2, 2.5, "easy", True, default="easy")),
        (Uniform(0, 2), 1.0, Uniform(0, 2, default=1)),
        # Values that envs took before there were ranges.
        ({"low": 0, "high": 1}, None, {"low": 0, "high": 1}),
        ({"uniform": [0, 1]}, {}, {"uniform": [0, 1]}),
        ("uniform(0, 1)", "normal(0, 1)", "uniform(0, 1)"),
        *((same, None, same) for same in ("log:out.txt", "a,b", "../data", "9:30", [1, 2, 3])),
    ],
)
def test_what_counts_as_a_range(value, usual, expected):
    assert as_range("x", value, usual) == expected


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"env_kwargs": {"size": Integer(2, 3)}}, "size = 3 changes the env's spaces"),
        ({"env_kwargs": {"wage": Uniform(0, 1)}}, "With wage = 0.0 .*unexpected keyword"),
        ({"env_kwargs": {"pay": "uniform(2, 1)"}}, "In env_kwargs, pay .*Impossible range"),
        ({"env_kwargs": PAY, "env": Lever()}, "already built"),
        ({"env_kwargs": {"pay": Uniform(2, 3)}, "population": 1}, "only a population"),
        ({"eval_env_kwargs": PAY, "eval_every": 9}, "evaluated alike"),
        ({"env_kwargs": PAY, "env": pairs, "envs_per_member": 1}, "a multiple of 2"),
    ],
)
def test_a_range_that_cannot_serve_is_refused(settings, words):
    with pytest.raises(UsageError, match=words):
        build_trainer(small(**{"population": 2} | settings)).collector.collect()


def test_hand_wired_members_cannot_share_steps_of_different_envs():
    population = Population(2)
    env = make_env(LEVER, population, env_kwargs={"pay": population.tune("pay", 1.0)})
    actor = Actor(env, MLPSpec(1, 4))
    trainer = Trainer(collector=Collector(env, actor, frames_per_batch=4), total_frames=8)
    sharing = SharedRollouts(actor)
    sharing(trainer.collector.collect())
    population[1].set("pay", 2.0)
    with pytest.raises(UsageError, match="differ in pay, so they cannot share rollouts"):
        sharing(trainer.collector.collect())
    with pytest.raises(UsageError, match="shared=False"):
        Replay(ReplayBuffer(8), batch_size=2).register(trainer)


def test_an_attribute_must_exist_and_be_storable():
    with closing(build_trainer(small())) as trainer:
        with pytest.raises(UsageError, match="saved with the run"):
            trainer.collector.env.set_attr("level", np.zeros(2))
        trainer.collector.env.set_attr("levle", 1)
        with pytest.raises(UsageError, match="Lever has no attribute 'levle'"):
            trainer.train()
