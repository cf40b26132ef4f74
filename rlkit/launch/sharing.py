"""Shared experience in a recipe: whether a run has it, and each member's part of the pool."""

import logging
from collections.abc import Callable

from rlkit.modules import Actor
from rlkit.settings.agent import AgentSettings
from rlkit.settings.base import Config, RecipeConfig, altered
from rlkit.settings.on_policy import OnPolicySettings, shares_rollouts
from rlkit.settings.scheme import shards_of, shares_experience
from rlkit.trainers import SharedRollouts, Trainer

log = logging.getLogger(__name__)

ONE_PER_WORKER = "a pool is one worker's, and each has one member"


class CannotShare(Exception):
    """What a recipe has built cannot learn from a pool. The message says why."""


def as_collected(config: Config) -> Config:
    """`config` with the envs and steps that one member collects, where it gives the pool's."""
    splits_batch = shares_experience(config) and getattr(config, "split_batch", True)
    if not isinstance(config, AgentSettings) or not splits_batch:
        return config
    if config.frames_per_batch % config.envs_per_member:
        return config  # The collector refuses such a pair, and names the user's own numbers.
    # With the envs split, a worker steps at least one of every member's.
    least = 1 if config.splits_members else min(config.workers, config.envs_per_member)
    return _with_envs(config, max(-(-config.envs_per_member // config.population), least))


def with_envs_as_before(config: Config, before: RecipeConfig) -> Config:
    """For a resume with other workers: `config`, with as many envs a member as it had `before`."""
    had, has = (getattr(as_collected(each), "envs_per_member", 0) for each in (before, config))
    return _with_envs(config, had * config.population) if has < had else config


def _with_envs(config: Config, envs: int) -> Config:
    assert isinstance(config, AgentSettings)
    steps = config.frames_per_batch // config.envs_per_member
    return altered(config, envs_per_member=envs, frames_per_batch=envs * steps)


def add_sharing(config: RecipeConfig, learner: Trainer) -> None:
    # By the first size, since a worker may be left with one member of a population.
    is_population = learner.population.first_size > 1 and config.seeds == 1 and not config.grid
    if is_population and getattr(config, "shared_rollouts", False) and not learner.loop.sharing:
        if not isinstance(policy := learner.collector.policy, Actor):
            learner.close()
            raise CannotShare(f"its policy is a {type(policy).__name__}, and not an Actor")
        SharedRollouts(policy).register(learner)


def shared_if_possible(start: Callable[[Config], Trainer], config: Config) -> Trainer:
    """`start(config)`; or if its members cannot share rollouts, the same without, and a warning."""
    try:
        # Not a buffer, whose checkpoints must fit a trainer with any number of workers.
        if shares_rollouts(config) and _has_pools_of_one(config):
            raise CannotShare(ONE_PER_WORKER)
        return start(config)
    except CannotShare as error:
        _warn_of_own_rollouts(str(error))
    return start(altered(config, shared_rollouts=False))


def _has_pools_of_one(config: RecipeConfig) -> bool:
    return shares_experience(config) and config.population <= shards_of(config)


def warn_if_never_shared(config: RecipeConfig) -> None:
    """Say so if a recipe has no `shared_rollouts`, or if each member is alone in its worker."""
    if _has_pools_of_one(config):
        _warn_of_own_rollouts(ONE_PER_WORKER)
    is_population = isinstance(config, OnPolicySettings) and config.population > 1
    if is_population and not ("shared_rollouts" in config.settings() or shares_rollouts(config)):
        _warn_of_own_rollouts(f"{config.name} cannot share them")


def _warn_of_own_rollouts(reason: str) -> None:
    log.warning(
        f"Each member learns only from its own rollouts, since {reason}. The search then costs "
        "frames, and one agent may do better."
    )
