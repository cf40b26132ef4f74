"""What `train` and `resume` print at the end: the policies' returns on fresh episodes."""

import json
import shlex
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Any

from rlkit.cli.console import stdout_reserved
from rlkit.cli.entry import Stopped
from rlkit.cli.result_rows import (
    Rows,
    as_table,
    figure_rows,
    grid_rows,
    info_rows,
    seed_rows,
    short_text,
    update_rows,
    versus_rows,
)
from rlkit.cli.returns import describe_returns
from rlkit.distributed.learners import is_follower
from rlkit.envs.measure import measure_of
from rlkit.errors import RlkitError, RunError, figure
from rlkit.intervals import interval_if_any
from rlkit.launch.closing import mean_returns, play_closing, reported_members, versus_defaults
from rlkit.launch.running import directory_of
from rlkit.launch.scoring import summarize
from rlkit.population import Member, Spec
from rlkit.recipes import AgentSettings, DataSettings, RecipeConfig
from rlkit.runs.json_types import non_finite_as_text
from rlkit.runs.manifest import MANIFEST
from rlkit.settings.base import independent_agents
from rlkit.settings.config_file import config_of_run
from rlkit.stalls import Watchdog
from rlkit.trainers import TimeBudget, Trainer
from rlkit.trainers.best import best_policy_of
from rlkit.trainers.stopping import StopOnReturn


def command_for(action: str, directory: Path) -> str:
    """A command on the run that can be pasted into a shell."""
    path = f"./{directory}" if str(directory).startswith("-") else str(directory)
    return shlex.join(["rlkit", action, path])


def _go_on(directory: Path) -> str:
    return f"To go on, run:\n  {command_for('resume', directory)}"


def train_and_print(train: Callable[[], Trainer], directory: Path, as_json: bool) -> None:
    try:
        with stdout_reserved(), closing(train()) as trainer:
            if is_follower(trainer):
                return
            if directory_of(trainer) != directory.absolute():
                directory = directory_of(trainer)
            if trainer.finished_frames < trainer.total_frames:
                raise Stopped(
                    f"Stopped by {trainer.stop_reason}, and saved at frame "
                    f"{trainer.collected_frames:,} of {trainer.total_frames:,}. {_go_on(directory)}"
                )
            config = config_of_run(directory)
            result, rows = _closing_figures(trainer, config, directory)
    except KeyboardInterrupt:
        if not (directory / MANIFEST).exists():
            raise
        raise Stopped(f"Interrupted. The last checkpoint stands. {_go_on(directory)}") from None
    result = {"recipe": config.name, **result}
    if (best := best_policy_of(trainer)) is not None and best.score is not None:
        measure = measure_of(trainer.collector)
        value = measure.value(best.score)
        result["best"] = {"member": best.member, "frames": best.frames, "value": value}
        rows.append(
            (
                "Best evaluation",
                f"{measure.name} {figure(value)}, by member {best.member} at frame {best.frames:,}",
            )
        )
        rows.append(("", f"{command_for('eval', directory)} --policy best"))
    result |= {"frames": trainer.collected_frames, "directory": str(directory)}
    if (budget := trainer.modules.get(TimeBudget.name)) is not None:
        result["seconds"] = budget.elapsed
    if config.init_from:
        result["init_from"] = config.init_from
    result["stopped_by"] = None if trainer.ending is None else trainer.ending.reason
    for name in ("hyperparameters", "grid") if as_json else ():
        result |= {name: non_finite_as_text(result[name])} if name in result else {}
    text = json.dumps(result) if as_json else _describe(result, rows, config, directory, trainer)
    print(text, flush=True)
    goal = trainer.modules.get(StopOnReturn.name)
    if goal is not None and goal.reached_at is None and getattr(config, "as_test", False):
        raise RunError(
            f"The {measure_of(trainer.collector).name} {goal.target:g} was not reached in "
            f"{trainer.collected_frames:,} frames: the last trial gave {figure(goal.last_mean)}."
        )


def _closing_figures(
    trainer: Trainer, config: RecipeConfig, directory: Path
) -> tuple[dict[str, Any], Rows]:
    try:
        with Watchdog(config.stall_seconds):
            if isinstance(config, DataSettings):
                return _of_data(trainer, config)
            assert isinstance(config, AgentSettings)
            return _of_episodes(trainer, config)
    except Exception as error:
        cause = error if isinstance(error, RlkitError) else f"{type(error).__name__}: {error}"
        raise RunError(
            f"The run is trained and saved in {directory}, but its closing evaluation failed: "
            f"{cause}\nTo try that again, run:\n  {command_for('resume', directory)}"
        ) from error


def _of_data(trainer: Trainer, config: DataSettings) -> tuple[dict[str, Any], Rows]:
    figures, winner = config.closing_figures(trainer), trainer.population.best()
    if "agent_returns" in figures:
        figures["interval"] = _interval(figures)
    measure = measure_of(trainer.collector)
    if "grid" in figures:
        winner = trainer.population[figures["grid"][0]["members"][0]]
    rows = (
        grid_rows(figures["grid"], measure) if "grid" in figures else figure_rows(figures, measure)
    )
    return {"member": winner.id, **figures, **_settings_of(winner)}, rows


def _of_episodes(trainer: Trainer, config: AgentSettings) -> tuple[dict[str, Any], Rows]:
    members = reported_members(config, trainer)
    returns, infos = play_closing(trainer, config.eval_episodes, members)
    means, measure = (
        {id_: fmean(own) for id_, own in returns.items()},
        measure_of(trainer.collector),
    )
    result = {"env": config.env, **mean_returns(config, trainer, means, infos)}
    if independent_agents(config) > 1:
        result |= {"interval": _interval(result), "episodes": config.eval_episodes}
    else:
        result |= {"member": members[0].id, **summarize(returns[members[0].id])}
    if config.grid:
        result |= _settings_of(trainer.population[result["grid"][0]["members"][0]])
        rows = grid_rows(result["grid"], measure)
    else:
        result |= _settings_of(members[0])
        rows = seed_rows(result) if config.seeds > 1 else [("Return", describe_returns(result))]
        rows += info_rows(result["info"], measure)
    if config.population > 1:
        result["versus_defaults"] = versus = versus_defaults(config, trainer)
        rows += versus_rows(versus, members[0])
    if getattr(trainer.collector.policy, "seats", None):
        rows.append(("Opponents", "random players, in each seat in turn"))
    if config.stop_return is not None:
        at = result["reached_at"] = trainer.modules[StopOnReturn.name].reached_at
        outcome = "not reached" if at is None else f"reached at frame {at:,}"
        rows.insert(0, ("Target", f"{config.stop_return:g}, {outcome}"))
    return result, rows


def _interval(figures: dict[str, Any]) -> list[float] | None:
    """Of the mean over the agents that have not diverged."""
    return interval_if_any([mean for mean in figures["agent_returns"] if mean is not None])


def _settings_of(member: Member) -> dict[str, Any]:
    values = member.values
    specs = {name: value for name, value in values.items() if isinstance(value, Spec)}
    try:
        parameters = member.parameter_count
    except NotImplementedError:  # An outside recipe's policy need not be exportable.
        parameters = None
    return {
        "hyperparameters": {name: value for name, value in values.items() if name not in specs},
        "architecture": {name: spec.to_json() for name, spec in specs.items()},
        "parameters": parameters,
    }


def _describe(
    result: dict[str, Any], figures: Rows, config: RecipeConfig, directory: Path, trainer: Trainer
) -> str:
    rows = [("Trained", f"{config.name} on {subject_of(config)} for {result['frames']:,} frames")]
    if "seconds" in result:
        rows.append(("Time", f"{result['seconds']:.1f} of {config.seconds:g} seconds"))
    if "init_from" in result:
        rows.append(("Began from", result["init_from"]))
    if result["stopped_by"] is not None:
        rows.append(("Stopped by", result["stopped_by"]))
    if config.grid:
        size = f"{config.members // config.seeds} combinations x {config.seeds}"
        each = f"{trainer.collector.member_frames:,} frames each"
        rows.append(("Grid", f"{size} seed{'s' * (config.seeds > 1)}, {each}"))
    if config.population > 1:
        rows.append(("Winner", f"member {result['member']} of {config.population}"))
    settings = [
        f"{name} = {short_text(value)}" for name, value in result["hyperparameters"].items()
    ]
    rows += figures + [("" if i else "Hyperparameters", each) for i, each in enumerate(settings)]
    specs = "; ".join(str(Spec.from_json(spec)) for spec in result["architecture"].values())
    if result["parameters"] is not None:
        specs += f" ({result['parameters']:,} parameters in the policy)"
    rows += [("Architecture", specs)] * bool(specs)
    rows += update_rows(trainer)
    then = "compare" if config.grid else "report"
    rows += [("Run directory", str(directory)), ("Next", command_for(then, directory))]
    return as_table(rows)


def subject_of(config: RecipeConfig) -> str:
    """What it learns from: its data's name, or its env."""
    data = getattr(config, "data", "")
    return Path(data).name if data else getattr(config, "env", "") or "its data"
