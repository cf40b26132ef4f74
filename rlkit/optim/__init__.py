"""Optimisers with a rate, moments and gradient clipping per member."""

from rlkit.optim.adam import Adam

__all__ = ["Adam"]
