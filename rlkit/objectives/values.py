"""The maths of the losses, as pure functions. Dimension 0 is the member, and rows never mix."""

import torch
from tensordict import TensorDictBase
from torch import Tensor

from rlkit.data.batches import INDEX, MASK, TD_ERROR, WEIGHT, weights_from_mask
from rlkit.modules.view import STEPS, View
from rlkit.population import Tuned
from rlkit.torch_internals import squared_difference


def same_shape(**tensors: Tensor) -> None:
    # Broadcasting [n] against [n, 1] is a classic silent error in RL losses.
    if len(set(map(Tensor.size, tensors.values()))) > 1:
        shapes = ", ".join(f"{name} {tuple(value.shape)}" for name, value in tensors.items())
        raise ValueError(f"These must have the same shape: {shapes}")


def td_target(reward: Tensor, terminated: Tensor, next_value: Tensor, gamma: Tensor) -> Tensor:
    """r + gamma V(s'), or just r where the episode terminated. A truncation keeps V(s')."""
    same_shape(reward=reward, terminated=terminated, next_value=next_value)
    return torch.where(terminated, reward, torch.addcmul(reward, gamma, next_value))


def joint_value(values: Tensor, pessimism: Tuned[float]) -> Tensor:
    """Of `[member, critic, ...]`: the critics' minimum at pessimism 1, and their mean at 0."""
    share = pessimism.tensor(values.ndim - 1).to(values.dtype)
    return torch.lerp(values.mean(1), values.min(1).values, share)


def squared_error(value: Tensor, target: Tensor) -> Tensor:
    same_shape(value=value, target=target)
    return squared_difference(value, target)


def generalized_advantage(td_error: Tensor, done: Tensor, decay: Tensor) -> Tensor:
    """A[t] = td_error[t] + decay A[t+1], where A[t+1] counts as 0 if step t is `done`.

    Time is the last dimension. With gamma lambda as `decay`, this is GAE (Schulman et al., 2016).
    """
    same_shape(td_error=td_error, done=done)
    carried = (decay * ~done).unbind(-1)
    advantages = list(td_error.unbind(-1))
    for time in reversed(range(len(advantages) - 1)):
        advantages[time] = torch.addcmul(advantages[time], carried[time], advantages[time + 1])
    return torch.stack(advantages, -1)


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, epsilon: Tensor) -> Tensor:
    """min(ratio A, clip(ratio, 1 - epsilon, 1 + epsilon) A), of PPO (Schulman et al., 2017)."""
    same_shape(log_ratio=log_ratio, advantage=advantage)
    # That equals min(ratio A, A + epsilon |A|). An infinite ratio would make the gradient NaN.
    ratio = log_ratio.clamp(max=20).exp()
    return (ratio * advantage).clamp(max=torch.addcmul(advantage, epsilon, advantage.abs()))


def sample_weights(batch: TensorDictBase) -> Tensor | None:
    """Each sample's weight in a mean, as `[member, sample]`; None if all count equally."""
    keys = batch.keys()
    weights = batch.get(WEIGHT).flatten(1) if WEIGHT in keys else None
    if MASK[0] in keys and (mask := batch.get(MASK, None)) is not None:
        present = weights_from_mask(mask.flatten(1))
        return present if weights is None else weights * present
    return weights


def weighted_mean(values: Tensor, weights: Tensor | None) -> Tensor:
    if weights is None:
        return values.mean(tuple(range(1, values.ndim)))
    return (values.flatten(1) * weights).mean(1)


def member_mean(values: Tensor, batch: TensorDictBase) -> Tensor:
    """Each member's mean of `values`, which has one entry per sample of `batch`.

    It applies the samples' weights, so padding and masked steps do not count.
    """
    return weighted_mean(values, sample_weights(batch))


def member_average(values: Tensor, batch: TensorDictBase) -> Tensor:
    """Like `member_mean`, but divided by the mean weight, as suits a figure such as entropy."""
    weights = sample_weights(batch)
    mean = weighted_mean(values, weights)
    # Only a prioritised sample has weights that do not average 1.
    if weights is None or INDEX not in batch.keys():  # noqa: SIM118
        return mean
    return mean / weights.mean(1).clamp(min=1e-30)


def standardized(values: Tensor, weights: Tensor | None) -> Tensor:
    """`values`, shifted and scaled to mean 0 and standard deviation 1 within each member."""
    flat = values.flatten(1)
    if weights is None and flat.shape[1] > 1:
        deviation, mean = torch.std_mean(flat, 1, keepdim=True)
    else:
        mean = weighted_mean(flat, weights)[:, None]
        count = flat.new_ones(1) if weights is None else weights.count_nonzero(1)
        variance = weighted_mean((flat - mean).square(), weights) * count / (count - 1).clamp(min=1)
        deviation = variance.sqrt()[:, None]
    return ((flat - mean) / deviation.clamp_(min=1e-6)).view_as(values)


def outcome(batch: TensorDictBase) -> tuple[View, Tensor, Tensor]:
    """A view of the next observations, then the rewards and terminations shaped like `batch`."""
    after = View(batch, after=True)
    reward, terminated = after.entries.get("reward"), after.entries.get("terminated")
    return after, reward.squeeze(-1), terminated.squeeze(-1)


def report_errors(batch: TensorDictBase, errors: Tensor) -> None:
    """Write each sample's error into `batch`, if it came from a prioritised replay buffer."""
    if INDEX in batch.keys():  # noqa: SIM118
        batch.set(TD_ERROR, errors.detach().abs())


def discount(batch: TensorDictBase, gamma: Tuned[float]) -> Tensor:
    """The discount on the next value, to broadcast over `batch`: gamma ** n after n steps."""
    factor = gamma.tensor(batch.ndim)
    return factor ** batch.get(STEPS).view(batch.shape) if STEPS in batch.keys() else factor  # noqa: SIM118


def masked(values: Tensor, batch: TensorDictBase) -> Tensor:
    """`values`, one per step of `batch`, with 0 at its masked steps, even in place of a NaN."""
    mask = batch.get(MASK, None)
    return values if mask is None else values.where(mask, 0)


def estimated_kl(log_prob: Tensor, batch: TensorDictBase) -> Tensor:
    """Per member, the KL divergence from the policy that acted to one that gives `log_prob`."""
    log_ratio = masked(log_prob - batch.get("action_log_prob"), batch)
    # Unbiased like the mean of -log_ratio, but never negative and far less noisy.
    return member_mean(log_ratio.expm1() - log_ratio, batch)


def trace_ends(batch: TensorDictBase) -> Tensor:
    """Where a sum over later steps stops: at an episode's end, and at a masked step."""
    done, mask = batch.get(("next", "done")).squeeze(-1), batch.get(MASK, None)
    return done if mask is None else done | ~mask
