"""Adam, with each member as if it had an optimiser of its own."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from rlkit.kernels import compiled, is_compiled
from rlkit.modules.network import frozen_views
from rlkit.modules.weights import ONLINE, running_statistics
from rlkit.optim.batched import Settings, step_together
from rlkit.optim.coverage import stores_in
from rlkit.optim.fused import adam_blocks
from rlkit.population import Row, RowHolder, Tunable
from rlkit.population.ranges import NON_NEGATIVE, POSITIVE, Limits
from rlkit.torch_internals import fused_adamw_

BETA = Limits(0, 0.999999)


class Adam(RowHolder):
    """Trains every `Network` and `MemberParameter` inside `modules`, whatever shape they take.

    Args:
        modules: A loss, or any module or list of modules.
        lr: The learning rate.
        betas: The decay of the two moments.
        eps: Added to the root of the second moment.
        weight_decay: Decoupled, as in AdamW.
        max_grad_norm: Clips each member's gradient, over all its weights, to this norm.

    Attributes:
        lr_scale: A factor on every member's rate, for schedules.
    """

    def __init__(
        self,
        modules: nn.Module | Iterable[nn.Module],
        lr: Tunable[float] = 3e-4,
        *,
        betas: tuple[Tunable[float], Tunable[float]] = (0.9, 0.999),
        eps: Tunable[float] = 1e-8,
        weight_decay: Tunable[float] = 0.0,
        max_grad_norm: Tunable[float] | None = None,
    ) -> None:
        self._stores = stores_in(modules, "Adam")
        self.population = population = self._stores[0].population
        self.lr = population.setting("lr", lr, NON_NEGATIVE)
        self.betas = [population.setting(f"beta{i + 1}", betas[i], BETA) for i in range(2)]
        self.eps = population.setting("eps", eps, POSITIVE)
        self.weight_decay = population.setting("weight_decay", weight_decay, NON_NEGATIVE)
        self.max_grad_norm = None
        if max_grad_norm is not None:
            self.max_grad_norm = population.setting("max_grad_norm", max_grad_norm, POSITIVE)
        self.lr_scale = 1.0
        name = population.enrol("adam", self)
        self._planes = (ONLINE, f"{name}.exp_avg", f"{name}.exp_avg_sq")
        for store in self._stores:
            store.add_plane(self._planes[1], "zero")
            # A zero second moment beside a high step count would give new weights a huge step.
            store.add_plane(self._planes[2], "mean")
        self._set_steps(torch.zeros(len(self._stores), population.size, device=population.device))

    def _set_steps(self, steps: Tensor) -> None:
        self._steps = steps
        self._one = steps.new_ones(())
        self._store_steps = steps.unbind()
        self._member_steps = [row.unbind() for row in self._store_steps]

    def parameters(self) -> list[nn.Parameter]:
        """The live parameters. A change of architecture replaces them."""
        return [block.parameter for store in self._stores for block in store.blocks]

    def zero_grad(self) -> None:
        """Drop the gradients."""
        for parameter in self.parameters():
            parameter.grad = None

    def step(self) -> None:
        """Move every active member whose weights have a gradient."""
        if (peers := self.population.peers) is not None:
            gradients = [p.grad for p in self.parameters() if p.grad is not None]
            peers.average(gradients + running_statistics(self._stores))
        # The decay acts on whole rows, so the frozen weights in them are put back.
        decaying = self._stores if any(self.weight_decay.values) else ()
        frozen = [(view, view.clone()) for store in decaying for view in frozen_views(store)]
        if is_compiled(self.population):
            self._fused_step()
        elif not self._steps.is_cpu:
            step_together(self._stores, self._planes, self._steps, self._settings())
        else:
            self._eager_step()
        for view, value in frozen:
            view.copy_(value)

    def _fused_step(self) -> None:
        compiled.adam(
            blocks=adam_blocks(self._stores, self._store_steps, self._planes),
            members=self.population.size,
            lr=self.lr.values,
            lr_scale=self.lr_scale,
            beta1=self.betas[0].values,
            beta2=self.betas[1].values,
            eps=self.eps.values,
            weight_decay=self.weight_decay.values,
            max_grad_norm=None if self.max_grad_norm is None else self.max_grad_norm.values,
        )

    def _eager_step(self) -> None:
        size, clips = self.population.size, self.max_grad_norm is not None
        # Per member, one (weights, gradient, first moment, second moment, step) per store.
        work: list[list[tuple[Tensor, ...]]] = [[] for _ in range(size)]
        squares = [0.0] * size
        for store, steps, counts in zip(
            self._stores, self._store_steps, self._member_steps, strict=True
        ):
            moving = [0.0] * size
            for block in store.blocks:
                if (grad := block.parameter.grad) is None:
                    continue
                weights, first, second = map(block.rows.__getitem__, self._planes)
                grads = grad.unbind()
                norms = torch.linalg.vector_norm(grad, 2, (1, 2)).tolist() if clips else None
                for i, member in enumerate(block.members):
                    if store.is_learning(member):
                        moving[member] = 1.0
                        work[member].append(
                            (weights[i], grads[i], first[i], second[i], counts[member])
                        )
                        squares[member] += norms[i] * norms[i] if norms else 0
            if any(moving):
                steps.add_(self._one if all(moving) else steps.new_tensor(moving))
        for member, tensors in enumerate(work):
            if tensors:
                limit = math.inf if self.max_grad_norm is None else self.max_grad_norm[member]
                self._step_member(member, tensors, (squares[member] ** 0.5 + 1e-6) / limit)

    def _settings(self) -> Settings:
        others = (each.array() for each in (*self.betas, self.eps, self.weight_decay))
        limit = None if self.max_grad_norm is None else self.max_grad_norm.array()
        return Settings._make([self.lr.array() * self.lr_scale, *others, limit])

    def _step_member(self, member: int, tensors: list[tuple[Tensor, ...]], excess: float) -> None:
        weights, grads, first, second, steps = zip(*tensors, strict=True)
        # One kernel that reads each weight once; a batched formula would read them ten times.
        fused_adamw_(
            weights,
            grads,
            first,
            second,
            (),
            steps,
            lr=float(self.lr[member] * self.lr_scale),
            beta1=self.betas[0][member],
            beta2=self.betas[1][member],
            weight_decay=self.weight_decay[member],
            eps=self.eps[member],
            amsgrad=False,
            maximize=False,
            grad_scale=self._steps.new_full((), min(excess, 1e38)) if excess > 1 else None,
        )

    def read_row(self, member: int) -> Row:
        return {"steps": self._steps[:, member]}

    def write_row(self, member: int, row: Row) -> None:
        self._steps[:, member] = row["steps"]

    def keep_rows(self, members: Sequence[int]) -> None:
        self._set_steps(self._steps[:, list(members)].contiguous())
