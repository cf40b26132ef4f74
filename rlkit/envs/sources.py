"""Making copies of an environment from an id, a factory or an instance."""

import copy
import dataclasses
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium import Space
from gymnasium.vector import VectorEnv

from rlkit.envs.actions import ActionLayout
from rlkit.envs.adapters import DmControlEnv
from rlkit.envs.calls import FAILURES, close_env, described
from rlkit.envs.copies import Copies
from rlkit.envs.info import KeepTotals, checked_totals
from rlkit.envs.instances import Instance
from rlkit.envs.masks import gives_mask_apart
from rlkit.envs.named import factories_in, find_factory
from rlkit.envs.observations import ObservationLayout, has_mask_field, usable_part
from rlkit.envs.pixels import Preprocessing, check_drawing, is_atari
from rlkit.envs.variation import defaults_in
from rlkit.envs.wrappers import Wrapper, Wrappers
from rlkit.errors import RlkitError, UsageError, install_hint, require, suggest

AnyEnv = gym.Env[Any, Any] | VectorEnv[Any, Any, Any]
# By a part of an id: the module that registers it, and the extra that installs that.
REGISTRARS = {
    "ALE/": ("ale_py", "atari"),
    "NoFrameskip-": ("ale_py", "atari"),
    "MiniGrid-": ("minigrid", "minigrid"),
    "BabyAI-": ("minigrid", "minigrid"),
    **dict.fromkeys(("PointMaze_", "AntMaze_"), ("gymnasium_robotics", "robotics")),
}


class Layouts(NamedTuple):
    observations: ObservationLayout
    actions: ActionLayout


def spaces_of(env: AnyEnv) -> tuple[Space[Any], Space[Any]]:
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


class EnvSource:
    """Makes copies of one environment, given as an id, a factory or an instance to copy.

    The options are those of `make_env`.
    """

    def __init__(
        self,
        env: str | Callable[..., Any] | Any,
        *,
        frame_skip: int | None = None,
        pixels: bool = False,
        frame_stack: int | None = None,
        image_size: int | None = None,
        grey: bool | None = None,
        vectorize: bool = False,
        env_kwargs: Mapping[str, Any] | None = None,
        drop_fields: Collection[str] = (),
        images: bool | None = None,
        action_masks: bool = True,
        wrappers: Sequence[Wrapper] = (),
        info_totals: Collection[str] = (),
    ) -> None:
        self.name = env if isinstance(env, str) else getattr(env, "__name__", type(env).__name__)
        self._is_named = isinstance(env, str)
        self._env = env = (find_factory(env) or env) if isinstance(env, str) else env
        self._wrappers = Wrappers(wrappers)
        self.info_totals = checked_totals(info_totals)
        self._kwargs = dict(env_kwargs or {})
        self._drop_fields = [drop_fields] if isinstance(drop_fields, str) else list(drop_fields)
        self._images, self._action_masks = images, action_masks
        self._is_gym_id = isinstance(env, str) and not env.startswith("dm_control/")
        self._spec = _find_spec(self.name) if self._is_gym_id else None
        self.copies = Copies("" if self._wrappers else _module_of(env, self._spec))
        self.is_atari = is_atari(self._spec)
        self._preprocessing = Preprocessing.of(
            self._spec,
            self._kwargs,
            frame_skip=frame_skip,
            pixels=pixels,
            frame_stack=frame_stack,
            image_size=image_size,
            grey=grey,
        )
        self.frame_skip = self._preprocessing.frame_skip
        self.frame_stack = self._preprocessing.frame_stack
        has_vector_env = bool(self._spec and self._spec.vector_entry_point) and not self.is_atari
        is_wrapped = self._wrappers or self._preprocessing.changes()
        self._vectorize = vectorize and has_vector_env and not is_wrapped
        self._last_made: Any = None
        self._instance = Instance(env, self.name) if _is_instance(env) else None
        if self._kwargs and _is_instance(env):
            raise UsageError(f"env_kwargs cannot reach {self.name}, which is already built.")

    def __getstate__(self) -> dict[str, Any]:
        # An open env may not be picklable, and a worker makes its own.
        return vars(self) | {"_last_made": None}

    @property
    def has_time_limit(self) -> bool:
        """Whether its episodes are sure to end. Of an env given as code, that is not known."""
        if self._spec is None:
            return isinstance(self._env, str)  # A dm_control task.
        # As in `gym.make`, where -1 removes the registered limit.
        limit = self._kwargs.get("max_episode_steps") or self._spec.max_episode_steps or 0
        return self.is_atari or limit > 0

    @cached_property
    def layouts(self) -> Layouts:
        with self.probe() as probe:
            if self._preprocessing.pixels and isinstance(probe, gym.Env):
                check_drawing(probe, self.name)
            observed, acted = spaces_of(probe)
            actions = ActionLayout(acted, self.name)
            observed = usable_part(self.name, observed, self._drop_fields)
            masked = bool(self._action_masks and actions.choices)
            masked = masked and (has_mask_field(observed) or gives_mask_apart(self.name, probe))
        mask_size = sum(actions.choices) if masked else 0
        return Layouts(ObservationLayout(observed, mask_size, self._images), actions)

    @contextmanager
    def probe(self) -> Iterator[AnyEnv]:
        """A copy to read the spaces from. It is closed before any other is opened."""
        probe = self.make()
        try:
            yield probe
        finally:
            if self._instance is None or not self._instance.put_back(self._last_made):
                close_env(probe)

    def describe(self) -> dict[str, Any] | None:
        """Its `id` and the options that make it again; None if it was given as code."""
        if not self._is_named:
            return None
        return {
            "id": self.name,
            **dataclasses.asdict(self._preprocessing),
            "env_kwargs": self._kwargs,
            "drop_fields": self._drop_fields,
            "images": self._images,
            "action_masks": self._action_masks,
            **({"wrappers": self._wrappers.names} if self._wrappers else {}),
            **({} if isinstance(self._env, str) else {"is_factory": True}),
            **({"info_totals": list(self.info_totals)} if self.info_totals else {}),
        }

    def default_arguments(self) -> dict[str, Any]:
        """Those that the env takes if it is given none, as far as they can be told."""
        if self._spec is None:
            return defaults_in(self._env)
        return defaults_in(_maker(self._spec)) | self._spec.kwargs

    def spaces_with(self, arguments: Mapping[str, Any]) -> Any:
        """Equal for two sets of further arguments if one policy can act under both."""
        if self._instance is not None:
            raise UsageError(f"env_kwargs cannot reach {self.name}, which is already built.")
        source = copy.copy(self)
        if arguments:
            source._kwargs = {**self._kwargs, **arguments}
            vars(source).pop("layouts", None)
        observations, actions = source.layouts
        return observations.signature(), observations.dtype, actions.space

    def unvectorized(self) -> "EnvSource":
        """The same env without its native vector env, whose copies cannot be seeded one by one."""
        source = copy.copy(self)
        source._vectorize = False
        return source

    def make(self, wanted: int = 1, /, **kwargs: Any) -> AnyEnv:
        """Make one env. If it is an id's native vector env, it holds `wanted` copies."""
        try:
            arguments = self._preprocessing.arguments(self._spec, {**self._kwargs, **kwargs})
            made = self._make(wanted, arguments)
            with ExitStack() as stack:
                if self._instance is None and hasattr(made, "close"):
                    stack.callback(close_env, made)  # Unless it is accepted.
                env = self._wrap(self._wrappers(made, self.name))
                stack.pop_all()
            return env
        except RlkitError:
            raise
        except gym.error.DependencyNotInstalled as error:
            extra = "box2d" if "box2d" in str(error).lower() else "mujoco"
            hint = install_hint(extra) if extra in str(error).lower() else error
            raise UsageError(f"{self.name} needs a package that is missing. {hint}") from error
        except FAILURES as error:
            raise UsageError(f"{self.name} could not be made: {described(error)}") from error

    def _wrap(self, env: Any) -> AnyEnv:
        if _is_torchrl(env):
            from rlkit.envs.torchrl_env import TorchRLEnv

            env = TorchRLEnv(env)
        if not isinstance(env, gym.Env | VectorEnv):
            raise UsageError(f"{self.name} gave {type(env).__name__}: no Gymnasium or TorchRL env.")
        if isinstance(env, gym.Env):
            env = KeepTotals(env, self.info_totals) if self.info_totals else env
            return self._preprocessing.wrap(env, self.name, self._spec)
        if changes := self._preprocessing.changes():
            raise UsageError(
                f"{changes[0]} cannot wrap {self.name}, a vector or TorchRL env: do that inside it."
            )
        return env

    def _make(self, wanted: int, kwargs: dict[str, Any]) -> Any:
        if self._spec is not None:
            if self._vectorize:
                return gym.make_vec(self._spec, wanted, "vector_entry_point", **kwargs)
            if self._preprocessing.pixels and not _may_draw(self._spec):
                raise UsageError(
                    f"pixels needs an rgb_array render mode, which {self.name} does not have."
                )
            # The pool checks every result and always resets first, for less than wrappers cost.
            spec = dataclasses.replace(self._spec, order_enforce=False)
            return gym.make(spec, disable_env_checker=True, **kwargs)
        if isinstance(self._env, str):
            return DmControlEnv(self._env.removeprefix("dm_control/"), **kwargs)
        if self._instance is not None:
            self._last_made = self._instance()
            return self._last_made
        if self._preprocessing.pixels and not _takes(self._env, "render_mode"):
            del kwargs["render_mode"]  # It may set the mode itself.
        env = self._env(**kwargs)
        core = env.unwrapped if isinstance(env, gym.Env | VectorEnv) else env
        if core is self._last_made and _is_instance(env):
            raise UsageError(
                f"The factory {self.name} returns the same env each time, so its copies would step "
                "one another. Build a new env in it, or pass the env itself."
            )
        self._last_made = core
        return env


def _module_of(env: Any, spec: gym.envs.registration.EnvSpec | None) -> str:
    """Where an id's env is defined. Of code, nothing is assumed."""
    if spec is None:
        return "dm_control" if isinstance(env, str) else ""
    maker = spec.entry_point
    return maker.partition(":")[0] if isinstance(maker, str) else getattr(maker, "__module__", "")


def _takes(factory: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(factory).parameters.values()
    return any(each.name == name or each.kind is each.VAR_KEYWORD for each in parameters)


def _maker(spec: gym.envs.registration.EnvSpec) -> Any:
    maker = spec.entry_point
    return gym.envs.registration.load_env_creator(maker) if isinstance(maker, str) else maker


def _may_draw(spec: gym.envs.registration.EnvSpec) -> bool:
    maker = _maker(spec)
    # Some envs declare their modes only once they are made.
    modes = getattr(maker, "metadata", {}).get("render_modes", ())
    return "rgb_array" in modes or _takes(maker, "render_mode")


def _is_instance(env: Any) -> bool:
    return isinstance(env, gym.Env | VectorEnv) or _is_torchrl(env)


def _is_torchrl(env: Any) -> bool:
    # Importing TorchRL takes seconds, and nobody holds one of its envs without having done so.
    return "torchrl.envs" in sys.modules and isinstance(env, sys.modules["torchrl.envs"].EnvBase)


def _find_spec(env_id: str) -> gym.envs.registration.EnvSpec:
    """Any module that `env_id` names must have been imported."""
    name = env_id.rpartition(":")[2]
    for part, (registrar, extra) in REGISTRARS.items():
        if part in name and name not in gym.registry:
            os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
            require(registrar, extra)
    try:
        with warnings.catch_warnings(action="ignore"):
            return gym.spec(name)
    except gym.error.Error as error:
        hint = suggest(name, [*factories_in(env_id), *gym.registry])
        raise UsageError(f"Unknown env {name!r}. {hint}") from error
