"""Opens the env, or the game, that a config names."""

from typing import Any

from rlkit.envs import PopulationEnv, make_env
from rlkit.envs.variation import PREFIX, common_arguments
from rlkit.errors import UsageError
from rlkit.launch.schedules import scheduled_arguments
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
    *("info_totals", "maximize", "minimize"),
)
ABLE = {"discrete": "ppo, dqn or sac", "continuous": "ppo, sac or td3", "mixed": "ppo"}


def open_env(config: AgentSettings, population: Population) -> PopulationEnv | TeamEnv:
    options = _env_options(config)
    options["env_kwargs"] = config.env_kwargs | {
        name: population.tune(PREFIX + name, config.env_kwargs[name])
        for name in scheduled_arguments(config)
    }
    if config.recipe.games in ("optional", "never"):
        try:
            return make_env(config.env, population, **options)
        except UsageError:
            common = common_arguments(config.env_kwargs)
            if config.recipe.games == "never" or not is_game(config.env, common):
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
        "info_totals": split_names(config.info_totals),
        "images": IMAGES[config.images],
    }


def check_actions(config: AgentSettings, env: PopulationEnv) -> None:
    if (kind := env.actions.kind) not in config.recipe.actions:
        raise UsageError(
            f"{config.name} cannot handle the actions of {env.name}, {env.action_space}, which "
            f"are {kind}. Use {ABLE[kind]}."
        )
