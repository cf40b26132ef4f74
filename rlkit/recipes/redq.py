"""Randomised ensembled double Q-learning (Chen et al., 2021)."""

from dataclasses import dataclass
from functools import partial

from rlkit.envs import PopulationEnv
from rlkit.objectives import REDQLoss
from rlkit.population import Integer, Tunable
from rlkit.population.ranges import COUNT
from rlkit.recipes.sac import SACConfig
from rlkit.recipes.sac import build as build_sac
from rlkit.settings.fields import fixed, shared
from rlkit.settings.registry import register_recipe
from rlkit.trainers import Trainer


@dataclass(frozen=True, kw_only=True)
class REDQConfig(SACConfig):
    """REDQ: SAC with many critics and many updates a step, for when frames are dear."""

    main_settings = (*SACConfig.main_settings, "critics")

    frames: int = 20_000
    frames_per_batch: int = 1
    batch_size: Tunable[int] = 128
    updates_per_frame: Tunable[float] = 20.0
    actor_every: Tunable[int] = 20
    critics: int = 10
    width: Tunable[int] = Integer(32, 128, log=True, default=64)

    first_entropy: float | None = fixed(0.0)
    distributional: bool = fixed(False)
    atoms: int = fixed(51)

    subset: int = shared(2, "Random critics whose minimum is the target", COUNT)


@register_recipe("redq", REDQConfig, actions=["continuous"])
def build(config: REDQConfig, env: PopulationEnv) -> Trainer:
    make_loss = partial(REDQLoss, subset=config.subset, pessimism=config.pessimism)
    return build_sac(config, env, make_loss=make_loss)
