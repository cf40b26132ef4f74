"""The one loop that plays whole episodes: for evaluations, videos, matches and datasets."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from rlkit.collectors.player import Player
from rlkit.collectors.stepping import harmless
from rlkit.envs.checks import Step
from rlkit.envs.info import Info
from rlkit.envs.pool import SEED_LIMIT, Pool
from rlkit.modules.plain import PlainPolicy

log = logging.getLogger(__name__)

MAX_EPISODE_STEPS = 30_000


class Envs(Protocol):
    """Where episodes are played: a `Pool`, or one multi-agent game."""

    def reset(self, seeds: Sequence[int]) -> None: ...


Where = TypeVar("Where", bound=Envs, contravariant=True)


class Agent(Protocol[Where]):
    """Who acts: a population's `Stepper`, a `PolicyAgent`, or the players of a game."""

    def step(self, envs: Where, live: np.ndarray, /) -> Step | None:
        """Choose an action for each env slot, and take it in at least those that are `live`.

        An agent that counts its own rewards may return None for a step that ends no episode.
        That saves the loop's array work, which would slow a small game by a tenth.
        """


class Episodes(NamedTuple):
    """What `play_episodes` gives. Each array has one entry per env slot."""

    returns: np.ndarray
    """The sum of the episode's rewards; NaN where none was wanted."""
    lengths: np.ndarray
    unfinished: np.ndarray
    """True where a limit stopped the episode before the env ended it."""
    out_of_frames: bool
    """Whether that limit was `max_frames`."""
    info: list[Info]
    """The numbers in the episode's last `info`; none if it is unfinished."""


@torch.no_grad()
def play_episodes(
    agent: Agent[Where],
    envs: Where,
    seeds: Sequence[int],
    *,
    wanted: np.ndarray | None = None,
    max_steps: float = MAX_EPISODE_STEPS,
    max_frames: float = math.inf,
    on_step: Callable[[Step, np.ndarray], object] | None = None,
) -> Episodes:
    """Reset `envs`, and play one episode in each env slot, side by side.

    Args:
        agent: Who acts. Make a new one for each call, so that it remembers no earlier episode.
        envs: Where to play.
        seeds: One per env slot.
        wanted: A mask of the env slots to play in; by default all.
        max_steps: The longest that an episode may last.
        max_frames: The most steps to take, summed over the env slots.
        on_step: Called with each `Step`, and a mask of the env slots that took it.
    """
    envs.reset(seeds)
    live = np.ones(len(seeds), bool) if wanted is None else wanted
    returns, lengths = np.where(live, 0.0, np.nan), np.zeros(len(seeds), np.int64)
    playing, steps, frames = int(np.count_nonzero(live)), 0, 0
    info: list[Info] = [{} for _ in seeds]
    while playing and steps < max_steps and frames + playing <= max_frames:
        step = agent.step(envs, live)
        steps, frames = steps + 1, frames + playing
        if step is None:
            continue
        returns += step.reward * live
        if on_step is not None:
            on_step(step, live)
        if np.count_nonzero(step.terminated) or np.count_nonzero(step.truncated):
            for slot, own in (step.info or {}).items():
                info[slot] = own if live[slot] else info[slot]
            lengths[live], live = steps, live.copy()
            # By index, because `|` and `~` made small games measurably slower.
            live[step.terminated] = live[step.truncated] = False
            playing = int(np.count_nonzero(live))
    lengths[live] = steps
    return Episodes(returns, lengths, live, playing > 0 and steps < max_steps, info)


cuts_are_meant = ContextVar("cuts_are_meant", default=False)


@contextmanager
def cutting_on_purpose(is_on: bool) -> Iterator[None]:
    token = cuts_are_meant.set(is_on)
    try:
        yield
    finally:
        cuts_are_meant.reset(token)


def warn_of_cut_episode(max_steps: int) -> None:
    if not cuts_are_meant.get():
        log.warning(f"An episode had not ended after {max_steps:,} steps, and was cut off there.")


def episode_seeds(first: int, count: int = 1) -> list[int]:
    """`count` seeds in a row, wrapped into the range that every env takes."""
    return [(first + index) % SEED_LIMIT for index in range(count)]


class PolicyAgent(Player):
    """One exported policy, which acts deterministically in every slot of a pool.

    Args:
        policy: On the CPU.
        replace_nan: Send the env 0 in place of a NaN or infinite action, as training does.
    """

    def __init__(self, policy: PlainPolicy, *, replace_nan: bool = False) -> None:
        super().__init__(policy)
        self._replace_nan = replace_nan
        self._reward: float | np.ndarray = 0.0

    def step(self, pool: Pool, live: np.ndarray) -> Step:
        action = self.choose(pool.observations.entries(pool.observation), self._reward)
        step = pool.step(harmless(action) if self._replace_nan else action, live)
        self._reward = step.reward
        return step

    def remember(self, action: Tensor) -> None:
        """Tell a policy that takes in its last action that it took `action`, not its own choice."""
        if self._state is not None and self.module.description["previous_action"]:
            self._state[:, : self.module.actions.size] = self.module.actions.encode(action)
