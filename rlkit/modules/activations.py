"""The activations that an MLP may use. Each maps 0 to 0, which keeps padded units silent."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlkit.errors import UsageError, suggest
from rlkit.modules.cpu_ops import tanh_
from rlkit.population.ranges import extremes_of

aten = torch.ops.aten


class Activation(NamedTuple):
    module: type[nn.Module]
    apply_: Callable[[Tensor], object]
    backward_: Callable[[Tensor, Tensor], object]
    """Multiplies a gradient, in place, by the slope at the output (the input, if `needs_input`)."""
    needs_input: bool = False


ACTIVATIONS = {
    "relu": Activation(
        nn.ReLU,
        torch.relu_,
        lambda grad, y: aten.threshold_backward.grad_input(grad, y, 0, grad_input=grad),
    ),
    "tanh": Activation(
        nn.Tanh,
        tanh_,
        lambda grad, y: aten.tanh_backward.grad_input(grad, y, grad_input=grad),
    ),
    "elu": Activation(
        nn.ELU,
        functional.elu_,
        lambda grad, y: aten.elu_backward.grad_input(grad, 1, 1, 1, True, y, grad_input=grad),
    ),
    "leaky_relu": Activation(
        nn.LeakyReLU,
        functional.leaky_relu_,
        lambda grad, y: aten.leaky_relu_backward.grad_input(grad, y, 0.01, True, grad_input=grad),
    ),
    "silu": Activation(
        nn.SiLU,
        aten.silu_.default,
        lambda grad, x: aten.silu_backward.grad_input(grad, x, grad_input=grad),
        needs_input=True,
    ),
    "gelu": Activation(
        nn.GELU,
        aten.gelu_.default,
        lambda grad, x: aten.gelu_backward.grad_input(grad, x, grad_input=grad),
        needs_input=True,
    ),
}
# Out of place, for autograd.
FUNCTIONS = {name: activation.module().forward for name, activation in ACTIVATIONS.items()}


def check_activation(value: Any) -> None:
    """`value` is a name, or a choice of names."""
    for name in extremes_of(value):
        if name not in ACTIVATIONS:
            raise UsageError(f"Unknown activation {name!r}. {suggest(str(name), ACTIVATIONS)}")
