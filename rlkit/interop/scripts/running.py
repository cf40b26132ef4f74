"""One running copy of a script."""

import inspect
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import torch
from tensordict import TensorDictBase
from tensordict.nn import InteractionType, set_interaction_type
from tensordict.nn.probabilistic import interaction_type
from torchrl.modules import recurrent_mode, set_recurrent_mode
from torchrl.trainers import Trainer as TorchRLTrainer

from rlkit.errors import UsageError
from rlkit.interop.building import Settings, tagged
from rlkit.interop.scripts.forgotten import Forgotten
from rlkit.interop.scripts.objects import Objects
from rlkit.interop.scripts.returns import Returns, Taken
from rlkit.interop.scripts.torchrl_trainer import as_script
from rlkit.interop.scripts.transfer import initial_state
from rlkit.modules.draws import seeded

Script = Callable[..., Any]


class Turn(NamedTuple):
    taken: Taken
    updates: int
    metrics: dict[str, float]


class Copy:
    """A call of the script with one member's values, run as far as its first yield.

    Attributes:
        initial: Its state at that point.
        envs: How many envs its latest batch came from.
    """

    def __init__(
        self, script: Script, values: Settings, seed: int, device: torch.device, warned: set[str]
    ) -> None:
        self.values, self._device = dict(values), device
        self._modes: tuple[bool, InteractionType | None, bool | None] = True, None, None
        self._frames, self._updates, self.envs = 0, 0, 1
        with self.turn(seed):
            made = script(**{name: tagged(value) for name, value in values.items()})
            is_trainer = isinstance(made, TorchRLTrainer)
            if not (is_trainer or inspect.isgenerator(made)):
                raise UsageError(
                    "A script must be a generator function, which yields its objects and then each "
                    f"batch, or return TorchRL's Trainer. This one returned {made!r:.80}."
                )
            self._steps: Generator[Any, None, Any] = as_script(made, warned) if is_trainer else made
            self.objects = objects = Objects(next(self._steps, None))
            self._forgotten = None if is_trainer else Forgotten(made, objects, warned)
            self.initial = initial_state(objects)
        cuts = any(getattr(each, "set_truncated", False) for each in objects.collectors)
        self._returns = Returns(marks_cuts=cuts)
        self._steps_by_optimizer = [0] * len(objects.parts.optimizers)
        for index, optimizer in enumerate(objects.parts.optimizers):
            optimizer.register_step_post_hook(partial(self._count_step, index))

    def _count_step(self, optimizer: int, *_: Any) -> None:
        self._steps_by_optimizer[optimizer] += 1

    @contextmanager
    def turn(self, seed: int) -> Iterator[None]:
        """Give it the global generators, and the modes of any `with` block around its yield."""
        grad, interaction, recurrent = self._modes
        with (
            seeded(seed, self._device),
            torch.set_grad_enabled(grad),
            set_interaction_type(interaction),
            set_recurrent_mode(recurrent),
        ):
            yield
            self._modes = torch.is_grad_enabled(), interaction_type(), recurrent_mode()

    def advance(self, seed: int, member_frames: int) -> Turn | None:
        """Run it to its next yield; None if it ends before. It has taken `member_frames` so far."""
        with self.turn(seed):
            try:
                result = next(self._steps)
            except StopIteration:
                return None
        batch, metrics = result if type(result) is tuple and len(result) == 2 else (result, {})
        taken = self._returns.take(batch)
        self.envs = batch.shape[:-1].numel()
        if not self._frames:
            self._check_is_whole(batch, taken.frames)
        self._frames += taken.frames
        if self._forgotten is not None:
            self._forgotten.look(taken.frames)
        # A collector closes its env with its last batch, and the script may then shut it down.
        if any(member_frames + 2 * taken.frames >= c.total_frames for c in self.objects.collectors):
            for slot in self.objects.slots.values():
                slot.read()
        # A script that names no optimiser is taken to update once a batch.
        before, self._updates = (
            self._updates,
            max(self._steps_by_optimizer, default=self._updates + 1),
        )
        return Turn(taken, self._updates - before, _numbers(metrics))

    def _check_is_whole(self, batch: TensorDictBase, frames: int) -> None:
        """An inner loop easily reuses the batch's name for a sample."""
        if len(self.objects.collectors) != 1:
            return
        collector = self.objects.collectors[0]
        if (env := self.objects.env) is not None and batch.ndim == 1:
            self.envs = env.batch_size.numel()
        wanted = getattr(collector, "requested_frames_per_batch", None)
        is_fixed = isinstance(wanted, int) and getattr(collector, "trajs_per_batch", None) is None
        if is_fixed and wanted and not wanted <= frames < wanted + max(self.envs, wanted // 2):
            raise UsageError(
                f"The collector's batches have {wanted:,} frames, but the script yields one of "
                f"{frames:,}. Yield the batch as it was collected, not a sample."
            )

    def close(self) -> None:
        try:
            with self.turn(0):
                self._steps.close()
        finally:
            self.objects.close()


def _numbers(metrics: Any) -> dict[str, float]:
    if not isinstance(metrics, Mapping | TensorDictBase):
        raise UsageError(
            f"Beside a batch, a script may yield a dict of metrics, not a {type(metrics).__name__}."
        )
    return {
        str(name): float(value if isinstance(value, Real) else value.detach().float().mean())
        for name, value in metrics.items()
        if isinstance(value, Real | torch.Tensor)
    }
