"""The population: who the members are, and every component that holds their state."""

import hashlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from rlkit.errors import UsageError
from rlkit.kernels import why_no_bf16
from rlkit.memory import require_memory
from rlkit.population.ceilings import check_ceiling
from rlkit.population.grid import dealt_values
from rlkit.population.member import Exportable, Member
from rlkit.population.ranges import COUNT, WHOLE, Limits, Range
from rlkit.population.remote import Peers, Remote
from rlkit.population.rows import Row, RowHolder, copy_state
from rlkit.population.spec import Spec, SpecRange
from rlkit.population.tuned import Tunable, Tuned

log = logging.getLogger(__name__)

T = TypeVar("T")

# Its random streams, its episode log and one copy of the smallest env.
LEAST_BYTES_PER_MEMBER = 10_000
# Not batch_size: a minibatch that is larger than its rollout costs nothing.
BOUNDED_SETTINGS = ("n_steps", "num_epochs", "updates_per_frame", "updates_per_batch")
DRAW_CHANCE_IF_ALIKE = 0.5


class Population:
    """Agents that train together as dimension 0 of every batch, weight and tuned value.

    Args:
        size: The number of members. A single agent is a population of one.
        seed: Decides every random draw of the run; the global generators are not used.
        device: Where weights and batches live.
        default_members: How many members start at the `default` of each range that has one.
            The others draw their values.
        start_alike: Start all members close together, as suits shared experience. Those others then
            draw a value that has a default only half of the time, and a spec that has one never.
            Members with equal specs get the same first weights.
        fused: Use rlkit's compiled kernels where they can serve. If not, torch does all the work,
            which is slower and gives the same results but for rounding.
        bf16: Let those kernels multiply the wide hidden layers of MLPs in bf16, where the processor
            can. Weights, sums and the optimiser stay in fp32.

    Attributes:
        ids: The name of each row in logs. It stays with a member when others are dropped.
        scores: Each member's latest rating, NaN where there is none. `best` reads it.
        active: Which members take the current optimiser step; None when all do.
        remote: Set while the members train in workers. Rows are then fetched when they are read.
    """

    def __init__(
        self,
        size: int = 1,
        *,
        seed: int = 0,
        device: str | torch.device = "cpu",
        default_members: int = 1,
        start_alike: bool = False,
        fused: bool = True,
        bf16: bool = False,
    ) -> None:
        COUNT.check("The population size", size)
        check_ceiling("population", size, "The population size")
        WHOLE.check("The seed", seed)
        WHOLE.check("default_members", default_members)
        self.seed, self.start_alike = seed, start_alike
        self.device = _usable_device(device)
        what = f"The bookkeeping alone of {size:,} members"
        require_memory(what, size * LEAST_BYTES_PER_MEMBER, torch.device("cpu"), "Use fewer.")
        self.default_members, self.fused, self.bf16 = default_members, fused, bf16
        if bf16 and (reason := why_no_bf16(self)):
            log.warning(f"bf16 has no effect, since {reason}.")
        self.ids = list(range(size))
        self.scores = np.full(size, np.nan)
        self.active: np.ndarray | None = None
        self.tuned: dict[str, Tuned[Any]] = {}
        self.components: dict[str, RowHolder] = {}
        self.policy: Exportable | None = None
        self.remote: Remote | None = None
        # Set while data-parallel learners train this agent together.
        self.peers: Peers | None = None
        self._streams: dict[str, np.random.Generator] = {}
        self._open_edits = 0
        # The size that the run began with, even after narrowing or in a worker with a few members.
        self.first_size = size

    @property
    def size(self) -> int:
        """The number of members that have not been dropped."""
        return len(self.ids)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Member:
        return Member(self, index)

    def __iter__(self) -> Iterator[Member]:
        return (Member(self, index) for index in range(self.size))

    def best(self) -> Member:
        """The member with the highest score. Unrated members rank low, and diverged ones last."""
        scores = np.where(np.isnan(self.scores), -np.inf, self.scores)
        finite = self.finite()
        return self[max(range(self.size), key=lambda index: (finite[index], scores[index]))]

    def finite(self) -> np.ndarray:
        """Per member, whether it is free of NaN and infinity."""
        return finite_here(self) if self.remote is None else self.remote.finite()

    def new_rng(self, name: str) -> np.random.Generator:
        """A fresh generator decided by the seed and `name`. Saving its state is up to you."""
        digest = hashlib.sha256(name.encode()).digest()
        return np.random.default_rng([self.seed, int.from_bytes(digest[:16])])

    def rng(self, name: str) -> np.random.Generator:
        """The random stream called `name`, which is saved with the population."""
        if name not in self._streams:
            self._streams[name] = self.new_rng(name)
        return self._streams[name]

    def tune(self, name: str, value: T | Range[T]) -> Tuned[T]:
        """Give each member its own value, called `name`, which `Member.set` can change.

        The values are drawn from a range, or from a spec with ranges in its fields. A plain value
        is given to all.
        """
        if name in self.tuned:
            raise UsageError(f"{name!r} is already tuned: pass that value on, or use another name.")
        self.tuned[name] = self._make_tuned(name, value)
        self.enrol(f"tuned/{name}", self.tuned[name])
        return self.tuned[name]

    def setting(self, name: str, value: Tunable[T], limits: Limits | None = None) -> Tuned[T]:
        """Turn a component's argument, which may be any `Tunable`, into a value per member.

        A plain value is fixed, and is not among `Member.values`.

        Args:
            name: What errors call it. A range is tuned under this name, with a number added if
                the name is taken.
            value: One value for all, a range to search, or the result of `tune`.
            limits: What a number may be, now and after any change.
        """
        if name in BOUNDED_SETTINGS:
            check_ceiling(name, (value.range or value[0]) if isinstance(value, Tuned) else value)
        if isinstance(value, Tuned):
            if not any(value is component for component in self.components.values()):
                raise UsageError(f"{name} was tuned by another population.")
            tuned = value
        elif _as_range(value) is not None:
            tuned = self.tune(_unused(name, self.tuned), value)
        else:
            tuned = self._make_tuned(name, value)
            self.enrol(f"fixed/{name}", tuned)
        tuned.is_taken = True
        if limits is not None:
            tuned.restrict(limits)
        return tuned

    def _make_tuned(self, name: str, value: Any) -> Tuned[Any]:
        search = _as_range(value)
        if search is None:
            return Tuned(name, [value] * self.size, None, self.device)
        if (dealt := dealt_values(search, self.ids)) is not None:
            return Tuned(name, dealt, search, self.device)
        rng = self.new_rng(f"tuned/{name}")
        values = [search.sample(rng) for _ in self.ids]
        if search.default is not None:
            chance = 0.0 if isinstance(search.default, Spec) else DRAW_CHANCE_IF_ALIKE
            draws = rng.random(self.size) < (chance if self.start_alike else 1)
            draws[: self.default_members] = False
            values = [own if draws[row] else search.default for row, own in enumerate(values)]
        return Tuned(name, values, search, self.device)

    def enrol(self, name: str, component: RowHolder) -> str:
        """Have `component`'s rows cloned, saved and dropped with the rest. Returns its key."""
        name = _unused(name, self.components)
        self.components[name] = component
        return name

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Group changes to many members, so that networks are laid out anew only once."""
        self._open_edits += 1
        try:
            yield
        finally:
            self._open_edits -= 1
            self.settle()

    def settle(self) -> None:
        """Let components finish work that they have put off, unless an `editing` block is open."""
        if not self._open_edits:
            for component in self.components.values():
                component.settle()

    def fetch(self, members: Sequence[int] | None = None, *, whole: bool = False) -> None:
        """If the members train in workers, copy their current state to this process.

        Their replay buffers are included only if `whole`. Without workers, this does nothing.
        """
        if self.remote is not None:
            self.remote.fetch(range(self.size) if members is None else members, whole=whole)

    def read_row(self, member: int) -> Row:
        """A copy of everything that the member owns, by component."""
        self.fetch([member], whole=True)
        return copy_state(view_row(self, member))

    def write_row(self, member: int, row: Row) -> None:
        """Make `member` the agent in `row`, read from this population or one wired alike."""
        self._check_members([member])
        self._check_wiring(row)
        with self.editing():
            for name, component in self.components.items():
                if name in row:
                    component.write_row(member, row[name])
        if self.remote is not None:
            self.remote.written(member)

    def _check_members(self, members: Sequence[int]) -> None:
        if unknown := [member for member in members if member not in range(self.size)]:
            raise UsageError(f"The rows go from 0 to {self.size - 1}: there is no {unknown[0]}.")

    def _check_wiring(self, row: Row) -> None:
        # A fixed setting that a later version adds keeps the value that it was built with.
        fixed = {
            name
            for name, part in self.components.items()
            if isinstance(part, Tuned) and part.range is None
        }
        if differing := sorted((row.keys() | fixed) ^ self.components.keys()):
            raise UsageError(f"That member was wired differently, in: {', '.join(differing)}.")

    def clone(self, parents: Mapping[int, int]) -> None:
        """Replace each child with a copy of its parent, given as `{child: parent}`."""
        self._check_members([*parents, *parents.values()])
        self.fetch(list(parents.values()), whole=True)
        rows = {
            parent: self.read_row(parent) if parent in parents else view_row(self, parent)
            for parent in parents.values()
        }
        with self.editing():
            for child, parent in parents.items():
                if child != parent:
                    self.write_row(child, rows[parent])
        self.scores[list(parents)] = self.scores[list(parents.values())]

    def keep(self, members: Sequence[int]) -> None:
        """Drop all rows but `members`, so that the survivors get the remaining frames."""
        members = [int(member) for member in members]
        if not members or len(set(members) & set(range(self.size))) != len(members):
            raise UsageError(f"Keep distinct members from 0 to {self.size - 1}, not {members}.")
        with self.editing():
            for component in self.components.values():
                component.keep_rows(members)
            self.ids = [self.ids[member] for member in members]
            self.scores = self.scores[members]

    def state_dict(self) -> dict[str, Any]:
        """Every row and random stream. Tensors are views: copy or store them before training on."""
        self.fetch(whole=True)
        return {
            "ids": list(self.ids),
            "scores": torch.from_numpy(self.scores.copy()),
            "rows": {str(id_): view_row(self, index) for index, id_ in enumerate(self.ids)},
            "streams": stream_states(self),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a `state_dict` of a population wired alike, dropping members that it lacks."""
        if not set(state["ids"]) <= set(self.ids):
            raise UsageError(f"The saved members are {state['ids']}, but these are {self.ids}.")
        rows = state["rows"]
        for row in rows.values():
            self._check_wiring(row)
        with self.editing():
            if state["ids"] != self.ids:
                self.keep([self.ids.index(id_) for id_ in state["ids"]])
            for index, id_ in enumerate(self.ids):
                self.write_row(index, rows[str(id_)])
        scores: Tensor = state["scores"]
        self.scores = scores.cpu().numpy().copy()
        for name, saved in state["streams"].items():
            self.rng(name).bit_generator.state = saved


def view_row(population: Population, member: int) -> Row:
    """Views of what the member owns in this process. Nothing is fetched from workers."""
    return {name: part.read_row(member) for name, part in population.components.items()}


def finite_here(population: Population) -> np.ndarray:
    """`Population.finite` of the rows in this process, even if the members train in workers."""
    finite = np.ones(population.size, bool)
    for component in population.components.values():
        if (rows := component.finite_rows()) is not None:
            finite &= rows
    return finite


def stream_states(population: Population) -> dict[str, Any]:
    """The state of each stream that `Population.rng` has given, by name."""
    return {name: rng.bit_generator.state for name, rng in population._streams.items()}


def is_editing(population: Population) -> bool:
    """Whether a `Population.editing` block is open."""
    return population._open_edits > 0


def _as_range(value: Any) -> Range[Any] | None:
    if isinstance(value, Spec) and value.ranges():
        return SpecRange(value)
    return value if isinstance(value, Range) else None


def _unused(name: str, taken: Mapping[str, Any]) -> str:
    candidate, count = name, 1
    while candidate in taken:
        count += 1
        candidate = f"{name}_{count}"
    return candidate


def _usable_device(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0].split(". ")[0]
        raise UsageError(f"The device {str(device)!r} cannot be used: {reason}.") from error
