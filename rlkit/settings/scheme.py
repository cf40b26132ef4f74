"""How a population evolves where its config leaves that open. It depends on what members share."""

from dataclasses import asdict, dataclass, fields, replace

from rlkit.envs.variation import has_ranges
from rlkit.settings.agent import AgentSettings
from rlkit.settings.base import Config, RecipeConfig, altered
from rlkit.settings.on_policy import OnPolicySettings, shares_rollouts
from rlkit.settings.replay import ReplaySettings, shares_replay


@dataclass(frozen=True)
class Scheme:
    """The settings of these names. The defaults are for members that each learn alone."""

    fitness: str = "returns"
    own_episodes: bool = False
    selection: str = "tournament"
    selection_margin: float = 1.5
    replaced_share: float = 0.25
    architecture_chance: float = 0.3
    redraw: float = 0.0
    reversion: float = 0.0
    final_population: int = 2
    cut_playoff: bool = False
    inherit_updates: bool = False


# A poor member costs few frames on one pool, so a slight lead replaces it. The final pick is noisy,
# and members that drift apart learn little from each other's rollouts, so all are kept good.
ON_SHARED_ROLLOUTS = Scheme(
    selection="truncation",
    selection_margin=0.0,
    replaced_share=0.5,
    architecture_chance=0.1,
    redraw=0.25,
    reversion=0.5,
)
# These members are rated on whole episodes, of which each plays few.
ON_SHARED_REPLAY = replace(
    ON_SHARED_ROLLOUTS, own_episodes=True, cut_playoff=True, inherit_updates=True
)


def scheme_of(config: RecipeConfig) -> Scheme:
    given = {each.name: getattr(config, each.name, None) for each in fields(Scheme)}
    chosen = {name: value for name, value in given.items() if value not in (None, "auto")}
    return replace(_usual(config), **chosen)


def with_scheme(config: Config) -> Config:
    """For a run to store, so that it resumes under the scheme that it began with.

    The fitness stays open, since a resume with other workers may need another.
    """
    if config.population == 1:
        return config
    settings = asdict(scheme_of(config))
    del settings["fitness"]
    return altered(config, **settings)


def shares_buffer(config: RecipeConfig) -> bool:
    """Whether it is a population whose members in a process fill one replay buffer."""
    return isinstance(config, ReplaySettings) and shares_replay(config) and config.population > 1


def shares_experience(config: RecipeConfig) -> bool:
    """Whether it is a population that learns from one pool: of rollouts, or a replay buffer."""
    return shares_rollouts(config) or shares_buffer(config)


def shards_of(config: RecipeConfig) -> int:
    """The workers that the members are split over, each with a pool of its own; 0 if none."""
    return config.workers if isinstance(config, AgentSettings) and config.splits_members else 0


def starts_alike(config: RecipeConfig) -> bool:
    """Evolution on one pool starts near the defaults, and mutates its way out from there."""
    return shares_experience(config) and config.evolve and config.default_members > 0


def _usual(config: RecipeConfig) -> Scheme:
    if not isinstance(config, AgentSettings):
        return Scheme()
    size, shards = config.population, shards_of(config)
    if shares_rollouts(config):
        # Advantages are of the reward, and are compared within one process.
        fitness = "returns" if shards or config.maximize or config.minimize else "advantages"
        return replace(ON_SHARED_ROLLOUTS, fitness=fitness, final_population=size)
    if shares_buffer(config):
        # The control, and two that go on competing.
        return replace(ON_SHARED_REPLAY, final_population=min(max(3, shards), size))
    if has_ranges(config.env_kwargs):
        # A sole survivor would be the anchor, unless a few episodes clearly beat it.
        return Scheme(final_population=max(2, shards))
    # On-policy, the best member needs all the frames. No worker is left idle, though.
    return Scheme(final_population=max(1 if isinstance(config, OnPolicySettings) else 2, shards))
