"""Logging a run to W&B or MLflow, as one run there even if it is resumed here."""

import logging
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlkit.errors import UsageError
from rlkit.trainers.logs import Log
from rlkit.trainers.trainer import Trainer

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

    def __init__(self, project: str, run: Path, folder: Path, settings: dict[str, Any]) -> None:
        super().__init__(self._connect)
        self._project, self._title, self._folder = project, run.name, folder
        self._settings = settings
        self._run_id: str | None = None
        self._has_failed = False

    @abstractmethod
    def _open(self) -> Any:
        """TorchRL's logger, on the run `_run_id` if that is known. It sets `_run_id`."""

    @abstractmethod
    def _finish(self) -> None: ...

    def register(self, trainer: Trainer, name: str | None = None) -> None:
        super().register(trainer, name)
        trainer.register_op("shutdown", self._disconnect)

    def _connect(self) -> Any:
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
                self._finish()
            self._logger = None

    def write(self, metrics: Mapping[str, Any], step: int) -> None:
        if series := dict(self._series(metrics)):
            logger: Any = self.logger
            with self._tolerating_failure():
                logger.log_metrics(series, step=step)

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
    name = "wandb"

    def _open(self) -> Any:
        from torchrl.record.loggers import WandbLogger

        logger = WandbLogger(
            self._title,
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

    def _finish(self) -> None:
        self._logger.experiment.finish()


class MLflow(Tracker):
    name = "mlflow"

    def _open(self) -> Any:
        import mlflow
        from torchrl.record.loggers.mlflow import MLFlowLogger

        given = os.environ.get("MLFLOW_TRACKING_URI")
        local = f"sqlite:///{self._folder.absolute() / 'mlflow.db'}"
        artifacts = None if given else (self._folder.absolute() / "artifacts").as_uri()
        if self._run_id is not None:
            os.environ["MLFLOW_RUN_ID"] = self._run_id  # The next run to start takes it.
        try:
            logger = MLFlowLogger(self._project, given or local, artifact_location=artifacts)
        finally:
            os.environ.pop("MLFLOW_RUN_ID", None)
            if not given:
                os.environ.pop("MLFLOW_TRACKING_URI", None)  # MLflow has set it, for good.
        if self._run_id is None:  # It refuses a second value, as of a raised budget.
            mlflow.set_tag("mlflow.runName", self._title)
            mlflow.log_params(self._settings)
        self._run_id = logger.experiment.info.run_id
        return logger

    def _finish(self) -> None:
        import mlflow

        is_finished = self._trainer.finished_frames >= self._trainer.total_frames
        mlflow.end_run("FINISHED" if is_finished else "KILLED")


TRACKERS: dict[str, type[Tracker]] = {kind.name: kind for kind in (WandB, MLflow)}
