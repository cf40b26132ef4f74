"""The members' copies of a script, as the collector of a trainer and as rows of a population."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn

from rlkit.collectors.episodes import STRETCH_STEPS, Episode, EpisodeLog
from rlkit.collectors.feed import NoEnv
from rlkit.errors import UsageError
from rlkit.interop import state
from rlkit.interop.carry import weight_groups
from rlkit.interop.scripts.nests import snapshot
from rlkit.interop.scripts.playing import ScriptEvaluator, export
from rlkit.interop.scripts.returns import Taken
from rlkit.interop.scripts.running import Copy, Script, Turn
from rlkit.interop.scripts.starting import Starter, read_copy, values_of
from rlkit.interop.scripts.values import tune_all
from rlkit.modules.draws import GLOBAL_SEED_LIMIT
from rlkit.population import Population, Row, RowHolder, RowStreams, Tunable

log = logging.getLogger(__name__)


@dataclass
class Seat:
    """One member. While it has no copy, the next one is to go on from `saved`."""

    values: dict[str, Any]
    copy: Copy | None = None
    saved: Row | None = None
    frames: int = 0
    batch_frames: int = 1
    has_failed: bool = False
    stretch: tuple[int, float] = (0, 0.0)

    def vacate(self) -> None:
        copy, self.copy = self.copy, None
        if copy is not None:
            copy.close()


@dataclass
class Round:
    """What the members did in their turns: each one's by row, and the row whose script ended."""

    turns: list[list[Turn]]
    frames: int = 0
    ended: int | None = None


class Scripts(RowHolder):
    """Runs each member's copy in turn. A copy is replaced whenever its member is changed."""

    warming_up, init_random_frames = False, 0

    def __init__(
        self, population: Population, script: Script, values: Mapping[str, Tunable[Any]]
    ) -> None:
        self._starter = Starter(script, values, population.device)
        self.population, self.policy, self.member_frames = population, self, 0
        self.env = NoEnv()
        self.env.name = "the script's env"
        tuned = tune_all(population, values)
        self.episodes = EpisodeLog(population, 1)
        name = population.enrol("scripts", self)
        self._streams = RowStreams(population, f"{name}/seeds", inherited=False)
        self._has_warned_of_env = False
        self._seats = [
            Seat({key: each[row] for key, each in tuned.items()}) for row in range(population.size)
        ]
        try:
            self._starter.compare_with_twin(self.copy(0), self._seed(0))
            self.settle()
        except BaseException:
            self.close()
            raise
        for key, each in tuned.items():
            each.watch(partial(self._change, key))
        population.policy = self

    def _seed(self, row: int) -> int:
        return int(self._streams.generators[row].integers(GLOBAL_SEED_LIMIT))

    def copy(self, row: int) -> Copy:
        """The member's running copy."""
        seat = self._seats[row]
        if seat.copy is None:
            seat.copy = self._starter.start(seat.values, self._seed(row), seat.saved)
            seat.saved = None
        return seat.copy

    def take_turns(self, max_frames: int) -> Round:
        """One batch from each member, or more from those whose batches are smaller."""
        finite, seats = self.finite_rows(), self._seats
        alive = [seat for seat, is_finite in zip(seats, finite, strict=True) if is_finite]
        behind = min((seat.frames for seat in alive), default=0)
        goal = behind + max((seat.batch_frames for seat in alive), default=0)
        result = Round([[] for _ in seats])
        for row in np.flatnonzero(finite).tolist():
            seat = seats[row]
            while seat.frames < goal and result.frames < max_frames and result.ended is None:
                if (turn := self._advance(row)) is None:
                    result.ended = None if seat.has_failed else row
                    break
                result.turns[row].append(turn)
                result.frames += turn.taken.frames
        self.member_frames = max(self.member_frames, *(seat.frames for seat in seats))
        self.population.scores = self.episodes.recent_means()
        return result

    def _advance(self, row: int) -> Turn | None:
        seat, copy = self._seats[row], self.copy(row)
        try:
            turn = copy.advance(self._seed(row), seat.frames)
        except Exception as error:
            # A divergence must end this member only, and in a way that the trainer sees.
            if isinstance(error, UsageError) or not state.is_divergence(error, copy.objects.parts):
                raise
            seat.has_failed = True
            return None
        if turn is None and not seat.frames:
            raise UsageError("The script ended without a batch: put `yield batch` in its loop.")
        if turn is not None:
            self.env.envs_per_member = copy.envs
            self._record(row, turn.taken)
            seat.frames, seat.batch_frames = seat.frames + turn.taken.frames, turn.taken.frames
        return turn

    def _record(self, row: int, taken: Taken) -> None:
        seat, episodes = self._seats[row], self.episodes
        ended = [Episode(seat.frames + e.step, e.length, e.total) for e in taken.episodes]
        if episodes.rates_steps and not (episodes.has_episodes or ended):
            steps, reward = seat.stretch[0] + taken.frames, seat.stretch[1] + taken.reward
            seat.stretch = (steps, reward) if steps < STRETCH_STEPS else (0, 0.0)
            if steps >= STRETCH_STEPS:
                ended = [Episode(seat.frames + taken.frames, 0, reward / steps)]
        if ended:
            episodes.extend(row, ended)

    def _change(self, name: str, row: int, value: Any) -> None:
        seat = self._seats[row]
        if seat.copy is not None:
            seat.saved = read_copy(seat.copy)
            seat.vacate()
        before, seat.values = seat.values, seat.values | {name: value}
        try:
            self.population.settle()
        except BaseException:
            seat.values = before
            raise

    def settle(self) -> None:
        for row in range(len(self._seats)):
            self.copy(row)

    def read_row(self, member: int) -> Row:
        seat = self._seats[member]
        own = {"frames": seat.frames, "batch_frames": seat.batch_frames, "failed": seat.has_failed}
        return read_copy(self.copy(member)) | own

    def write_row(self, member: int, row: Row) -> None:
        saved = snapshot(row)
        self._seats[member].vacate()
        counts = row["frames"], row["batch_frames"], row["failed"]
        self._seats[member] = Seat(values_of(row), None, saved, *counts)

    def keep_rows(self, members: Sequence[int]) -> None:
        seats, self._seats = self._seats, [self._seats[member] for member in members]
        for row, seat in enumerate(seats):
            if row not in members:
                seat.vacate()

    def finite_rows(self) -> np.ndarray:
        return np.array(
            [
                not seat.has_failed and state.is_finite(self.copy(row).objects.parts)
                for row, seat in enumerate(self._seats)
            ]
        )

    def weight_groups(self, row: int) -> list[list[Tensor]]:
        objects = self.copy(row).objects
        return weight_groups(objects.parts, objects.targets)

    def export(self, member: int) -> nn.Module:
        return export(self.copy(member).objects.policy)

    def evaluator(self, env: Any = None, **options: Any) -> ScriptEvaluator:
        """What plays the members' deterministic policies, each in its script's own env."""
        if env is not None:
            raise UsageError("A script's policy is evaluated in that script's env, not in another.")
        options.pop("envs_per_member", None)
        return ScriptEvaluator(self.population, self._spare, **options)

    def _spare(self, row: int) -> Copy | None:
        copy = self.copy(row)
        if copy.objects.env is not None:
            return self._starter.start(copy.values, 0, read_copy(copy, replay=False))
        if not self._has_warned_of_env:
            self._has_warned_of_env = True
            log.warning(
                "No evaluation or play-off can be played, since the script's collector has no env "
                'in this process. Name a TorchRL env as "env" in the first yield.'
            )
        return None

    def state_dict(self) -> dict[str, Any]:
        return {"member_frames": self.member_frames}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.member_frames = state["member_frames"]

    def close(self) -> None:
        """End every copy. Its modules stay as they are."""
        for seat in self._seats:
            if seat.copy is not None:
                seat.copy.close()
