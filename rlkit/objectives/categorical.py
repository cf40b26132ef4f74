"""Returns as distributions over evenly spaced values, called atoms (C51).

Bellemare et al. (2017), "A Distributional Perspective on Reinforcement Learning".
"""

import logging

import torch
from torch import Tensor

log = logging.getLogger(__name__)

WIDEN = "Widen the bounds to hold the discounted returns, or lower reward_scale."


def shifted_atoms(reward: Tensor, terminated: Tensor, atoms: Tensor, gamma: Tensor) -> Tensor:
    """r + gamma z for each atom z. All arguments but `atoms` have a last dimension of 1."""
    return torch.addcmul(reward, gamma * ~terminated, atoms)


def project(returns: Tensor, probabilities: Tensor, low: float, high: float) -> Tensor:
    """The distribution on the atoms from `low` to `high` that is nearest to the given one.

    Each return's probability is split between its two neighbours, which keeps the mean unless
    the return lies outside and is clipped.
    """
    last = probabilities.shape[-1] - 1
    position = (returns - low).mul_(last / (high - low)).clamp_(0, last)
    # Clamped as an integer, so that a NaN spoils its own row and is no index out of range.
    below = position.long().clamp_(0, last - 1)
    upper = position.sub_(below).mul_(probabilities)
    projected = torch.zeros_like(upper).scatter_add_(-1, below, probabilities - upper)
    return projected.scatter_add_(-1, below + 1, upper)


def share_outside(returns: Tensor, probabilities: Tensor, low: float, high: float) -> Tensor:
    """The total probability of the returns outside `low` to `high`, allowing for rounding."""
    middle, reach = (low + high) / 2, (high - low) / 2
    return (probabilities * ((returns - middle).abs_() > 1.0001 * reach)).sum(-1)


class SupportWatch:
    """Warns, once, when some member's targets keep falling outside the atoms."""

    EVERY, STREAK, SHARE = 20, 10, 0.15

    def __init__(self, low: float, high: float, advice: str = WIDEN) -> None:
        self.low, self.high, self._advice = low, high, advice
        self._updates = self._streak = 0
        self._share: Tensor | None = None

    def observe(self, returns: Tensor, probabilities: Tensor) -> None:
        if self.is_due():
            self.note(share_outside(returns, probabilities, self.low, self.high).flatten(1).mean(1))

    def is_due(self) -> bool:
        """Count an update. Returns whether its targets are to be looked at."""
        self._updates += 1
        return not self._updates % self.EVERY and self._streak < self.STREAK

    def note(self, shares: Tensor) -> None:
        """Take each member's share of probability that lies outside."""
        if self._share is None:
            self._share = torch.zeros((), pin_memory=shares.is_cuda)
        # The host does not wait for an accelerator, and so may read the share of an earlier look.
        share = float(self._share.copy_(shares.nan_to_num().max(), non_blocking=True))
        self._streak = self._streak + 1 if share > self.SHARE else 0
        if self._streak == self.STREAK:
            log.warning(
                f"{share:.0%} of the targets' probability keeps falling outside v_min={self.low:g} "
                f"to v_max={self.high:g}, where it is clipped, so those values are wrong. "
                + self._advice
            )
