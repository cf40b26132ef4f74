"""Policies that each learn from their own agents' steps, by any single-agent algorithm."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from tensordict import TensorDictBase

from rlkit.collectors import Collector
from rlkit.errors import UsageError
from rlkit.modules import Policy
from rlkit.multiagent.batches import part_of
from rlkit.multiagent.env import TeamEnv
from rlkit.multiagent.team import Team
from rlkit.trainers import OpHandle, Trainer, Update
from rlkit.trainers.hook_host import load_own_state, log_result, own_state, run_stage
from rlkit.trainers.loop import Loop
from rlkit.trainers.stages import ARGUMENTS

_STAGES = list(ARGUMENTS)
LEARNERS_STAGES = _STAGES[_STAGES.index("pre_epoch_log") : _STAGES.index("post_epoch_log") + 1]


class TeamTrainer(Trainer):
    """A `Trainer` that hands each rollout to a learner per policy.

    A learner is a `Trainer` wired on `env[name]` as on any env, with its own loss, optimiser and
    hooks. It is never told to `train()`: its stages from `batch_process` to
    `post_optim_complete_log` run on its policy's part of each rollout, after the team's own
    `batch_process`. Register evolution, logs, stops and checkpoints here, and ops on epochs and
    updates there.

    Args:
        env: From `make_team_env`.
        learners: For each policy's name, its learner; or just a `Policy`, which stays frozen.
        frames_per_batch: Steps of the game per member in a rollout.
        total_frames: The budget, in steps of the game over all members.
        trained: The learners that learn; by default all. Set `trainer.trained` to change it.

    Attributes:
        learners: The `Trainer` of each policy that has one, by the policy's name.
    """

    def __init__(
        self,
        env: TeamEnv,
        learners: Mapping[str, Trainer | Policy],
        *,
        frames_per_batch: int,
        total_frames: int,
        trained: Collection[str] | None = None,
    ) -> None:
        self.learners = {name: each for name, each in learners.items() if isinstance(each, Trainer)}
        policies = {
            name: each.collector.policy if isinstance(each, Trainer) else each
            for name, each in learners.items()
        }
        self.team = Team(env, policies)
        self.trained = list(self.learners) if trained is None else trained
        warm_up = max(
            -(-learner.collector.init_random_frames // len(env[name].agents))
            for name, learner in self.learners.items()
        )
        collector = Collector(
            env,  # type: ignore[arg-type]
            self.team,
            frames_per_batch=frames_per_batch,
            init_random_frames=warm_up,
        )
        super().__init__(
            collector=collector, loss_module=_no_loss, optimizer=None, total_frames=total_frames
        )
        self.loop = loop = TeamLoop(self)
        for name, learner in self.learners.items():
            self.register_module(f"learner/{name}", LearnerState(learner))
        self.register_module("trained", TrainedState(self))
        for stage in "setup", "post_steps", "post_batch", "finish", "shutdown":
            self.register_op(stage, loop.relay, stage=stage)

    @property
    def trained(self) -> Collection[str]:
        """The names of the learners that learn. Set it at any time."""
        return self.team.trained

    @trained.setter
    def trained(self, names: Collection[str]) -> None:
        names = [names] if isinstance(names, str) else names
        if frozen := [n for n in names if n in self.team.policies and n not in self.learners]:
            raise UsageError(f"The policy {frozen[0]!r} has no learner, so it cannot be trained.")
        self.team.trained = names

    @property
    def optimizers(self) -> Sequence[Any]:
        """Those of all learners."""
        return [optimizer for each in self.learners.values() for optimizer in each.optimizers]

    def register_op(self, dest: str, op: Callable[..., Any], **options: Any) -> OpHandle:
        """As `Trainer.register_op`, but the stages of epochs and updates are the learners'."""
        if dest in LEARNERS_STAGES:
            raise UsageError(
                f"A TeamTrainer makes no updates of its own, so an op at {dest} would never run. "
                f"Register it on trainer.learners[name], for any of: {', '.join(self.learners)}. "
                "A recipe takes such hooks as learner_hooks."
            )
        return super().register_op(dest, op, **options)


class TeamLoop(Loop):
    """Hands each policy's part of a rollout to the loop of its learner."""

    trainer: TeamTrainer

    def __init__(self, trainer: TeamTrainer) -> None:
        super().__init__(trainer, trainer.update)
        self._parts: dict[str, TensorDictBase] = {}

    def use(self, update: Update) -> None:
        raise UsageError(
            "A TeamTrainer makes no updates itself: set trainer.learners[name].update."
        )

    def learners(self) -> list[Trainer]:
        return list(self.trainer.learners.values())

    def relay(self, stage: str) -> None:
        """Run the learners' ops at a stage that passes no arguments."""
        for name, learner in self.trainer.learners.items():
            self._set_clock(name, learner)
            run_stage(learner, stage)

    def process(self, batch: TensorDictBase) -> TensorDictBase:
        trainer = self.trainer
        batch, self._parts = super().process(batch), {}
        for name in trainer.trained:
            learner = trainer.learners[name]
            self._set_clock(name, learner)
            part = part_of(batch, name, packed=trainer.team.team_env.roster.turn_based)
            # Workers that act with older weights have written their own log-probabilities.
            if "action_log_prob" not in part.keys():  # noqa: SIM118
                with torch.no_grad():
                    learner.collector.policy.annotate(part)
            learner.metrics = {}
            self._parts[name] = learner.loop.process(part)
        return batch

    def optimize(self, batch: TensorDictBase) -> None:
        trainer = self.trainer
        run_stage(trainer, "pre_optim_steps")
        averages: dict[str, Any] = {}
        due = trainer.stages["post_optim_complete_log"].visit(trainer.collected_frames)
        for name, part in self._parts.items():
            learner, prefix = trainer.learners[name], f"{name}/" * (len(trainer.learners) > 1)
            logged = learner.register_op("post_optim_complete_log", _losses) if due else None
            passes, updates = learner.optim_steps, learner.gradient_steps
            learner.loop.optimize(part)
            if logged is not None:
                logged.remove()
                averages |= {prefix + key: value for key, value in learner.metrics.items()}
            trainer.optim_steps += learner.optim_steps - passes
            trainer.gradient_steps += learner.gradient_steps - updates
        for handle in due:
            log_result(trainer, handle.op(trainer.optim_steps, averages))

    def _set_clock(self, name: str, learner: Trainer) -> None:
        """The team counts steps of the game, and a learner counts the steps of all its agents."""
        trainer = self.trainer
        agents = len(trainer.team.team_env[name].agents)
        for counter in "collected_frames", "total_frames", "reserved_frames":
            setattr(learner, counter, getattr(trainer, counter) * agents)
        learner.collector.member_frames = trainer.collector.member_frames * agents


def _no_loss(batch: TensorDictBase) -> TensorDictBase:
    raise UsageError("A TeamTrainer has no loss of its own: each of its learners has one.")


def _losses(optim_steps: int, average_losses: TensorDictBase) -> TensorDictBase:
    return average_losses


class LearnerState:
    """A learner's state, less the population, which the team's trainer saves."""

    def __init__(self, learner: Trainer) -> None:
        self._learner = learner

    def state_dict(self) -> dict[str, Any]:
        state = own_state(self._learner)
        # These two also count how often the run was resumed.
        del state["stages"]["setup"], state["stages"]["shutdown"]
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        load_own_state(self._learner, state)


class TrainedState:
    """Which policies are in training, so that a resumed run goes on with the same ones."""

    def __init__(self, trainer: TeamTrainer) -> None:
        self._trainer = trainer

    def state_dict(self) -> dict[str, Any]:
        return {"names": list(self._trainer.trained)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._trainer.trained = state["names"]
