"""Adam's step on an accelerator: all members of a block at once, with nothing read back.

The CPU makes one fused call per member, which reads each weight only once. On an accelerator,
those calls would take longer to launch than to run.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlkit.modules.weights import Block, MemberWeights, learning_mask
from rlkit.transfers import to_device

# The rows of the table of coefficients. Those before EPS are 0 for a member that does not move.
MOVES, FIRST_RATE, SECOND_RATE, DECAY, STEP_SIZE, EPS, LOG_BETA1, LOG_BETA2, MAX_NORM = range(9)


class Settings(NamedTuple):
    """Adam's settings, each of shape `[member]`."""

    lr: np.ndarray
    beta1: np.ndarray
    beta2: np.ndarray
    eps: np.ndarray
    weight_decay: np.ndarray
    max_grad_norm: np.ndarray | None


@torch.no_grad()
def step_together(
    stores: Sequence[MemberWeights], planes: Sequence[str], steps: Tensor, settings: Settings
) -> None:
    """Move every learning member whose weights have a gradient.

    Args:
        stores: The weights.
        planes: The names of the planes that hold the weights and the two moments.
        steps: `[store, member]` counts of steps, to which this one is added.
        settings: The present values.
    """
    work = [
        (row, block, grad)
        for row, store in enumerate(stores)
        for block in store.blocks
        if (grad := block.parameter.grad) is not None
    ]
    if not work:
        return
    has_grad = np.zeros(steps.shape, bool)
    for row, block, _ in work:
        has_grad[row, block.members] = True
    moving = has_grad.copy()
    for own, store in zip(moving, stores, strict=True):
        if (learning := learning_mask(store)) is not None:
            own &= learning
    table = to_device(_coefficients(moving, settings), steps.device)
    masks = not np.array_equal(moving, has_grad)
    for row, store in enumerate(stores):
        if store.absent is not None:
            table[:EPS, row].masked_fill_(store.absent, 0)
            masks = True
    _correct_bias(table, steps.add_(table[MOVES]))

    columns = [_of_block(table[:, row], block)[..., None, None] for row, block, _ in work]
    blocks, grads = [block for _, block, _ in work], [grad for *_, grad in work]
    if masks:  # A rate of 0 would not stop a NaN.
        grads = [grad.where(own[MOVES] != 0, 0) for grad, own in zip(grads, columns, strict=True)]
    if settings.max_grad_norm is not None:
        _clip(blocks, grads, table[MAX_NORM, 0])
    decays = bool(settings.weight_decay.any())
    for block, grad, own in zip(blocks, grads, columns, strict=True):
        weights, first, second = (block.planes[name] for name in planes)
        if decays:
            weights.addcmul_(weights, own[DECAY], value=-1)
        first.lerp_(grad, own[FIRST_RATE])
        scratch = grad.square()
        second.lerp_(scratch, own[SECOND_RATE])
        torch.sqrt(second, out=scratch).add_(own[EPS])
        weights.addcmul_(torch.div(first, scratch, out=scratch), own[STEP_SIZE], value=-1)


def _coefficients(moving: np.ndarray, settings: Settings) -> np.ndarray:
    """The `[coefficient, store, member]` table, which reaches the device in one copy."""
    lr, beta1, beta2, eps, weight_decay, max_norm = settings
    logs = np.log(np.maximum((beta1, beta2), 1e-30))
    ones = np.ones_like(lr)
    limit = ones if max_norm is None else max_norm
    rows = np.array([ones, 1 - beta1, 1 - beta2, lr * weight_decay, lr, eps, *logs, limit])
    table = rows.astype(np.float32)[:, None].repeat(len(moving), 1)
    table[:EPS] *= moving
    return table


def _correct_bias(table: Tensor, steps: Tensor) -> None:
    """Fold both moments' corrections, 1 - beta ** steps, into the step size and eps."""
    # In float32, expm1 keeps the digits that a subtraction from 1 would lose.
    first, second = (table[LOG_BETA1:MAX_NORM] * steps.clamp(min=1)).expm1_().neg_()
    table[STEP_SIZE : EPS + 1].mul_(second.sqrt_())
    table[STEP_SIZE].div_(first)


def _clip(blocks: list[Block], grads: list[Tensor], limit: Tensor) -> None:
    """Scale each member's gradient, over all blocks, to a norm of at most `limit`."""
    squares = torch.zeros_like(limit)
    for block, grad in zip(blocks, grads, strict=True):
        squares.index_add_(0, block.index, torch.linalg.vector_norm(grad, 2, (1, 2)).square_())
    scale = (limit / squares.sqrt_().add_(1e-6)).clamp_(max=1)
    for block, grad in zip(blocks, grads, strict=True):
        grad.mul_(_of_block(scale, block)[:, None, None])


def _of_block(values: Tensor, block: Block) -> Tensor:
    """From `[..., member]` to the block's own members, in its order."""
    is_whole = block.members == list(range(values.shape[-1]))
    return values if is_whole else values.index_select(-1, block.index)
