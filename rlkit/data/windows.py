"""From drawn steps to the sequences around them, and to their n-step outcomes."""

from collections.abc import Callable

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from rlkit.data.batches import Fields, from_fields
from rlkit.data.links import Links
from rlkit.data.relabelling import REWARD, TERMINATED, NewGoals
from rlkit.data.rings import Rings
from rlkit.errors import UsageError
from rlkit.transfers import to_device

STEPS = ("steps_to_next_obs",)


def _reach(trail: np.ndarray) -> np.ndarray:
    """How many steps each walk took before it reached the end of its episode."""
    return (trail[..., 1:] != trail[..., :-1]).sum(-1)


def sequences(
    links: Links, drawn: np.ndarray, places: np.ndarray, length: int, burn_in: int, ahead: int
) -> tuple[np.ndarray, np.ndarray]:
    """The slots of a sequence around each drawn slot, and a mask of those to learn from.

    The steps to learn from are a window of `length`, with the drawn step at its index in `places`,
    cut off where the episode ends or begins. Up to `burn_in` steps come before the window, and
    `ahead` after it. With uniform places, a window's chance is the sum of its steps' chances,
    divided by `length`.
    """
    past = links.walk(drawn, length - 1 + burn_in, back=True)
    back = np.minimum(_reach(past), places + burn_in)[..., None]
    time = np.arange(burn_in + length + ahead)
    slots = links.walk(np.take_along_axis(past, back, -1)[..., 0], len(time) - 1)
    start = back - places[..., None]
    return slots, (time >= start) & (time < start + length) & (time <= _reach(slots)[..., None])


def gather_n_step(
    rings: Rings,
    links: Links,
    slots: np.ndarray,
    n_steps: np.ndarray,
    gamma: Tensor,
    bonus: Callable[[np.ndarray], Tensor] | None,
    new_goals: NewGoals | None = None,
) -> Fields:
    """The steps at `slots` as n-step transitions.

    Each gets the discounted sum of up to `n_steps` rewards, and the `next` entries of the last of
    those steps. `n_steps` broadcasts over `slots`, and `gamma` has one entry per member. `bonus`
    maps slots to what is added to their rewards. Under `new_goals`, a sum stops where one is met.
    """
    if REWARD not in rings.layout or STEPS in rings.layout:
        raise UsageError(
            f"n-step returns need stored steps with {REWARD} and without {STEPS[0]!r}, which "
            "would mean that their rewards are already summed."
        )
    trail = links.walk(slots, int(n_steps.max()) - 1)
    steps = np.minimum(1 + _reach(trail), n_steps)
    if new_goals is None:
        stored = rings.gather(trail, [REWARD])[REWARD]
    else:
        stored, terminated = new_goals.outcomes(trail)
        ended = terminated.numpy(force=True).reshape(trail.shape).cumsum(-1) > 0
        steps = np.minimum(steps, 1 + (~ended).sum(-1))
    last = np.take_along_axis(trail, steps[..., None] - 1, -1)[..., 0]
    fields = rings.gather(slots, [path for path in rings.layout if path[0] != "next"])
    fields |= rings.gather(last, [path for path in rings.layout if path[0] == "next"])
    if new_goals is not None:
        has_ended = np.take_along_axis(ended, steps[..., None] - 1, -1)
        fields[TERMINATED] = to_device(has_ended, stored.device)
        new_goals.write(fields)
    rewards = (stored if bonus is None else stored + bonus(trail)).unbind(slots.ndim)
    total = rewards[0]
    fields[STEPS] = to_device(steps, total.device)
    counts = fields[STEPS].view(*steps.shape, *[1] * (total.ndim - steps.ndim))
    gamma = factor = gamma.to(total.device).view(-1, *[1] * (total.ndim - 2))
    for step, reward in enumerate(rewards[1:], 1):
        total, factor = torch.where(counts > step, total + factor * reward, total), factor * gamma
    fields[REWARD] = total
    return fields


def gather_bonus(
    rings: Rings, bonus: Callable[[TensorDictBase], Tensor], device: torch.device, slots: np.ndarray
) -> Tensor:
    """Each member's `bonus` for the steps at `[sample, member, ...]` slots, shaped like rewards."""
    shown = [
        path
        for path in rings.layout
        if path[0] in ("observation", "action") or path[:2] == ("next", "observation")
    ]
    members, gathered = slots.shape[1], rings.gather(slots, shown)
    fields = {
        path: value.transpose(0, 1).reshape(members, -1, *value.shape[slots.ndim :]).to(device)
        for path, value in gathered.items()
    }
    values = bonus(from_fields(fields, (members, slots.size // members)))
    values = values.reshape(members, len(slots), *slots.shape[2:], *rings.layout[REWARD][0])
    return values.transpose(0, 1).to(gathered[shown[0]].device)
