"""The environments of a whole population."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from rlkit.envs.copies import open_more
from rlkit.envs.measure import RETURN, Measure
from rlkit.envs.normalizer import MemberNormalizer
from rlkit.envs.pool import Pool
from rlkit.envs.serial_pool import SerialPool
from rlkit.envs.sources import EnvSource
from rlkit.envs.spaces import flat_size
from rlkit.envs.variation import Adjustable, Variation, common_arguments, has_ranges
from rlkit.envs.vector_pool import VectorPool
from rlkit.envs.wrappers import Wrapper
from rlkit.memory import require_memory, resident_bytes
from rlkit.population import Population
from rlkit.population.ceilings import check_ceiling
from rlkit.population.ranges import COUNT, POSITIVE

# The copies of an env that are made to warm up, and then again to measure their size.
SIZING_SAMPLE = 64


class PopulationEnv(Adjustable):
    """An environment as a population sees it. `make_env` builds one.

    It holds the spaces and each member's observation statistics, and opens the copies that
    collectors and evaluations step.

    Attributes:
        name: The env's id, or the name of its factory or class.
        observation_space: One copy's, less the fields that are dropped.
        action_space: One copy's.
        envs_per_member: Copies that each member steps side by side.
    """

    def __init__(
        self,
        source: EnvSource,
        population: Population,
        envs_per_member: int,
        normalize_observations: bool,
        reward_scale: float,
        clip_rewards: bool | None = None,
    ) -> None:
        COUNT.check("envs_per_member", envs_per_member)
        check_ceiling("envs_per_member", envs_per_member)
        check_ceiling("envs", population.size * envs_per_member, "The number of all members' envs")
        POSITIVE.check("reward_scale", reward_scale)
        self.source, self.measure, self.variation = source, RETURN, Variation()
        self.name = source.name
        self.population = population
        self.envs_per_member = envs_per_member
        self.reward_scale = reward_scale
        self.clip_rewards = source.is_atari if clip_rewards is None else clip_rewards
        self.observations, self.actions = source.layouts
        self.observation_space, self.action_space = self.observations.space, self.actions.space
        inputs = sum(flat_size(field.space) for field in self.observations.fields)
        check_ceiling("inputs", inputs, f"The size of {self.name}'s observation as an input")
        self.normalizer = MemberNormalizer(population, self.observations, normalize_observations)

    def learned_reward(self, reward: np.ndarray) -> np.ndarray:
        """Clip and scale the env's rewards, to give those that batches hold."""
        return (reward.clip(-1, 1) if self.clip_rewards else reward) * self.reward_scale


def open_pool(source: EnvSource, size: int) -> Pool:
    first = source.make(size)
    if isinstance(first, VectorEnv):
        return VectorPool(source, first, size)
    make: Callable[[], Any] = source.make
    envs = open_more([first], make, min(size, 1 + SIZING_SAMPLE))
    if (missing := size - len(envs)) > SIZING_SAMPLE:
        before = resident_bytes()
        open_more(envs, make, len(envs) + SIZING_SAMPLE)
        needed = (resident_bytes() - before) / SIZING_SAMPLE * missing
        what = f"Opening {size:,} copies of {source.name}"
        require_memory(what, needed, torch.device("cpu"), "Use fewer members or envs per member.")
    return SerialPool(source, open_more(envs, make, size))


def make_env(
    env: str | Callable[..., Any] | Any,
    population: Population,
    *,
    envs_per_member: int = 1,
    frame_skip: int | None = None,
    pixels: bool = False,
    frame_stack: int | None = None,
    image_size: int | None = None,
    grey: bool | None = None,
    normalize_observations: bool = False,
    reward_scale: float = 1.0,
    clip_rewards: bool | None = None,
    vectorize: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    drop_fields: Collection[str] = (),
    images: bool | None = None,
    action_masks: bool = True,
    wrappers: Sequence[Wrapper] = (),
    info_totals: Collection[str] = (),
    maximize: str | None = None,
    minimize: str | None = None,
) -> PopulationEnv:
    """Give each member of `population` its own copies of an environment.

    Args:
        env: A Gymnasium id, `module:Id`, `dm_control/domain-task`, or a function that returns a
            Gymnasium env, a Gymnasium vector env or a TorchRL env, also as `module:function`. An
            instance is copied as it is; one that cannot be is used itself, if a single copy is
            enough.
        population: Who will act in it.
        envs_per_member: Copies that each member steps side by side.
        frame_skip: Simulator steps per action. Frames count actions. By default 1, and for the id
            of an Atari game 4.
        pixels: Observe what the env draws in its `rgb_array` mode.
        frame_stack: How many of the latest observations are stacked, on a new first dimension. By
            default 1, with `pixels` 3, and for Atari 4.
        image_size: The side of the square that images are resized to. By default they keep their
            size, but with `pixels` and for Atari it is 84.
        grey: Drop the images' colours. By default only for Atari.
        normalize_observations: Standardise each network's input with its member's running
            statistics. Batches stay raw.
        reward_scale: Multiplies the rewards in batches. Reported returns stay unscaled.
        clip_rewards: Clip the rewards in batches to [-1, 1] before that. By default only for Atari.
        vectorize: Use the id's native vector env, if it has one and nothing wraps it. That is
            faster, but its open episodes restart when a run resumes or the population narrows.
        env_kwargs: Passed to the env's constructor or factory. A range is tuned as `env.NAME`: each
            member trains in copies made with its own value, and all are evaluated at the default.
        drop_fields: Fields of a Dict or Tuple observation to leave out, such as "mission" or
            "sensors.0".
        images: Whether Boxes of 2 to 4 dimensions go through a CNN. By default those of bytes do,
            if both sides are at least 10.
        action_masks: Keep to the legal actions, if the env gives them as the observation's field
            `action_mask`, as `info["action_mask"]` or by `action_masks()`.
        wrappers: Each takes a copy of the env and returns it wrapped, and may be named as
            `module:name`. The first is innermost, and the options above come after the last.
        info_totals: Keys of `info` to sum or average over each episode, as "sum:cost" or
            "mean:speed". The numbers in an episode's last `info` are always recorded.
        maximize: A key of `info`, or such a total, that takes the return's place wherever members
            are compared or a run is stopped. The agents still learn from the reward.
        minimize: The same for a number that should be low. Scores are then its negative.
    """
    measure = Measure.of(maximize, minimize)
    source = EnvSource(
        env,
        frame_skip=frame_skip,
        pixels=pixels,
        frame_stack=frame_stack,
        image_size=image_size,
        grey=grey,
        vectorize=vectorize and not has_ranges(env_kwargs),
        env_kwargs=common_arguments(env_kwargs),
        drop_fields=drop_fields,
        images=images,
        action_masks=action_masks,
        wrappers=wrappers,
        info_totals=measure.with_totals(info_totals),
    )
    scaling = normalize_observations, reward_scale, clip_rewards
    made = PopulationEnv(source, population, envs_per_member, *scaling)
    made.measure = measure
    made.variation.tune(population, env_kwargs, source.spaces_with)
    return made
