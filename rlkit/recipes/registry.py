"""The recipes by name, and the way from a config to a trainer."""

from collections.abc import Callable
from typing import Any

from rlkit.envs import PopulationEnv
from rlkit.errors import UsageError, suggest
from rlkit.recipes import dqn, ppo, sac
from rlkit.recipes.config import RecipeConfig
from rlkit.recipes.wiring import add_shared_hooks, open_env
from rlkit.trainers import Trainer

BUILDERS: dict[type[RecipeConfig], Callable[[Any, PopulationEnv], Trainer]] = {
    dqn.DQNConfig: dqn.build,
    ppo.PPOConfig: ppo.build,
    sac.SACConfig: sac.build,
    sac.REDQConfig: sac.build,
}
RECIPES = {config.name: config for config in BUILDERS}


def find_recipe(name: str) -> type[RecipeConfig]:
    if name not in RECIPES:
        raise UsageError(f"Unknown recipe {name!r}. {suggest(name, RECIPES)}")
    return RECIPES[name]


def build_trainer(config: RecipeConfig) -> Trainer:
    """The recipe's trainer, with evolution if it has a population. Add your own hooks to it."""
    env = open_env(config)
    if not isinstance(env.action_space, config.action_spaces):
        able = [
            n for n, other in RECIPES.items() if isinstance(env.action_space, other.action_spaces)
        ]
        raise UsageError(
            f"{config.name} cannot handle the actions of {env.name}, {env.action_space}. "
            f"Use {' or '.join(able)}."
        )
    trainer = BUILDERS[find_recipe(config.name)](config, env)
    add_shared_hooks(config, trainer)
    return trainer
