"""The largest sizes that rlkit builds. They are far above real use, and catch slips of the hand.

A size that is checked here could otherwise take hours to fail. What fits in memory is a separate
question, for `rlkit.memory`.
"""

import os

from rlkit.errors import UsageError
from rlkit.population.ranges import extremes_of, is_number
from rlkit.reopening import is_reopening

SWITCH = "RLKIT_NO_LIMITS"

_NAMES_BY_CEILING = {
    2**8: ("expansion", "cnn_kernel"),
    2**10: ("critics", "frame_stack", "workers", "learners", "max_lag", "threads"),
    2**11: ("depth", "cnn_depth", "memory_depth"),
    2**14: (
        *("population", "seeds", "cnn_channels", "atoms", "n_steps", "frame_skip", "categories"),
        *("num_epochs", "curiosity_epochs", "updates_per_frame", "action_samples", "schedule"),
    ),
    2**16: (
        *("width", "memory_width", "cnn_features", "curiosity_width", "curiosity_features", "rank"),
        *("envs_per_member", "sequence_length", "burn_in"),
        *("group_size", "prompts_per_batch", "pairs_per_batch"),
    ),
    2**18: ("layers",),
    2**20: (
        *("envs", "actions", "generations", "eval_episodes", "fitness_episodes", "evaluations"),
        *("updates_per_batch", "max_new_tokens"),
    ),
    2**24: ("frames_per_batch", "batch_size", "inputs"),
}
CEILINGS = {name: most for most, names in _NAMES_BY_CEILING.items() for name in names}
"""By the name of a setting, or of a size that follows from settings or from the env."""

DERIVED = ("categories", "schedule", "layers", "envs", "actions", "inputs")
"""The names in `CEILINGS` that are not those of numeric settings."""


def are_lifted() -> bool:
    """They are for whatever has been stored, which must open again, and on request."""
    return is_reopening() or os.environ.get(SWITCH, "") not in ("", "0")


def check_ceiling(name: str, value: object, what: str = "") -> None:
    """Refuse a number, or a range's end, above the ceiling `name`. `what` words the message."""
    most = CEILINGS[name]
    largest = max(filter(is_number, extremes_of(value)), default=0)
    if largest > most and not are_lifted():
        verb = "is" if is_number(value) else "goes up to"
        raise UsageError(
            f"{what or name} {verb} {largest:,}, but the limit is {most:,}. If that is no "
            f"mistake, set the environment variable {SWITCH}=1."
        )
