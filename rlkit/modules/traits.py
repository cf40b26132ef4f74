"""What a user's module does besides computing its output, found by trying it in both modes."""

from enum import IntEnum
from typing import NamedTuple

import torch
from torch import nn

from rlkit.envs.global_draws import global_states
from rlkit.modules.draws import Masks, MemberDropout, seeded
from rlkit.torch_internals import write_count

CPU = torch.device("cpu")
TRIAL_ROWS = 4


class Draws(IntEnum):
    """Where a module's pass takes random numbers from."""

    NONE = 0
    DROPOUT = 1
    GLOBAL = 2
    """Some come from a global generator, and not through `functional.dropout`."""


class Traits(NamedTuple):
    """The same for all modules of one spec.

    Attributes:
        state: The buffers that each member owns: all those of a layer that writes to any. The
            others are constants.
        draws: When it acts, and when it trains.
        frozen: The parameters that take no gradient.
    """

    state: tuple[str, ...] = ()
    draws: tuple[Draws, Draws] = (Draws.NONE, Draws.NONE)
    frozen: tuple[str, ...] = ()


def has_stock_class(part: object) -> bool:
    """Whether its class is one of rlkit's own."""
    return type(part).__module__.startswith("rlkit.")


def buffer_marks(module: nn.Module) -> dict[str, tuple[int, int]]:
    """For each buffer, what changes if it is replaced or written to."""
    return {name: (id(each), write_count(each)) for name, each in module.named_buffers()}


@torch.no_grad()
def find_traits(module: nn.Module, input_shape: tuple[int, ...]) -> Traits:
    """Call `module`, which is on the CPU and may be spoilt by this."""
    first = dict(module.named_buffers())
    marks, values = buffer_marks(module), {name: each.clone() for name, each in first.items()}
    with seeded(0, CPU):
        x = torch.randn(TRIAL_ROWS, *input_shape)
        acting, training = (_draws(module.train(mode), x.clone()) for mode in (False, True))
    now = buffer_marks(module)
    # By value too, because torch's batch norm writes its statistics without counting that.
    layers = {
        name.rpartition(".")[0]
        for name, buffer in first.items()
        if now.get(name) != marks[name] or not torch.equal(buffer, values[name])
    }
    state = tuple(name for name in first if name.rpartition(".")[0] in layers)
    frozen = tuple(name for name, each in module.named_parameters() if not each.requires_grad)
    return Traits(state, (acting, training), frozen)


def _draws(module: nn.Module, x: torch.Tensor) -> Draws:
    before, dropout = global_states(), MemberDropout(Masks([0], CPU))
    with dropout:
        module(x)
    if global_states() != before:
        return Draws.GLOBAL
    return Draws.DROPOUT if dropout.has_drawn else Draws.NONE


def on_rows(module: nn.Module, x: torch.Tensor, input_dims: int = 1) -> torch.Tensor:
    """`module(x)` for any leading dimensions. A user's module gets one, as it did in training."""
    lead = x.shape[: x.ndim - input_dims]
    if len(lead) == 1 or has_stock_class(module):
        return module(x)
    y = module(x.reshape(-1, *x.shape[len(lead) :]))
    return y.reshape(*lead, y.shape[-1])
