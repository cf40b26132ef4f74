"""How Gymnasium spaces map to arrays, to an env's own values, and to JSON."""

import math
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from rlkit.errors import UsageError


def check_spaces(name: str, observation_space: Space[Any], action_space: Space[Any]) -> None:
    for role, space in (("observation", observation_space), ("action", action_space)):
        if not isinstance(space, Box | Discrete):
            raise UsageError(
                f"{name} has the {role} space {space}, and no recipe takes that yet: only Box and "
                "Discrete. Wrap the env (for example in gymnasium.wrappers.FlattenObservation) "
                "and pass it as a factory, or register it and pass module:Id."
            )
    if isinstance(action_space, Box) and not np.issubdtype(action_space.dtype, np.floating):
        raise UsageError(f"{name} has the action space {action_space}; a Box must hold floats.")


def flat_size(space: Space[Any]) -> int:
    """The length of a value as a network's input or output."""
    return int(space.n) if isinstance(space, Discrete) else math.prod(space.shape or ())


def observation_dtype(space: Space[Any]) -> type[np.generic]:
    if isinstance(space, Discrete):
        return np.int64
    return np.uint8 if space.dtype == np.uint8 else np.float32


def to_env_actions(space: Space[Any], actions: np.ndarray) -> np.ndarray:
    """From `[n]` indices or `[n, flat]` numbers to `n` values that the space contains."""
    if isinstance(space, Discrete):
        return actions + space.start if space.start else actions
    assert isinstance(space, Box)
    shaped = actions.reshape(len(actions), *space.shape).astype(space.dtype, copy=False)
    return np.minimum(np.maximum(shaped, space.low), space.high)


def space_to_json(space: Space[Any]) -> dict[str, Any]:
    if isinstance(space, Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    assert isinstance(space, Box)

    def bound(values: np.ndarray) -> list[str]:
        # As text, because JSON has no infinity; one entry stands for a uniform bound.
        flat = values.ravel()
        return [repr(value) for value in (flat[:1] if (flat == flat[0]).all() else flat).tolist()]

    return {
        "type": "Box",
        "shape": list(space.shape),
        "dtype": str(space.dtype),
        "low": bound(space.low),
        "high": bound(space.high),
    }


def space_from_json(data: dict[str, Any]) -> Space[Any]:
    if data["type"] == "Discrete":
        return Discrete(data["n"], start=data["start"])
    shape, dtype = tuple(data["shape"]), np.dtype(data["dtype"])
    low, high = (np.resize(np.array(data[end], dtype), shape) for end in ("low", "high"))
    return Box(low, high, shape, dtype.type)
