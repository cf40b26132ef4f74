"""A population whose members are a user's own objects."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from tensordict import TensorDictBase
from torch import Tensor

from rlkit.envs import PopulationEnv
from rlkit.errors import UsageError
from rlkit.interop import state
from rlkit.interop.acting import Layout, probe
from rlkit.interop.agent import Agent
from rlkit.interop.building import Builder, Settings, check_separate
from rlkit.interop.carry import find_targets, weight_groups
from rlkit.interop.learning import LoopedLoss, LoopedOptimizer, prepare
from rlkit.interop.policy import LoopedPolicy
from rlkit.modules.draws import GLOBAL_SEED_LIMIT, seeded
from rlkit.population import Row, RowHolder, RowStreams, Tunable, Tuned
from rlkit.population.spec import decode_value, encode_value

T = TypeVar("T")


class Built(NamedTuple):
    agent: Agent
    settings: Settings
    layout: Layout
    targets: dict[str, str]


class Agents(RowHolder):
    """A population of your own policies, losses and optimisers: one `Agent` per member.

    The agents run one after another, and `policy`, `loss` and `optimizer` present them to rlkit as
    one. When a member's setting changes, its agent is built anew and takes over what the old one
    had learned. So `agents[row]` is valid only until the next mutation or cloning.

    `build` must create every module and buffer, with explicit input sizes. Observations are flat
    floats of length `env.normalizer.size`. Discrete actions are one-hot or indices, as the loss's
    `action_space` says. Samples have no padding, and unequal `sample_weight`s are refused. The
    policy acts in eval mode, and an `EGreedyModule` or `AdditiveGaussianModule` in it is annealed
    by the member's frames. For an on-policy loss, register `agents.prepare` at `batch_process`.

    A run resumes bit for bit, but cannot use `CollectorWorkers`. `load_policy` works if the policy
    is one network from `spec.build` among TorchRL's stock wrappers.

    Args:
        env: From `make_env`.
        build: Makes a new `Agent` from one member's settings, given as keyword arguments.
        **settings: Each a fixed value, a range, a spec with ranges, or a tuned value.

    Attributes:
        policy: For the `Collector`.
        loss: For the `Trainer`.
        optimizer: For the `Trainer`. It also steps the target updaters.
    """

    def __init__(
        self, env: PopulationEnv, build: Callable[..., Agent], /, **settings: Tunable[Any]
    ) -> None:
        if not isinstance(env, PopulationEnv):
            raise UsageError(f"Agents needs an env from make_env, not a {type(env).__name__}.")
        self.env = env
        self.population = population = env.population
        self._builder = Builder(build, settings, population.device)
        self._settings = {
            name: (population.setting if isinstance(value, Tuned) else population.tune)(name, value)
            for name, value in settings.items()
        }
        key = population.enrol("agents", self)
        self._build_seeds = population.rng(f"{key}/build")
        self._streams = RowStreams(population, f"{key}/learning", inherited=True)
        self._members = [
            self._fresh({name: tuned[row] for name, tuned in self._settings.items()}, self._seed())
            for row in range(population.size)
        ]
        trials = [self._fresh(each, seed=0) for each in self._extremes()]
        check_separate(self[0], trials[0].agent)
        self.policy = LoopedPolicy(self, [each.layout for each in self._members + trials])
        self.loss, self.optimizer = LoopedLoss(self), LoopedOptimizer(self)
        for name, tuned in self._settings.items():
            tuned.watch(partial(self._change, name))

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, row: int) -> Agent:
        return self._members[row].agent

    def __iter__(self) -> Iterator[Agent]:
        return (member.agent for member in self._members)

    def prepare(self, batch: TensorDictBase) -> TensorDictBase:
        """An op that runs each agent's `prepare` on its row of a rollout."""
        return prepare(self, batch)

    def layout(self, row: int) -> Layout:
        """What the member's policy writes, and the form in which its loss takes actions."""
        return self._members[row].layout

    def run(self, row: int, work: Callable[[Agent], T], seed: int | None = None) -> T | None:
        """`work(agent)`, seeded from the member's own stream; None if the member has diverged."""
        if seed is None:
            seed = int(self._streams.generators[row].integers(GLOBAL_SEED_LIMIT))
        try:
            with seeded(seed, self.population.device):
                return work(self[row])
        except (ValueError, RuntimeError) as error:
            # A divergence must end this member only, and in a way that the trainer sees.
            if not state.is_divergence(error, self[row]):
                raise
            for weight in self[row].trained:
                weight.data.fill_(math.nan)
            return None

    def weight_groups(self, row: int) -> list[list[Tensor]]:
        """Views of each trained weight, followed by its targets. Temperatures are left out."""
        return weight_groups(self[row], self._members[row].targets)

    def _seed(self) -> int:
        return int(self._build_seeds.integers(GLOBAL_SEED_LIMIT))

    def _extremes(self) -> list[Settings]:
        """The first member's settings, with those that may decide a shape at their bounds."""
        first = self._members[0].settings
        bounds = {
            name: tuned.range.extremes()
            for name, tuned in self._settings.items()
            if tuned.range is not None and not isinstance(first[name], float)
        }
        return [{**first, name: end} for name, ends in bounds.items() for end in ends] or [first]

    def _fresh(self, settings: Settings, seed: int) -> Built:
        agent = self._builder.fresh(settings, seed)
        with seeded(0, self.population.device):
            return Built(agent, settings, probe(agent, self.env), find_targets(agent))

    def _change(self, name: str, row: int, value: Any) -> None:
        old, seed = self._members[row], self._seed()
        new = self._fresh({**old.settings, name: value}, seed)
        self._builder.hand_over(old.agent, old.settings, new.agent, seed)
        self._members[row] = new

    def finite_rows(self) -> np.ndarray:
        return np.array([state.is_finite(agent) for agent in self])

    def read_row(self, member: int) -> Row:
        settings = {name: encode_value(v) for name, v in self._members[member].settings.items()}
        return {"settings": settings, **state.read_state(self[member])}

    def write_row(self, member: int, row: Row) -> None:
        settings = {name: decode_value(value) for name, value in row["settings"].items()}
        built = self._members[member]
        if settings != built.settings:
            built = self._fresh(settings, seed=0)
        state.write_state(built.agent, row)
        self._members[member] = built

    def keep_rows(self, members: Sequence[int]) -> None:
        self._members = [self._members[member] for member in members]
