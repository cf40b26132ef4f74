"""The trainer whose members are copies of a script."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from typing import Any, cast

import torch
from tensordict import TensorDict, TensorDictBase

from rlkit.collectors import Collector
from rlkit.errors import UsageError
from rlkit.evolution import Evolution
from rlkit.interop.scripts.members import Round, Scripts
from rlkit.population import Member, Population, Tunable
from rlkit.population.ranges import COUNT
from rlkit.trainers import OpHandle, Trainer, Update
from rlkit.trainers.hook_host import log_result
from rlkit.trainers.loop import Loop
from rlkit.trainers.stages import ARGUMENTS

log = logging.getLogger(__name__)

STAGES = (
    *("setup", "pre_steps_log", "post_optim_complete_log", "post_steps", "post_steps_log"),
    *("post_batch", "finish", "shutdown"),
)
"""Those that do not lie within an update, which is the script's own."""


class ScriptTrainer(Trainer):
    """Trains a population in which each member runs its own copy of a script, a batch at a time.

    It takes the hooks that act between batches, such as `Evolution`, `Run`, `Log` and the stops.
    A clone, a mutated member and a resumed one each call the script anew, and the objects that it
    names are then filled with the state of the old ones.

    After a mutation:

    - Weights, targets, moments, statistics and counts are carried over. Moments start anew if the
      kind of optimiser has changed.
    - What the new values build differently, such as `gamma`, takes the new value, unless training
      has moved it, as with an annealed epsilon. A scheduled rate goes on from where it is, times
      the change in its base rate.
    - A network from `spec.build` moves by its spec's plan. Any other tensor whose shape changes
      keeps the entries that the two shapes share.
    - A replay buffer keeps its latest steps that fit. An entry whose size has changed is cut, or
      padded with zeros.

    At each turn, the global generators are seeded from the member's stream, and afterwards put
    back. Each copy's envs are seeded after the first yield. Steps before that yield are outside the
    budget, and a schedule in the script sees only its member's frames. Evaluations play in the env
    of a further copy; name an "env" if the collector's are in other processes. A member whose
    weights become NaN, or whose script raises about NaN or infinity, is replaced. Any other error
    stops the run.

    Args:
        population: The members.
        script: A generator function. It first yields a dict of the objects that hold its state,
            and then each batch, after learning from it, with a dict of metrics if it has any. Or a
            function that returns a `torchrl.trainers.Trainer`.
        values: The script's arguments by name: each a range, a spec with ranges, or a fixed value.
        total_frames: The budget, over all members.
    """

    def __init__(
        self,
        population: Population,
        script: Callable[..., Any],
        values: Mapping[str, Tunable[Any]],
        *,
        total_frames: int,
    ) -> None:
        COUNT.check("total_frames", total_frames)
        if not isinstance(population, Population):
            raise UsageError(f"A ScriptTrainer needs a Population, not {population!r:.80}.")
        if not (isinstance(values, Mapping) and all(isinstance(name, str) for name in values)):
            raise UsageError(f"Give the script's values as {{name: range}}, not {values!r:.80}.")
        self._scripts = Scripts(population, script, values)
        update = _InScripts(_no_loss, None)
        collector = cast(Collector, self._scripts)
        super().__init__(collector=collector, update=update, total_frames=total_frames)
        self.loop = _ScriptLoop(self, update, self._scripts)

    def get(self, name: str, member: Member | None = None) -> Any:
        """The live object that a member's script has named; by default, the best member's.

        "policy" and "env" are the collector's, unless the script names others. An object is in use
        until its member is next cloned over, mutated or loaded.
        """
        member = self.population.best() if member is None else member
        return self._scripts.copy(member.index).objects.get(name)

    def register_op(
        self,
        dest: str,
        op: Callable[..., Any],
        *,
        every: int = 1,
        every_frames: int | None = None,
        **kwargs: Any,
    ) -> OpHandle:
        """As for any trainer, but not at the stages within an update. The batch has no entries."""
        if dest in ARGUMENTS and dest not in STAGES:
            raise UsageError(
                f"Each script makes its own updates, so no op runs at {dest}: do that work in the "
                f"script. The stages here are {', '.join(STAGES)}."
            )
        return super().register_op(dest, op, every=every, every_frames=every_frames, **kwargs)


def evolve(
    script: Callable[..., Any],
    values: Mapping[str, Tunable[Any]],
    total_frames: int,
    *,
    population: int = 4,
    seed: int = 0,
    hooks: Iterable[Any] = (),
    **evolution: Any,
) -> ScriptTrainer:
    """Train a `ScriptTrainer` with `Evolution`, and return it.

    Args:
        script: A generator function, or a function that returns TorchRL's `Trainer`.
        values: Its arguments by name: each a range, a spec with ranges, or a fixed value.
        total_frames: The budget, over all members.
        population: The number of members.
        seed: The population's.
        hooks: Further ones to register, such as `Run`, `Log` and `ProgressBar`.
        **evolution: Arguments of `Evolution`, such as `selection` or `generations`.
    """
    members = Population(population, seed=seed)
    hook = Evolution(members, **evolution)
    trainer = ScriptTrainer(members, script, values, total_frames=total_frames)
    try:
        for each in hook, *hooks:
            each.register(trainer)
        trainer.train()
    except BaseException:
        trainer.close()
        raise
    return trainer


class _InScripts(Update):
    """Marks a trainer whose updates are made elsewhere."""

    eager_reason = "each script makes its own updates"


def _no_loss(sample: TensorDictBase) -> TensorDictBase:
    raise UsageError("A ScriptTrainer has no loss: each script makes its own updates.")


class _ScriptLoop(Loop):
    """The scripts collect and learn in `collect`. What is left is to count and to log."""

    def __init__(self, trainer: Trainer, update: Update, scripts: Scripts) -> None:
        super().__init__(trainer, update)
        self._scripts, self._round = scripts, Round([])

    def collect(self) -> TensorDictBase:
        trainer, members = self.trainer, self.trainer.population.size
        self._round = done = self._scripts.take_turns(trainer.frames_left)
        trainer.collected_frames += done.frames
        if done.ended is not None:
            member = trainer.population.ids[done.ended]
            log.warning(
                f"The script of member {member} has ended, so the run finishes at frame "
                f"{trainer.collected_frames:,} of {trainer.total_frames:,}."
            )
            trainer.request_finish(f"the end of member {member}'s script")
        return TensorDict(batch_size=[members, done.frames // members])

    def optimize(self, batch: TensorDictBase) -> None:
        trainer, turns = self.trainer, self._round.turns
        updates = [sum(turn.updates for turn in own) for own in turns]
        trainer.optim_steps += max(updates)
        trainer.gradient_steps += sum(updates)
        self.has_updated |= any(updates)
        names = dict.fromkeys(name for own in turns for turn in own for name in turn.metrics)
        if not (names or any(updates)):
            return
        means = TensorDict()
        for name in names:
            seen = [[turn.metrics[name] for turn in own if name in turn.metrics] for own in turns]
            means[name] = torch.tensor([fmean(own) if own else math.nan for own in seen])
        for handle in trainer.stages["post_optim_complete_log"].visit(trainer.collected_frames):
            log_result(trainer, handle.op(trainer.optim_steps, means))
