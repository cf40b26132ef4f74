"""Makes a run's env again, plays a saved policy in it, and films it if asked."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium import Space
from gymnasium.spaces import Box

from rlkit.collectors.play import (
    MAX_EPISODE_STEPS,
    PolicyAgent,
    episode_seeds,
    play_episodes,
    warn_of_cut_episode,
)
from rlkit.envs.calls import closed_after
from rlkit.envs.global_draws import GlobalDraws
from rlkit.envs.info import Info
from rlkit.envs.named import find_factory
from rlkit.envs.pixels import Preprocessing
from rlkit.envs.pool import Pool
from rlkit.envs.serial_pool import SerialPool
from rlkit.envs.sources import EnvSource
from rlkit.envs.vector_pool import VectorPool
from rlkit.errors import UsageError
from rlkit.modules.plain import PlainPolicy
from rlkit.population.ranges import COUNT
from rlkit.runs.inputs import blaming
from rlkit.runs.manifest import MANIFEST, is_same_env, read_manifest
from rlkit.runs.not_stored import at_defaults, check_complete
from rlkit.runs.saved import SavedPolicy
from rlkit.runs.video import draw_without_a_screen, filming
from rlkit.user_code import no_code_from_runs


def load_env(
    directory: str | os.PathLike[str], env: str | Callable[..., Any] | Any = None, **env_kwargs: Any
) -> gym.Env[Any, Any]:
    """Make the env of the run in `directory` again, with the same preprocessing.

    Its observations are what `load_policy(directory).act` takes, and its rewards are the env's own.

    Args:
        directory: The run's.
        env: Another env to treat alike; needed if the run was given its env as code.
        env_kwargs: For the env's constructor, such as `render_mode`. The run's own env also gets
            those of the run. If the run has wrappers, `wrappers` replaces them.
    """
    manifest = read_manifest(directory)
    saved = manifest["env"] or manifest["config"]
    if saved is None:
        raise UsageError(
            f"The run in {directory} was wired by hand with its env as code, so how that was made "
            "is not stored. Call make_env as the run did, and then .source.make()."
        )
    if env is None and "id" not in saved:
        raise UsageError(f"The run in {directory} was given its env as code: pass that as env.")
    with no_code_from_runs(directory):
        env, stored_kwargs = _env_and_kwargs(saved, env)
    options = {name: saved[name] for name in vars(Preprocessing()) if name in saved}
    if saved.get("wrappers"):
        options["wrappers"] = env_kwargs.pop("wrappers", saved["wrappers"])
    check_complete(stored_kwargs | env_kwargs, "env_kwargs", "Pass them to load_env by name.")
    with no_code_from_runs(directory):
        source = EnvSource(env, env_kwargs=stored_kwargs | env_kwargs, **options)
        made = source.make()
    if not isinstance(made, gym.Env):
        made.close()
        raise UsageError(f"{source.name} is a vector or TorchRL env, which rlkit uses as it is.")
    return made


def env_of_run(
    directory: str | os.PathLike[str],
    chosen: Any = None,
    given_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[str] | None = None,
) -> dict[str, Any]:
    """The arguments of an `EnvSource` for the run's own env, or for the `chosen` one.

    Preprocessing, such as `frame_skip`, is the run's in either case. `given_kwargs` are laid over
    its `env_kwargs`, and `wrappers` replace its own.
    """
    manifest = read_manifest(directory)
    saved = manifest["env"] or {}
    if chosen is None and "id" not in saved:
        raise UsageError(
            f"The run in {directory} names no env: it was given its env as code, or had none. "
            "Name one with --env, as module:Id or module:function."
        )
    env, env_kwargs = _env_and_kwargs(saved, chosen)
    env_kwargs |= given_kwargs or {}
    advice = "Give them to eval as --env-kwargs, or name an env that has them with --env."
    check_complete(env_kwargs, "env_kwargs", advice)
    options = {name: value for name, value in saved.items() if name not in ("id", "is_factory")}
    if wrappers is None:
        wrappers = saved.get("wrappers") or (manifest["config"] or {}).get("wrappers")
    if wrappers is not None:
        options["wrappers"] = wrappers
    if unknown := options.keys() - inspect.signature(EnvSource).parameters.keys():
        raise UsageError(
            f"{Path(directory, MANIFEST)} gives the env an unknown option, {min(unknown)!r}. It is "
            "damaged, or from a later rlkit."
        )
    return options | {"env": env, "env_kwargs": env_kwargs}


def check_env_names(directory: str | os.PathLike[str], settings: Mapping[str, Any]) -> None:
    """If the run's env was one agent's, the envs in its `settings` must be such envs too.

    Any other name would otherwise be called, to find out whether it makes a game.
    """
    saved = read_manifest(directory)["env"]
    if saved is not None and "frame_skip" in saved:
        for name in "env", "eval_env":
            if isinstance(env := settings.get(name), str) and env:
                with blaming(f"The {name} of the run in {directory}"):
                    EnvSource(env)
                    if name == "env":
                        _check_no_new_factory(env, saved)


def _check_no_new_factory(env: str, saved: Mapping[str, Any]) -> None:
    """A run that began on a registered id calls no function in its place."""
    if "frame_skip" in saved and not saved.get("is_factory") and find_factory(env):
        raise UsageError(
            f"Unknown env {env.rpartition(':')[2]!r}. The run began on a registered id, so a "
            "function of that name is not called."
        )


def _env_and_kwargs(saved: Mapping[str, Any], chosen: Any) -> tuple[Any, dict[str, Any]]:
    """The env to make, with the run's `env_kwargs` unless it is another env than the run's.

    A run that was given its env as code stores no id, so `chosen` is taken to be that env.
    """
    env = saved["id"] if chosen is None else chosen
    if chosen is None:
        _check_no_new_factory(env, saved)
    is_own = "id" not in saved or is_same_env(env, saved["id"])
    return env, at_defaults(saved.get("env_kwargs") or {}) if is_own else {}


def play(
    policy: SavedPolicy,
    env: str | Callable[..., Any],
    *,
    episodes: int,
    seed: int = 0,
    video: str | os.PathLike[str] | None = None,
    max_episode_steps: int = MAX_EPISODE_STEPS,
    **env_options: Any,
) -> list[tuple[float, Info]]:
    """Play a saved policy, and give each episode's return and the numbers in its last `info`.

    Episode `i` has the seed `seed + i`. `video` is the path of an mp4 to write. `env_options` are
    those of `make_env` that shape the env, such as `frame_skip`.
    """
    COUNT.check("episodes", episodes)
    with ExitStack() as stack:
        if video is not None:
            # First, because a simulator chooses how to draw when it is imported.
            draw_without_a_screen()
        source = EnvSource(env, **env_options)
        check_fit(policy.module, source)
        if video is None:
            copy = stack.enter_context(closed_after(source.make()))
        else:
            copy = stack.enter_context(filming(source, Path(video), source.frame_skip))
        if isinstance(copy, gym.Env):
            pool: Pool = SerialPool(source, [copy])
        else:
            pool = VectorPool(source, copy, 1)
        stack.enter_context(GlobalDraws(source.name, is_on=not source.copies.is_stock).watch())
        return [_result_of(policy, pool, seed + i, max_episode_steps) for i in range(episodes)]


def _result_of(policy: SavedPolicy, pool: Pool, seed: int, max_steps: int) -> tuple[float, Info]:
    agent = PolicyAgent(policy.module)
    played = play_episodes(agent, pool, episode_seeds(seed), max_steps=max_steps)
    if played.unfinished[0]:
        warn_of_cut_episode(max_steps)
    return float(played.returns[0]), played.info[0]


def check_fit(policy: PlainPolicy, source: EnvSource) -> None:
    name, trained_on = source.name, policy.observation_space
    observations, actions = (layout.space for layout in source.layouts)
    # Bounds do not limit what a network can take in, but they do scale its actions.
    if source.layouts.observations.signature() != policy.layout.signature():
        raise UsageError(
            f"The policy takes observations from {_brief(trained_on)}, but {name} gives "
            f"{_brief(observations)}."
        )
    if actions != policy.action_space:
        raise UsageError(f"The policy acts in {policy.action_space}, but {name} takes {actions}.")


def _brief(space: Space[Any]) -> str:
    return f"a Box of shape {space.shape}" if isinstance(space, Box) else str(space)
