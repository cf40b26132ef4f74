"""Training a recipe into a run directory, and resuming it from there."""

import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch

from rlkit.distributed.learners import Learners
from rlkit.errors import require
from rlkit.launch.building import build_as_given
from rlkit.launch.env_ranges import with_env_ranges
from rlkit.launch.evaluation import add_videos, without_evaluation
from rlkit.launch.hooks import Hook, Hooks, add_hooks, warn_of_missing_hooks
from rlkit.launch.resuming import config_to_resume
from rlkit.launch.sharing import shared_if_possible
from rlkit.launch.warm_start import start_warm, with_origins_settings
from rlkit.launch.winner import write_winner_configs
from rlkit.reopening import reopening
from rlkit.runs import not_stored
from rlkit.runs.checkpoints import Checkpoints
from rlkit.runs.directory import LOGS
from rlkit.runs.hook import RecipeRun
from rlkit.runs.manifest import RecipeRecord
from rlkit.runs.video import draw_without_a_screen
from rlkit.settings.base import RecipeConfig
from rlkit.settings.config_file import config_to_data, config_to_toml
from rlkit.settings.scheme import with_scheme
from rlkit.stalls import Watchdog
from rlkit.trainers import Log, ProgressBar, Trainer
from rlkit.trainers.logs import Logger
from rlkit.trainers.time_budget import counting_from
from rlkit.trainers.trackers import TRACKERS
from rlkit.user_code import no_code_from_runs

log = logging.getLogger(__name__)

_directories: WeakKeyDictionary[Trainer, Path] = WeakKeyDictionary()


def train(
    config: RecipeConfig,
    directory: str | os.PathLike[str],
    *,
    progress: bool = True,
    hooks: Sequence[Hook] = (),
    learner_hooks: Sequence[Hook] = (),
) -> Trainer:
    """Run a recipe in a new run directory. Returns the trainer, for you to `close()`.

    After Ctrl-C or SIGTERM the run is saved, and the trainer's `stop_reason` is set. After
    one of the config's `stop_*` settings the run is finished, and the trainer's `ending` is set.

    Args:
        config: The recipe with its settings, such as `PPOConfig(env="CartPole-v1")`.
        directory: Where the run is kept. It must not hold one already.
        progress: Show a progress bar.
        hooks: Your own, for the run's trainer. Each is an object with `register(trainer)`, or a
            function of the trainer.
        learner_hooks: Likewise, for whichever trainers make the updates. In a game, each policy's
            learner gets a copy, and so does each worker if the members are split.
    """
    config = with_env_ranges(config)
    for name in not_stored.ARGUMENTS:
        advice = f"Set them in the config, or with --{name.replace('_', '-')}."
        not_stored.check_complete(getattr(config, name, {}), name, advice)
    given = Hooks.checked(hooks, learner_hooks)
    start = partial(_run, directory=directory, resuming=False, progress=progress, hooks=given)
    with counting_from():
        config = with_origins_settings(config)
        return shared_if_possible(lambda own: start(with_scheme(own)), config)


def resume(
    directory: str | os.PathLike[str],
    *,
    frames: int | None = None,
    progress: bool = True,
    env: Any = None,
    workers: int | None = None,
    ray: str | None = None,
    hooks: Sequence[Hook] = (),
    learner_hooks: Sequence[Hook] = (),
    **changes: Any,
) -> Trainer:
    """Go on with a recipe's run, like `train`. A finished run is only loaded.

    Args:
        directory: The run's.
        frames: A higher budget for the whole run, which later resumes keep.
        progress: Show a progress bar.
        env: The factory or instance that the run was given, if its env was not an id.
        workers: Another number of worker processes, 0 for none, which later resumes keep.
        ray: Another place for them, likewise: "local", a cluster's address, or "" for no Ray.
        hooks: Those that `train` was given. They get back the state that they have saved.
        learner_hooks: Likewise.
        **changes: Other settings that may differ from the stored ones. Later resumes keep `device`,
            `stall_seconds`, higher `seconds`, and the new places of inputs that have moved: `data`,
            `eval_data`, `model`, and `scripts` as `{agent: "run:DIR"}`. In `env_kwargs`,
            `eval_env_kwargs` and `wrappers`, give each time what the run could not store.
    """
    given = {"frames": frames, "env": env, "workers": workers, "ray": ray, **changes}
    with no_code_from_runs(directory), reopening():
        config, is_changed = config_to_resume(directory, given)
        warn_of_missing_hooks(directory, own := Hooks.checked(hooks, learner_hooks))
        return _run(
            config, directory, resuming=True, progress=progress, hooks=own, is_changed=is_changed
        )


def _run(
    config: RecipeConfig,
    directory: str | os.PathLike[str],
    *,
    resuming: bool,
    progress: bool,
    hooks: Hooks,
    is_changed: bool = False,
) -> Trainer:
    learners = Learners(getattr(config, "learners", 1), device=config.device)
    if learners.rank:
        # Rank 0 alone evaluates, decides on stops and writes the run.
        with _wired(config, learners, hooks) as trainer:
            trainer.train()
        return trainer
    if config.logger not in ("csv", "none"):
        require(config.logger, extra=config.logger)
    data, toml = config_to_data(config), config_to_toml(config)
    run = RecipeRun(
        RecipeRecord(config.name, data, toml, _write_winner_configs, is_changed, hooks.names()),
        directory,
        resume=resuming,
        checkpoint_every=config.checkpoint_every or None,
        keep_checkpoints=config.keep_checkpoints,
        stall_seconds=0,  # `_wired` watches, from before the env is made.
    )
    with _wired(config, learners, hooks) as trainer:
        if resuming and not Checkpoints(run.directory).paths():  # It was killed as it began.
            start_warm(config, trainer)
        for name in () if resuming else not_stored.ARGUMENTS:
            if lacking := not_stored.lacking(data.get(name, {})):
                advice = not_stored.how_to_resume(name, lacking)
                log.warning(f"The run cannot store these {name}: {', '.join(lacking)}. {advice}")
        add_videos(config, trainer, run.directory)
        add_hooks(hooks.of_run, trainer)
        run.register(trainer)
        if config.logger in TRACKERS:
            tracker = TRACKERS[config.logger]
            tracker(config.project, run.directory, run.directory / LOGS, data).register(trainer)
        elif config.logger != "none":
            Log(partial(_open_logger, config.logger, run.directory)).register(trainer)
        if progress:
            ProgressBar().register(trainer)
        trainer.train()
    _directories[trainer] = run.directory
    return trainer


def directory_of(trainer: Trainer) -> Path:
    """Where the run of a trainer from `train` or `resume` is, even if it was moved meanwhile."""
    return _directories[trainer]


@contextmanager
def _wired(config: RecipeConfig, learners: Learners, hooks: Hooks) -> Iterator[Trainer]:
    """This process's trainer, with the config's threads. It is closed only if the block fails."""
    threads, trainer = torch.get_num_threads(), None
    torch.set_num_threads(config.threads)
    watchdog = Watchdog(config.stall_seconds)
    watchdog.start()
    try:
        if getattr(config, "video_every", 0):
            draw_without_a_screen()  # Before the simulator is imported.
        own = without_evaluation(config) if learners.rank else config
        trainer = build_as_given(own, *hooks.of_learners)
        learners.register(trainer)
        yield trainer
    except BaseException:
        if trainer is not None:
            trainer.close()
        raise
    finally:
        watchdog.stop()
        torch.set_num_threads(threads)


def _open_logger(kind: str, directory: Path) -> Logger:
    # At import, TorchRL warns of its C++ extension, which no logger needs.
    with warnings.catch_warnings(action="ignore"):
        from torchrl.record.loggers import CSVLogger, TensorboardLogger

        return (CSVLogger if kind == "csv" else TensorboardLogger)(LOGS, log_dir=str(directory))


def _write_winner_configs(directory: Path) -> None:
    try:
        write_winner_configs(directory)
    except Exception as error:
        # Not worth losing the last checkpoint over.
        log.warning(f"The winner's configs could not be written: {error}")
