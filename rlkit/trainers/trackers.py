"""Logging a run to W&B or MLflow, as one run there even if it is resumed here."""

import itertools
import logging
import os
import re
import shutil
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rlkit.errors import UsageError
from rlkit.trainers.logs import Log
from rlkit.trainers.trainer import Trainer
from rlkit.user_code import MANIFEST

log = logging.getLogger(__name__)


class Tracker(Log, ABC):
    """A `Log` to a service. If the service fails once training has begun, training goes on.

    Args:
        project: What the service groups its runs by.
        run: The run's directory, which gives it its name.
        folder: For the service's local files.
        settings: Shown there as the run's config.
    """

    name: str
    local_files: tuple[str, ...]

    def __init__(self, project: str, run: Path, folder: Path, settings: dict[str, Any]) -> None:
        super().__init__(self._connect)
        self._project, self._run, self._folder = project, run, folder
        self._settings = settings
        self._run_id: str | None = None
        self._has_failed = False
        self._made: list[Path] = []

    @abstractmethod
    def _open(self) -> Any:
        """TorchRL's logger, on the run `_run_id` if that is known. It sets `_run_id`."""

    @abstractmethod
    def _send(self, logger: Any, series: dict[str, float], step: int) -> None: ...

    @abstractmethod
    def _finish(self, is_complete: bool) -> None: ...

    def register(self, trainer: Trainer, name: str | None = None) -> None:
        super().register(trainer, name)
        trainer.register_op("shutdown", self._disconnect)

    def _connect(self) -> Any:
        own = (self._folder / name for name in self.local_files)
        self._made = [path for path in own if not os.path.lexists(path)]
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            # At import, TorchRL warns of its C++ extension, which no logger needs.
            with warnings.catch_warnings(action="ignore"):
                return self._open()
        except Exception as error:
            raise UsageError(f"The logger {self.name} cannot be opened: {error}") from error

    def _disconnect(self) -> None:
        if self._logger is not None:
            with self._tolerating_failure():
                self._finish(self._trainer.finished_frames >= self._trainer.total_frames)
            self._logger = None
        if self._made and not (self._run / MANIFEST).exists():
            self._remove_made()

    def _remove_made(self) -> None:
        """The run was refused and has been taken back. These would bar a second try."""
        with suppress(OSError):
            for path in filter(Path.exists, self._made):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            self._folder.rmdir()

    def write(self, metrics: Mapping[str, Any], step: int) -> None:
        if series := dict(self._series(metrics)):
            logger: Any = self.logger
            with self._tolerating_failure():
                self._send(logger, series, step)

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_failed:
                log.warning(f"Some metrics do not reach {self.name}, but training goes on: {error}")
            self._has_failed = True

    def state_dict(self) -> dict[str, Any]:
        return {"sizes": {}, "run_id": self._run_id}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._run_id = state.get("run_id")


class WandB(Tracker):
    name, local_files = "wandb", ("wandb",)

    def _open(self) -> Any:
        from torchrl.record.loggers import WandbLogger

        logger = WandbLogger(
            self._run.name,
            project=self._project,
            id=self._run_id,
            save_dir=self._folder,
            config=self._settings,
            log_env_packages=False,  # It would overwrite the setting `env`.
            reinit="create_new",
            settings={"console": "off"},  # Or it takes over stdout, which holds the result.
        )
        self._run_id = logger.experiment.id
        return logger

    def _send(self, logger: Any, series: dict[str, float], step: int) -> None:
        logger.log_metrics(series, step=step)

    def _finish(self, is_complete: bool) -> None:
        self._logger.experiment.finish(exit_code=0 if is_complete else 1)


class MLflow(Tracker):
    name, local_files = "mlflow", ("mlflow.db",)
    _openings = itertools.count()

    def _open(self) -> Any:
        import mlflow

        if mlflow.active_run() is not None:
            raise UsageError("this program has an MLflow run open. End it, or choose no logger.")
        self._given = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
        try:
            return self._reopen() or self._begin()
        except BaseException:
            self._finish(False)
            raise

    def _reopen(self) -> Any:
        from mlflow.exceptions import MlflowException

        if self._run_id is None:
            return None
        os.environ["MLFLOW_RUN_ID"] = self._run_id  # The next run to start takes it.
        try:
            return self._start()
        except MlflowException as error:
            log.warning(f"MLflow cannot go on with its run, so a new one begins there: {error}")
            return None
        finally:
            os.environ.pop("MLFLOW_RUN_ID", None)

    def _begin(self) -> Any:
        import mlflow

        logger = self._start()
        mlflow.set_tag("mlflow.runName", self._run.name)
        mlflow.log_params(self._settings)  # Only now: it refuses a second value, as of a budget.
        self._run_id = logger.experiment.info.run_id
        return logger

    def _start(self) -> Any:
        from torchrl.record.loggers.mlflow import MLFlowLogger

        if self._given:
            return MLFlowLogger(self._project, self._given)
        folder = self._folder.absolute()
        if found := re.search(r"\?|%[0-9a-f]{2}", str(folder), re.I):
            raise UsageError(
                f"its database cannot lie in a path with {found[0]!r}. Choose another directory, "
                "or set MLFLOW_TRACKING_URI."
            )
        artifacts = (folder / "artifacts").as_uri()
        # A new URI each time, or MLflow's kept connection could lead to a deleted file.
        uri = f"sqlite:///{folder / 'mlflow.db'}?timeout=20.{next(self._openings):06}"
        return MLFlowLogger(self._project, uri, artifact_location=artifacts)

    def _send(self, logger: Any, series: dict[str, float], step: int) -> None:
        import mlflow

        # Not by the logger, which would make this experiment the whole program's.
        named = {_mlflow_name(name): value for name, value in series.items()}
        mlflow.log_metrics(named, step=step, run_id=self._run_id)

    def _finish(self, is_complete: bool) -> None:
        import mlflow

        try:
            mlflow.end_run("FINISHED" if is_complete else "KILLED")
        finally:
            # The logger has set it for the whole program, and over any later variable.
            mlflow.set_tracking_uri(None)  # type: ignore[arg-type]
            if self._given:
                os.environ["MLFLOW_TRACKING_URI"] = self._given


def _mlflow_name(name: str) -> str:
    """For one name that is no plain path, MLflow would refuse all the metrics of a step."""
    return "/".join(re.sub(r"[^\w. -]|^\.|^$", "_", part) for part in name.split("/"))[:250]


TRACKERS: dict[str, type[Tracker]] = {kind.name: kind for kind in (WandB, MLflow)}
