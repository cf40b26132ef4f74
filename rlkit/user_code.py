"""The gate for code that is named in text, as `module:name`: what may be imported and called.

A run may come from anyone. So while one is being used, nothing is imported from a run directory,
and no name ever leads to a module or function of Python's own library.
"""

import importlib
import json
import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from rlkit.errors import UsageError

MANIFEST = "run.json"
# Tells a worker process which runs its driver is using.
RUNS_IN_USE = "RLKIT_RUNS_IN_USE"


def import_named(module: str) -> ModuleType:
    """Import a module by a name from a setting. Raises ImportError for one that no name may use."""
    parts = module.split(".")
    if parts[0] in sys.stdlib_module_names:
        raise ImportError(f"{module} is part of Python, so name a module of your own")
    if "__main__" in parts[1:]:
        raise ImportError(f"{module} is a program, which importing would run")
    return importlib.import_module(module)


def check_callable(function: object, name: str, role: str) -> None:
    """Refuse a function of Python's own, such as `os.system`, under whatever name it was found."""
    while isinstance(function, partial):
        function = function.func
    package = str(getattr(function, "__module__", None) or "builtins").partition(".")[0]
    if callable(function) and package in sys.stdlib_module_names:
        raise UsageError(f"The {role} {name} is part of Python. Name a function of your own.")


def is_installed(function: object) -> bool:
    """Whether it belongs to an installed package, and not to the user's own files."""
    while isinstance(function, partial):
        function = function.func
    module = getattr(function, "__module__", None) or ""
    if (file := getattr(sys.modules.get(module), "__file__", None)) is None:
        return module != "__main__"
    libraries = [sysconfig.get_path(key) for key in ("stdlib", "purelib", "platlib")]
    is_library = any(map(Path(file).is_relative_to, [*libraries, os.path.dirname(__file__)]))
    return is_library or not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def run_around(path: str | os.PathLike[str]) -> Path | None:
    """The nearest run directory that `path` is or lies in."""
    whole = Path(os.path.abspath(path))
    return next(filter(_is_run, (whole, *whole.parents)), None)


def _is_run(directory: Path) -> bool:
    """Other programs write files of that name too. A run may be shared without its checkpoints."""
    try:
        with open(directory / MANIFEST, "rb") as file:
            text = file.read(2**20)
    except OSError:
        return False
    return b'"recipe"' in text and (b'"packages"' in text or (directory / "checkpoints").is_dir())


def is_run_code(path: str | os.PathLike[str]) -> bool:
    """Whether `path` lies in a run, and is not part of the Python installation."""
    return any(guard.covers(path) for guard in _guards() or [_Guard([])])


@contextmanager
def no_code_from_runs(*directories: str | os.PathLike[str] | None) -> Iterator[None]:
    """In this block nothing is imported from these directories, or from any other run.

    Modules that the program has imported already stay in use.
    """
    guard = _Guard([each for each in directories if each is not None])
    guard.install()
    try:
        yield
    finally:
        guard.uninstall()


def variables_for_workers() -> dict[str, str]:
    """Environment variables with which `guard_worker` takes over this process's rules."""
    runs = [str(run) for guard in _guards() for run in guard.runs]
    return {RUNS_IN_USE: json.dumps(runs)} if _guards() else {}


def guard_worker() -> None:
    if RUNS_IN_USE in os.environ:
        _Guard(json.loads(os.environ.pop(RUNS_IN_USE))).install()


def _guards() -> list["_Guard"]:
    return [finder for finder in sys.meta_path if isinstance(finder, _Guard)]


def _spellings(path: str | os.PathLike[str]) -> set[Path]:
    """A link may lead into a run, or out of it."""
    path = os.path.expanduser(path)
    return {Path(os.path.abspath(path)), Path(os.path.realpath(path))}


class _Guard:
    """Takes runs off `sys.path`, and stops `runs.first.module`, which reaches in from above."""

    def __init__(self, directories: Sequence[str | os.PathLike[str]]) -> None:
        self.runs = {each for directory in directories for each in _spellings(directory)}
        installed = sys.prefix, sys.base_prefix, Path(__file__).parent
        self._installed = {each for path in installed for each in _spellings(path)}
        self._hidden: dict[int, str] = {}

    def install(self) -> None:
        self._hidden = {i: entry for i, entry in enumerate(sys.path) if self.covers(entry)}
        sys.path[:] = [entry for i, entry in enumerate(sys.path) if i not in self._hidden]
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def uninstall(self) -> None:
        sys.meta_path.remove(self)
        for index, entry in self._hidden.items():
            sys.path.insert(index, entry)

    def covers(self, path: str | os.PathLike[str]) -> bool:
        return any(map(self._covers, _spellings(path)))

    def _covers(self, path: Path) -> bool:
        # A virtual environment may lie in a run, as after `--out .`.
        installed = [each for each in self._installed if path.is_relative_to(each)]
        for run in self.runs:
            if path.is_relative_to(run) and not any(i.is_relative_to(run) for i in installed):
                return True
        other = None if installed else run_around(path)
        # A project's folder may be a run itself, and hold this one as well as the project's code.
        return other is not None and not any(run.is_relative_to(other) for run in self.runs)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec is None and path is None:
            spec = PathFinder.find_spec(name, list(self._hidden.values()))
        if spec is not None and spec.origin and self.covers(spec.origin):
            raise ModuleNotFoundError(f"{name} lies inside a run directory, whose code never runs")
        return None
