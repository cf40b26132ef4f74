"""Runs one command, and turns whatever happens into a message and an exit status."""

import importlib
import os
import select
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from pathlib import Path
from time import monotonic

from rlkit.cli.arguments import parse_arguments
from rlkit.cli.console import tidy_messages
from rlkit.errors import RlkitError, UsageError
from rlkit.user_code import import_named, no_code_from_runs

DONE, FAILED, BAD_INPUT = 0, 1, 2


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `rlkit` command in this process.

    Args:
        argv: The words after `rlkit`; by default, this process's own.

    Returns:
        The exit status: 0 when done, 2 for bad input, and 1 for any other failure.
    """
    words = list(sys.argv[1:] if argv is None else argv)
    debugging, began = "--traceback" in words, monotonic()
    try:
        arguments = parse_arguments([word for word in words if word != "--traceback"])
        if arguments is not None:
            arguments.began = began  # A budget in seconds includes the imports below.
            runs = [arguments.directory] if "directory" in arguments else []
            with _user_imports(getattr(arguments, "directories", runs)), tidy_messages(debugging):
                # Only now, because the commands import torch and `--help` must not wait for that.
                # Torch tries optional imports, and the working directory may be a run.
                with no_code_from_runs():
                    command = importlib.import_module(f"rlkit.cli.{arguments.command}")
                for module in getattr(arguments, "modules", ()):
                    _import(module)
                command.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("rlkit: interrupted.", file=sys.stderr)
        return FAILED
    except Exception as error:
        if isinstance(error, BrokenPipeError) and _reader_has_left():
            # Python flushes once more at exit, and would report that.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return DONE
        if debugging:
            traceback.print_exc()
        print(f"rlkit: {_describe(error, debugging)}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, UsageError) else FAILED
    return DONE


@contextmanager
def _user_imports(runs: Sequence[Path]) -> Iterator[None]:
    """Make the working directory importable. If the command is on runs, all runs are left out."""
    saved = list(sys.path)
    # Last, so that a stray `torch.py` beside the user's env cannot replace the real one.
    sys.path.append(os.getcwd())
    try:
        with no_code_from_runs(*runs) if runs else nullcontext():
            yield
    finally:
        sys.path[:] = saved


def _import(module: str) -> None:
    if module.endswith(".py") or not all(map(str.isidentifier, module.split("."))):
        raise UsageError(f"--import takes a module's name, such as my_specs, not {module!r}.")
    try:
        # Stdout is for the command's result.
        with redirect_stdout(sys.stderr):
            import_named(module)
    except ImportError as error:
        raise UsageError(f"Cannot import {module}: {error}.") from error


def _reader_has_left() -> bool:
    """Whether stdout is a pipe that nobody reads, as after `| head`, rather than an env's pipe."""
    with suppress(AttributeError, OSError):
        poll = select.poll()
        poll.register(sys.stdout, select.POLLERR | select.POLLHUP)
        return bool(poll.poll(0))
    return False


class Stopped(RlkitError):
    """The run was saved and ended early, because it was asked to."""


def _describe(error: Exception, debugging: bool) -> str:
    if isinstance(error, Stopped):
        return str(error)
    if isinstance(error, RlkitError | OSError):
        return f"error: {error}"
    advice = "" if debugging else " (Add --traceback to see where.)"
    return f"error: {type(error).__name__}: {error}{advice}"
