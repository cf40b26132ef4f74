"""Registers a user's hooks on a recipe's trainer."""

import copy
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from rlkit.errors import UsageError
from rlkit.runs import read_manifest
from rlkit.trainers import Trainer

log = logging.getLogger(__name__)


class Registers(Protocol):
    def register(self, trainer: Trainer, /) -> object: ...


Hook = Registers | Callable[[Trainer], object]


class Hooks(NamedTuple):
    """What `train` and `resume` were given as `hooks` and as `learner_hooks`."""

    of_run: tuple[Hook, ...]
    of_learners: tuple[Hook, ...]

    @classmethod
    def checked(cls, hooks: Any, learner_hooks: Any) -> "Hooks":
        return cls(_as_hooks(hooks, "hooks"), _as_hooks(learner_hooks, "learner_hooks"))

    def names(self) -> tuple[str, ...]:
        hooks = *self.of_run, *self.of_learners
        return tuple(getattr(hook, "__name__", type(hook).__name__) for hook in hooks)


def _as_hooks(given: Any, name: str) -> tuple[Hook, ...]:
    hooks = tuple(given) if isinstance(given, list | tuple) else (given,)
    for hook in hooks:
        if isinstance(hook, type) or not (hasattr(hook, "register") or callable(hook)):
            raise UsageError(
                f"Each of {name} must be an object with register(trainer), or a function of the "
                f"trainer, not {hook!r:.80}."
            )
    return hooks


def add_hooks(hooks: Sequence[Hook], trainer: Trainer) -> None:
    for hook in hooks:
        register: Any = getattr(hook, "register", hook)
        register(trainer)


def add_learner_hooks(hooks: Sequence[Hook], trainer: Trainer) -> None:
    """Give them to whatever makes the updates: `trainer`, or each policy's learner in a game."""
    learners = trainer.loop.learners()
    for learner in learners:
        add_hooks(hooks if len(learners) == 1 else copy.deepcopy(hooks), learner)


def warn_of_missing_hooks(directory: str | os.PathLike[str], hooks: Hooks) -> None:
    given = hooks.names()
    if missing := [name for name in read_manifest(directory).get("hooks", ()) if name not in given]:
        log.warning(
            f"The run began with hooks that it is not given now: {', '.join(missing)}. A run "
            "stores no code, so pass them to rlkit.recipes.resume as they were passed to train."
        )
