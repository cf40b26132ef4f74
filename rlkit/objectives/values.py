"""The maths of the losses, as pure functions. Dimension 0 is the member, and rows never mix."""

import torch
from tensordict import TensorDictBase
from torch import Tensor

from rlkit.data.batches import MASK, WEIGHT, weights_from_mask


def _same_shape(**tensors: Tensor) -> None:
    # Broadcasting [n] against [n, 1] is a classic silent error in RL losses.
    if len({tensor.shape for tensor in tensors.values()}) > 1:
        shapes = ", ".join(f"{name} {tuple(value.shape)}" for name, value in tensors.items())
        raise ValueError(f"These must have the same shape: {shapes}")


def td_target(reward: Tensor, terminated: Tensor, next_value: Tensor, gamma: Tensor) -> Tensor:
    """r + gamma V(s'). Only a termination stops the bootstrap; a truncation does not."""
    _same_shape(reward=reward, terminated=terminated, next_value=next_value)
    return torch.addcmul(reward, gamma, next_value.masked_fill(terminated, 0))


def generalized_advantage(td_error: Tensor, done: Tensor, decay: Tensor) -> Tensor:
    """The sum of TD errors, each `decay` (gamma lambda) times the last, to an episode's end.

    Time is the last dimension.
    """
    _same_shape(td_error=td_error, done=done)
    carried = (decay * ~done).unbind(-1)
    advantages = list(td_error.unbind(-1))
    for time in reversed(range(len(advantages) - 1)):
        advantages[time] = torch.addcmul(advantages[time], carried[time], advantages[time + 1])
    return torch.stack(advantages, -1)


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, epsilon: Tensor) -> Tensor:
    """PPO's objective: min(ratio A, clip(ratio, 1 - epsilon, 1 + epsilon) A)."""
    _same_shape(log_ratio=log_ratio, advantage=advantage)
    ratio = log_ratio.exp()
    clipped = ratio.detach().clamp(1 - epsilon, 1 + epsilon) * advantage
    plain = ratio * advantage
    return torch.where(plain <= clipped, plain, clipped)


def member_mean(values: Tensor, batch: TensorDictBase) -> Tensor:
    """Each member's mean of `values`, one per sample of `batch`, less padding and filler steps."""
    values = values.flatten(1)
    weight = batch.get(WEIGHT, None)
    if weight is None and (mask := batch.get(MASK, None)) is not None:
        weight = weights_from_mask(mask.flatten(1))
    return (values if weight is None else values * weight.flatten(1)).mean(1)


def standardized(values: Tensor, batch: TensorDictBase) -> Tensor:
    """`values` with each member's mean 0 and sample deviation 1."""
    shape = (-1, *[1] * (values.ndim - 1))
    centred = values - member_mean(values, batch).view(shape)
    weight = batch.get(WEIGHT, batch.get(MASK, None))
    count = values[0].numel() if weight is None else weight.flatten(1).count_nonzero(1)
    unbiased = count / (max(count - 1, 1) if isinstance(count, int) else (count - 1).clamp(min=1))
    deviation = (member_mean(centred.square(), batch) * unbiased).sqrt().clamp(min=1e-6)
    return centred / deviation.view(shape)


def outcome(batch: TensorDictBase) -> tuple[Tensor, Tensor, Tensor]:
    """The next observation, and the reward and termination without their trailing 1."""
    result = batch.get("next")
    reward, terminated = result.get("reward").squeeze(-1), result.get("terminated").squeeze(-1)
    return result.get("observation"), reward, terminated
