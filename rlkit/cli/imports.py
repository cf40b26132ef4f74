"""Where `--env module:Id` may find its module: the working directory, but never a run."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any


@contextmanager
def user_imports(run: Path | None) -> Iterator[None]:
    """Make the working directory importable, except for whatever lies inside `run`."""
    saved = list(sys.path)
    # Last, so that a stray `torch.py` beside the user's env cannot replace the real one.
    sys.path.append(os.getcwd())
    guard = _RunGuard(run) if run else None
    if guard:
        sys.path[:] = [entry for entry in sys.path if not guard.covers(entry)]
        sys.meta_path.insert(sys.meta_path.index(PathFinder), guard)
    try:
        yield
    finally:
        sys.path[:] = saved
        if guard:
            sys.meta_path.remove(guard)


class _RunGuard:
    """Also stops `runs.first.module:Id`, which would reach into the run from a folder above it."""

    def __init__(self, run: Path) -> None:
        self._run = run.resolve()
        # `rlkit eval ~` is a mistake that should get its own message, not a broken import.
        installed = sys.prefix, sys.base_prefix, Path(__file__).parents[1]
        resolved = (Path(each).resolve() for each in installed)
        self._installed = [each for each in resolved if each.is_relative_to(self._run)]

    def covers(self, path: str) -> bool:
        if not (resolved := Path(path).resolve()).is_relative_to(self._run):
            return False
        return not any(resolved.is_relative_to(each) for each in self._installed)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> Any:
        spec = PathFinder.find_spec(name, path, target)
        if spec is not None and spec.origin and self.covers(spec.origin):
            raise ImportError(f"{name} lies inside the run directory, whose code is never run")
        return spec
