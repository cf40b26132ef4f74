"""The settings that every recipe has, and how a setting is declared and checked."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar

from gymnasium import Space

from rlkit.errors import UsageError, suggest
from rlkit.modules import MLPSpec
from rlkit.modules.activations import ACTIVATIONS
from rlkit.population import Range
from rlkit.population.ranges import COUNT, NON_NEGATIVE, POSITIVE, SHARE, WHOLE, Limits

SELECTIONS = ("tournament", "truncation", "multi-frequency")


@dataclass(frozen=True)
class Setting:
    """What a config's field accepts: a number within limits, one of some names, or a type."""

    help: str
    accepts: Limits | Collection[str] | type
    searchable: bool

    @property
    def kind(self) -> type:
        if isinstance(self.accepts, Limits):
            return int if self.accepts.integer else float
        return self.accepts if isinstance(self.accepts, type) else str

    def check(self, name: str, value: Any) -> None:
        if isinstance(value, Range) and not self.searchable:
            raise UsageError(f"{name} is the same for all members, so it cannot be {value}.")
        if isinstance(self.accepts, Limits):
            self.accepts.check(name, value)
            return
        for each in value.extremes() if isinstance(value, Range) else [value]:
            if not isinstance(each, self.kind):
                raise UsageError(f"{name} must be a {self.kind.__name__}, but it is {each!r}.")
            if not isinstance(self.accepts, type) and each not in self.accepts:
                raise UsageError(f"Unknown {name} {each!r}. {suggest(str(each), self.accepts)}")


def shared(default: Any, accepts: Limits | Collection[str] | type, help: str) -> Any:
    """A field that is the same for all members."""
    return _field(default, Setting(help, accepts, searchable=False))


def tunable(default: Any, accepts: Limits | Collection[str] | type, help: str) -> Any:
    """A field that each member has its own value of: fixed, or a range to search."""
    return _field(default, Setting(help, accepts, searchable=True))


def _field(default: Any, setting: Setting) -> Any:
    return dataclasses.field(default=default, metadata={"setting": setting})


@dataclass(frozen=True, kw_only=True)
class RecipeConfig:
    """Plain data. A single agent takes each range's `default`; a population searches the range.

    A subclass declares new fields with `shared` or `tunable`, and gives old ones a plain default.
    """

    name: ClassVar[str]
    action_spaces: ClassVar[tuple[type[Space[Any]], ...]]

    env: Any = shared(None, object, "A Gymnasium id, module:Id, or dm_control/domain-task")
    frames: int = shared(100_000, COUNT, "Agent steps in all: every member's, and fitness episodes")
    population: int = shared(1, COUNT, "Members; more than one evolve")
    seeds: int = shared(1, COUNT, "Independent agents at the defaults, in place of a population")
    seed: int = shared(0, WHOLE, "Decides every random draw")
    device: str = shared("cpu", str, "The torch device")

    envs_per_member: int = shared(1, COUNT, "Copies of the env that each member steps")
    frame_skip: int = shared(1, COUNT, "Simulator steps per action")
    vectorize: bool = shared(False, bool, "Use the env's native vector version, if it has one")
    normalize_observations: bool = shared(False, bool, "Standardise observations")
    reward_scale: float = shared(1.0, POSITIVE, "A factor on the rewards that are learned from")

    depth: Any = tunable(2, COUNT, "Hidden layers")
    width: Any = tunable(64, COUNT, "Units in a hidden layer")
    activation: Any = tunable("relu", tuple(ACTIVATIONS), "The hidden layers' activation")
    skips: int = shared(0, WHOLE, "How many of the last hidden layers are residual")
    final_lr_scale: float = shared(0.0, NON_NEGATIVE, "The learning rate falls to this share")

    evolve: bool = shared(True, bool, "Evolve a population; if not, it is a random search")
    generations: int = shared(20, COUNT, "Generations in the run")
    selection: str = shared("tournament", SELECTIONS, "Who is replaced by whom")
    selection_margin: float = shared(
        1.5, NON_NEGATIVE, "The lead, in standard errors, that replaces"
    )
    mutate: bool = shared(True, bool, "Mutate clones")
    mutation_strength: float = shared(0.2, POSITIVE, "A mutation's step, as a share of the range")
    weight_noise: float = shared(0.0, NON_NEGATIVE, "Noise on a clone's weights, relative to them")
    final_population: int = shared(2, COUNT, "The population is halved until this many are left")
    narrow_by: float = shared(0.3, SHARE, "The share of the run by which that is done")
    playoff_share: float = shared(0.03, Limits(0, 0.5), "Frames kept for picking the winner")
    default_members: int = shared(
        1, WHOLE, "Members that start at the defaults; the rest are drawn"
    )
    anchor: bool = shared(True, bool, "The first of those keeps the default hyperparameters")
    fitness_episodes: int = shared(0, WHOLE, "Episodes per rating; 0 uses the training returns")

    schedule: tuple[Any, ...] = shared(
        (), tuple, "Values to take on at given frames, for one agent"
    )

    logger: str = shared("csv", ("csv", "tensorboard", "none"), "How metrics are logged")
    eval_every: int = shared(0, WHOLE, "Frames between logged evaluations; 0 for none")
    eval_episodes: int = shared(
        10, COUNT, "Episodes in a logged evaluation, and in the closing one"
    )
    checkpoint_every: int = shared(0, WHOLE, "Frames between checkpoints; 0 goes by the clock")
    keep_checkpoints: int = shared(2, COUNT, "Older checkpoints are deleted")
    threads: int = shared(1, COUNT, "Torch's threads; more pay only for wide networks")

    def __post_init__(self) -> None:
        for name, setting in self.settings().items():
            setting.check(name, getattr(self, name))
        if self.env is None:
            raise UsageError("No env is set. Name one, such as CartPole-v1.")
        if self.seeds > 1 and self.population > 1:
            raise UsageError("Set seeds (independent agents) or population (evolution), not both.")
        self.network_spec()

    @classmethod
    def settings(cls) -> dict[str, Setting]:
        parents = [parent for parent in reversed(cls.__mro__) if dataclasses.is_dataclass(parent)]
        fields = [field for parent in parents for field in dataclasses.fields(parent)]
        return {field.name: field.metadata["setting"] for field in fields if field.metadata}

    @property
    def members(self) -> int:
        return max(self.population, self.seeds)

    def network_spec(self) -> MLPSpec:
        return MLPSpec(self.depth, self.width, self.activation, self.skips)
