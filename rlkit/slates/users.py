"""Many simulated users at once, after the interest-evolution model of Ie et al. (2019)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from rlkit.errors import UsageError
from rlkit.population.ranges import COUNT, FRACTION, NON_NEGATIVE, NUMBER, POSITIVE

WATCH_TIME, NO_CLICK_TIME = 4.0, 0.5
TOPIC_QUALITY, ITEM_QUALITY = 3.0, 3.4
# The best item gives back this share of its time, so that every session ends.
MOST_REFUND = 0.9
LIMITS = {
    "topics": COUNT,
    "candidates": COUNT,
    "slate_size": COUNT,
    "time_budget": POSITIVE,
    "good_share": FRACTION,
    "quality_noise": NON_NEGATIVE,
    "interest_weight": NUMBER,
    "clickbait": NUMBER,
    "no_click": NUMBER,
    "drift": FRACTION,
}


@dataclass(frozen=True, kw_only=True)
class UserModel:
    """The simulator's arguments. The docstring of `InterestEvolution` has its rules."""

    topics: int = 20
    candidates: int = 10
    slate_size: int = 3
    time_budget: float = 60.0
    good_share: float = 0.3
    quality_noise: float = 0.1
    interest_weight: float = 2.0
    clickbait: float = 1.0
    no_click: float = 1.0
    drift: float = 0.3

    def __post_init__(self) -> None:
        for name, limits in LIMITS.items():
            limits.check(name, getattr(self, name))
        if self.slate_size > self.candidates:
            raise UsageError(
                f"slate_size {self.slate_size} needs as many candidates, not {self.candidates}."
            )

    @cached_property
    def quality(self) -> np.ndarray:
        """Each topic's mean, from the worst to the best."""
        good = round(self.good_share * self.topics)
        poor = np.linspace(-TOPIC_QUALITY, 0, self.topics - good)
        return np.concatenate([poor, np.linspace(TOPIC_QUALITY, 0, good)[::-1]])

    def spaces(self) -> tuple[Dict, MultiDiscrete]:
        fields: dict[str, Any] = {
            "user": Box(-1, 1, (self.topics,)),
            "time_left": Box(0, 1, (1,)),
            "candidates": Box(0, 1, (self.candidates, self.topics)),
            "click": Discrete(self.slate_size + 1),
        }
        return Dict(fields), MultiDiscrete([self.candidates] * self.slate_size)


def _mixed(x: np.ndarray) -> np.ndarray:
    """SplitMix64's output at the positions `x`."""
    x = (x + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


class Users:
    """Simulates one user's session in each of `count` env slots.

    Every random number is a hash of the session's seed and step. So a session does not depend on
    the other slots, and two policies given the same seed meet the same user and candidates.

    Attributes:
        state: All that it holds, as `[slot, ...]` arrays.
    """

    def __init__(self, model: UserModel, count: int) -> None:
        self.model = model
        self.state: dict[str, np.ndarray] = {
            "seed": np.zeros(count, np.int64),
            "step": np.zeros(count, np.int64),
            "interests": np.zeros((count, model.topics)),
            "budget": np.zeros(count),
            "topics": np.zeros((count, model.candidates), np.int64),
            "click": np.zeros(count, np.int64),
        }

    def _uniform(self, slots: Any, count: int) -> np.ndarray:
        """`[slot, count]` numbers in [0, 1) for the env slots' present step."""
        seed, step = (self.state[key][slots, None].astype(np.uint64) for key in ("seed", "step"))
        counters = (step << np.uint64(32)) + np.arange(count, dtype=np.uint64)
        return (_mixed(_mixed(seed) + counters) >> np.uint64(11)) * 2.0**-53

    def begin(self, slots: Any, seeds: Any) -> None:
        """Start new sessions in `slots`, a slice or a mask."""
        model, state = self.model, self.state
        state["seed"][slots], state["step"][slots] = seeds, 0
        draws = self._uniform(slots, model.topics + model.candidates)
        state["interests"][slots] = 2 * draws[:, : model.topics] - 1
        state["topics"][slots] = draws[:, model.topics :] * model.topics
        state["budget"][slots], state["click"][slots] = model.time_budget, model.slate_size

    def step(self, slates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Show `[slot, slate_size]` candidates. Returns the time watched, and who has left."""
        model, state, size = self.model, self.state, self.model.slate_size
        slots = np.arange(len(state["seed"]))
        if slates.shape != (len(slots), size) or not (
            slates.dtype.kind in "iu" and slates.min() >= 0 and slates.max() < model.candidates
        ):
            raise UsageError(
                f"A slate is {size} whole numbers from 0 to {model.candidates - 1}, one slate for "
                f"each user, not {slates.tolist()!r:.80}."
            )
        state["step"] += 1
        draws = self._uniform(slice(None), 4 + model.candidates)
        choice, direction, radius, angle = draws[:, :4].T
        topics = state["topics"][slots[:, None], slates]
        logits = np.full((len(slots), size + 1), float(model.no_click))
        logits[:, :size] = model.interest_weight * state["interests"][slots[:, None], topics]
        logits[:, :size] -= model.clickbait / TOPIC_QUALITY * model.quality[topics]
        is_repeat = ((slates[:, :, None] == slates[:, None]) & np.tri(size, k=-1, dtype=bool)).any(
            2
        )
        logits[:, :size][is_repeat] = -np.inf
        edges = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1)
        state["click"] = (edges[:, :size] <= (choice * edges[:, size])[:, None]).sum(1)

        clicked = state["click"] < size
        topic = topics[slots, np.minimum(state["click"], size - 1)]
        normal = np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * angle)
        quality = ((model.quality[topic] + model.quality_noise * normal) / ITEM_QUALITY).clip(-1, 1)
        spent = np.where(clicked, WATCH_TIME * (1 - MOST_REFUND * quality), NO_CLICK_TIME)
        state["budget"] -= spent
        interest = state["interests"][slots, topic]
        sign = np.where(direction < (interest + 1) / 2, 1, -1)
        state["interests"][slots, topic] += clicked * sign * model.drift * (1 - np.abs(interest))
        state["topics"][:] = draws[:, 4:] * model.topics
        return WATCH_TIME * clicked, state["budget"] <= 0

    def observe(self) -> dict[str, np.ndarray]:
        model, state = self.model, self.state
        time_left = np.maximum(state["budget"][:, None] / model.time_budget, 0)
        return {
            "user": state["interests"].astype(np.float32),
            "time_left": time_left.astype(np.float32),
            "candidates": (state["topics"][..., None] == np.arange(model.topics)).astype("f"),
            "click": state["click"].copy(),
        }
