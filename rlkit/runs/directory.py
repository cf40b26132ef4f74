"""Claiming a run's directory: making it, refusing one that is taken, and keeping others out."""

import json
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from rlkit.errors import UsageError
from rlkit.runs.checkpoints import CHECKPOINTS, Checkpoints
from rlkit.runs.files import remove, staged, write_atomically
from rlkit.runs.history import CURVES, LINEAGE
from rlkit.runs.manifest import CONFIG, MANIFEST
from rlkit.runs.own_files import remove_own
from rlkit.runs.policy import ADAPTER, ADAPTER_FILES, BEST, MEMBERS, POLICY
from rlkit.trainers.held_directory import HeldDirectory
from rlkit.trainers.log_files import remove_logs

log = logging.getLogger(__name__)

LOCK, LOGS, VIDEOS = ".lock", "logs", "videos"
EVERY_RUN_WRITES = (CHECKPOINTS, POLICY, BEST, MEMBERS, ADAPTER, LINEAGE, CURVES, "report.html")
A_RECIPE_WRITES = (CONFIG, LOGS, VIDEOS, "winner.toml", "schedule.toml")


class RunDirectory:
    """Creates and locks a run's directory. A directory holds a run once it has a manifest."""

    def __init__(self, path: str | os.PathLike[str], *, of_recipe: bool) -> None:
        # Absolute, in case an env or a hook changes the working directory.
        self.path = Path(path).expanduser().absolute()
        self._own_names = EVERY_RUN_WRITES + (A_RECIPE_WRITES if of_recipe else ())
        self._of_recipe = of_recipe
        self._held: HeldDirectory | None = None
        self._lock: BaseFileLock | None = None
        self._made: list[Path] = []

    def holds_run(self) -> bool:
        return os.path.lexists(self.path / MANIFEST)

    def check_free(self) -> None:
        if self.holds_run():
            raise UsageError(
                f"{self.path} already holds a run. Resume it (rlkit resume, or resume=True for a "
                "hand-wired Run), or choose another directory."
            )
        if os.path.lexists(self.path) and not os.path.isdir(self.path):
            raise UsageError(f"{self.path} is not a directory. Choose another place for the run.")
        if taken := [name for name in self._own_names if os.path.lexists(self.path / name)]:
            raise UsageError(
                f"{self.path} holds {', '.join(taken)}, which a run would overwrite. Choose "
                "another directory."
            )

    def create(self, manifest: Mapping[str, Any]) -> None:
        """Make the run, and hold its lock."""
        self.check_free()
        try:
            self._made = [each for each in (self.path, *self.path.parents) if not each.exists()]
            if self._made:
                # It appears with its manifest inside, so that whatever exists can be resumed.
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with staged(self.path, tag=f".{os.getpid()}") as draft:
                    draft.mkdir()
                    write_manifest(draft, manifest)
                self.lock()
            else:
                self.lock()
                self.check_free()
                write_manifest(self.for_writing(), manifest)
        except OSError as error:
            self.check_free()  # Another process may have been quicker.
            self._remove_made()
            raise UsageError(f"A run cannot be made in {self.path}: {error.strerror}.") from error

    def lock(self) -> None:
        if self._held is not None and not self._held.is_at(self.path):
            raise UsageError(f"{self.path} is not the directory that this trainer was saved in.")
        try:
            self._held = HeldDirectory(self.path)
            # The kernel holds the lock, so it ends with its process, however that ends.
            self._lock = FileLock(self.for_writing() / LOCK, blocking=False, thread_local=False)
            self._lock.acquire()
        except Timeout:
            raise UsageError(
                f"Another process is writing the run in {self.path}. Wait for it, or stop it."
            ) from None
        except OSError as error:
            raise UsageError(f"{self.path} cannot be written: {error.strerror}.") from error

    def for_writing(self) -> Path:
        """While it is locked: a path that leads to it, even if it has been renamed."""
        assert self._held is not None
        path = self._held.for_writing()
        self._note_move()
        return path

    def _note_move(self) -> None:
        if self._held is not None and self._held.path != self.path:
            log.warning(f"The run has been moved from {self.path} to {self._held.path}.")
            self.path, self._made = self._held.path, []

    def unlock(self) -> None:
        if self._lock is not None:
            self._lock.release(force=True)
        if self._held is not None:
            self._held.close()
            self._note_move()

    def discard(self) -> None:
        """Undo `create`, and all that the run has written since. A user's files stay."""
        if self._held is None or not self._held.follow():
            return
        root = self.for_writing()
        Checkpoints(root).discard()
        remove_own(root)
        if self._of_recipe:
            remove_logs(root / LOGS)
        adapter = (f"{ADAPTER}/{name}" for name in ADAPTER_FILES)
        for name in (*adapter, POLICY, BEST, MEMBERS, LINEAGE, CURVES, MANIFEST, LOCK):
            remove(root / name)
        for name in self._own_names:
            with suppress(OSError):
                (root / name).rmdir()
        self.unlock()
        self._remove_made()

    def _remove_made(self) -> None:
        for directory in self._made:
            with suppress(OSError):
                directory.rmdir()


def write_manifest(directory: Path, manifest: Mapping[str, Any]) -> None:
    write_atomically(directory / MANIFEST, json.dumps(manifest, indent=2) + "\n")
