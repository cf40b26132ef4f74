"""The hooks that watch a run in an env: logged evaluations, videos and stops."""

from pathlib import Path
from typing import Any

from rlkit.envs.calls import close_env
from rlkit.envs.copies import Copies, copies_of
from rlkit.envs.instances import for_workers
from rlkit.envs.variation import common_arguments
from rlkit.errors import UsageError
from rlkit.launch.envs import open_env
from rlkit.population import Population
from rlkit.runs.directory import VIDEOS
from rlkit.runs.video_hook import Video
from rlkit.settings.agent import AgentSettings
from rlkit.settings.base import RecipeConfig, altered, independent_agents, names_in
from rlkit.settings.fields import Section, defaults_of
from rlkit.trainers import Evaluation, StopAfter, StopIfBelow, StopOnPlateau, StopOnReturn, Trainer


def add_evaluation(config: AgentSettings, trainer: Trainer) -> None:
    copies = copies_of(trainer.collector.env)
    trainer.register_op("finish", lambda: setattr(copies, "is_idle", True))
    if config.eval_every:
        if config.eval_env_kwargs or config.eval_env == config.env:
            copies.make_room()
        env = _open_eval_env(config, trainer.population)
        if config.eval_parallel:
            _check_further_copy(env or trainer.collector.env, copies)
        Evaluation(
            every_frames=config.eval_every,
            episodes=None if config.eval_frames else config.eval_episodes,
            frames=config.eval_frames or None,
            env=env,
            parallel=config.eval_parallel,
            keep_best=config.keep_best,
        ).register(trainer)
    mean: dict[str, Any] = {
        "episodes": config.stop_episodes,
        "pooled": independent_agents(config) > 1,
    }
    if config.stop_return is not None:
        StopOnReturn(config.stop_return, **mean).register(trainer)
    if config.stop_below is not None:
        StopIfBelow(config.stop_below, frame=config.stop_below_at, **mean).register(trainer)
    if config.stop_plateau:
        margin = config.stop_plateau_margin
        StopOnPlateau(config.stop_plateau, margin=margin, **mean).register(trainer)
    if config.stop_frames or config.stop_seconds:
        frames, seconds = config.stop_frames or None, config.stop_seconds or None
        StopAfter(frames=frames, seconds=seconds).register(trainer)


def _check_further_copy(env: Any, of_training: Copies) -> None:
    if copies_of(env).is_stock:
        return
    if (lender := of_training.lender) is not None:
        lender.lend(1)  # It opens them again, if they made room.
    try:
        close_env(env.source.make())
    except UsageError as error:
        raise UsageError(
            f"--eval-parallel needs copies of {env.name} beside those of training, so leave it "
            f"out. {error}"
        ) from error


def _open_eval_env(config: AgentSettings, population: Population) -> Any:
    if not (config.eval_env or config.eval_env_kwargs):
        return None
    env = config.eval_env or config.env
    common = common_arguments(config.env_kwargs) if env == config.env else {}
    kwargs = common | config.eval_env_kwargs
    # The policy normalises with its own env's statistics.
    other = altered(config, env=env, env_kwargs=kwargs, normalize_observations=False, schedule=())
    return open_env(other, population)


def add_videos(config: RecipeConfig, trainer: Trainer, directory: Path) -> None:
    if isinstance(config, AgentSettings) and config.video_every:
        Video(directory / VIDEOS, every_frames=config.video_every).register(trainer)


def without_evaluation(config: RecipeConfig) -> RecipeConfig:
    """`config` for a process that only trains: it has no evaluations, videos, stops or clock."""
    defaults = defaults_of(type(config))
    usual = {name: defaults[name] for name in names_in(config, Section.EVALUATION)}
    if isinstance(config, AgentSettings):
        usual["env"] = for_workers(config.env)
    return altered(config, seconds=0.0, **usual)
