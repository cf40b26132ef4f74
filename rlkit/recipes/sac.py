"""Soft actor-critic (Haarnoja et al., 2018), with a learned temperature."""

from collections.abc import Callable
from dataclasses import dataclass

from rlkit.envs import PopulationEnv
from rlkit.launch.parts import make_actor_and_critics, replay_trainer, stochastic_actor
from rlkit.objectives import DiscreteSACLoss, SACLoss
from rlkit.population import Tunable, Uniform
from rlkit.population.ranges import COUNT, NUMBER, POSITIVE
from rlkit.settings.fields import shared, tunable
from rlkit.settings.registry import register_recipe
from rlkit.settings.replay import ContinuousControlSettings
from rlkit.trainers import Trainer


@dataclass(frozen=True, kw_only=True)
class SACConfig(ContinuousControlSettings):
    """Soft actor-critic, for discrete or bounded continuous actions."""

    main_settings = ContinuousControlSettings.main_settings

    target_entropy: Tunable[float] = tunable(
        Uniform(-2.0, 0.0, default=-1.0),
        "The entropy to steer to: per continuous dimension, or the log of its share of the most",
        NUMBER,
    )
    actor_every: Tunable[int] = tunable(1, "Critic updates per actor update", COUNT)
    alpha_init: float = shared(0.2, "The first temperature", POSITIVE)
    critics: int = shared(2, "Critics per member", COUNT)


@register_recipe("sac", SACConfig, actions=["continuous", "discrete"])
def build(
    config: SACConfig, env: PopulationEnv, *, make_loss: Callable[..., SACLoss] | None = None
) -> Trainer:
    actor, critics = make_actor_and_critics(config, env, stochastic_actor(env), config.critics)
    usual = DiscreteSACLoss if env.actions.kind == "discrete" else SACLoss
    loss = (make_loss or usual)(
        actor,
        critics,
        gamma=config.gamma,
        alpha_init=config.alpha_init,
        target_entropy=config.target_entropy,
        actor_every=config.actor_every,
    )
    return replay_trainer(config, actor, loss)
