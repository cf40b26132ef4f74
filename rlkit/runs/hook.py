"""The hook that saves a run to disk, and resumes it."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlkit.errors import EnvError, RunError, UsageError
from rlkit.population.ranges import COUNT, NON_NEGATIVE
from rlkit.runs.cadence import Cadence
from rlkit.runs.checkpoints import CHECKPOINTS, Checkpoints
from rlkit.runs.directory import RunDirectory, write_manifest
from rlkit.runs.global_rngs import read_global_rngs, write_global_rngs
from rlkit.runs.history import History
from rlkit.runs.manifest import (
    CONFIG,
    RecipeRecord,
    check_same_task,
    make_manifest,
    package_versions,
    read_manifest,
)
from rlkit.runs.own_files import write_own
from rlkit.runs.policy import POLICY, lacks_policies, write_policies
from rlkit.runs.signals import StopSignals
from rlkit.runs.wired_values import warn_of_ignored, wired_values
from rlkit.stalls import STALL_SECONDS, Watchdog
from rlkit.trainers import Trainer
from rlkit.trainers.ordering import move_first, move_last

log = logging.getLogger(__name__)


class Run:
    """Saves checkpoints, the policies and the history, and stops cleanly on Ctrl-C or SIGTERM.

    Register it before or after other hooks. The directory is made, or the state restored, when
    `train()` starts, ahead of all other `setup` ops.

    Args:
        directory: Where the run is kept.
        resume: Go on with the run that is there, if any. Otherwise such a directory is refused.
        checkpoint_every: Frames between checkpoints. By default they go by the clock: every 30
            seconds, or as much less often as keeps them to about 2% of the time.
        keep_checkpoints: Older ones are deleted.
        stall_seconds: A call to an env that lasts this long is named in a warning. If it is in a
            worker, that is replaced. With 0, neither happens.

    Attributes:
        directory: The run's, as an absolute path. It follows the directory if that is renamed.
    """

    _recipe: RecipeRecord | None = None

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        resume: bool = False,
        checkpoint_every: int | None = None,
        keep_checkpoints: int = 2,
        stall_seconds: float = STALL_SECONDS,
    ) -> None:
        if checkpoint_every is not None:
            COUNT.check("checkpoint_every", checkpoint_every)
        COUNT.check("keep_checkpoints", keep_checkpoints)
        NON_NEGATIVE.check("stall_seconds", stall_seconds)
        self._watchdog = Watchdog(stall_seconds)
        self._run_directory = RunDirectory(directory, of_recipe=self._recipe is not None)
        self.directory = self._run_directory.path
        if not (resume and self._run_directory.holds_run()):
            self._run_directory.check_free()
        self.cadence = Cadence(checkpoint_every)
        self._resume = resume
        self._checkpoints = Checkpoints(self.directory, keep_checkpoints)
        self._signals = StopSignals()
        self._history = History()
        # The checkpoint that the trainer has grown from; None after a failure in mid-batch.
        self._base: str | None = None
        self._saved_frames = 0

    def register(self, trainer: Trainer) -> None:
        """Attach it to `trainer`. Nothing is written or restored until `train()`."""
        self._trainer = trainer
        self._history.register(trainer)
        move_first(trainer.register_op("setup", self._open))
        # First, because an op that raises there keeps later ones from running.
        move_first(trainer.register_op("shutdown", self._close))
        after_batch = trainer.register_op("post_batch", self._after_batch)
        trainer.register_op("post_steps", move_last, handle=after_batch)

    def _open(self) -> None:
        self._outer_error = sys.exception()
        self._is_blank = False
        self._wiring = set(self._trainer.modules)
        self._signals.install()
        self._watchdog.start()
        if self._resume and self._run_directory.holds_run():
            self._run_directory.lock()
            self._take_up()
        else:
            self._run_directory.create(make_manifest(self._trainer, self._recipe))
            self._is_blank = self._resume = True
            self._begin()
        self._finished_before = self._trainer.finished_frames

    def _begin(self) -> None:
        """Save once before training, so that state which cannot be stored is found at once."""
        with self._writing() as directory, self.cadence.timing():
            self._write_config(directory)
            self._write_checkpoint()
            self._write_results(directory)

    def _take_up(self) -> None:
        manifest, paths = read_manifest(self.directory), self._checkpoints.paths()
        check_same_task(self.directory, manifest, self._trainer)
        has_policy = (self.directory / POLICY).exists()
        if not paths and not has_policy:  # It was killed while it was being made.
            self._begin()
        elif not paths or paths[-1].name != self._base:
            is_fresh, wired = not self._trainer.collected_frames, wired_values(self._trainer)
            self._restore()
            if self._recipe is None and is_fresh:
                warn_of_ignored(manifest.get("wired", {}), wired, self._trainer)
            if self._trainer.finished_frames < self._trainer.total_frames:
                _warn_of_other_packages(manifest["packages"], package_versions(self._trainer))
        with self._writing() as directory:
            if self._recipe and self._recipe.is_changed:
                self._write_config(directory)
                write_manifest(directory, {**manifest, "config": self._recipe.config})
            if lacks_policies(directory, self._trainer):
                self._write_results(directory)

    def _restore(self) -> None:
        with self.cadence.timing():
            path, state = self._checkpoints.restore(self._trainer)
        self._base = path.name
        self._saved_frames = self._trainer.collected_frames
        if "global_rngs" in state:
            write_global_rngs(state["global_rngs"])

    def _after_batch(self) -> None:
        trainer = self._trainer
        if self._is_blank and (late := sorted(trainer.modules.keys() - self._wiring)):
            raise UsageError(
                f"Register the modules {', '.join(late)} before train(): a resumed run restores "
                "its state when that starts."
            )
        if trainer.stop_reason or self._signals.received or self._is_due():
            self._save()
        elif trainer.optim_steps:
            self._is_blank = False
        # Only here, with a checkpoint of this very batch, may a signal end the loop.
        if self._signals.received and self._saved_frames == trainer.collected_frames:
            trainer.request_stop(self._signals.received)

    def _is_due(self) -> bool:
        return self.cadence.is_due(self._trainer.collected_frames, self._saved_frames)

    def _close(self) -> None:
        trainer, error = self._trainer, sys.exception()
        try:
            if error is not None and error is not self._outer_error:
                self._base = None
                if getattr(error, "leaves_state_whole", False):
                    self._save()
                # A mistake in the wiring or the settings, unlike a fault, cannot be resumed from.
                is_mistake = not isinstance(error, EnvError | RunError)
                if self._is_blank and isinstance(error, Exception) and is_mistake:
                    self._run_directory.discard()
                return
            if trainer.finished_frames != self._finished_before:
                self._save(is_last=True)
            elif trainer.stop_reason and self._recipe is None:
                log.warning(
                    f"Stopped ({trainer.stop_reason}) and saved at frame {self._saved_frames:,}. "
                    f"To go on, run this again with Run({str(self.directory)!r}, resume=True)."
                )
            trainer.stop_reason = trainer.stop_reason or self._signals.received
        finally:
            self._watchdog.stop()
            self._signals.uninstall()
            self._run_directory.unlock()
            self.directory = self._run_directory.path
            self._checkpoints.directory = self.directory / CHECKPOINTS

    def _save(self, *, is_last: bool = False) -> None:
        self._is_blank = False
        # The checkpoint comes last: if a kill keeps it back, the rest is written again.
        with self._writing() as directory, self.cadence.timing():
            self._write_results(directory)
            if is_last and self._recipe and self._recipe.on_finish:
                self._recipe.on_finish(directory)
            self._write_checkpoint()

    @contextmanager
    def _writing(self) -> Iterator[Path]:
        """Yield the path to write under. It leads to this run, whatever has its old name."""
        directory = self._run_directory.for_writing()
        self.directory = self._run_directory.path
        self._checkpoints.directory = directory / CHECKPOINTS
        try:
            yield directory
        except OSError as error:
            paths = self._checkpoints.paths()
            standing = f" The checkpoint {paths[-1].name} stands." if paths else ""
            raise RunError(
                f"The run in {self.directory} could not be saved: {error.strerror or error}."
                f"{standing} Free some space or mend the disk, then resume the run."
            ) from error

    def _write_config(self, directory: Path) -> None:
        if self._recipe is not None:
            write_own(directory, CONFIG, self._recipe.toml)

    def _write_results(self, directory: Path) -> None:
        write_policies(directory, self._trainer)
        self._history.write(directory)

    def _write_checkpoint(self) -> None:
        state = {"trainer": self._trainer.state_dict()}
        if self._recipe is None:
            state["global_rngs"] = read_global_rngs()
        self._base = self._checkpoints.save(state, self._trainer.collected_frames).name
        self._saved_frames = self._trainer.collected_frames


def _warn_of_other_packages(saved: dict[str, str], now: dict[str, str]) -> None:
    if changed := [f"{k} {v} (now {now[k]})" for k, v in saved.items() if now.get(k, v) != v]:
        log.warning(
            f"This run began with {', '.join(changed)}, so it may differ from an unbroken one."
        )


class RecipeRun(Run):
    """A `Run` that also stores the recipe's config, for `rlkit resume` to build from."""

    def __init__(
        self, recipe: RecipeRecord, directory: str | os.PathLike[str], **options: Any
    ) -> None:
        self._recipe = recipe
        super().__init__(directory, **options)
