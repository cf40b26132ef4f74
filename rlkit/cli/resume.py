"""`rlkit resume`."""

from argparse import Namespace
from functools import partial

from rlkit.cli.results import train_and_print
from rlkit.cli.settings import stall_seconds, table, whole_number
from rlkit.population.ranges import COUNT, WHOLE
from rlkit.recipes import resume
from rlkit.settings.parsing import parse_number


def run(arguments: Namespace) -> None:
    typed = arguments.frames
    frames = None if typed is None else whole_number("--frames", typed, COUNT)
    typed = arguments.workers
    workers = None if typed is None else whole_number("--workers", typed, WHOLE)
    typed = arguments.seconds
    seconds = None if typed is None else parse_number("--seconds", typed, whole=False)
    typed = arguments.stall_seconds
    resuming = partial(
        resume,
        arguments.directory,
        frames=frames,
        seconds=seconds,
        workers=workers,
        ray=arguments.ray,
        device=arguments.device,
        stall_seconds=None if typed is None else stall_seconds(typed),
        data=arguments.data,
        eval_data=arguments.eval_data,
        model=arguments.model,
        scripts=table("--scripts", arguments.scripts),
        env_kwargs=table("--env-kwargs", arguments.env_kwargs),
        eval_env_kwargs=table("--eval-env-kwargs", arguments.eval_env_kwargs),
        progress=not arguments.quiet,
    )
    train_and_print(resuming, arguments.directory, arguments.json)
