"""The spaces that a policy learns for, and the env to try it in if there is one."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from rlkit.envs.actions import ActionLayout
from rlkit.envs.observations import ObservationLayout, usable_part
from rlkit.envs.pixels import Preprocessing
from rlkit.envs.sources import REGISTRARS, EnvSource, Layouts, spaces_of
from rlkit.envs.spaces import categories, leaves, name_of
from rlkit.envs.wrappers import Wrapper
from rlkit.errors import UsageError
from rlkit.offline.atari import as_recorded, is_atari_id
from rlkit.offline.data import Data
from rlkit.runs.manifest import is_same_env
from rlkit.runs.not_stored import check_complete

log = logging.getLogger(__name__)

SHAPING = (*vars(Preprocessing()), "drop_fields", "images", "action_masks")


class NoSource:
    """Stands in for an `EnvSource` where there is only data."""

    is_atari = False

    def __init__(self, data: Data, drop_fields: Collection[str], images: bool | None) -> None:
        if data.spaces is None:
            raise UsageError(
                f"{data.name} does not record its spaces, and rlkit runs no code that a dataset "
                "names. Name its env with --env."
            )
        self.name, actions = data.name, ActionLayout(data.spaces[1], data.name)
        observed = usable_part(data.name, data.spaces[0], drop_fields)
        mask_size = sum(actions.choices) if actions.choices and data.has_masks() else 0
        self.layouts = Layouts(ObservationLayout(observed, mask_size, images), actions)

    def describe(self) -> None:
        return None


def choose_source(
    data: Data,
    env: str = "",
    env_kwargs: Mapping[str, Any] | None = None,
    drop_fields: Collection[str] = (),
    images: bool | None = None,
    atari_as_recorded: bool = True,
    own_wrappers: Sequence[Wrapper] = (),
    info_totals: Collection[str] = (),
) -> EnvSource | NoSource:
    """The env to evaluate in: `env`, or else the dataset's if that is registered and fits.

    `own_wrappers` are the user's, and stand for any that the data's env had.
    """
    own = data.env.get("id", "")
    options = {name: data.env[name] for name in SHAPING if name in data.env}
    options["drop_fields"] = sorted({*options.get("drop_fields", ()), *drop_fields})
    options["images"] = options.get("images") if images is None else images
    options["info_totals"] = info_totals
    is_same = not env or is_same_env(env, own)
    own_kwargs = data.env.get("env_kwargs") if is_same else None
    options["env_kwargs"] = {**(own_kwargs or {}), **(env_kwargs or {})}
    wrappers = set(data.env.get("wrappers", ()))
    if atari_as_recorded and data.env.get("is_atari") and (is_same or is_atari_id(env)):
        recorded = data.env["env_kwargs"]
        seen = {name: recorded[name] for name in ("frameskip", "obs_type") if name in recorded}
        own_options, matched = as_recorded(seen | options["env_kwargs"], data.env["wrappers"])
        options, wrappers = options | own_options, wrappers - matched
    if own_wrappers:
        options["wrappers"], wrappers = own_wrappers, set()
    check_complete(options["env_kwargs"], "env_kwargs", "Give them again with --env-kwargs.")
    if env:
        source = _fitting(data, EnvSource(env, **options))
        if wrappers and is_same:
            log.warning(
                f"The data's {own} had wrappers ({', '.join(sorted(wrappers))}). Policies are "
                "rated without them, so their returns may not compare with the data's."
            )
        return source
    if (env_kwargs or own_wrappers) and not own:
        what = "env_kwargs needs" if env_kwargs else "wrappers need"
        raise UsageError(f"{what} an env, and {data.name} names none. Set --env.")
    if own:
        try:
            return _fitting(data, EnvSource(_registered(data, wrappers), **options))
        except UsageError as error:
            if env_kwargs or own_wrappers:
                raise
            log.warning(f"{error} Going on without an env: name one with --env.")
    return NoSource(data, drop_fields, options["images"])


def _registered(data: Data, wrappers: set[str]) -> str:
    """The dataset's env id without any `module:` prefix, since importing that would run code."""
    name = data.env["id"].rpartition(":")[2]
    # For these, rlkit itself imports the package that fills the registry.
    is_known = not name.startswith("dm_control/") and any(part in name for part in REGISTRARS)
    if not (name in gym.registry or is_known):
        raise UsageError(f"The data's env, {data.env['id']}, is not in Gymnasium's registry.")
    if wrappers:
        raise UsageError(f"The data's {name} had wrappers ({', '.join(sorted(wrappers))}).")
    return name


def _fitting(data: Data, source: EnvSource) -> EnvSource:
    observations, actions = source.layouts
    if data.spaces is None:
        with closing(source.make()) as probe:
            data.spaces = spaces_of(probe)
    recorded = dict(leaves(data.spaces[0]))
    for field in observations.fields:
        if (leaf := recorded.get(field.path)) is None or _form(leaf) != _form(field.space):
            what = f"observation field {name_of(field.path)!r}" if field.path else "observation"
            raise UsageError(
                f"The {what} of {source.name} is {_brief(field.space)}, but {data.name} holds "
                f"{_brief(data.spaces[0] if leaf is None else leaf)}."
            )
    taken = dict(leaves(data.spaces[1]))
    if len(taken) != len(actions.parts) or not all(
        part.path in taken and _acts_alike(part.space, taken[part.path]) for part in actions.parts
    ):
        raise UsageError(
            f"{source.name} takes actions from {actions.space}, but those in {data.name} are from "
            f"{data.spaces[1]}."
        )
    return source


def _form(leaf: Space[Any]) -> tuple[Any, ...]:
    """What must match between two spaces: shape, categories, and whether they hold bytes."""
    is_bytes = isinstance(leaf, Box) and leaf.dtype == np.uint8
    return leaf.shape, is_bytes, np.array(categories(leaf) or ()).tolist()


def _acts_alike(one: Space[Any], other: Space[Any]) -> bool:
    if _form(one) != _form(other):
        return False
    if isinstance(one, Box) and isinstance(other, Box):
        return np.allclose(one.low, other.low) and np.allclose(one.high, other.high)
    return type(one) is type(other)


def _brief(space: Space[Any]) -> str:
    if isinstance(space, Box):
        return f"a Box of shape {space.shape} and type {space.dtype}"
    return " ".join(str(space).split())[:200]
