"""Ape-X (Horgan et al., 2018): DQN whose actors each explore at their own rate, ahead of it."""

from dataclasses import dataclass
from functools import partial

from rlkit.envs import PopulationEnv
from rlkit.modules import EpsilonLadder
from rlkit.population import LogUniform, Tunable, Uniform
from rlkit.population.ranges import FRACTION, NON_NEGATIVE
from rlkit.recipes.dqn import DQNConfig
from rlkit.recipes.dqn import build as build_dqn
from rlkit.settings.fields import tunable
from rlkit.settings.registry import register_recipe
from rlkit.settings.replay import ReplaySettings, shares_replay
from rlkit.trainers import Trainer


@dataclass(frozen=True, kw_only=True)
class ApexConfig(DQNConfig):
    """Ape-X: prioritised n-step DQN, fed by asynchronous actors with an epsilon each."""

    main_settings = (*ReplaySettings.main_settings, "workers")

    workers: int = 1
    split: str = "envs"
    max_lag: int = 2

    envs_per_member: int = 16
    split_batch: bool = False  # Each member needs the whole ladder of epsilons.
    dueling: bool = True
    prioritized: bool = True
    n_steps: Tunable[int] = 3
    # Most actors are nearly greedy from the start, so variety must come from the warm-up.
    init_random_frames: int = 10_000
    updates_per_frame: Tunable[float] = 0.125
    exploration_frames: Tunable[int] = 0
    epsilon_end: Tunable[float] = tunable(
        LogUniform(0.1, 0.8, default=0.4),
        "The first env's chance of a random action; the others' are powers of it",
        FRACTION,
        needs=lambda config: not config.noisy,
    )
    epsilon_alpha: Tunable[float] = tunable(
        Uniform(1.0, 8.0, default=7.0),
        "The last env's chance is the first's to the power of 1 plus this",
        NON_NEGATIVE,
        needs=lambda config: not config.noisy,
    )


@register_recipe("apex", ApexConfig, actions=["discrete"])
def build(config: ApexConfig, env: PopulationEnv) -> Trainer:
    ladder = partial(
        EpsilonLadder,
        epsilon=config.epsilon_end,
        alpha=config.epsilon_alpha,
        anneal_frames=config.exploration_frames,
        pooled=shares_replay(config),
    )
    return build_dqn(config, env, explore=ladder)
