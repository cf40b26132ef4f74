"""The settings that every recipe has, and the record of how a recipe is built."""

import dataclasses
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import MappingProxyType
from typing import Any, ClassVar, Literal, Self, TypeVar

from rlkit.envs.variation import PREFIX
from rlkit.envs.wrappers import as_wrappers
from rlkit.errors import UsageError
from rlkit.evolution import Fitness
from rlkit.population import Choice, Limits, Range, Tuned
from rlkit.population.ranges import COUNT, FRACTION, NON_NEGATIVE, POSITIVE, SHARE, WHOLE
from rlkit.settings.fields import Section, Setting, setting_of
from rlkit.stalls import STALL_SECONDS
from rlkit.trainers import Trainer
from rlkit.trainers.annealing import SHAPES

RUN, EVOLUTION = Section.RUN, Section.EVOLUTION
SELECTIONS = ("tournament", "truncation", "multi-frequency")
LOGGERS = ("csv", "tensorboard", "wandb", "mlflow", "none")

# The `frames` of a run that only its `seconds` end.
NO_LIMIT = 10**12

Config = TypeVar("Config", bound="RecipeConfig")
Games = Literal["optional", "required", "joint", "never"]
Figures = dict[str, Any]
"""A run's results as JSON values, by name."""


@dataclass(frozen=True)
class Recipe:
    """What `register_recipe` was given for a config class. It documents these."""

    build: Callable[[Any, Any], Trainer]
    actions: tuple[str, ...]
    games: Games
    network: Callable[[Any], Any] | None
    fitness: Callable[[Any, Trainer], Fitness | None] | None
    closing_figures: Callable[[Any, Trainer], Figures] | None
    evaluate: Callable[..., Figures | None] | None


@dataclass(frozen=True, kw_only=True)
class RecipeConfig:
    """The base of every recipe's config: plain data, checked when it is made.

    A single agent takes each range's `default`, and a population searches the range. A subclass
    declares new settings with `shared` or `tunable`, and gives inherited ones a plain default.

    Attributes:
        name: The recipe's, as `rlkit train` takes it. `register_recipe` sets it.
        recipe: What `register_recipe` was given. `recipe.build` is its function.
        inputs: The flags that say what it learns from, for its usage line.
        main_settings: Those that `--help` shows, with any that a subclass adds.
        spec_fields: For each tuned spec, its fields by the names of the settings that give them.
        tuned: In the copy that `build` is given: every per-member value and spec, by name.
    """

    name: ClassVar[str]
    recipe: ClassVar[Recipe]
    inputs: ClassVar[str] = "--env ID"
    main_settings: ClassVar[tuple[str, ...]] = ("frames", "population", "seeds", "seed")
    spec_fields: ClassVar[Mapping[str, Mapping[str, str]]] = {}
    tuned: ClassVar[Mapping[str, Tuned[Any]]] = MappingProxyType({})

    frames: int = RUN.shared(
        100_000, "Agent steps in all: every member's, and fitness episodes", COUNT
    )
    seconds: float = RUN.shared(
        0.0, "Fit the run into this time; frames is then a limit only if it is given", NON_NEGATIVE
    )
    init_from: str = RUN.shared(
        "", "Begin from the weights, architecture and statistics of the run in this directory"
    )
    critic_warmup: int | None = RUN.shared(
        None,
        "With init_from: frames before the policy learns (default: up to 5000 if a critic is new)",
        WHOLE,
    )
    population: int = RUN.shared(1, "Members; more than one evolve", COUNT)
    seeds: int = RUN.shared(
        1, "Independent agents at the defaults, in place of a population", COUNT
    )
    grid: bool = RUN.shared(
        False, "Train every combination of the values that settings list, with seeds agents each"
    )
    seed: int = RUN.shared(0, "Decides every random draw", WHOLE)
    device: str = RUN.shared("cpu", "The torch device")
    final_lr_scale: float = RUN.shared(0.0, "The learning rate falls to this share", NON_NEGATIVE)
    lr_schedule: str = RUN.shared("linear", "The shape of that fall", tuple(SHAPES))
    lr_warmup: float = RUN.shared(
        0.0, "The share of the run in which it first rises from 0", FRACTION
    )

    evolve: bool = EVOLUTION.shared(True, "Evolve a population; if not, it is a random search")
    generations: int = EVOLUTION.shared(20, "Generations in the run", COUNT)
    # None stands for what `scheme_of` finds usual, which depends on what the members share.
    selection: str | None = EVOLUTION.shared(
        None,
        "Who is replaced by whom (default: truncation if they share steps, else tournament)",
        SELECTIONS,
    )
    own_episodes: bool | None = EVOLUTION.shared(
        None,
        "Rate a clone only on episodes that it has played (default: on a shared buffer)",
        bool,
        formerly=False,
    )
    selection_margin: float | None = EVOLUTION.shared(
        None,
        "The lead, in standard errors, that replaces (default: 0 if shared, else 1.5)",
        NON_NEGATIVE,
    )
    replaced_share: float | None = EVOLUTION.shared(
        None,
        "With truncation: the share that is replaced (default: 0.5 if shared, else 0.25)",
        Limits(0, 0.5, above_low=True),
        formerly=0.25,
    )
    mutate: bool = EVOLUTION.shared(True, "Mutate clones")
    mutation_strength: float = EVOLUTION.shared(
        0.2, "A mutation's step, as a share of the range", POSITIVE
    )
    architecture_chance: float | None = EVOLUTION.shared(
        None,
        "The chance that a clone's network changes (default: 0.1 if shared, else 0.3)",
        FRACTION,
        formerly=0.3,
    )
    redraw: float | None = EVOLUTION.shared(
        None,
        "The chance that a clone's value is drawn anew (default: 0.25 if shared, else 0)",
        FRACTION,
        formerly=0.0,
    )
    reversion: float | None = EVOLUTION.shared(
        None,
        "The chance that it goes back to its default on noisy ratings (default: 0.5 if shared)",
        FRACTION,
        formerly=0.0,
    )
    weight_noise: float = EVOLUTION.shared(
        0.0, "Noise on a clone's weights, relative to them", NON_NEGATIVE
    )
    final_population: int | None = EVOLUTION.shared(
        None,
        "Halve until so many are left (default: 3 on a shared buffer, all on shared rollouts)",
        COUNT,
    )
    inherit_updates: bool | None = EVOLUTION.shared(
        None,
        "Those left make the dropped members' updates (default: on a shared buffer)",
        bool,
        formerly=False,
    )
    narrow_by: float = EVOLUTION.shared(0.3, "The share of the run by which that is done", SHARE)
    playoff_share: float = EVOLUTION.shared(
        0.03, "Frames kept for picking the winner", Limits(0, 0.5)
    )
    cut_playoff: bool | None = EVOLUTION.shared(
        None,
        "Cut its episodes short where they would not fit (default: on a shared buffer)",
        bool,
        formerly=False,
    )
    default_members: int = EVOLUTION.shared(
        1, "Members that start at the defaults; the rest are drawn", WHOLE
    )
    anchor: bool = EVOLUTION.shared(True, "The first of those keeps the default hyperparameters")
    fitness_episodes: int = EVOLUTION.shared(
        0, "Episodes per rating; 0 uses the training returns", WHOLE
    )

    schedule: tuple[Mapping[str, Any], ...] = EVOLUTION.shared(
        (), "Values to take on at given frames, for one agent"
    )

    logger: str = RUN.shared("csv", "How metrics are logged", LOGGERS)
    project: str = RUN.shared("rlkit", "The project in W&B, or the experiment in MLflow")
    checkpoint_every: int = RUN.shared(0, "Frames between checkpoints; 0 goes by the clock", WHOLE)
    keep_checkpoints: int = RUN.shared(2, "Older checkpoints are deleted", COUNT)
    stall_seconds: float = RUN.shared(
        STALL_SECONDS,
        "Name an env that hangs for so long, and replace its worker; 0 never",
        NON_NEGATIVE,
        formerly=0.0,
    )
    fused: bool = RUN.shared(True, "Use the compiled kernels where they can serve", formerly=False)
    bf16: bool = RUN.shared(False, "Multiply wide hidden layers in bf16, if the processor can")
    threads: int = RUN.shared(1, "Torch's threads; more pay only for wide networks", COUNT)

    def __init_subclass__(cls) -> None:
        # Runs store the name. If it were inherited, a subclass's run would resume as its parent.
        if "name" not in vars(cls):
            cls.name = f"{cls.__module__}.{cls.__qualname__}"

    def __new__(cls, **given: Any) -> Self:
        # Only here can a default be told from the same value given on purpose.
        self = super().__new__(cls)
        if given.get("seconds") and "frames" not in given:
            vars(self)["_has_no_limit"] = True
        return self

    def __post_init__(self) -> None:
        if vars(self).pop("_has_no_limit", False):
            object.__setattr__(self, "frames", NO_LIMIT)
        if self.init_from and isinstance(self.init_from, str | os.PathLike):
            # So that the stored config finds it from any directory.
            origin = os.path.abspath(os.path.expanduser(self.init_from))
            object.__setattr__(self, "init_from", origin)
        for field in dataclasses.fields(self) if self.grid else ():
            # The recipe's own ranges are no axes. A list of the user's may equal one, though.
            value, usual = getattr(self, field.name), field.default
            is_usual = value is usual or (not isinstance(usual, Choice) and value == usual)
            if isinstance(usual, Range) and is_usual:
                object.__setattr__(self, field.name, usual.default)
        for name, setting in self.settings().items():
            if isinstance(getattr(self, name), Tuned):
                raise UsageError(
                    f"{name} is a Tuned. A config takes plain values and ranges, so the one that "
                    "build is given cannot be copied with dataclasses.replace."
                )
            if setting.is_wrappers:
                object.__setattr__(self, name, as_wrappers(getattr(self, name)))
            # A setting whose default is None may stay unset.
            elif getattr(self, name) is not None or getattr(type(self), name, ...) is not None:
                setting.check(name, getattr(self, name))
        if self.seeds > 1 and self.population > 1:
            raise UsageError("Set seeds (independent agents) or population (evolution), not both.")
        if self.grid and self.population > 1:
            raise UsageError("Set grid or population, not both. A grid repeats with seeds.")
        if self.critic_warmup and not self.init_from:
            raise UsageError(
                "--critic-warmup does nothing without --init-from. Set both, or neither."
            )

    @classmethod
    def settings(cls) -> dict[str, Setting]:
        """By name, with those of base classes first."""
        declared = _declared(cls)
        return {field.name: declared[field.name] for field in dataclasses.fields(cls) if field.init}

    @property
    def members(self) -> int:
        """The population's size; or the seeds, times the combinations of any grid."""
        listed = ranges_of(self).values() if self.grid else ()
        combinations = math.prod(len(each.options) for each in listed if isinstance(each, Choice))
        return max(self.population, self.seeds * combinations)


def independent_agents(config: RecipeConfig) -> int:
    """Seeds and a grid's members each count as one agent, and so does a whole population."""
    return config.members if config.population == 1 else 1


def ranges_of(config: RecipeConfig) -> dict[str, Range[Any]]:
    """The settings that are ranges, and as `env.NAME` those of the env's arguments that are."""
    values = {name: getattr(config, name) for name in config.settings()}
    values |= {PREFIX + name: each for name, each in getattr(config, "env_kwargs", {}).items()}
    values = {
        name: each.range if isinstance(each, Tuned) else each for name, each in values.items()
    }
    return {name: value for name, value in values.items() if isinstance(value, Range)}


def _gather_declared(config: type[RecipeConfig]) -> dict[str, Setting]:
    """Its settings, and those of its bases that it has made `fixed`."""
    declared: dict[str, Setting] = {}
    for parent in filter(dataclasses.is_dataclass, reversed(config.__mro__)):
        for field in dataclasses.fields(parent):
            if field.init and (inherited := declared.get(field.name)) is None:
                declared[field.name] = setting_of(field)
            elif field.init and inherited and field.metadata:
                # rlkit acts on a setting by its section, whoever declares it anew.
                own = setting_of(field)
                declared[field.name] = dataclasses.replace(own, section=inherited.section)
    return declared


# Every config that is made or altered asks for them.
_declared: Callable[[Any], dict[str, Setting]] = lru_cache(maxsize=64)(_gather_declared)


def names_in(config: RecipeConfig, *sections: Section) -> set[str]:
    """The settings under those headings, `fixed` ones included."""
    return {name for name, each in _declared(type(config)).items() if each.section in sections}


def altered(config: Config, **changes: Any) -> Config:
    """`dataclasses.replace` for a part of a run, such as a worker, which overrides `fixed` too."""
    offered = config.settings()
    result = dataclasses.replace(config, **{k: v for k, v in changes.items() if k in offered})
    for name in _declared(type(config)).keys() - offered.keys():
        vars(result)[name] = changes.get(name, getattr(config, name))
    return result
