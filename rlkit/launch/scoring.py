"""Scoring a stored run's policy: on fresh episodes, or by its recipe's own figures."""

import logging
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from rlkit.envs.info import mean_info
from rlkit.errors import UsageError
from rlkit.launch.resuming import check_inputs_exist, has_device
from rlkit.launch.scripts import find_script
from rlkit.multiagent.sources import GameSource
from rlkit.runs import read_manifest
from rlkit.runs.not_stored import check_complete
from rlkit.runs.playback import play
from rlkit.runs.saved import SavedTeam
from rlkit.runs.team_playback import play_team
from rlkit.settings.base import altered
from rlkit.settings.config_file import config_of_run
from rlkit.settings.registry import look_up_recipe

log = logging.getLogger(__name__)

OUTCOMES = {"wins": 1, "draws": 0, "losses": -1}


def summarize(returns: Sequence[float]) -> dict[str, Any]:
    """The mean and spread of episodes' returns. One episode has no standard deviation."""
    return {
        "mean_return": fmean(returns),
        "std_return": stdev(returns) if len(returns) > 1 else None,
        "min_return": min(returns),
        "max_return": max(returns),
        "episodes": len(returns),
        "returns": list(returns),
    }


def score_policy(
    policy: Any, directory: Path, env: dict[str, Any], **options: Any
) -> dict[str, Any]:
    """`summarize` of its episodes in `env`, which is from `env_of_run`, and their mean `info`.

    `infos` has that of each episode.
    """
    if isinstance(policy, SavedTeam):
        return _score_team(policy, directory, env, options)
    returns, infos = zip(*play(policy, **env, **options), strict=True)
    return summarize(returns) | {"info": mean_info(infos), "infos": infos}


def _score_team(
    team: SavedTeam, directory: Path, env: dict[str, Any], options: dict[str, Any]
) -> dict[str, Any]:
    named = (read_manifest(directory)["config"] or {}).get("scripts", {})
    scripts = {agent: find_script(agent, script) for agent, script in named.items()}
    source = GameSource(
        env["env"], env["env_kwargs"], env.get("wrappers", ()), env.get("info_totals", ())
    )
    games = play_team(team.module, source, scripts, **options)
    result = summarize([game.total for game in games])
    result["infos"] = [game.info for game in games]
    result["info"] = mean_info(result["infos"])
    result["agent_returns"] = {
        str(agent): fmean(own)
        for group in team.module.agents.values()
        for agent in group
        if (own := [game.returns[agent] for game in games if agent in game.returns])
    }
    result["trained"] = [str(a) for name in team.module.trained for a in team.module.agents[name]]
    if team.module.seats:
        outcomes = [game.outcome for game in games]
        result["opponent"] = "random"
        result |= {name: outcomes.count(outcome) for name, outcome in OUTCOMES.items()}
    return result


def own_figures(
    directory: Path,
    episodes: int | None,
    seed: int,
    env: str | None,
    env_kwargs: dict[str, Any],
    video: Path | None,
) -> dict[str, Any] | None:
    """The figures of a recipe that is not evaluated by playing episodes."""
    # The saved policy of a hand-wired run, or of a recipe that is not installed, can still play.
    recipe = look_up_recipe(read_manifest(directory)["recipe"] or "")
    if recipe is None or (evaluate := recipe.recipe.evaluate) is None:
        return None
    config = config_of_run(directory)
    if not has_device(config):
        log.warning(f"The run's device, {config.device!r}, cannot be used here, so the CPU is.")
        config = altered(config, device="cpu")
    if (stored := getattr(config, "env_kwargs", None)) is not None:
        config = altered(config, env_kwargs=(env_kwargs := stored | env_kwargs))
        if env is None:
            check_complete(env_kwargs, "env_kwargs", "Give them again with --env-kwargs.")
    elif env_kwargs:
        raise UsageError(f"A {recipe.name} run has no env for --env-kwargs.")
    try:
        figures = evaluate(config, directory, episodes=episodes, seed=seed, env=env)
    except UsageError:
        if env is None:
            check_inputs_exist(config, directory)
        raise
    if figures is not None and video:
        raise UsageError(f"A {recipe.name} run has no episodes to film.")
    return figures
