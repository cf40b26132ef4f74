"""From a config to a trainer: the recipe's `build`, and all that goes around it."""

import copy
import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial

from rlkit.collectors.collector import note_pooled_envs
from rlkit.distributed.engines.engine import Engine
from rlkit.distributed.members.trainer import ShardedTrainer
from rlkit.distributed.rollouts.collector_workers import CollectorWorkers
from rlkit.launch import scaling, sizes
from rlkit.launch.agents import build_agents, call_build
from rlkit.launch.env_ranges import add_common_scores, with_env_ranges
from rlkit.launch.evaluation import add_evaluation, without_evaluation
from rlkit.launch.evolution import add_evolution
from rlkit.launch.grid import check_axes_in_use, with_axes
from rlkit.launch.hooks import Hook, add_learner_hooks
from rlkit.launch.schedules import add_schedules
from rlkit.launch.sharing import as_collected, shared_if_possible, warn_if_never_shared
from rlkit.launch.tuning import warn_of_unsearched
from rlkit.launch.warm_start import start_warm, wire_for_warm_start, with_origins_settings
from rlkit.memory import naming_exhaustion
from rlkit.population import Population
from rlkit.reopening import is_reopening, reopening
from rlkit.settings.agent import AgentSettings
from rlkit.settings.base import RecipeConfig, altered
from rlkit.settings.registry import check_buildable
from rlkit.settings.scheme import scheme_of, starts_alike
from rlkit.trainers import TimeBudget, Trainer

log = logging.getLogger(__name__)


def build_trainer(config: RecipeConfig) -> Trainer:
    """The recipe's trainer, with evolution if it has a population. Add your own hooks to it."""
    return shared_if_possible(build_as_given, config)


def build_as_given(config: RecipeConfig, *learner_hooks: Hook) -> Trainer:
    """`build_trainer`, but it raises `CannotShare` where that one falls back."""
    check_buildable(type(config))
    config = with_axes(with_env_ranges(config))
    sizes.check_settings(config)
    trainer = _build(collected := as_collected(config), learner_hooks)
    if isinstance(config, AgentSettings) and collected is not config:
        note_pooled_envs(trainer.collector, config.envs_per_member)
    warn_if_never_shared(config)
    add_common_scores(trainer)
    warn_of_unsearched(config)
    return trainer


def _build(config: RecipeConfig, learner_hooks: Sequence[Hook]) -> Trainer:
    # A resumed run has stored the settings that it took over, and its checkpoint has the weights.
    is_new = not is_reopening()
    config = with_origins_settings(config) if is_new else config
    population = Population(
        config.members,
        seed=config.seed,
        device=config.device,
        fused=config.fused,
        bf16=config.bf16,
        default_members=config.default_members if config.population > 1 else config.members,
        start_alike=starts_alike(config),
    )
    if isinstance(config, AgentSettings):
        scaling.check_scale(config)
    if isinstance(config, AgentSettings) and config.workers:
        trainer = _build_with_workers(config, population, learner_hooks)
    else:
        trainer = build_members(config, population, learner_hooks)
        add_evolution(config, trainer)
    try:
        if is_new:
            start_warm(config, trainer)
        if config.seconds:
            TimeBudget(config.seconds).register(trainer)
    except BaseException:
        trainer.close()
        raise
    return trainer


def build_members(
    config: RecipeConfig, population: Population, hooks: Sequence[Hook] = ()
) -> Trainer:
    """The trainer with its schedules, but with nothing that compares members."""
    with naming_exhaustion(f"building {config.name}"):
        if isinstance(config, AgentSettings):
            trainer = build_agents(config, population)
            add_evaluation(config, trainer)
        else:
            trainer = call_build(config, population)
    try:
        check_axes_in_use(config, population)
        add_schedules(config, trainer)
        wire_for_warm_start(config, trainer)
        sizes.check_batches(config, trainer)
        add_learner_hooks(hooks, trainer)
    except BaseException:
        trainer.close()
        raise
    return trainer


def _build_in_worker(
    config: RecipeConfig, resumes: bool, hooks: Sequence[Hook], population: Population
) -> Trainer:
    with reopening(resumes):
        # Copies, since a worker builds anew when members move, and the driver builds one too.
        return build_members(config, population, copy.deepcopy(hooks))


def _build_with_workers(
    config: AgentSettings, population: Population, hooks: Sequence[Hook]
) -> Trainer:
    with ExitStack() as stack:
        engine = stack.enter_context(closing(scaling.open_engine(config.ray)))
        split = _split_members if config.splits_members else _split_envs
        trainer = split(config, population, engine, hooks)
        trainer.resources.push(stack.pop_all())
    return trainer


def _split_envs(
    config: AgentSettings, population: Population, engine: Engine, hooks: Sequence[Hook]
) -> Trainer:
    trainer = build_members(config, population, hooks)
    try:
        add_evolution(config, trainer)
        CollectorWorkers(config.workers, engine=engine, max_lag=config.max_lag).register(trainer)
    except BaseException:
        trainer.close()
        raise
    return trainer


def _split_members(
    config: AgentSettings, population: Population, engine: Engine, hooks: Sequence[Hook]
) -> Trainer:
    # A worker's members fill a buffer of their own, so it is among them that warm-up is shared.
    per_worker = max(config.population // config.workers, 1)
    in_worker = altered(config, workers=0, ray="", population=per_worker)
    trainer = ShardedTrainer(
        partial(_build_in_worker, without_evaluation(in_worker), is_reopening(), hooks),
        population,
        workers=config.workers,
        engine=engine,
        threads=config.threads,
        safety_every=config.safety_every,
    )
    add_evaluation(config, trainer)
    add_evolution(config, trainer)
    narrows = getattr(trainer.modules.get("evolution"), "narrowing", None) is not None
    if narrows and (final := scheme_of(config).final_population) < config.workers:
        log.warning(
            f"The population narrows to {final}, after which only as many of the "
            f"{config.workers} workers have work. To keep them all, set --final-population "
            f"{config.workers} or more."
        )
    return trainer
