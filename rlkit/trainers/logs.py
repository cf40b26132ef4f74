"""Writing a run's metrics through a TorchRL logger."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from statistics import fmean
from typing import Any, Protocol

from tensordict import TensorDictBase

from rlkit.errors import RunError, UsageError
from rlkit.population.ranges import COUNT
from rlkit.trainers.hook_host import register_spread
from rlkit.trainers.info_metrics import InfoKeys, metric_name, recent_info
from rlkit.trainers.log_files import LogFiles
from rlkit.trainers.ordering import move_last
from rlkit.trainers.trainer import Trainer
from rlkit.trainers.tuned_metrics import TunedMetrics

POINTS = 200
# The CSV logger makes a file for each series.
MOST_MEMBERS_APART = 32


class Logger(Protocol):
    def log_scalar(self, name: str, value: float, step: int | None = None) -> None: ...


class Log:
    """Writes the trainer's metrics after each batch, and adds returns, losses and tuned values.

    A metric with a value per member becomes `NAME/member_ID` (for up to 32 members) and, if there
    are several, `NAME/mean` and `NAME/max`. The step is `collected_frames`.

    A number in the env's `info` is `info/KEY`: its mean at the ends of the latest 20 episodes.

    A tuned value that is searched, or has been changed, is the metric `tuned/NAME`, and a field of
    a spec `tuned/NAME/FIELD`. An option of a `Choice` that is no number is logged by its position.

    When a run resumes, TorchRL's CSV and TensorBoard logs are cut back to the checkpoint, so no
    row appears twice. Other loggers get the rows since the checkpoint again.

    Args:
        logger: Such as TorchRL's `CSVLogger` or `TensorboardLogger`. Or a function that makes
            one, to be called only once there is something to train.
        every_frames: How often to add those three. By default, 200 times in a run.
    """

    def __init__(
        self, logger: Logger | Callable[[], Logger], *, every_frames: int | None = None
    ) -> None:
        if not (hasattr(logger, "log_scalar") or callable(logger)):
            raise UsageError(f"Log needs a logger with log_scalar(), not {logger!r:.80}.")
        if every_frames is not None:
            COUNT.check("every_frames", every_frames)
        self._make: Any = logger
        self._logger: Any = logger if hasattr(logger, "log_scalar") else None
        self._every_frames = every_frames
        self._saved_sizes: dict[str, int] | None = None
        self._log_files: LogFiles | None = None

    @property
    def logger(self) -> Logger:
        """The logger. If a function was given, the first use calls it."""
        if self._logger is None:
            self._logger = self._make()
        return self._logger

    @property
    def _files(self) -> LogFiles:
        if self._log_files is None:
            self._log_files = LogFiles(self.logger)
        return self._log_files

    def register(self, trainer: Trainer, name: str | None = None) -> None:
        """Write `trainer`'s metrics. `name` is its key in checkpoints."""
        self._trainer = trainer
        self._apart = trainer.population.size <= MOST_MEMBERS_APART
        self._summarised = trainer.population.size > 1
        others = sum(isinstance(module, Log) for module in trainer.modules.values())
        trainer.register_module(name or (f"log_{others + 1}" if others else "log"), self)
        trainer.register_op("setup", self._prepare)
        self._tuned, self._info = TunedMetrics(trainer.population), InfoKeys(trainer.collector)
        ops: dict[str, Any] = {
            "pre_steps_log": self._returns,
            "post_optim_complete_log": self._losses,
        }
        for stage, op in ops.items():
            if self._every_frames is None:
                register_spread(trainer, stage, op, POINTS)
            else:
                trainer.register_op(stage, op, every_frames=self._every_frames)
        self._writers = [trainer.register_op(at, self._write) for at in ("post_batch", "finish")]
        trainer.register_op("shutdown", self._release)

    def _prepare(self) -> None:
        for handle in self._writers:
            move_last(handle)
        if self._trainer.finished_frames >= self._trainer.total_frames:
            return
        with _disk_errors_explained():
            if self._saved_sizes is not None:
                self._files.cut_back(self._saved_sizes)
                self._saved_sizes = None
            self._files.open()

    def _release(self) -> None:
        if self._logger is not None:
            self._files.close()

    def state_dict(self) -> dict[str, Any]:
        if self._saved_sizes is not None:
            return {"sizes": self._saved_sizes}
        with _disk_errors_explained():
            return {"sizes": self._files.sizes()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The files are left as they are until training goes on."""
        self._saved_sizes = dict(state["sizes"])

    def _returns(self, batch: TensorDictBase) -> dict[str, Any]:
        table = self._info.chosen(recent_info(self._trainer.collector))
        info = {metric_name("info", key): means for key, means in table.items()}
        return {"return": self._trainer.collector.episodes.recent_means(), **info, **self._tuned()}

    def _losses(self, optim_steps: int, average_losses: TensorDictBase) -> TensorDictBase:
        return average_losses

    def _write(self) -> None:
        self.write(self._trainer.metrics, self._trainer.collected_frames)

    def write(self, metrics: Mapping[str, Any], step: int) -> None:
        """Write metrics at once. Per-member values are dicts by member id."""
        if metrics:
            with _disk_errors_explained():
                series = list(self._series(metrics))
                self._files.before_writing([name for name, _ in series])
                for name, value in series:
                    self.logger.log_scalar(name, value, step=step)
                    self._files.limit_open_files()
                self._files.after_writing()

    def _series(self, metrics: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
        for name, value in metrics.items():
            if isinstance(value, Real):
                yield name, float(value)
            elif isinstance(value, dict):
                known = {
                    m: v for m, v in value.items() if isinstance(v, Real) and not math.isnan(v)
                }
                if self._apart:
                    yield from ((f"{name}/member_{m}", float(v)) for m, v in known.items())
                if self._summarised and known:
                    yield f"{name}/mean", fmean(map(float, known.values()))
                    yield f"{name}/max", max(map(float, known.values()))


@contextmanager
def _disk_errors_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"The logs could not be written: {error}. Any checkpoints stand: free some space or "
            "mend the disk, then resume the run."
        ) from error
