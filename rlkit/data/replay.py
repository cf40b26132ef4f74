"""Past transitions to learn from, shared by all members or kept per member."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from rlkit.data.batches import INDEX, Fields, check_members, mask_out, member_sizes, unstack, weigh
from rlkit.data.priorities import Priorities
from rlkit.data.relabelling import REWARD, NewGoals, Relabelling
from rlkit.data.storage import DiskStorage, Storage
from rlkit.data.store import Store
from rlkit.data.windows import gather_bonus, gather_n_step, sequences
from rlkit.errors import UsageError
from rlkit.memory import require_memory
from rlkit.population import Population, Row, RowHolder, RowStreams, Tunable, Tuned
from rlkit.population.ceilings import check_ceiling
from rlkit.population.ranges import COUNT, FRACTION, WHOLE
from rlkit.transfers import to_device

# Samples for many updates are drawn at once, up to about the size of a core's cache.
CHUNK_BYTES = 2**20
# An accelerator gains from many more, since each draw takes a loop over members on the host.
DEVICE_CHUNK_BYTES = 2**26


class ReplayBuffer(RowHolder):
    """Keeps the latest `capacity` transitions, with each frame of pixels held once.

    With priorities, a step's chance is in proportion to (|error| + 1e-6) ** alpha, and one step is
    drawn from each of `batch_size` equal parts of the total. `sample_weight` is chance ** -beta,
    over the member's highest in that sample. The sample also has `index`, which is -1 where nothing
    is learned, and the loss must write `td_error`. An error that is not finite changes no priority.
    Priorities take about 13 bytes per member and step, always in RAM.

    With n-step returns, `next` is that of the window's last step, and the loss must discount by
    gamma to the power `steps_to_next_obs`. A window is shorter at an episode's end, and where later
    steps have not arrived yet. Steps that were stored while `n_steps` was fixed at 1 stay 1-step.

    With sequences, a sample has `batch_size // sequence_length` of them. Each has up to `burn_in`
    steps, then a window of steps to learn from, then look-ahead and padding. Only the window has
    weight, though its gradient reaches back through the burn-in. A drawn step is put at a random
    place in its window, so that an episode's first and last steps count as much as the others. With
    priorities, a window's chance follows their sum, and its weight their mean.

    For both, a step is linked to the last one of its env if that ended no episode, if their
    observations agree, and if both came from the same member and `source`. So give each worker's
    batches a `source` of their own.

    Only images of bytes are split into frames. The space in a `directory` is reserved at the first
    batch. `recurrent_state` is not stored.

    Args:
        capacity: Transitions in all if `shared`, else per member.
        shared: Let each member learn from what all have seen. If not, a clone gets a copy of its
            parent's transitions.
        prioritized: Draw steps by each member's own last error on them, not uniformly.
        alpha: The power of the error in a step's chance.
        beta: The power of the importance weights at `progress` 0. It reaches 1 at 1.
        n_steps: How many rewards are summed before `next`.
        gamma: The discount in that sum. The `Replay` hook fills in the loss's `gamma`, if
            that is from `Population.setting` or `tune`.
        sequence_length: Sample `[member, sequence, time]`, learning from up to this many steps
            of each sequence.
        burn_in: Steps of weight 0 before those, which only warm up the memory.
        directory: Keep the transitions in memory-mapped files there, not on the device.
        population: The one that it belongs to. The `Replay` hook fills this in.

    Attributes:
        progress: The share of training that is done. The `Replay` hook sets it.
        bonus: If set, a function from `[member, step]` single steps to a number for each, which
            is added to its reward when it is sampled, before any n-step sum. It is shown only
            `observation`, `action` and the next `observation`. `Curiosity` may set it.
    """

    def __init__(
        self,
        capacity: int,
        *,
        shared: bool = True,
        prioritized: bool = False,
        alpha: Tunable[float] = 0.6,
        beta: Tunable[float] = 0.4,
        n_steps: Tunable[int] = 1,
        gamma: Tunable[float] | None = None,
        sequence_length: int | None = None,
        burn_in: int = 0,
        directory: str | os.PathLike[str] | None = None,
        population: Population | None = None,
    ) -> None:
        COUNT.check("The replay capacity", capacity)
        WHOLE.check("burn_in", burn_in)
        if sequence_length is not None:
            COUNT.check("sequence_length", sequence_length)
            check_ceiling("sequence_length", sequence_length)
            check_ceiling("burn_in", burn_in)
        elif burn_in:
            raise UsageError("burn_in is for sequences: give the ReplayBuffer a sequence_length.")
        self.capacity, self.shared, self.prioritized = capacity, shared, prioritized
        self.sequence_length, self.burn_in = sequence_length, burn_in
        self.progress = 0.0
        self._bytes_that_fit = 0
        self.bonus: Callable[[TensorDictBase], Tensor] | None = None
        self.gamma: Tuned[float] | None = None
        self._relabelling: Relabelling | None = None
        self._settings = alpha, beta, n_steps, gamma
        self._disk = None if directory is None else DiskStorage(directory)
        self._population: Population | None = None
        if population is not None:
            self.attach(population)

    def attach(self, population: Population) -> None:
        """Bind it to `population`, if it was built without one. The `Replay` hook does this."""
        if self._population is population:
            return
        if self._population is not None:
            raise UsageError("This ReplayBuffer already belongs to another population.")
        (alpha, beta, n_steps, gamma), capacity = self._settings, self.capacity
        self.n_steps = population.setting("n_steps", n_steps, COUNT)
        if gamma is not None:
            self.gamma = population.setting("gamma", gamma, FRACTION)
        priorities = Priorities(population, capacity, alpha, beta) if self.prioritized else None
        storage = self._disk or Storage(population.device)
        self._store = Store(population, capacity, self.shared, storage, priorities)
        self._population = population
        name = population.enrol("replay", self)
        self._streams = RowStreams(population, f"{name}/sampling", inherited=False)

    @property
    def population(self) -> Population:
        """The population that it belongs to."""
        if self._population is None:
            raise UsageError("Give the ReplayBuffer a population, or register it through Replay.")
        return self._population

    def __len__(self) -> int:
        """The transitions that every member can sample from."""
        return 0 if self._population is None else min(self._store.rings.sizes)

    def can_sample(self) -> np.ndarray:
        """Per member, whether it has any transition to learn from."""
        return self._sizes() > 0

    def _sizes(self) -> np.ndarray:
        members = self.population.size
        return np.broadcast_to(self._store.rings.sizes, members)

    @property
    def nbytes(self) -> int:
        """The bytes that its transitions take when it is full; 0 before the first batch."""
        return 0 if self._population is None else self._store.rings.nbytes

    def _check_gamma(self) -> None:
        if self.gamma is None and self.sums_rewards:
            raise UsageError(
                "n-step returns need a discount: give the ReplayBuffer a gamma, or the loss an "
                "attribute gamma from population.setting. The loss must apply "
                "discount(batch, gamma)."
            )

    @property
    def sums_rewards(self) -> bool:
        """Whether any member has n-step returns, or may come to have them by a mutation."""
        return self.n_steps.range is not None or max(self.n_steps.values) > 1

    def extend(self, batch: TensorDictBase, source: str = "") -> None:
        """Store a `[member, ..., time]` batch, less masked steps and those that are not finite.

        For n-step returns and sequences, each env's steps are linked to its steps in the last batch
        from the same `source`, if their observations agree. A shared buffer takes a batch of any
        shape. If the batch has a `td_error`, that gives its steps' first priorities.
        """
        members = self.population.size
        if not self.shared:
            check_members(batch, members)
        linked = bool(self.sequence_length or self.sums_rewards or self._relabelling)
        self._store.extend(batch, source, linked=linked)

    def sample(self, batch_size: int | Sequence[int]) -> TensorDict:
        """`batch_size` steps per member. Unequal sizes are padded with weight 0."""
        return next(self.samples(batch_size, 1))

    def samples(
        self, batch_size: int | Sequence[int], count: int | Sequence[int]
    ) -> Iterator[TensorDict]:
        """`count` samples, which costs far less than as many calls of `sample`.

        With a count per member, a row is a placeholder once that member's count has run out.
        """
        if not self.can_sample().any():
            raise UsageError("The replay buffer is empty: extend it before sampling.")
        self._check_gamma()
        members, length = self.population.size, self.sequence_length
        sizes = member_sizes(batch_size, members)
        shape: tuple[int, ...] = (members, int(sizes.max()))
        if length is not None:
            sizes = np.maximum(sizes // length, 1)
            time = self.burn_in + length + max(self.n_steps.values) - 1
            shape = (members, int(sizes.max()), time)
        each = math.prod(shape) * self._store.rings.step_bytes
        if each > self._bytes_that_fit:
            check_ceiling("batch_size", int(np.max(batch_size)))
            what, advice = f"A sample of shape {shape}", "Lower batch_size."
            # Beside the steps themselves, the slots that an n-step return walks through.
            walked = 8 * math.prod(shape) * max(self.n_steps.values)
            require_memory(what, each + walked, self.population.device, advice, on_top=True)
            self._bytes_that_fit = each
        room = CHUNK_BYTES if self.population.device.type == "cpu" else DEVICE_CHUNK_BYTES
        # Each prioritised sample must see the errors of the one before.
        chunk = 1 if self.prioritized else max(room // each, 1)
        counts = np.broadcast_to(count, members)
        for done in range(0, counts.max(), chunk):
            yield from unstack(self._chunk(sizes, (counts - done).clip(0, chunk)), shape)

    def _chunk(self, sizes: np.ndarray, counts: np.ndarray) -> Fields:
        """`[sample, member, ...]` entries, of `sizes` steps or sequences per member."""
        priorities, length, width = self._store.priorities, self.sequence_length, sizes.max()
        # One number picks a step; the others place its sequence, or pick its goal.
        draws = 3 if self._relabelling else 1 if length is None else 2
        noise = np.zeros((counts.max(), len(sizes), width, draws))
        for member, generator in enumerate(self._streams.generators):
            count, size = counts[member], sizes[member]
            noise[:count, member, :size] = generator.random((count, size, noise.shape[-1]))
        dealt = np.arange(width) < sizes[:, None]
        if priorities is None:
            slots = (noise[..., 0] * self._sizes()[:, None]).astype(np.int64)
        else:
            # One from each equal part of the total, which lowers the variance.
            shares = (np.arange(width) + noise[0, ..., 0]) / sizes[:, None]
            slots = priorities.draw(shares, self._sizes())[None]
        if length is None and priorities is None:
            fields = self._gather(slots, noise[..., 1:])
            if sizes.min() < width:
                mask = to_device(dealt, self.population.device)
                mask_out(fields, mask.expand(slots.shape))
            return fields
        learned = dealt[None, ..., None]
        if length is not None:
            places, ahead = (noise[..., 1] * length).astype(int), max(self.n_steps.values) - 1
            links = self._store.link()
            slots, inside = sequences(links, slots, places, length, self.burn_in, ahead)
            learned = learned & inside
        # A window is drawn in proportion to its steps, so equal totals make all steps count alike.
        scale = width / sizes[:, None] * learned.shape[-1] / learned.sum(-1).clip(1)
        fields, device = self._gather(slots, noise[..., 1:]), self.population.device
        if priorities is not None:
            learned = learned & ((counts > 0) & self.can_sample())[:, None, None]
            timed = slots.reshape(learned.shape)
            scale = scale * priorities.importance(timed[0], learned[0], self.progress)
            index = np.where(learned, timed, -1).reshape(slots.shape)
            fields[INDEX,] = to_device(index, device)
        weights = (learned * scale[..., None]).astype(np.float32).reshape(slots.shape)
        weigh(fields, to_device(weights, device))
        return fields

    def _gather(self, slots: np.ndarray, noise: np.ndarray) -> Fields:
        store, bonus, new_goals = self._store, None, None
        if self._relabelling is not None:
            new_goals = NewGoals(self._relabelling, store.rings, store.link(), slots, noise)
        if self.bonus is not None:
            bonus = partial(gather_bonus, store.rings, self.bonus, self.population.device)
        if new_goals is None and (self.gamma is None or max(self.n_steps.values) == 1):
            fields = store.rings.gather(slots)
            if bonus is not None:
                fields[REWARD] = fields[REWARD] + bonus(slots)
        else:
            n_steps = self.n_steps.array()[:, None]
            if self.sequence_length is not None:
                # The memory for `next` is taken from within the sequence.
                n_steps = np.minimum(n_steps[..., None], np.arange(slots.shape[-1], 0, -1))
            gamma = torch.ones(1) if self.gamma is None else self.gamma.tensor()
            links = store.link()
            fields = gather_n_step(store.rings, links, slots, n_steps, gamma, bonus, new_goals)
        if self._disk is None:
            return fields
        return {path: to_device(value, self.population.device) for path, value in fields.items()}

    def update_priorities(self, sample: TensorDictBase) -> None:
        """Set priorities from the `td_error` that a loss wrote in `sample`.

        Members that are not in `population.active` keep theirs.
        """
        active = self.population.active
        if self._store.priorities is None:
            raise UsageError("This ReplayBuffer has no priorities: make it with prioritized=True.")
        self._store.priorities.report(sample, active)

    def read_row(self, member: int) -> Row:
        return self._store.read_row(member)

    def write_row(self, member: int, row: Row) -> None:
        self._store.write_row(member, row)

    def keep_rows(self, members: Sequence[int]) -> None:
        self._store.keep_rows(members)

    def state_dict(self) -> dict[str, Any]:
        """The shared transitions. A member's own, and its priorities, are saved as its row."""
        return self._store.read_ring(0) if self.shared else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the shared transitions. Load the population first."""
        if self.shared:
            self._store.load_ring(0, state)


def use_relabelling(buffer: ReplayBuffer, relabelling: Relabelling) -> None:
    if buffer.sequence_length is not None:
        raise UsageError(
            "Hindsight replay cannot relabel sequences, whose stored memory is of the old goal. "
            "Leave out recurrent."
        )
    buffer._relabelling = relabelling


def relabelling_of(buffer: ReplayBuffer) -> Relabelling | None:
    return buffer._relabelling


def use_discount(buffer: ReplayBuffer, gamma: Tuned[float] | None) -> None:
    """Have `buffer` sum n-step rewards with a loss's discount, or with its own if that is None."""
    if gamma is None:
        buffer._check_gamma()
        return
    own = buffer.gamma = gamma if buffer.gamma is None else buffer.gamma
    fixed = own.range is None and gamma.range is None
    if buffer.sums_rewards and not (own is gamma or (fixed and own.values == gamma.values)):
        raise UsageError(
            "An n-step return needs one discount, but the ReplayBuffer's gamma is not the "
            "loss's. Leave it out of the buffer, or give both the same population.tune value."
        )
