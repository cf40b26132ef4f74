"""What the bandit recipes share: their task, and how they are rated."""

import math
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from rlkit.bandits.table import Table, read_table
from rlkit.bandits.tasks import play_rounds, score_rows, table_source
from rlkit.bandits.training import RecentRewards
from rlkit.data.columns import tidy
from rlkit.envs.sources import EnvSource
from rlkit.errors import UsageError
from rlkit.evolution.control import closing_seed
from rlkit.launch.closing import mean_returns, reported_members
from rlkit.population import Population
from rlkit.runs import load_policy
from rlkit.runs.metadata import RunMetadata
from rlkit.settings.bandits import BanditSettings
from rlkit.settings.base import Figures, independent_agents
from rlkit.settings.parsing import split_names
from rlkit.trainers import Trainer

EVAL_ROUNDS = 1000
TABLE_SETTINGS = ("label", "categories", "drop_columns", "decimal", "delimiter", "encoding")


def open_task(config: BanditSettings, population: Population) -> tuple[EnvSource, Table | None]:
    """Where the rounds come from, and the table if they are its rows."""
    _check_task(config)
    if config.env:
        return _env_source(config, config.env), None
    table = _read_table(config)
    RunMetadata(population).add_data(config.data, table.fingerprint())
    return table_source(table), table


def _check_task(config: BanditSettings) -> None:
    if bool(config.env) == bool(config.data):
        raise UsageError(f"{config.name} needs either --env ID or --data FILE --label COLUMN.")
    if config.data and not config.label:
        raise UsageError("Name the table's column of labels with --label.")
    if config.data and (config.env_kwargs or config.best_reward is not None):
        raise UsageError("env_kwargs and best_reward are for an env, not for a table.")
    for name in TABLE_SETTINGS if config.env else ():
        if getattr(config, name) != getattr(BanditSettings, name):
            raise UsageError(f"{name} is for a table, not for an env.")


def _read_table(config: BanditSettings, like: dict[str, Any] | None = None) -> Table:
    options = {name: getattr(config, name) for name in TABLE_SETTINGS}
    for name in "categories", "drop_columns":
        options[name] = list(filter(None, map(tidy, split_names(options[name]))))
    return read_table(config.data, like=like, **options)


def _env_source(config: BanditSettings, env: str) -> EnvSource:
    return EnvSource(env, env_kwargs=config.env_kwargs if env == config.env else None, images=False)


def closing_figures(config: BanditSettings, trainer: Trainer) -> Figures:
    """With `seeds`, means over the agents."""
    rounds: Any = trainer.collector
    members = reported_members(config, trainer)
    figures: Figures = {"rounds": rounds.member_frames}
    for name in "regret", "reward":
        # Rounds that were played count, even if the agent has since diverged.
        totals = rounds.totals[name].tolist()
        totals = totals if independent_agents(config) > 1 else [totals[members[0].index]]
        if not any(map(math.isnan, totals)):
            figures[f"cumulative_{name}"] = fmean(totals)
            if independent_agents(config) > 1:
                figures[f"agent_{name}s"] = [round(total, 2) for total in totals]
    if config.population > 1 and not math.isnan(rounds.spent_regret):
        figures["regret_of_all_members"] = rounds.spent_regret
    means, seed = {}, closing_seed(trainer.population)
    for member in members:
        policy: Any = member.module()
        if rounds.table is None:
            with rounds.lent() as pool:
                own = play_rounds(policy, rounds.env.source, EVAL_ROUNDS, seed, None, pool)
        else:
            own = score_rows(policy, rounds.table)
        means[member.id] = own["mean_return"]
    return figures | mean_returns(config, trainer, means)


def evaluate(
    config: BanditSettings, directory: Path, *, episodes: int | None, seed: int, env: str | None
) -> Figures:
    """An episode is a round. A table's run takes every row by default, and `env` as a file."""
    policy = load_policy(directory).module
    if config.env:
        source = _env_source(config, env or config.env)
        return play_rounds(policy, source, episodes or EVAL_ROUNDS, seed, config.best_reward)
    table = _read_table(replace(config, data=env or config.data), policy.description["table"])
    if episodes is None:
        return score_rows(policy, table)
    return play_rounds(policy, table_source(table), episodes, seed, None)


RATING: dict[str, Any] = {
    "fitness": lambda config, trainer: RecentRewards(),
    "closing_figures": closing_figures,
    "evaluate": evaluate,
}
"""The arguments of `register_recipe` that say how a bandit is rated."""
