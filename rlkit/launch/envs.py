"""Opens the env, or the game, that a config names."""

from typing import Any

from rlkit.envs import PopulationEnv, make_env
from rlkit.errors import UsageError
from rlkit.launch.scripts import find_script
from rlkit.multiagent import TeamEnv, make_team_env
from rlkit.multiagent.sources import is_game
from rlkit.population import Population
from rlkit.settings.agent import IMAGES, AgentSettings
from rlkit.settings.base import names_in
from rlkit.settings.fields import Section
from rlkit.settings.parsing import split_names

# The options of `make_env` that a game has too.
TEAM_OPTIONS = (
    *("env_kwargs", "envs_per_member", "normalize_observations", "reward_scale"),
    *("drop_fields", "images", "action_masks", "wrappers"),
)
ABLE = {"discrete": "ppo or dqn", "continuous": "ppo, sac or td3", "mixed": "ppo"}


def open_env(config: AgentSettings, population: Population) -> PopulationEnv | TeamEnv:
    options = _env_options(config)
    if config.recipe.games in ("optional", "never"):
        try:
            return make_env(config.env, population, **options)
        except UsageError:
            if config.recipe.games == "never" or not is_game(config.env, config.env_kwargs):
                raise
    for name in options.keys() - TEAM_OPTIONS:
        if options[name]:
            raise UsageError(f"{name} is for one agent's env. Wrap the game in a factory.")
    return make_team_env(
        config.env,
        population,
        policy_of=config.policies or config.policy_sharing,
        scripts={agent: find_script(agent, each) for agent, each in config.scripts.items()},
        state=getattr(config, "state", "none"),
        **{name: options[name] for name in TEAM_OPTIONS},
    )


def _env_options(config: AgentSettings) -> dict[str, Any]:
    """The env's settings have the names of `make_env`'s arguments."""
    options = {name: getattr(config, name) for name in names_in(config, Section.ENV) - {"env"}}
    return options | {
        "drop_fields": split_names(config.drop_fields),
        "images": IMAGES[config.images],
    }


def check_actions(config: AgentSettings, env: PopulationEnv) -> None:
    if (kind := env.actions.kind) not in config.recipe.actions:
        raise UsageError(
            f"{config.name} cannot handle the actions of {env.name}, {env.action_space}, which "
            f"are {kind}. Use {ABLE[kind]}."
        )
