"""The commands and their own options. A recipe's settings are in `settings`, which needs torch."""

import argparse
import os
import re
from pathlib import Path
from typing import Any, NoReturn

from rlkit import __version__
from rlkit.errors import UsageError, suggest

DESCRIPTION = "Train reinforcement-learning agents, alone or as a population that evolves."
EXAMPLES = """\
examples:
  rlkit train ppo --env CartPole-v1 --frames 200k --population 8 --out runs/first
  rlkit eval runs/first --episodes 20
  rlkit train ppo --help

Add --traceback to any command to see where a failure came from.
Exit status: 0 done, 2 bad input, 1 any other failure."""

TRAIN_OPTIONS = {
    "--config FILE": "A TOML file of settings; flags win over it",
    "--out DIR": "The run directory (default: a new one under runs/)",
    "--json": "Print the result as one JSON object",
    "--quiet": "Show no progress bar",
    "--help-all": "Show every setting of the recipe",
}
STALL_HELP = "Name an env that hangs for so long; 0 never"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parse_arguments(words: list[str]) -> argparse.Namespace | None:
    """The command and its options; None if help or the version has been printed instead."""
    parser, commands = _build_parsers()
    if not words or words == ["help"]:
        parser.print_help()
        return None
    name = words[0]
    if name == "train":
        return argparse.Namespace(command=name, words=words[1:])
    if name not in commands and not name.startswith("-"):
        raise UsageError(f"Unknown command {name!r}. {suggest(name, commands)}")
    try:
        arguments, unknown = parser.parse_known_args(words)
    except SystemExit:
        return None
    if unknown:
        chosen = commands.get(arguments.command, parser)
        if not unknown[0].startswith("-"):
            chosen.error(f"unexpected argument {unknown[0]!r}")
        flags = [*re.findall(r"--[\w-]+", chosen.format_usage()), "--help"]
        raise UsageError(f"Unknown option {unknown[0]!r}. {suggest(unknown[0], flags)}")
    if arguments.command is None:
        parser.error("name a command")
    return arguments


def _build_parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(
        prog="rlkit",
        description=DESCRIPTION,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"rlkit {__version__}")
    subparsers = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    subparsers.add_parser("train", help="Train a recipe, and print the winner")

    def on_a_run(name: str, summary: str) -> _Parser:
        command = subparsers.add_parser(name, help=summary, description=f"{summary}.")
        command.add_argument("directory", type=_path, metavar="DIR", help="The run directory")
        _add_import(command)
        return command

    resume = on_a_run("resume", "Go on with a run from its last checkpoint")
    resume.add_argument("--frames", metavar="N", help="Raise the run's budget to this total")
    resume.add_argument("--seconds", metavar="S", help="Raise its budget in time to this total")
    resume.add_argument("--workers", metavar="N", help="Go on with this many workers; 0 for none")
    resume.add_argument(
        "--ray", metavar="WHERE", help='Run them on Ray: local, an address, or "" for no Ray'
    )
    for flag, what, summary in (
        ("--device", "NAME", "Go on with this torch device"),
        ("--stall-seconds", "S", STALL_HELP),
        ("--data", "PATH", "Where the run's data has moved to"),
        ("--eval-data", "PATH", "Where its held-out rows have moved to"),
        ("--model", "PATH", "Where its language model has moved to"),
        ("--scripts", "TABLE", 'Where runs in its game have moved to, as {foe = "run:DIR"}'),
        ("--env-kwargs", "TABLE", "The env's arguments that the run could not store"),
        ("--eval-env-kwargs", "TABLE", "The same for the env of logged evaluations"),
    ):
        resume.add_argument(flag, metavar=what, help=summary)
    for flag in "--json", "--quiet":
        resume.add_argument(flag, action="store_true", help=TRAIN_OPTIONS[flag])

    evaluate = on_a_run("eval", "Play episodes with a run's policy")
    evaluate.add_argument("--episodes", metavar="N", help="Default: 10, or 1 with --video")
    evaluate.add_argument(
        "--seed", metavar="S", default="0", help="Episode i has the seed S + i (default: 0)"
    )
    evaluate.add_argument("--env", metavar="ID", help="Play in this env, not in the run's own")
    evaluate.add_argument("--env-kwargs", metavar="TABLE", help="Laid over the env's arguments")
    evaluate.add_argument(
        "--wrappers", nargs="*", metavar="NAME", help="In place of the run's; no name for none"
    )
    evaluate.add_argument(
        "--info-totals", metavar="NAMES", default="", help="Also give these, as sum:cost,mean:speed"
    )
    evaluate.add_argument("--json", action="store_true", help=TRAIN_OPTIONS["--json"])
    evaluate.add_argument(
        "--video",
        nargs="?",
        const=True,
        type=_path,
        metavar="PATH",
        help="Record the episodes as an mp4 (default: DIR/video.mp4)",
    )

    on_a_run("report", "Write DIR/report.html, and a population's winning settings")

    summary = "Set runs side by side, on the terminal and as an HTML page"
    compare = subparsers.add_parser("compare", help=summary, description=f"{summary}.")
    compare.add_argument("directories", nargs="+", type=_path, metavar="DIR", help="The runs")
    compare.add_argument("--episodes", metavar="N", default="20", help="Per agent (default: 20)")
    compare.add_argument(
        "--seed", metavar="S", default="0", help="Episode i has the seed S + i (default: 0)"
    )
    compare.add_argument("--env", metavar="ID", help="Play all in this env, not each in its own")
    compare.add_argument("--env-kwargs", metavar="TABLE", help="Laid over each env's arguments")
    compare.add_argument(
        "--policy", choices=("latest", "best"), default="latest", help="Default: latest"
    )
    compare.add_argument(
        "--out",
        type=_path,
        metavar="FILE",
        help="The page (default: compare.html in the first run)",
    )
    compare.add_argument("--json", action="store_true", help=TRAIN_OPTIONS["--json"])
    _add_import(compare)

    export = on_a_run("export", "Write a run's policy for use without rlkit")
    export.add_argument(
        "--format", choices=("torch", "onnx"), help="Write only this one (default: both)"
    )
    export.add_argument("--out", type=_path, metavar="FOLDER", help="Where to (default: DIR)")

    collect = on_a_run("collect", "Record a run's policy as a Minari dataset")
    collect.add_argument("--out", type=_path, metavar="FOLDER", help="Default: DIR/dataset")
    collect.add_argument("--id", help="A Minari id; without --out, it is stored under that id")
    collect.add_argument("--episodes", metavar="N", help="Default: 100")
    collect.add_argument("--frames", metavar="N", help="Steps in all, in place of --episodes")
    collect.add_argument(
        "--seed", metavar="S", default="0", help="Episode i has the seed S + i (default: 0)"
    )
    for flag, what in (
        ("--noise", "Gaussian noise on continuous actions, in half their range"),
        ("--epsilon", "The chance of a random action"),
    ):
        collect.add_argument(
            flag, nargs="+", default=["0"], metavar="X", help=f"{what}; several for a mixed set"
        )
    collect.add_argument("--env", metavar="ID", help="Play in this env, not in the run's own")
    for flag in "--json", "--quiet":
        collect.add_argument(flag, action="store_true", help=TRAIN_OPTIONS[flag])
    for command in evaluate, compare, collect:
        command.add_argument("--stall-seconds", metavar="S", help=STALL_HELP)
    for command in evaluate, export, collect:
        command.add_argument(
            "--policy",
            type=_policy,
            default="latest",
            metavar="WHICH",
            help="latest (the default); best, of the logged evaluations; or a member's id",
        )
    return parser, subparsers.choices


def _add_import(command: _Parser) -> None:
    command.add_argument(
        "--import",
        action="append",
        default=[],
        dest="modules",
        metavar="MODULE",
        help="First import this module, which defines a spec that the run uses",
    )


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _policy(text: str) -> str | int:
    if re.fullmatch(r"[0-9]{1,9}", text):
        return int(text)
    if text.lower() not in ("latest", "best"):
        raise argparse.ArgumentTypeError(f"it is latest, best or a member's id, not {text!r}")
    return text.lower()
