"""Ready-made algorithms, and what you need to add your own.

A recipe is a config, which holds its settings and its search space, and a function that wires it.
"""

from typing import TYPE_CHECKING, Any

from rlkit.launch.building import build_trainer
from rlkit.launch.comparing import compare
from rlkit.launch.parts import make_encoder, make_encoders, network_spec, replay_trainer
from rlkit.launch.running import resume, train
from rlkit.launch.tuning import tune_config
from rlkit.launch.winner import write_winner_configs
from rlkit.settings.agent import AgentSettings
from rlkit.settings.base import RecipeConfig
from rlkit.settings.data import DataSettings
from rlkit.settings.fields import fixed, shared, tunable
from rlkit.settings.on_policy import OnPolicySettings
from rlkit.settings.registry import all_recipes, register_recipe
from rlkit.settings.replay import ReplaySettings

# Importing a recipe registers it, so this is the order in which they are listed.
# isort: off
from rlkit.recipes.dqn import DQNConfig
from rlkit.recipes.rainbow import RainbowConfig
from rlkit.recipes.ppo import PPOConfig
from rlkit.recipes.a2c import A2CConfig
from rlkit.recipes.pg import PGConfig
from rlkit.recipes.ddpg import DDPGConfig
from rlkit.recipes.td3 import TD3Config
from rlkit.recipes.sac import SACConfig
from rlkit.recipes.redq import REDQConfig
from rlkit.recipes.impala import IMPALAConfig
from rlkit.recipes.appo import APPOConfig
from rlkit.recipes.apex import ApexConfig
from rlkit.recipes.ippo import IPPOConfig
from rlkit.recipes.mappo import MAPPOConfig
from rlkit.recipes.maddpg import MADDPGConfig
from rlkit.recipes.matd3 import MATD3Config
from rlkit.recipes.cql import CQLConfig
from rlkit.recipes.iql import IQLConfig
from rlkit.recipes.bc import BCConfig
from rlkit.recipes.neural_ucb import NeuralUCBConfig
from rlkit.recipes.neural_ts import NeuralTSConfig
from rlkit.recipes.slateq import SlateQConfig
from rlkit.recipes.grpo import GRPOConfig
from rlkit.recipes.dpo import DPOConfig
# isort: on

if TYPE_CHECKING:
    RECIPES: dict[str, type[RecipeConfig]]
    """Each recipe's config class, by the name that `rlkit train` takes."""

__all__ = [
    "RECIPES",
    "A2CConfig",
    "APPOConfig",
    "AgentSettings",
    "ApexConfig",
    "BCConfig",
    "CQLConfig",
    "DDPGConfig",
    "DPOConfig",
    "DQNConfig",
    "DataSettings",
    "GRPOConfig",
    "IMPALAConfig",
    "IPPOConfig",
    "IQLConfig",
    "MADDPGConfig",
    "MAPPOConfig",
    "MATD3Config",
    "NeuralTSConfig",
    "NeuralUCBConfig",
    "OnPolicySettings",
    "PGConfig",
    "PPOConfig",
    "REDQConfig",
    "RainbowConfig",
    "RecipeConfig",
    "ReplaySettings",
    "SACConfig",
    "SlateQConfig",
    "TD3Config",
    "build_trainer",
    "compare",
    "fixed",
    "make_encoder",
    "make_encoders",
    "network_spec",
    "register_recipe",
    "replay_trainer",
    "resume",
    "shared",
    "train",
    "tunable",
    "tune_config",
    "write_winner_configs",
]


def __getattr__(name: str) -> Any:
    # On demand, because it imports every installed package that adds a recipe.
    if name == "RECIPES":
        return all_recipes()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
