"""What every recipe's closing figures share: whom they are of, and on which episodes."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from statistics import fmean
from typing import Any

from rlkit.collectors.collector import stop_workers
from rlkit.collectors.scores import info_of
from rlkit.envs.copies import copies_of
from rlkit.envs.info import Info, mean_info, means_of
from rlkit.envs.measure import measure_of
from rlkit.evolution.control import Control, closing_seed
from rlkit.evolution.lineage import VersusDefaults
from rlkit.launch.grid import grid_table
from rlkit.population import Member
from rlkit.settings.agent import AgentSettings
from rlkit.settings.base import RecipeConfig, independent_agents
from rlkit.trainers import Trainer

log = logging.getLogger(__name__)


def reported_members(config: RecipeConfig, trainer: Trainer) -> list[Member]:
    """The best member; or with `seeds`, all that have not diverged."""
    population = trainer.population
    if independent_agents(config) == 1:
        return [population.best()]
    finite = population.finite()
    healthy = [member for member in population if finite[member.index]]
    if lost := len(population) - len(healthy):
        log.warning(f"{lost} of {len(population)} agents diverged, and the mean leaves them out.")
    return healthy


def play_closing(
    trainer: Trainer, episodes: int, members: Sequence[Member]
) -> tuple[dict[int, list[float]], dict[int, Info]]:
    """By the members' ids, the returns of fresh episodes, and the means of their `info`."""
    rows = [member.index for member in members]
    copies = copies_of(trainer.collector.env)
    copies.is_idle = True
    if not copies.is_stock:
        stop_workers(trainer.collector)  # They may hold the only copy that the env allows.
    with closing(trainer.collector.evaluator(envs_per_member=min(episodes, 5))) as evaluator:
        returns = evaluator(episodes, seed=closing_seed(trainer.population), members=rows)
    by_id = {member.id: returns[member.index].tolist() for member in members}
    return by_id, {member.id: means_of(info_of(evaluator), member.index) for member in members}


def versus_defaults(config: AgentSettings, trainer: Trainer) -> VersusDefaults | None:
    """The winner beside the member that kept the defaults; None if there is none."""
    if config.evolve:
        return trainer.modules["evolution"].versus_defaults
    # A random search leaves every member alone.
    if config.default_members and trainer.population.finite()[0]:
        return Control(config.eval_episodes).compare(trainer, trainer.population[0])
    return None


def mean_returns(
    config: RecipeConfig,
    trainer: Trainer,
    means: Mapping[int, float],
    infos: Mapping[int, Info] | None = None,
) -> dict[str, Any]:
    """`mean_return` over the reported members, and their mean `info` if that is given.

    Independent agents add each one's return, or None. A grid adds its table.
    """
    figures: dict[str, Any] = {"mean_return": fmean(means.values())}
    if infos is not None:
        figures["info"] = mean_info(infos.values())
    if independent_agents(config) > 1:
        figures["agent_returns"] = [means.get(member.id) for member in trainer.population]
    if config.grid:
        measure = measure_of(trainer.collector)
        figures["grid"] = grid_table(config, figures["agent_returns"], infos or {}, measure)
    return figures
