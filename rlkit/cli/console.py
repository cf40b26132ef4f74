"""Keeps the terminal readable: results on stdout, our messages on stderr, and little else."""

import ctypes
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

log = logging.getLogger("rlkit")


class _BesideProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        label = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(f"rlkit: {label}{record.getMessage()}", file=sys.stderr)


@contextmanager
def tidy_messages(debugging: bool) -> Iterator[None]:
    """Show rlkit's log, and warnings from the user's own code. Other packages' only if asked."""
    handler, level, propagate = _BesideProgressBar(), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with warnings.catch_warnings():
            if not (debugging or sys.warnoptions):
                # A filter would not do: packages put their own in front of it when imported.
                warnings.showwarning = _show_if_users
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


def _show_if_users(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: Any = None,
    line: str | None = None,
) -> None:
    libraries = os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__)) + os.sep
    installed = "site-packages" in filename or "dist-packages" in filename
    if os.path.isfile(filename) and not installed and not filename.startswith(libraries):
        log.warning(f"{filename}:{lineno}: {message}")


@contextmanager
def stdout_reserved() -> Iterator[None]:
    """Send whatever an env prints to stderr, so that stdout holds nothing but the result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        # A simulator written in C has a buffer of its own. Windows has no such handle on it.
        with suppress(OSError, TypeError):
            ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)
