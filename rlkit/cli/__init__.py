"""The command line: arguments in, a recipe run, messages out."""

from rlkit.cli.entry import main

__all__ = ["main"]
