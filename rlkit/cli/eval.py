"""`rlkit eval`."""

import json
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any

from rlkit.cli.console import log, stdout_reserved
from rlkit.cli.results import as_table, figure_rows
from rlkit.cli.returns import describe_info, describe_returns, summarize
from rlkit.cli.settings import stall_seconds, table, whole_number
from rlkit.envs.info import mean_info
from rlkit.errors import UsageError, figure
from rlkit.launch.resuming import check_inputs_exist, has_device
from rlkit.launch.scripts import find_script
from rlkit.multiagent.sources import GameSource
from rlkit.population.ranges import COUNT, WHOLE
from rlkit.runs import load_policy, read_manifest
from rlkit.runs.not_stored import check_complete
from rlkit.runs.own_files import own_file
from rlkit.runs.playback import env_of_run, play
from rlkit.runs.saved import SavedTeam
from rlkit.runs.team_playback import play_team
from rlkit.settings.base import altered
from rlkit.settings.config_file import config_of_run
from rlkit.settings.parsing import split_names
from rlkit.settings.registry import look_up_recipe
from rlkit.stalls import Watchdog

OUTCOMES = {"wins": 1, "draws": 0, "losses": -1}


def run(arguments: Namespace) -> None:
    directory = arguments.directory
    video = directory / "video.mp4" if arguments.video is True else arguments.video
    episodes = None
    if arguments.episodes is not None:
        episodes = whole_number("--episodes", arguments.episodes, COUNT)
    seed = whole_number("--seed", arguments.seed, WHOLE)
    env_kwargs = table("--env-kwargs", arguments.env_kwargs) or {}
    watchdog = Watchdog(stall_seconds(arguments.stall_seconds))
    with stdout_reserved(), watchdog:
        figures = _own_figures(directory, episodes, seed, arguments.env, env_kwargs, video)
    if figures is not None:
        if arguments.wrappers:
            raise UsageError(f"The run in {directory} plays no episodes for --wrappers to change.")
        if arguments.policy != "latest":
            raise UsageError(
                "This run is not evaluated by playing episodes, so eval takes only its latest "
                f"policy. In Python, use rlkit.load_policy(directory, {arguments.policy!r})."
            )
        print(json.dumps(figures) if arguments.json else as_table(figure_rows(figures)))
        return
    episodes = episodes or (1 if video else 10)
    with stdout_reserved(), watchdog, ExitStack() as stack:
        env = env_of_run(directory, arguments.env, env_kwargs, arguments.wrappers)
        env["info_totals"] = [*env.get("info_totals", ()), *split_names(arguments.info_totals)]
        policy = load_policy(directory, arguments.policy)
        if arguments.video is True:
            video = stack.enter_context(own_file(directory, video.name))
        options: dict[str, Any] = {"episodes": episodes, "seed": seed, "video": video}
        if isinstance(policy, SavedTeam):
            result = _measure_team(policy, directory, env, options)
        else:
            returns, infos = zip(*play(policy, **env, **options), strict=True)
            result = summarize(returns) | {"info": mean_info(infos)}
    result |= {"seed": seed, "env": env["env"], "member": policy.member, "frames": policy.frames}
    if video:
        result["video"] = str(video)
    if arguments.json:
        print(json.dumps(result))
        return
    if arguments.policy != "latest":
        print(f"The policy of member {policy.member} at frame {policy.frames:,}")
    print(*_describe(result), sep="\n")
    if video:
        print(f"Wrote {video}")


def _own_figures(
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


def _measure_team(
    team: SavedTeam, directory: Path, env: dict[str, Any], options: dict[str, Any]
) -> dict[str, Any]:
    named = (read_manifest(directory)["config"] or {}).get("scripts", {})
    scripts = {agent: find_script(agent, script) for agent, script in named.items()}
    source = GameSource(env["env"], env["env_kwargs"], env.get("wrappers", ()), env["info_totals"])
    games = play_team(team.module, source, scripts, **options)
    result = summarize([game.total for game in games])
    result["info"] = mean_info(game.info for game in games)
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


def _describe(result: dict[str, Any]) -> list[str]:
    what, agents = f"Return on {result['env']}", result.get("agent_returns", {})
    if "opponent" in result:
        what += " against random players, in each seat in turn"
    elif agents:
        what += ", summed over the trained agents"
    lines = [f"{what}: {describe_returns(result)}"]
    if "opponent" in result:
        lines.append("Won {wins}, drew {draws}, lost {losses}".format(**result))
    for agent, mean in agents.items():
        lines.append(
            f"  {agent}: {figure(mean)}{'' if agent in result['trained'] else ' (frozen)'}"
        )
    if result["info"]:
        lines += ["Info, mean:", *(f"  {line}" for line in describe_info(result["info"]))]
    return lines
