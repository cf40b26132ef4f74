"""`rlkit eval`."""

import json
from argparse import Namespace
from contextlib import ExitStack
from typing import Any

from rlkit.cli.console import stdout_reserved
from rlkit.cli.result_rows import as_table, figure_rows
from rlkit.cli.returns import describe_info, describe_returns
from rlkit.cli.settings import stall_seconds, table, whole_number
from rlkit.errors import UsageError, figure
from rlkit.launch.scoring import own_figures, score_policy
from rlkit.population.ranges import COUNT, WHOLE
from rlkit.runs import load_policy
from rlkit.runs.own_files import own_file
from rlkit.runs.playback import env_of_run
from rlkit.settings.parsing import split_names
from rlkit.stalls import Watchdog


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
        figures = own_figures(directory, episodes, seed, arguments.env, env_kwargs, video)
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
        result = score_policy(policy, directory, env, episodes=episodes, seed=seed, video=video)
    del result["infos"]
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
