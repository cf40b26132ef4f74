"""Joining the workers' replies into one rollout, for the members that are still there."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlkit.collectors.acting import fitted
from rlkit.collectors.env_slots import Rollout
from rlkit.data.batches import from_fields
from rlkit.distributed.rollouts.replica import rows_of
from rlkit.distributed.rollouts.worker import Reply, Request
from rlkit.modules.view import STATE


class Pending(NamedTuple):
    """A request that awaits its reply, and the ids of members that have changed since it left."""

    request: Request
    requested_at: int
    forgotten: set[int]
    replaced: set[int]


def joined(replies: Sequence[Reply], requested_for: list[int], ids: list[int]) -> Reply:
    """One reply with the workers' envs side by side, less the members that were dropped."""
    rows = None if ids == requested_for else rows_of(ids, requested_for)

    def join(parts: Sequence[Any]) -> Any:
        if isinstance(whole := parts[0], dict):
            return {key: join([part[key] for part in parts]) for key in whole}
        if len(parts) > 1:
            whole = (
                torch.cat([*parts], 1) if isinstance(whole, Tensor) else np.concatenate(parts, 1)
            )
        return whole if rows is None else whole[rows]

    row_of = {old: new for new, old in enumerate(rows_of(ids, requested_for))}
    info, first_env = {}, 0
    for reply in replies:
        for (member, env, time), own in reply.info.items():
            if member in row_of:
                info[row_of[member], first_env + env, time] = own
        first_env += reply.reward.shape[1]
    arrays = zip(*(reply[:-1] for reply in replies), strict=True)
    return Reply._make([*map(join, arrays), info])


def as_rollout(reply: Reply, pending: Pending, policy: Any, most_steps: int) -> Rollout:
    population, fields = policy.population, dict(reply.fields)
    counted = [each[:, :, :most_steps] for each in (reply.reward, reply.done, reply.valid)]
    shape = counted[0].shape
    sides = getattr(policy.env, "sides", {})
    owners: dict[Any, Any] = {(name, STATE): policy.policies[name] for name in sides}
    owners = owners or {(STATE,): policy}
    for path, value in fields.items():
        if path in owners:
            value = fitted(value, owners[path].state_shape)
            # A member's new weights would misread the memory that its old ones left.
            value[torch.tensor([each in pending.forgotten for each in population.ids])] = 0
        if value.shape[2] > most_steps:
            value = value[:, :, :most_steps].contiguous()
        fields[path] = value.to(population.device)
    batch = from_fields(fields, shape)
    for name, side in sides.items():
        for key in (name,), ("next", name):
            own = {path[len(key) :]: v for path, v in fields.items() if path[: len(key)] == key}
            batch.set(key, from_fields(own, (*shape, len(side.agents))))
    stale = np.isin(population.ids, list(pending.replaced)) if pending.replaced else None
    return Rollout(batch, counted[0], counted[1], counted[2], stale, reply.info)
