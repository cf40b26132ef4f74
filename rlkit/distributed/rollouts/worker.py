"""What runs in a collector's worker: its share of every member's envs."""

from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from rlkit.collectors.acting import NoiseTape
from rlkit.collectors.env_slots import EnvSlots
from rlkit.data.batches import Fields, from_fields, to_fields
from rlkit.distributed.rollouts.replica import Replica, Structure, Tensors, Weights, rows_of
from rlkit.envs.info import Info
from rlkit.envs.pool import SEED_LIMIT


class Request(NamedTuple):
    """All that decides a rollout, apart from the open episodes. A new worker can serve it too."""

    ids: list[int]
    forget: list[int]
    """The ids of members whose memory is to be cleared first."""
    structure: Structure | None
    """None if the worker has it already."""
    weights: Weights
    slots: Tensors
    noise: list[Tensor | None]
    length: int
    at_random: bool
    trained: tuple[str, ...] | None
    """In a game, the policies that explore."""
    is_ahead: bool
    """Whether earlier rollouts were still out, so that the worker's own `slots` are newer."""
    attributes: dict[str, Any]
    """What hooks have set on the env."""


class Reply(NamedTuple):
    """One worker's rollout. Every array has the leading dimensions `[member, env]`."""

    fields: Fields
    reward: np.ndarray
    done: np.ndarray
    valid: np.ndarray
    upcoming: np.ndarray
    slots: Tensors
    info: dict[tuple[int, int, int], Info]


class RolloutWorker:
    """Acts in its envs with a replica of the policy.

    Its methods take the `ids` of the current members, and first drop any others.
    """

    def __init__(self, replica: bytes, envs: int, lags: bool) -> None:
        self._replica, self._envs, self._lags = Replica.load(replica), envs, lags
        self._population = self._replica.population
        self._slots: Any = None

    def open(
        self, ids: list[int], seeds: np.ndarray, saved: dict[str, Any] | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Begin episodes, or restore `saved` ones.

        Returns the first observations, and for each env whether it was restored.
        """
        self.close()
        self._follow(ids, [])
        self._slots = EnvSlots(self._replica.env, self._replica.policy, self._envs)
        self._spare_seeds, self._is_new = np.random.default_rng(seeds.ravel()), True
        restored = self._slots.restore(saved) if saved else np.zeros(seeds.size, bool)
        if self._slots.is_init is None:
            self._slots.adjust()
            self._slots.reset(seeds)
        return self._upcoming(), restored.reshape(seeds.shape)

    @torch.no_grad()
    def roll_out(self, request: Request) -> Reply:
        replica, slots = self._replica, self._slots
        self._follow(request.ids, request.forget)
        if request.structure is not None:
            replica.write_structure(request.structure)
        replica.write_weights(request.weights)
        if self._is_new or not request.is_ahead:
            replica.write_slots(request.slots)
        self._is_new = False
        team: Any = replica.policy
        if request.trained is not None:
            team.trained = request.trained
        replica.env.variation.attributes = request.attributes
        slots.adjust()
        if slots.is_init is None:  # A vector env cannot be narrowed, and has been made anew.
            slots.reset(self._spare_seeds.integers(SEED_LIMIT, size=slots.pool.size))
        rollout = slots.run(NoiseTape(drawn=request.noise), request.length, request.at_random)
        fields = to_fields(rollout.batch)
        for name in (request.trained or ()) if self._lags else ():
            fields |= _annotations(team.policies[name], rollout.batch.get(name), name)
        counted = rollout.reward, rollout.done, rollout.valid
        return Reply(fields, *counted, self._upcoming(), replica.read_slots(), rollout.info)

    def state(self, ids: list[int], forget: list[int]) -> dict[str, Any]:
        self._follow(ids, forget)
        return self._slots.state_dict()

    def close(self) -> None:
        if self._slots is not None:
            self._slots.pool.close()
            self._slots = None

    def _follow(self, ids: list[int], forget: list[int]) -> None:
        if ids != self._population.ids:
            rows = rows_of(ids, self._population.ids)
            if self._slots is not None:
                self._slots.keep_rows(rows)
            self._population.keep(rows)
        for row in rows_of(forget, ids):
            self._slots.forget(row)

    def _upcoming(self) -> np.ndarray:
        observation = self._slots.pool.observation
        return observation.reshape(-1, self._envs, *observation.shape[1:])


def _annotations(policy: Any, group: TensorDictBase, name: str) -> Fields:
    """The entries, such as log-probabilities, that one policy of a team adds to its rollout.

    They are computed here because only the worker still has the weights that acted. Each move is
    scored alone, from its own `recurrent_state`, so padding between turns is harmless.
    """
    flat = {path: value.flatten(1, 3) for path, value in to_fields(group).items()}
    moves = from_fields(flat, (len(group), group.shape[1:].numel()))
    policy.annotate(moves)
    return {
        (name, *path): value.unflatten(1, group.shape[1:])
        for path, value in to_fields(moves).items()
        if path not in flat
    }
