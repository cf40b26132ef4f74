"""The ways of spending a task's budget of frames. Each gives one line of results."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import optuna
from evolution_tasks import is_off_policy
from records import EPISODES, SCORING_SEED

from rlkit.errors import RunError
from rlkit.population import Choice, Integer, Range
from rlkit.recipes import RecipeConfig, build_trainer
from rlkit.settings.networks import spec_fields
from rlkit.trainers import Trainer

MEMBERS = 8
TRIALS, STARTUP_TRIALS, TRIAL_EPISODES = 10, 4, 5

Result = dict[str, Any]


def mean_returns(trainer: Trainer, rows: list[int], episodes: int, seed: int) -> list[float]:
    with closing(trainer.collector.evaluator(envs_per_member=min(episodes, 10))) as evaluator:
        returns = evaluator(episodes, seed=seed, members=sorted({*rows}))
    return [float(f"{returns[row].mean():.5g}") for row in rows]


def one_run(config: RecipeConfig, **changes: Any) -> Result:
    """The winner's score and, in a population, that of the member that kept the defaults."""
    # The run's own comparison with its control would count as training time.
    config, start = replace(config, eval_episodes=1, **changes), time.process_time()
    with closing(build_trainer(config)) as trainer:
        trainer.train()
        seconds, population = time.process_time() - start, trainer.population
        rows = [population.best().index, 0]
        winner, control = mean_returns(trainer, rows, EPISODES, SCORING_SEED)
    result = {"return": winner, "control": control if config.population > 1 else None}
    return result | {"gradient_steps": trainer.gradient_steps, "cpu_seconds": round(seconds, 1)}


def random_play(config: RecipeConfig) -> Result:
    with closing(build_trainer(config)) as trainer:
        collector = trainer.collector
        collector.init_random_frames = math.inf
        while len(episodes := collector.episodes.of(0)) < EPISODES:
            collector.collect()
    return {"return": float(f"{np.mean([each.total for each in episodes]):.5g}")}


def same_updates(config: Any) -> Result:
    return one_run(config, updates_per_frame=MEMBERS * config.updates_per_frame)


def _suggest(trial: optuna.Trial, name: str, search: Any) -> Any:
    if isinstance(search, Choice):
        return trial.suggest_categorical(name, search.options)
    suggest = trial.suggest_int if isinstance(search, Integer) else trial.suggest_float
    return suggest(name, search.low, search.high, log=search.logarithmic)


def search_space(config: RecipeConfig) -> dict[str, Range]:
    """The ranges that evolution searches. Those of unused parts would only distract TPE."""
    with closing(build_trainer(replace(config, population=MEMBERS))) as trainer:
        names = {name.rpartition("/")[2] for name in trainer.population.tuned}
    names |= {name for kind, own in spec_fields(config).items() if kind in names for name in own}
    values = {name: getattr(config, name) for name in config.settings() if name in names}
    return {name: value for name, value in values.items() if isinstance(value, Range)}


def tpe(config: RecipeConfig) -> Result:
    """Ten full-length trials in evolution's space, the first at the defaults.

    A trial is rated on five deterministic episodes, which it gets on top of its frames.
    """
    space = search_space(config)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(n_startup_trials=STARTUP_TRIALS, seed=config.seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.enqueue_trial({name: search.default for name, search in space.items()})
    trainers, start = [], time.process_time()
    with ExitStack() as stack:

        def train(trial: optuna.Trial) -> float:
            values = {name: _suggest(trial, name, search) for name, search in space.items()}
            own = replace(config, seed=1000 * (config.seed + 1) + trial.number, **values)
            trainers.append(stack.enter_context(closing(build_trainer(own))))
            trainers[-1].train()
            return mean_returns(trainers[-1], [0], TRIAL_EPISODES, config.seed)[0]

        study.optimize(train, TRIALS, catch=RunError)  # A trial may diverge.
        seconds = time.process_time() - start
        (score,) = mean_returns(trainers[study.best_trial.number], [0], EPISODES, SCORING_SEED)
    return {"return": score, "cpu_seconds": round(seconds, 1)}


def applies(arm: str, task: str) -> bool:
    if is_off_policy(task):
        return arm != "tpe"
    return arm not in ("random-shared", "same-updates")


ARMS: dict[str, Callable[[Any], Result]] = {
    "random-play": random_play,
    "single": one_run,
    "evolution": partial(one_run, population=MEMBERS),
    "cloning": partial(one_run, population=MEMBERS, mutate=False),
    "random-shared": partial(one_run, population=MEMBERS, evolve=False),
    "same-updates": same_updates,
    "tpe": tpe,
    "long": lambda config: one_run(config, frames=TRIALS * config.frames),
}
