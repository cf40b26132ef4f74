"""`rlkit collect`."""

import json
import shlex
from argparse import Namespace
from typing import Any

from rlkit.cli.console import stdout_reserved
from rlkit.cli.settings import stall_seconds, whole_number
from rlkit.errors import figure
from rlkit.offline import collect
from rlkit.population.ranges import COUNT, WHOLE
from rlkit.settings.parsing import parse_number
from rlkit.stalls import Watchdog


def run(arguments: Namespace) -> None:
    options: dict[str, Any] = {"seed": whole_number("--seed", arguments.seed, WHOLE)}
    for name in "episodes", "frames":
        if (text := getattr(arguments, name)) is not None:
            options[name] = whole_number(f"--{name}", text, COUNT)
    for name in "noise", "epsilon":
        # Levels are parted by spaces, since 0,1 could be one number.
        words = getattr(arguments, name)
        options[name] = [parse_number(f"--{name}", word, whole=False) for word in words]
    with stdout_reserved(), Watchdog(stall_seconds(arguments.stall_seconds)):
        result = collect(
            arguments.directory,
            arguments.out,
            env=arguments.env,
            policy=arguments.policy,
            dataset_id=arguments.id,
            progress=not arguments.quiet,
            **options,
        )
    print(json.dumps(result) if arguments.json else _describe(result))


def _figures(of: dict[str, Any]) -> str:
    mean = figure(of["mean_return"])
    return f"{of['episodes']:,} episodes, {of['frames']:,} steps, mean return {mean}"


def _describe(result: dict[str, Any]) -> str:
    lines = [f"Recorded on {result['env']}: {_figures(result)}"]
    if len(levels := result["levels"]) > 1:
        names = [name for name in ("noise", "epsilon") if any(level[name] for level in levels)]
        for level in levels:
            label = ", ".join(f"{name} {level[name]:g}" for name in names or ["epsilon"])
            lines.append(f"  {label}: {_figures(level)}")
    command = shlex.join(["rlkit", "train", "cql", "--data", result["dataset"]])
    return "\n".join([*lines, f"Wrote {result['dataset']}", f"Next: {command}"])
