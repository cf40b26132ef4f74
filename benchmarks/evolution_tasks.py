"""The tasks of the evolution benchmark, in two halves: one to design on, and one to report.

Each budget was set with one default agent alone, so that it has not yet finished learning.
"""

from functools import partial

from evolution_envs import Corridor, badly_scaled

from rlkit.population import Integer
from rlkit.recipes import (
    DDPGConfig,
    DQNConfig,
    IPPOConfig,
    PPOConfig,
    RecipeConfig,
    SACConfig,
    TD3Config,
)

# The default width of 256 would make these runs seven times as long.
_SMALL = {"width": Integer(32, 128, log=True, default=64), "batch_size": 128}
_BINNED = ["gymnasium.wrappers:DiscretizeAction(bins=5)"]

DESIGN: dict[str, RecipeConfig] = {
    "ppo-pendulum": PPOConfig(env="Pendulum-v1", frames=60_000),
    "ppo-double-pendulum": PPOConfig(env="InvertedDoublePendulum-v5", frames=48_000),
    "ppo-reacher": PPOConfig(env="Reacher-v5", frames=100_000),
    "ppo-lander": PPOConfig(env="LunarLander-v3", frames=120_000),
    "ppo-cheetah": PPOConfig(env="HalfCheetah-v5", frames=120_000),
    "ppo-hopper": PPOConfig(env="Hopper-v5", frames=120_000),
    "ppo-swimmer": PPOConfig(env="Swimmer-v5", frames=120_000),
    "ppo-mountain-car": PPOConfig(env="MountainCarContinuous-v0", frames=60_000),
    "ppo-scaled-cartpole": PPOConfig(env=partial(badly_scaled, "CartPole-v1", 1e-3), frames=12_000),
    "ippo-spread": IPPOConfig(env="mpe2:simple_spread_v4", frames=30_000),
    "dqn-acrobot": DQNConfig(env="Acrobot-v1", frames=20_000),
    "dqn-cartpole": DQNConfig(env="CartPole-v1", frames=15_000),
    "dqn-lander": DQNConfig(env="LunarLander-v3", frames=50_000),
    "sac-pendulum": SACConfig(env="Pendulum-v1", frames=4_000, **_SMALL),
    "dqn-mountain-car": DQNConfig(env="MountainCar-v0", frames=80_000),
    "dqn-taxi": DQNConfig(env="Taxi-v4", frames=15_000),
    "sac-double-pendulum": SACConfig(env="InvertedDoublePendulum-v5", frames=10_000, **_SMALL),
    "td3-lander-continuous": TD3Config(env="LunarLanderContinuous-v3", frames=15_000, **_SMALL),
    "dqn-frozen-lake": DQNConfig(env="FrozenLake-v1", frames=5_000),
    "dqn-pendulum": DQNConfig(env="Pendulum-v1", wrappers=_BINNED, frames=16_000),
    "sac-reacher": SACConfig(env="Reacher-v5", frames=4_000, **_SMALL),
    "td3-inverted-pendulum": TD3Config(env="InvertedPendulum-v5", frames=5_000, **_SMALL),
}
HELD_OUT: dict[str, RecipeConfig] = {
    "ppo-acrobot": PPOConfig(env="Acrobot-v1", frames=14_000),
    "ppo-taxi": PPOConfig(env="Taxi-v4", frames=30_000),
    "ppo-walker": PPOConfig(env="Walker2d-v5", frames=80_000),
    "ppo-pusher": PPOConfig(env="Pusher-v5", frames=80_000),
    "ppo-lander-continuous": PPOConfig(env="LunarLanderContinuous-v3", frames=70_000),
    "ppo-swingup": PPOConfig(env="dm_control/cartpole-swingup", frames=60_000),
    "ppo-scaled-pendulum": PPOConfig(
        env=partial(badly_scaled, "InvertedPendulum-v5", 1e4), frames=12_000
    ),
    "ppo-corridor": PPOConfig(env=Corridor, frames=40_000),
    "ippo-listener": IPPOConfig(env="mpe2:simple_speaker_listener_v4", frames=40_000),
    "dqn-spread": DQNConfig(env="mpe2:simple_spread_v4", frames=6_000),
    "dqn-inverted-pendulum": DQNConfig(env="InvertedPendulum-v5", wrappers=_BINNED, frames=8_000),
    "sac-hopper": SACConfig(env="Hopper-v5", frames=6_000, **_SMALL),
    "ddpg-pusher": DDPGConfig(env="Pusher-v5", frames=3_000, **_SMALL),
}
TASKS = DESIGN | HELD_OUT


def is_off_policy(task: str) -> bool:
    return hasattr(TASKS[task], "shared_replay")
