"""Adam's step, with clipping, for all members in one call of a compiled kernel."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from rlkit.modules.weights import MemberWeights, learning_mask


def adam_blocks(
    stores: Sequence[MemberWeights], steps: Sequence[Tensor], planes: tuple[str, str, str]
) -> list[tuple[Any, ...]]:
    """Every block that has a gradient, as the kernel takes it.

    `steps` has each store's step counts. `planes` names the weights and the two moments.
    """
    blocks = []
    online, first, second = planes
    for store, counts in zip(stores, steps, strict=True):
        learning = learning_mask(store)
        for block in store.blocks:
            if (grad := block.parameter.grad) is not None:
                own = block.planes
                arrays = own[online], grad.contiguous(), own[first], own[second], counts
                blocks.append((block.member_array, *arrays, learning))
    return blocks
