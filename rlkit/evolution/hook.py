"""The hook that evolves a population."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast, overload

from rlkit.collectors import Collector
from rlkit.errors import UsageError
from rlkit.evolution.breeding import breed, checked_parents
from rlkit.evolution.control import Control
from rlkit.evolution.fitness import Fitness, MemberFitness, TrainingReturns, rate
from rlkit.evolution.lineage import Generation, VersusDefaults, open_generation
from rlkit.evolution.mutation import Mutate, Mutation
from rlkit.evolution.narrowing import Halving, Narrowing
from rlkit.evolution.own_loop import OwnLoop
from rlkit.evolution.playoff import Playoff
from rlkit.evolution.ratings import CLEAR_LEAD, Ratings
from rlkit.evolution.selection import Migrant, Selection, Tournament
from rlkit.population import Member, Population
from rlkit.population.ranges import COUNT
from rlkit.trainers import Trainer
from rlkit.trainers.hook_host import register_spread

log = logging.getLogger(__name__)

MOST_FITNESS_SHARE = 0.25


class Evolution:
    """Population-based training (PBT; Jaderberg et al., 2017), as a hook.

    At each generation it rates the members, drops some, replaces poor ones with clones of better
    ones, and mutates those clones. Dropping members is called narrowing, and by default it is
    successive halving.

    Members that are not replaced are never mutated. One that diverges is replaced at once.
    Generations are skipped while fitness episodes have taken over a quarter of the frames.

    Args:
        population: The trainer's population.
        fitness: A `Fitness`, or a function of a `Member`. By default, `TrainingReturns()`.
        selection: Decides who is replaced by whom.
        mutation: Applied to every clone; several are applied in turn. None only clones.
        narrowing: Decides how many members are kept. None keeps all.
        playoff: Picks the winner on fresh episodes at the end, if the fitness is a return. With
            any other fitness, that fitness picks the winner.
        anchor: Protect the member that starts at the defaults. It may take a better member's
            weights, but keeps its hyperparameters. It is dropped only when one member is to remain
            and another is clearly better. Without it, settings that pay off early and then stall
            tend to take over the population.
        control: Leave that member alone altogether, and compare the winner with it at the end.
            It takes the anchor's place.
        generations: How many there are, spread evenly over the budget.
        every_frames: The frames per generation, over all members, in place of `generations`.

    Attributes:
        history: One record per generation, as JSON data.
    """

    _own_loop: OwnLoop | None = None
    _saved_loop: dict[str, Any] | None = None

    def __init__(
        self,
        population: Population,
        *,
        fitness: Fitness | Callable[[Member], Any] | None = None,
        selection: Selection = Tournament(),
        mutation: Mutation | Sequence[Mutation] | None = Mutate(),
        narrowing: Narrowing | None = Halving(),
        playoff: Playoff | None = Playoff(),
        anchor: bool = True,
        control: Control | None = None,
        generations: int = 20,
        every_frames: int | None = None,
    ) -> None:
        COUNT.check("generations", generations)
        self.population = population
        fitness = fitness or TrainingReturns()
        self.fitness = fitness if isinstance(fitness, Fitness) else MemberFitness(fitness)
        self.selection, self.narrowing = selection, narrowing
        several = mutation if isinstance(mutation, Sequence) else [mutation]
        self.mutations = [each for each in several if each is not None]
        self.playoff = playoff if self.fitness.is_return else None
        parts = [("fitness", fitness), ("selection", selection), ("narrowing", narrowing)]
        for role, part in [*parts, *(("mutation", each) for each in self.mutations)]:
            if not (callable(part) or (role == "narrowing" and part is None)):
                raise UsageError(f"The {role} must be callable, but it is {part!r:.80}.")
        self.generations, self.every_frames = generations, every_frames
        self.history: list[Generation] = []
        self._first_size = population.size
        self._fitness_frames = 0
        if control is not None and not isinstance(control, Control):
            raise UsageError(f"control must be a Control() or None, but it is {control!r:.80}.")
        if control is not None and not population.default_members:
            raise UsageError("A control needs a member at the defaults, but default_members is 0.")
        self.control, self._control_id = control, population.ids[0]
        has_anchor = anchor and population.default_members and control is None
        self._anchor_id = population.ids[0] if has_anchor else None
        self._rng = population.rng("evolution")
        self._check_size(population.size)

    def _check_size(self, size: int) -> None:
        if check := getattr(self.selection, "check", None):
            check(size)

    def _suits_selection(self, size: int) -> bool:
        try:
            self._check_size(size)
        except UsageError:
            return False
        return True

    def register(self, trainer: Trainer, name: str = "evolution") -> None:
        """Run generations at `trainer`'s `post_steps`. `name` is its key in checkpoints."""
        if not hasattr(trainer, "population"):
            raise UsageError(
                f"Evolution registers on a trainer of rlkit's, not on a {type(trainer).__module__}."
                f"{type(trainer).__name__}. For TorchRL's Trainer, which holds one agent, give "
                "rlkit.interop.evolve a function that builds one from the values to tune. In a "
                "loop of your own, call evolution.step(collector, total_frames=...)."
            )
        if trainer.population is not self.population:
            raise UsageError("Evolution was built for another population than the trainer's.")
        self._trainer = trainer
        trainer.register_module(name, self)
        self.fitness.attach(trainer)
        self._period = max(trainer.total_frames // self.generations, 1)
        if self.every_frames is not None:
            self._period = self.every_frames
        trainer.register_op("post_steps", self._rescue)
        if self.every_frames is None:
            register_spread(trainer, "post_steps", self._step_if_useful, self.generations)
        else:
            trainer.register_op("post_steps", self._step_if_useful, every_frames=self._period)
        if self.playoff is not None:
            self.playoff._reserve_share(trainer)
        trainer.register_op("finish", self._pick_winner)
        trainer.register_op("shutdown", self.fitness.close)

    def _step_if_useful(self) -> None:
        trainer = self._trainer
        affordable = self._fitness_frames <= MOST_FITNESS_SHARE * trainer.collected_frames
        if affordable and trainer.frames_left and trainer.optim_steps and self.population.size > 1:
            self.step()

    @overload
    def step(self) -> None: ...

    @overload
    def step(self, collector: Collector, *, total_frames: int) -> bool: ...

    def step(
        self, collector: Collector | None = None, *, total_frames: int | None = None
    ) -> bool | None:
        """Run one generation now or, given a `collector`, do a trainer's part in your own loop.

        There, call it after the updates on each batch. It counts the frames of all members against
        `total_frames`, replaces diverged members, and runs a generation when one is due. Once the
        budget is spent, it picks the winner and returns True.
        """
        is_registered = hasattr(self, "_trainer")
        if collector is None and total_frames is None and is_registered:
            self._run_generation()
            return None
        if collector is None or total_frames is None:
            raise UsageError(
                "Without a trainer, call evolution.step(collector, total_frames=...) after each "
                "batch. With one, call evolution.register(trainer)."
            )
        if self._own_loop is None:
            if is_registered:
                raise UsageError("This Evolution is on a trainer, which steps it after each batch.")
            loop = OwnLoop(collector, total_frames, self._saved_loop)
            self.register(cast(Trainer, loop))
            self._own_loop = loop
        return self._own_loop.after_batch(collector, total_frames)

    def _run_generation(self) -> None:
        before = self._trainer.collected_frames
        ratings = self._rate()
        cost = self._trainer.collected_frames - before
        if not self._fitness_frames and cost > MOST_FITNESS_SHARE * self._period:
            log.warning(
                f"Rating the members took {cost:,} frames, and a generation has {self._period:,}. "
                "Some generations will be skipped: use fewer fitness episodes, or more frames."
            )
        self._fitness_frames += cost
        record = self._open("generation", ratings)
        ratings = self._narrow(ratings, record)
        if self._suits_selection(len(ratings)):
            parents = checked_parents(self.selection(ratings, self._rng), self.population.size)
            anchor = self._anchor()
            if anchor is not None and anchor in parents and not ratings.failed(anchor):
                parents[anchor] = Migrant(parents[anchor], settings_from=anchor)
            if (control := self._control()) is not None and not ratings.failed(control):
                parents.pop(control, None)
            self._breed(parents, ratings, record)

    def _breed(self, parents: Mapping[int, int], ratings: Ratings, record: Generation) -> None:
        ids = self.population.ids
        mutations = [m.given(ratings) if hasattr(m, "given") else m for m in self.mutations]
        breed(self.population, parents, mutations, self._rng, record)
        self.fitness.inherit({ids[child]: ids[parent] for child, parent in parents.items()})

    def _anchor(self) -> int | None:
        """The anchor's row. There is none unless some searched range has a default."""
        population = self.population
        ranges = [tuned.range for tuned in population.tuned.values() if tuned.range is not None]
        if self._anchor_id in population.ids and any(each.default is not None for each in ranges):
            return population.ids.index(self._anchor_id)
        return None

    def _control(self) -> int | None:
        """The control's row. There is none once it has failed and been replaced."""
        standings = (each for record in self.history for each in record["members"])
        own = (each for each in standings if each["id"] == self._control_id)
        ids = self.population.ids
        if self.control and self._control_id in ids and all(each["parent"] is None for each in own):
            return ids.index(self._control_id)
        return None

    @property
    def control_id(self) -> int | None:
        """The control's id; None if there is no control, or once it has been replaced."""
        return None if self._control() is None else self._control_id

    @property
    def versus_defaults(self) -> VersusDefaults | None:
        """The winner beside the control, once the run has finished; None without a control."""
        return self.history[-1].get("versus_defaults") if self.history else None

    def _rate(self) -> Ratings:
        past = [record for record in self.history if record["kind"] == "generation"]
        since = past[-1]["member_frames"] if past else 0
        return rate(self.fitness, self._trainer, since, generation=len(past) + 1)

    def _open(self, kind: str, ratings: Ratings) -> Generation:
        self.history.append(open_generation(kind, len(self.history) + 1, self._trainer, ratings))
        return self.history[-1]

    def _narrow(self, ratings: Ratings, record: Generation) -> Ratings:
        """Drop the worst members, once all are rated, or else enough of them to be kept."""
        if self.narrowing is None or not (
            ratings.count.all() or self.fitness.leaves_clones_unrated
        ):
            return ratings
        size = self.narrowing(self._first_size, self._trainer.progress)
        COUNT.check("The size that the narrowing returns", size)
        if (control := self._control()) is not None:
            size = max(size, 2)
        # One member needs no selection; more must be enough for it.
        while 1 < size < len(ratings) and not self._suits_selection(size):
            size += 1
        order = ratings.order
        rated = [row for row in order if ratings.count[row]]
        if size >= len(order) or size > len(rated) or not ratings.beats(rated[0], rated[-1]):
            return ratings
        anchor = self._anchor()
        if anchor is not None and (size > 1 or not ratings.beats(order[0], anchor, CLEAR_LEAD)):
            order.sort(key=lambda row: row != anchor)
        order.sort(key=lambda row: row != control)
        for row in order[size:]:
            record["members"][row]["dropped"] = True
        kept = sorted(order[:size])
        self.population.keep(kept)
        return Ratings(
            ratings.mean[kept], ratings.error[kept], ratings.count[kept], ratings.generation
        )

    def _rescue(self) -> None:
        """Replace members that have diverged with clones of the best one."""
        trainer = self._trainer
        if not trainer.diverged.any():
            return
        best, rows = self.population.best(), trainer.diverged.nonzero()[0].tolist()
        samples = self._scores_as_samples()
        for row in rows:
            samples[row] = [math.nan]
            log.warning(f"Member {self.population.ids[row]} is replaced by a clone of {best.id}.")
        ratings = Ratings.from_samples(samples)
        self._breed(dict.fromkeys(rows, best.index), ratings, self._open("rescue", ratings))
        trainer.diverged[:] = False

    def _scores_as_samples(self) -> list[list[float]]:
        return [[] if math.isnan(score) else [score] for score in self.population.scores.tolist()]

    def _pick_winner(self) -> None:
        population, ending = self.population, self._trainer.ending
        control = self._control()
        entries: dict[str, Any] = {} if control is None else {"seeded": control}
        latest = None
        if self.fitness.picks_finalists and not (ending and ending.rated):
            latest = self._rate()
            entries["ranking"] = latest.order
        ratings = None if self.playoff is None else self.playoff.play(self._trainer, **entries)
        if ratings is None and latest is not None:
            ratings = self._leader_alone(latest)
        if ratings is None and not self.fitness.is_return and not (ending and ending.rated):
            ratings = self._rate()
        if ratings is None or all(map(math.isnan, ratings.mean)):
            ratings = Ratings.from_samples(self._scores_as_samples())
        population.scores = ratings.mean.copy()
        self._warn_if_idle(ratings)
        record = self._open("final", ratings)
        if self.control and control is not None and population.finite()[control]:
            record["versus_defaults"] = self.control.compare(self._trainer, population[control])

    def _leader_alone(self, ratings: Ratings) -> Ratings:
        """Only the leader keeps its score, so that it wins and the score is still a return."""
        leader, scores = ratings.order[0], self._scores_as_samples()
        if not scores[leader]:
            return ratings
        return Ratings.from_samples([own * (row == leader) for row, own in enumerate(scores)])

    def _warn_if_idle(self, final: Ratings) -> None:
        trainer, problems = self._trainer, []
        if self.population.size == 1 or not trainer.optim_steps:
            return  # There is no choice, or the trainer says that nothing was learned.
        if trainer.ending is None and all(each["kind"] != "generation" for each in self.history):
            problems.append("No generation ran, because none fell between two batches.")
        if all(map(math.isnan, final.mean)):
            problems.append("No member has a rating, so the winner is arbitrary.")
        if problems:
            log.warning(" ".join([*problems, "Use more frames, or smaller batches."]))

    def state_dict(self) -> dict[str, Any]:
        loop = self._saved_loop if self._own_loop is None else self._own_loop.state_dict()
        return {
            "history": self.history,
            "fitness_frames": self._fitness_frames,
            **({"fitness": gathered} if (gathered := self.fitness.state_dict()) else {}),
            **({} if loop is None else {"loop": loop}),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.history = list(state["history"])
        self._fitness_frames = state["fitness_frames"]
        if "fitness" in state:
            self.fitness.load_state_dict(state["fitness"])
        self._saved_loop = state.get("loop")
        if self._own_loop is not None and self._saved_loop is not None:
            self._own_loop.load_state_dict(self._saved_loop)
