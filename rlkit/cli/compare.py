"""`rlkit compare`."""

import json
import textwrap
from argparse import Namespace
from typing import Any

from rlkit.cli.console import stdout_reserved
from rlkit.cli.settings import stall_seconds, table, whole_number
from rlkit.cli.tables import aligned, printable, with_interval
from rlkit.population.ranges import COUNT, WHOLE
from rlkit.recipes import compare
from rlkit.runs.report.comparison import Comparison, describe_scores, describe_seeds, info_columns
from rlkit.runs.report.markup import show
from rlkit.stalls import Watchdog


def run(arguments: Namespace) -> None:
    with stdout_reserved(), Watchdog(stall_seconds(arguments.stall_seconds)):
        result: Any = compare(
            arguments.directories,
            episodes=whole_number("--episodes", arguments.episodes, COUNT),
            seed=whole_number("--seed", arguments.seed, WHOLE),
            policy=arguments.policy,
            env=arguments.env,
            env_kwargs=table("--env-kwargs", arguments.env_kwargs),
            page=arguments.out,
        )
    if arguments.json:
        print(json.dumps(result))
        return
    about = printable(describe_scores(result))
    blocks = [_scores(result), textwrap.wrap(about, 100), _settings(result)]
    blocks += [
        [printable(note) for note in result["notes"]],
        [f"Wrote {printable(result['page'])}"],
    ]
    print("\n\n".join("\n".join(lines) for lines in blocks if lines))


def _scores(result: Comparison) -> list[str]:
    key, others = result["measure"], info_columns(result)[:3]
    rows = [["", "", "seeds", *filter(None, [key]), "return", "lead", *others]]
    for number, entry in enumerate(result["entries"], 1):
        row = [str(number), entry["name"], describe_seeds(entry)]
        if key:
            row.append(with_interval(entry["info"].get(key), entry["measure_interval"]))
        row.append(with_interval(entry["mean_return"], entry["interval"]))
        row.append(with_interval(entry["lead"], entry["lead_interval"]) if number > 1 else "")
        rows.append(row + [with_interval(entry["info"].get(other), None) for other in others])
    return _lines(rows)


def _settings(result: Comparison) -> list[str]:
    entries = result["entries"]
    rows = [
        [
            name,
            *("" if (value := each["settings"][name]) is None else show(value) for each in entries),
        ]
        for name in entries[0]["settings"]
    ]
    heading = ["Settings that differ", *map(str, range(1, len(entries) + 1))]
    return _lines([heading, *rows]) if rows else []


def _lines(rows: list[list[str]]) -> list[str]:
    return aligned([[printable(cell) for cell in row] for row in rows])
