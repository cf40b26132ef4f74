"""The settings of every recipe that learns from recorded steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from rlkit.envs.measure import Measure
from rlkit.envs.wrappers import Wrapper
from rlkit.errors import UsageError
from rlkit.offline.locations import locate
from rlkit.population import Choice, Integer, LogUniform, Tunable
from rlkit.population.ranges import COUNT, WHOLE
from rlkit.settings.base import RecipeConfig
from rlkit.settings.data import DataSettings, store_absolute
from rlkit.settings.fields import Section, as_in, shared
from rlkit.settings.networks import NetworkSettings, describe_network
from rlkit.settings.replay import ReplaySettings

RUN, EVOLUTION, ENV = Section.RUN, Section.EVOLUTION, Section.ENV


@dataclass(frozen=True, kw_only=True)
class OfflineSettings(NetworkSettings, DataSettings):
    """The data, where policies are rated, and how samples are drawn."""

    inputs: ClassVar[str] = "--data DATASET"
    main_settings: ClassVar[tuple[str, ...]] = (
        "data",
        "env",
        *DataSettings.main_settings,
        "width",
        "depth",
        "lr",
        "gamma",
    )

    frames: int = RUN.shared(500_000, "Transitions that all members draw, and fitness steps", COUNT)
    generations: int = 10
    playoff_share: float = RecipeConfig.playoff_share
    fitness_episodes: int = EVOLUTION.shared(3, "Episodes per rating, where there is an env", COUNT)
    depth: Tunable[int] = Integer(2, 3, default=2)
    width: Tunable[int] = Integer(32, 256, log=True, default=64)

    data: str = ENV.shared("", "A Minari dataset's local id or folder, or a run with a buffer")
    env: str = ENV.shared("", "Where to rate policies (default: the data's, if it is registered)")
    env_kwargs: dict[str, Any] = ENV.shared({}, "The env's arguments, on top of the data's")
    wrappers: Sequence[Wrapper] = as_in(ReplaySettings, "wrappers", ())
    atari_as_recorded: bool = ENV.shared(
        True, "Play Atari with the data's frame skip and screen, not rlkit's", formerly=False
    )
    fitness_function: str | Callable[..., Any] | None = ENV.shared(
        None, "module:function that rates a policy", object
    )
    info_totals: str = as_in(ReplaySettings, "info_totals", "")
    maximize: str = as_in(ReplaySettings, "maximize", "")
    minimize: str = as_in(ReplaySettings, "minimize", "")
    evaluations: int = ENV.shared(10, "Without a population: ratings logged during the run", WHOLE)
    keep_best: bool = ENV.shared(True, "Store the policy that did best in those", formerly=False)
    eval_episodes: int = ENV.shared(10, "Episodes in the closing evaluation", COUNT)
    drop_fields: str = as_in(ReplaySettings, "drop_fields", "")
    images: str = as_in(ReplaySettings, "images", "auto")
    normalize_observations: bool = ENV.shared(True, "Standardise by the data's statistics")
    reward_scale: float = as_in(ReplaySettings, "reward_scale", 1.0)
    clip_rewards: bool = ENV.shared(False, "Learn from rewards clipped to [-1, 1]")
    buffer_dir: str = ENV.shared("", "Hold the data in files under this directory, not in memory")

    batch_size: int = shared(128, "Transitions in an update", COUNT)
    burn_in: int = as_in(ReplaySettings, "burn_in", 8)
    n_steps: Tunable[int] = as_in(ReplaySettings, "n_steps", 1)
    lr: Tunable[float] = as_in(ReplaySettings, "lr", LogUniform(2e-4, 5e-3, default=2e-3))
    gamma: Tunable[float] = as_in(ReplaySettings, "gamma", Choice(0.95, 0.98, 0.99, default=0.99))
    tau: Tunable[float] = as_in(ReplaySettings, "tau", LogUniform(5e-3, 0.1, default=0.04))

    def __post_init__(self) -> None:
        store_absolute(self, "data", locate)
        if self.fitness_function is not None:
            # The function picks the winner too.
            object.__setattr__(self, "playoff_share", 0.0)
        super().__post_init__()
        if Measure.of(self.maximize, self.minimize).key and self.fitness_function is not None:
            raise UsageError("Rate policies by fitness_function or by a key of info, not by both.")
        describe_network(self)
