"""`rlkit train`."""

import re
import secrets
import time
from argparse import Namespace
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from rlkit.cli.console import log
from rlkit.cli.results import subject_of, train_and_print
from rlkit.cli.settings import TrainArguments, gather_settings, split_words
from rlkit.cli.train_help import train_help
from rlkit.population import Range
from rlkit.recipes import RecipeConfig, train
from rlkit.settings.config_file import read_config_file
from rlkit.settings.fields import defaults_of
from rlkit.settings.registry import find_recipe
from rlkit.trainers.time_budget import counting_from
from rlkit.user_code import no_code_from_runs, run_around


def run(namespace: Namespace) -> None:
    arguments = split_words(namespace.words)
    guard = no_code_from_runs(run_around(arguments.config)) if arguments.config else nullcontext()
    with guard, counting_from(namespace.began):
        _train(arguments)


def _train(arguments: TrainArguments) -> None:
    if arguments.help or arguments.help_all:
        if arguments.recipe is None and arguments.config is not None:
            arguments.recipe = read_config_file(arguments.config)[0].name
        named = None if arguments.recipe is None else find_recipe(arguments.recipe)
        print(train_help(named, everything=arguments.help_all))
        return
    recipe, values = gather_settings(arguments)
    config = recipe(**values)
    _warn_of_unsearched_ranges(config)
    directory = arguments.out or new_directory(config)
    training = partial(train, config, directory, progress=not arguments.quiet)
    train_and_print(training, directory, arguments.json)


def new_directory(config: RecipeConfig) -> Path:
    """Sorts by time. The random end keeps apart the jobs of a sweep, which start together."""
    env = re.sub(r"\W+", "-", subject_of(config).rpartition(":")[2])[:60]
    started = time.strftime("%Y%m%d-%H%M%S")
    return Path("runs", f"{config.name}-{env}-{started}-{secrets.token_hex(3)}")


def _warn_of_unsearched_ranges(config: RecipeConfig) -> None:
    if config.members > 1 or config.grid:
        return
    taken = [
        f"{name} = {'one random draw' if value.default is None else value.default}"
        for name, usual in defaults_of(type(config)).items()
        if isinstance(value := getattr(config, name), Range) and value != usual
    ]
    if taken:
        log.warning(
            f"One agent cannot search a range, so it takes {', '.join(taken)}. "
            "Set --population to search."
        )
