"""The default update, which leaves the loss and its gradient to a compiled kernel if it can."""

from tensordict import TensorDictBase

from rlkit.kernels import Unserved
from rlkit.modules.stock import is_stock_callable
from rlkit.objectives.fused import Kernel, fuse
from rlkit.objectives.kernel_sample import Fused
from rlkit.optim import Adam
from rlkit.trainers.hook_host import HookHost
from rlkit.trainers.update import STAGES, Loss, Optimizers, Update

# For each stage among a batch's updates, the most frequent first: one that is visited as often.
CLOCKS = dict.fromkeys(("process_optim_batch", *STAGES), "process_optim_batch")
CLOCKS |= dict.fromkeys(("pre_epoch_log", "pre_epoch", "post_epoch", "post_epoch_log"), "pre_epoch")
CLOCKS["post_optim_complete_log"] = "pre_optim_steps"


class FusedUpdate(Update):
    """An `Update` that gets the loss and its gradient from one call of a compiled kernel.

    There are kernels for `DQNLoss`, `ClipPPOLoss`, and the SAC losses for continuous actions, on
    MLPs. With anything else it does just what `Update` does. Optimisers and ops work alike either
    way. To learn in another way, subclass `Update`, and not this.

    Attributes:
        eager_reason: Why the last update did not use such a kernel; None if it did.
    """

    def __init__(self, loss_module: Loss, optimizer: Optimizers) -> None:
        super().__init__(loss_module, optimizer)
        self.eager_reason: str | None = "no update has been made"
        self._checked: tuple[object, ...] = ()
        self._clock, self._samples, self._skips_resting = "pre_optim_steps", 0, False
        self._kernel: Kernel | str = ""

    def __call__(self, sample: TensorDictBase) -> TensorDictBase:
        if (fused := self._fused(sample)) is None:
            return super().__call__(sample)
        if (trainer := self.trainer) is not None:
            trainer.stages["post_loss"].run(trainer.collected_frames, sample)
            trainer.stages["process_loss"].visit(trainer.collected_frames)
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        for parameter, gradient in fused.gradients:
            parameter.grad = gradient if parameter.grad is None else parameter.grad.add_(gradient)
        for optimizer in self.optimizers:
            optimizer.step()
        return self.after_step(sample, fused.losses)

    def _fused(self, sample: TensorDictBase) -> Fused | None:
        if isinstance(kernel := self._find_kernel(), str):
            self.eager_reason = kernel
            return None
        try:
            fused, self.eager_reason = kernel(sample, self._skips_resting), None
        except Unserved as reason:
            fused, self.eager_reason = None, str(reason)
        return fused

    def _find_kernel(self) -> Kernel | str:
        """The loss's kernel, or why there is none."""
        trainer, loss = self.trainer, self.loss_module
        if not self.optimizers:
            return "an op makes the backward pass"
        if trainer is not None and trainer.stages["process_loss"].handles:
            return "an op at process_loss may change the loss"
        if self._may_have_changed():
            self._look_at_users_code()
            try:
                self._kernel = fuse(loss)
            except Unserved as reason:
                self._kernel = str(reason)
        return self._kernel

    def _may_have_changed(self) -> bool:
        """Whether the user's code may have run since the loss's modules were looked through.

        Looking takes as long as a small update, so with only rlkit's ops it is done once a batch.
        """
        if (trainer := self.trainer) is None:
            return True
        before, self._samples = self._samples, trainer.stages["process_optim_batch"].visits
        is_called_by_hand = before == self._samples
        return is_called_by_hand or self._checked != self._now(trainer)

    def _now(self, trainer: HookHost) -> tuple[object, ...]:
        return self.loss_module, trainer.collected_frames, trainer.stages[self._clock].visits

    def _look_at_users_code(self) -> None:
        if (trainer := self.trainer) is None:
            return
        clocks = [
            clock
            for stage, clock in CLOCKS.items()
            if not all(is_stock_callable(handle.op) for handle in trainer.stages[stage].handles)
        ]
        self._clock = clocks[0] if clocks else "pre_optim_steps"
        self._checked = self._now(trainer)
        # The user's code gets the losses and gradients of all members, as from `Update`.
        self._skips_resting = not clocks and all(type(each) is Adam for each in self.optimizers)
