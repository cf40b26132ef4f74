"""A new run's ranges in `env_kwargs`: reading them, and what they mean for the other settings."""

import logging
from contextlib import suppress
from typing import Any

import numpy as np

from rlkit.envs.sources import EnvSource
from rlkit.envs.variation import has_ranges, variation_of
from rlkit.errors import UsageError
from rlkit.multiagent.sources import GameSource
from rlkit.population import Range
from rlkit.reopening import is_reopening
from rlkit.settings.agent import AgentSettings
from rlkit.settings.base import Config, altered
from rlkit.settings.env_ranges import as_range, may_be_range
from rlkit.trainers import Trainer

log = logging.getLogger(__name__)

SHARING = {"shared_rollouts": "rollouts", "shared_replay": "replay buffer"}
FITNESS_EPISODES = 10
# What a reward teaches shows only once a member has learned it, so members are dropped late.
NARROW_BY = 0.8


def with_env_ranges(config: Config) -> Config:
    """`config` with the ranges that its `env_kwargs` spell. A stored run's are settled already."""
    if is_reopening():
        return config
    for name, value in getattr(config, "eval_env_kwargs", {}).items():
        if isinstance(value, Range):
            raise UsageError(f"All members are evaluated alike: give eval_env_kwargs one {name}.")
    given = getattr(config, "env_kwargs", {})
    if not any(map(may_be_range, given.values())):
        return config
    usual = default_arguments(getattr(config, "env", None))
    arguments = {name: as_range(name, value, usual.get(name)) for name, value in given.items()}
    if not has_ranges(arguments):
        return config
    ranges = {name: value for name, value in arguments.items() if isinstance(value, Range)}
    if not isinstance(config, AgentSettings):
        raise UsageError(
            f"{config.name} does not train by playing episodes, so it cannot search the env's "
            f"{', '.join(ranges)}. Give each one value."
        )
    if config.grid:
        return altered(config, env_kwargs=arguments)
    if config.population == 1:
        return altered(config, env_kwargs=arguments | _defaults(ranges))
    shared = [name for name in SHARING if getattr(config, name, False)]
    for name in shared:
        log.warning(
            f"The members' envs differ in {', '.join(ranges)}, so each learns only from its own "
            f"{SHARING[name]}. They are compared on episodes of one common env."
        )
    # Training episodes would favour a member that has made its own task easier.
    episodes = config.fitness_episodes or FITNESS_EPISODES
    changes: dict[str, Any] = dict.fromkeys(shared, False)
    if config.narrow_by == type(config).narrow_by:
        changes["narrow_by"] = NARROW_BY
    return altered(config, env_kwargs=arguments, fitness_episodes=episodes, **changes)


def add_common_scores(trainer: Trainer) -> None:
    """Where members' envs differ, have `population.best()` go by their latest common rating."""
    evolution, population = trainer.modules.get("evolution"), trainer.population
    if evolution is None or not variation_of(trainer.collector).differing():
        return

    def show(*batch: Any) -> None:
        for record in reversed(evolution.history):
            members = {each["id"]: each for each in record["members"]}
            if record["kind"] == "generation" and any(m["samples"] for m in members.values()):
                # A clone stands where its parent did.
                own = [members[id_] for id_ in population.ids]
                rated = [m if m["parent"] is None else members[m["parent"]] for m in own]
                population.scores = np.array([each["fitness"] for each in rated], float)
                return

    # Collecting sets the scores to the training episodes', and a generation gives new ratings.
    for stage in "pre_steps_log", "post_steps":
        trainer.register_op(stage, show)


def default_arguments(env: Any) -> dict[str, Any]:
    """Empty if the env cannot be found. Opening it will say why."""
    for source in EnvSource, GameSource:
        with suppress(Exception):
            return source(env).default_arguments()
    return {}


def _defaults(ranges: dict[str, Range[Any]]) -> dict[str, Any]:
    for name, search in ranges.items():
        if search.default is None:
            raise UsageError(
                f"In env_kwargs, {name} is {search}, which only a population can search. Set "
                "--population, or give one value."
            )
    taken = ", ".join(f"{name} = {search.default}" for name, search in ranges.items())
    log.warning(f"Without --population no range is searched, so the env takes {taken}.")
    return {name: search.default for name, search in ranges.items()}
