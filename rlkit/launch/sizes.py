"""Refusing a config that is too large, before any time is spent on it."""

import math
from collections.abc import Mapping

import torch

from rlkit.errors import UsageError
from rlkit.memory import memory_limit, require_memory
from rlkit.modules import Network
from rlkit.modules.network import check_batch_fits
from rlkit.population.ceilings import CEILINGS, DERIVED, check_ceiling
from rlkit.population.ranges import extremes_of
from rlkit.reopening import is_reopening
from rlkit.runs.inputs import blaming
from rlkit.settings.agent import AgentSettings
from rlkit.settings.base import RecipeConfig
from rlkit.settings.on_policy import OnPolicySettings, shares_rollouts
from rlkit.settings.parsing import match_name, parse_number
from rlkit.settings.teams import parse_policy_settings
from rlkit.trainers import Trainer

# What importing torch alone takes in a process, less the pages that processes share.
LEAST_BYTES_PER_WORKER = 100 * 2**20
# A step's action, reward and flags, with the Python objects that hold them during a rollout.
LEAST_BYTES_PER_STEP = 32


def check_settings(config: RecipeConfig) -> None:
    """Check all that is known before anything is built."""
    _check_values({name: getattr(config, name) for name in config.settings()})
    check_ceiling("schedule", len(config.schedule), "The number of entries in the schedule")
    for number, entry in enumerate(config.schedule, 1):
        with blaming(f"In entry {number} of the schedule"):
            _check_typed(entry)
    if not isinstance(config, AgentSettings):
        return
    for policy, table in config.policy_settings.items():
        own = parse_policy_settings(type(config), policy, table)
        with blaming(f"In the policy_settings of {policy}"):
            _check_values(own)
    envs = config.members * config.envs_per_member
    check_ceiling("envs", envs, "The number of members times envs_per_member")
    needed, room = config.workers * LEAST_BYTES_PER_WORKER, memory_limit(torch.device("cpu"))
    if config.ray in ("", "local") and needed > room:
        raise UsageError(
            f"{config.workers:,} workers need over {needed / 2**30:,.1f} GiB, but this machine "
            f"has {room / 2**30:,.1f} GiB. Use fewer."
        )


def _check_values(values: dict[str, object]) -> None:
    for name, value in values.items():
        if name in CEILINGS and name not in DERIVED:
            check_ceiling(name, value)


def _check_typed(table: object) -> None:
    """Check a table as it was typed. Whatever else is wrong with it is for its parser to say."""
    for key, value in table.items() if isinstance(table, Mapping) else ():
        if (name := match_name(key, CEILINGS)) and not isinstance(value, Mapping):
            _check_values({name: parse_number(name, value, whole=name != "updates_per_frame")})
        _check_typed(value)


def check_batches(config: RecipeConfig, trainer: Trainer) -> None:
    """Check that a rollout, and an update on it, will fit: the first may be a long time away."""
    population = trainer.population
    if is_reopening():
        # A resumed run may have narrowed since it began. Networks check each batch anyway.
        return
    rows = min(extremes_of(getattr(config, "batch_size", math.inf)))
    if isinstance(config, AgentSettings):
        steps = min(config.frames_per_batch, config.frames // population.first_size)
        if shares_rollouts(config):
            steps *= population.size  # Each member's row holds the whole pool.
        if not config.workers:
            layout = getattr(getattr(trainer.collector, "env", None), "observations", None)
            observed = 0 if layout is None else layout.dtype.itemsize * math.prod(layout.shape)
            # Each step has two observations, held once as collected and once in the batch.
            needed = population.size * steps * (4 * observed + LEAST_BYTES_PER_STEP)
            what = f"A rollout of {population.size * steps:,} steps"
            advice = "Lower frames_per_batch, or use fewer members."
            require_memory(what, needed, torch.device("cpu"), advice, on_top=True)
        if isinstance(config, OnPolicySettings):
            # Minibatches are equal parts of a rollout, which may be just over half their size.
            rows = steps if rows >= steps else rows // 2
        rows = rows // config.learners if math.isfinite(rows) else rows
    for part in population.components.values() if math.isfinite(rows) else ():
        if isinstance(part, Network):
            check_batch_fits(part, int(rows), learns=True)
