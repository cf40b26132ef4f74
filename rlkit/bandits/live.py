"""One bandit that serves choices and learns from their rewards, whenever those arrive."""

import json
import os
import threading
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Discrete

from rlkit.bandits.agent import DEFAULTS, EXPLORATION, TUNED, NeuralBandit
from rlkit.bandits.arguments import arm_names, checked_reward, context_space, context_tensors
from rlkit.bandits.history import NO_ARM
from rlkit.data.columns import Columns
from rlkit.envs.masks import flat_mask
from rlkit.envs.observations import ACTION_MASK, ObservationLayout
from rlkit.envs.spaces import space_from_json
from rlkit.errors import UsageError, suggest
from rlkit.modules import MLPSpec
from rlkit.population import Population, Row, Spec
from rlkit.population.ranges import WHOLE, is_integer
from rlkit.reopening import reopening
from rlkit.runs import load_policy
from rlkit.runs.checkpoints import Checkpoints
from rlkit.runs.encoding import decode_state, encode_state
from rlkit.runs.sealed_file import read_sealed, write_sealed
from rlkit.trainers.loop import denormals_flushed

VERSION = 1


class Decision(NamedTuple):
    """What `Bandit.choose` returns.

    Attributes:
        id: What `Bandit.update` takes, in this process or after a save and a load.
        arm: The name or the number of the chosen arm.
    """

    id: int
    arm: Any


class Bandit:
    """`choose` an arm for a context, and `update` with its reward, then or later, in any order.

    Threads may share one.

    Args:
        contexts: The length of a vector; or a Gymnasium space; or columns by name, each `float`
            or a list of its categories.
        arms: How many there are, or their names.
        method: "ucb" or "ts".
        updates: Gradient steps after each reward.
        seed: Decides every random draw.
        device: The torch device.
        depth: The hidden layers of the network that estimates rewards.
        width: The units in each.
        activation: Theirs.
        lr: The learning rate.
        weight_decay: As in AdamW.
        exploration: The bonus or the noise, in deviations of an estimate; 0 is greedy. By
            default 0.3 for "ucb" and 0.1 for "ts".
        regularization: The confidence matrix's diagonal at the start.
        batch_size: Past rounds in a gradient step.
        buffer_size: How many of the latest rounds it keeps, pending ones included.

    Attributes:
        arms: Their names or numbers.
    """

    def __init__(
        self,
        contexts: int | Space[Any] | Mapping[str, Any],
        arms: int | Sequence[str | int],
        *,
        method: str = "ucb",
        updates: int = 1,
        seed: int = 0,
        device: str = "cpu",
        depth: int = DEFAULTS["depth"],
        width: int = DEFAULTS["width"],
        activation: str = "relu",
        lr: float = DEFAULTS["lr"],
        weight_decay: float = DEFAULTS["weight_decay"],
        exploration: float | None = None,
        regularization: float = DEFAULTS["regularization"],
        batch_size: int = DEFAULTS["batch_size"],
        buffer_size: int = DEFAULTS["buffer_size"],
    ) -> None:
        values = {
            "network": MLPSpec(depth, width, activation),
            "lr": lr,
            "weight_decay": weight_decay,
            "exploration": EXPLORATION.get(method) if exploration is None else exploration,
            "regularization": regularization,
        }
        names = arm_names(arms)
        space, columns = context_space(contexts)
        about = {
            **ObservationLayout(space, images=False).to_json(),
            "action_space": {"type": "Discrete", "n": len(names), "start": 0},
            "bandit": {"method": method, "batch_size": batch_size, "buffer_size": buffer_size},
            "table": {"columns": columns, "labels": names},
        }
        self._build(about, values, updates, seed, device)

    def _build(
        self, about: dict[str, Any], values: Mapping[str, Any], updates: int, seed: int, device: str
    ) -> None:
        WHOLE.check("updates", updates)
        self._about, self._updates, self._lock = about, updates, threading.Lock()
        self._population = population = Population(1, seed=seed, device=device)
        tuned = {name: population.tune(name, values[name]) for name in TUNED}
        space: Any = space_from_json(about["action_space"])
        layout = ObservationLayout.from_json(about)
        self._agent = NeuralBandit(population, layout, space, tuned, **about["bandit"])
        table = about.get("table", {})
        self.arms: list[Any] = table.get("labels") or (space.start + np.arange(space.n)).tolist()
        self._columns = Columns.from_json(table["columns"]) if table.get("columns") else None

    @classmethod
    def _from_row(cls, about: dict[str, Any], row: Row, *options: Any) -> "Bandit":
        values = {name: row[f"tuned/{name}"]["value"] for name in TUNED}
        bandit = cls.__new__(cls)
        with reopening():
            bandit._build(about, values | {"network": Spec.from_json(values["network"])}, *options)
        population = bandit._population
        population.write_row(0, {name: row[name] for name in population.components})
        return bandit

    @classmethod
    def from_run(
        cls,
        directory: str | os.PathLike[str],
        *,
        updates: int = 1,
        seed: int = 0,
        device: str = "cpu",
    ) -> "Bandit":
        """Load a run's best member, with its settings, confidence and history."""
        policy = load_policy(directory)
        if "bandit" not in (about := policy.module.description):
            raise UsageError(f"The run in {directory} is not of neural-ucb or neural-ts.")
        _, state = Checkpoints(Path(directory).expanduser()).load()
        row = state["trainer"]["population"]["rows"][str(policy.member)]
        return cls._from_row(about, row, updates, seed, device)

    def choose(self, context: Any, *, among: Collection[Any] | None = None) -> Decision:
        """An arm for `context`, from `among` if only some are on offer."""
        legal = None
        if among is not None:
            legal = np.isin(range(len(self.arms)), [self._index(arm) for arm in among])
        flat = self._flat(context)
        if legal is None and self._agent.layout.holds_mask and ACTION_MASK in context:
            legal = flat_mask(context[ACTION_MASK], Discrete(len(self.arms))) != 0
        if legal is not None and (len(legal) != len(self.arms) or not legal.any()):
            raise UsageError(f"At least one of the {len(self.arms)} arms must be on offer.")
        with self._lock:
            mask = None if legal is None else torch.tensor(legal, device=flat.device)
            arms, number = self._agent.choose(flat, mask)
        return Decision(number, self.arms[int(arms)])

    def update(self, decision: Decision | int, reward: float) -> None:
        """Learn the reward of a decision, given as such or by its id."""
        reward = checked_reward(reward)
        with self._lock:
            self._learn(self._open_round(decision), reward)

    def record(self, context: Any, arm: Any, reward: float) -> None:
        """Learn from a round in which something else chose, such as one from a log."""
        flat, reward = self._flat(context), checked_reward(reward)
        arms = torch.tensor([self._index(arm)], device=flat.device)
        with self._lock:
            self._learn(self._agent.impose(flat, arms), reward)

    def cancel(self, decision: Decision | int) -> None:
        """Withdraw a decision that will get no reward.

        It stops counting towards the confidence when that is next rebuilt.
        """
        with self._lock:
            history = self._agent.history
            history.arms[0, self._open_round(decision) % history.capacity] = NO_ARM

    @property
    def pending(self) -> list[int]:
        """The ids of the decisions that await a reward, oldest first."""
        with self._lock:
            history = self._agent.history
            rounds = torch.arange(history.rounds - history.held, history.rounds)
            slots = rounds % history.capacity
            waits = history.rewards[0, slots].isnan() & (history.arms[0, slots] != NO_ARM)
            return rounds[waits.cpu()].tolist()

    def _flat(self, context: Any) -> torch.Tensor:
        observation = context if self._columns is None else self._columns.encode(context)
        agent = self._agent
        return agent.flatten(context_tensors(agent.layout, observation, self._population.device))

    def _index(self, arm: Any) -> int:
        if arm not in self.arms:
            raise UsageError(f"Unknown arm {arm!r}. {suggest(str(arm), map(repr, self.arms))}")
        return self.arms.index(arm)

    def _open_round(self, decision: Decision | int) -> int:
        number, history = (
            decision.id if isinstance(decision, Decision) else decision,
            self._agent.history,
        )
        if not is_integer(number) or not 0 <= number < history.rounds:
            raise UsageError(f"No decision has the id {number!r}.")
        if number < history.rounds - history.capacity:
            raise UsageError(
                f"Decision {number} is forgotten: the buffer keeps the latest {history.capacity:,}."
            )
        slot = number % history.capacity
        if history.arms[0, slot] == NO_ARM or not history.rewards[0, slot].isnan():
            raise UsageError(f"Decision {number} has already been rewarded or cancelled.")
        return int(number)

    def _learn(self, number: int, reward: float) -> None:
        agent, history = self._agent, self._agent.history
        agent.settle_rounds([number], history.rewards.new_tensor([[reward]]))
        known = history.rewards[0, : history.held].isfinite().nonzero()[:, 0]
        with torch.enable_grad(), denormals_flushed():
            for _ in range(self._updates):
                agent.optimizer.zero_grad()
                agent(agent.sample(known))["loss_reward"].sum().backward()
                agent.optimizer.step()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically, with the pending decisions in it."""
        path, population = Path(path).expanduser(), self._population
        with self._lock:
            state = {"about": self._about, "updates": self._updates, "seed": population.seed}
            data, tensors = encode_state(state | {"population": population.state_dict()})
            try:
                write_sealed(path, "bandit", VERSION, json.dumps(data), tensors)
            except OSError as error:
                raise UsageError(f"{path} cannot be written: {error.strerror}.") from error

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "cpu") -> "Bandit":
        """Load a file that `save` wrote. The bandit goes on exactly as the saved one would have."""
        path = Path(path).expanduser()
        if path.is_dir():
            raise UsageError(f"{path} is a directory. For a run, use Bandit.from_run.")
        try:
            text, tensors = read_sealed(path, "bandit", VERSION)
        except UsageError:
            raise
        except (OSError, ValueError) as error:
            raise UsageError(f"{path} is no saved bandit, or is damaged: {error}.") from error
        state = decode_state(json.loads(text), tensors)
        row = state["population"]["rows"]["0"]
        bandit = cls._from_row(state["about"], row, state["updates"], state["seed"], device)
        bandit._population.load_state_dict(state["population"])
        return bandit
