"""The points in the training loop at which ops run."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tensordict import TensorDictBase

from rlkit.errors import UsageError
from rlkit.population.ranges import COUNT

ARGUMENTS: dict[str, tuple[str, ...]] = {
    "setup": (),
    "batch_process": ("batch",),
    "pre_steps_log": ("batch",),
    "pre_optim_steps": (),
    "pre_epoch_log": ("batch",),
    "pre_epoch": ("batch",),
    "process_optim_batch": ("batch",),
    "post_loss": ("batch",),
    "process_loss": ("batch", "losses"),
    "optimizer": ("losses", "clip_grad_norm", "clip_norm", "index"),
    "post_optim": (),
    "post_optim_log": ("batch",),
    "post_epoch": (),
    "post_epoch_log": ("batch",),
    "post_optim_complete_log": ("optim_steps", "average_losses"),
    "post_steps": (),
    "post_steps_log": ("batch",),
    "post_batch": (),
    "finish": (),
    "shutdown": (),
}
"""Every stage, in the order of the loop, with what its ops receive."""


@dataclass(eq=False)
class OpHandle:
    """A registered op. `remove()` takes it off its stage, even while that stage runs."""

    stage: "Stage"
    op: Callable[..., Any]
    every: int
    every_frames: int | None
    # If set, `every_frames` is the budget divided by this, which holds if the budget is a guess.
    _per_run = 0

    def remove(self) -> None:
        """Unregister the op. A second call does nothing."""
        self.stage.handles = tuple(other for other in self.stage.handles if other is not self)


class Stage:
    """The ops of one stage. Its visits are counted here and saved, so `every` survives a resume."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.handles: tuple[OpHandle, ...] = ()
        self.visits = 0
        self.frames = 0
        self._has_cadence = False
        # Set if the budget is an estimate. It gives the share of that which is spent.
        self.clock: Callable[[], float] | None = None
        self.spent = 0.0

    def add(
        self, op: Callable[..., Any], every: int, every_frames: int | None, kwargs: dict[str, Any]
    ) -> OpHandle:
        COUNT.check("every", every)
        if every_frames is not None:
            COUNT.check("every_frames", every_frames)
        self._check_signature(op, kwargs)
        handle = OpHandle(self, partial(op, **kwargs) if kwargs else op, every, every_frames)
        self.handles += (handle,)
        self._has_cadence |= every > 1 or every_frames is not None
        return handle

    def _check_signature(self, op: Callable[..., Any], kwargs: Mapping[str, Any]) -> None:
        if not callable(op):
            raise UsageError(f"An op must be callable, but {op!r:.80} is not.")
        arguments = ARGUMENTS[self.name]
        try:
            inspect.signature(op).bind(*arguments, **kwargs)
        except TypeError as error:
            name = getattr(op, "__qualname__", type(op).__name__)
            raise UsageError(
                f"Ops at {self.name} are called as op({', '.join(arguments)}), which {name} does "
                f"not accept: {error}."
            ) from None
        except ValueError:
            pass  # Some built-ins have no signature to check.

    def visit(self, frames: int) -> Sequence[OpHandle]:
        """Count one visit, and return the ops that are due.

        An op may remove a later one, so check that each is still registered before it is called.
        """
        self.visits += 1
        before, self.frames = self.frames, frames
        if not self._has_cadence:
            return self.handles
        spent = self.spent
        if self.clock is not None:
            self.spent = max(spent, self.clock())
        due = []
        for handle in self.handles:
            if self.clock is not None and (count := handle._per_run):
                has_passed = int(self.spent * count) > int(spent * count)
            else:
                period = handle.every_frames
                has_passed = period is None or frames // period > before // period
            if has_passed and self.visits % handle.every == 0:
                due.append(handle)
        return due

    def run(self, frames: int, *arguments: Any) -> None:
        for handle in self.visit(frames):
            if handle in self.handles:
                handle.op(*arguments)

    def transform(self, frames: int, data: Any, *before: Any, after: tuple[Any, ...] = ()) -> Any:
        """Pass `data` through the ops. One that returns no TensorDict leaves it as it is."""
        for handle in self.visit(frames):
            result = handle.op(*before, data, *after) if handle in self.handles else None
            if isinstance(result, TensorDictBase):
                data = result
        return data
