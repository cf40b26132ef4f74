"""The marks of offline learners, on sets that briefly trained policies record."""

from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

from mark import ROOT, Mark
from scoring import score_best

from rlkit.launch import running
from rlkit.offline import collect
from rlkit.recipes import PPOConfig, RecipeConfig, SACConfig
from rlkit.trainers import Trainer

CARTPOLE, PENDULUM = "benchmarks/data/cartpole-mixed-v0", "benchmarks/data/pendulum-mixed-v0"
SEED = 1000


def record(teacher: RecipeConfig, folder: str, **options: Any) -> None:
    if not (ROOT / folder).exists():
        with TemporaryDirectory() as run:
            running.train(teacher, run, progress=False).close()
            collect(run, ROOT / folder, seed=SEED, **options)


def with_data_mean(trainer: Trainer) -> dict[str, float]:
    feed: Any = trainer.collector
    return {"result": score_best(trainer), "data_mean_return": feed.figures["data_mean_return"]}


def gain_over_data(trainer: Trainer) -> dict[str, float]:
    figures = with_data_mean(trainer)
    gain = figures["result"] - figures["data_mean_return"]
    return figures | {"result": gain, "mean_return": figures["result"]}


def share_of_experts_return(trainer: Trainer) -> dict[str, float]:
    figures = with_data_mean(trainer)
    share = figures["result"] / figures["data_mean_return"]
    return figures | {"result": share, "mean_return": figures["result"]}


def cloning(name: str, env: str, frames: int) -> Mark:
    folder = f"benchmarks/data/{name}-expert-v0"
    prepare = partial(record, PPOConfig(env=env, frames=frames, seed=SEED), folder, episodes=100)
    return Mark("bc", {"data": folder}, 0.95, measure=share_of_experts_return, prepare=prepare)


MARKS = {
    "cql-cartpole": Mark(
        "cql",
        {"data": CARTPOLE},
        at_least=450,
        measure=with_data_mean,
        prepare=partial(
            record,
            PPOConfig(env="CartPole-v1", frames=60_000, seed=SEED, logger="none"),
            CARTPOLE,
            episodes=120,
            epsilon=[0.2, 0.5, 0.7, 1.0],
        ),
    ),
    "cql-pendulum-gain": Mark(
        "cql",
        {"data": PENDULUM, "frames": 640_000},
        at_least=0,
        measure=gain_over_data,
        prepare=partial(
            record,
            SACConfig(
                env="Pendulum-v1",
                frames=7000,
                width=64,
                batch_size=128,
                lr=3e-3,
                gamma=0.98,
                tau=0.02,
                seed=SEED,
                logger="none",
            ),
            PENDULUM,
            episodes=90,
            noise=0.2,
            epsilon=[0.0, 0.5, 1.0],
        ),
    ),
}
MARKS |= {name.replace("cql", "iql"): mark._replace(base="iql") for name, mark in MARKS.items()}
MARKS |= {
    "bc-cartpole-share": cloning("cartpole", "CartPole-v1", 100_000),
    "bc-halfcheetah-share": cloning("halfcheetah", "HalfCheetah-v5", 400_000),
}
