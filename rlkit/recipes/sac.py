"""Soft actor-critic (Haarnoja et al., 2018), with a learned temperature."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from rlkit.envs import PopulationEnv
from rlkit.errors import UsageError
from rlkit.launch.parts import make_actor_and_critics, replay_trainer, stochastic_actor
from rlkit.modules import DistributionalCritics
from rlkit.modules.q_network import ATOMS
from rlkit.objectives import DiscreteSACLoss, DistributionalSACLoss, SACLoss
from rlkit.population import Tunable, Uniform
from rlkit.population.ranges import COUNT, FRACTION, NUMBER, POSITIVE
from rlkit.settings.fields import shared, tunable
from rlkit.settings.registry import register_recipe
from rlkit.settings.replay import ContinuousControlSettings
from rlkit.trainers import ScaleRewards, Trainer


@dataclass(frozen=True, kw_only=True)
class SACConfig(ContinuousControlSettings):
    """Soft actor-critic, for discrete or bounded continuous actions."""

    main_settings = ContinuousControlSettings.main_settings

    target_entropy: Tunable[float] = tunable(
        Uniform(-2.0, 0.0, default=-1.0),
        "The entropy to steer to: per continuous dimension, or log10 of its share of the most",
        NUMBER,
    )
    first_entropy: float | None = shared(
        None, "Discrete: the share that it falls from. Unset, 0.85, or 0 with init_from", FRACTION
    )
    actor_every: Tunable[int] = tunable(1, "Critic updates per actor update", COUNT)
    alpha_init: float = shared(0.2, "The first temperature", POSITIVE)
    critics: int = shared(2, "Critics per member", COUNT)
    pessimism: Tunable[float] = tunable(1.0, "1 takes the critics' minimum, 0 their mean", FRACTION)
    scale_rewards: bool = shared(False, "Divide rewards by the largest discounted return so far")
    distributional: bool = shared(False, "Learn distributions of returns. It scales the rewards")
    atoms: int = shared(51, "The returns in such a distribution", ATOMS)


@register_recipe("sac", SACConfig, actions=["continuous", "discrete"])
def build(
    config: SACConfig, env: PopulationEnv, *, make_loss: Callable[..., SACLoss] | None = None
) -> Trainer:
    is_discrete = env.actions.kind == "discrete"
    if config.distributional and is_discrete:
        raise UsageError("Distributional sac needs continuous actions. Try rainbow.")
    ensemble = partial(DistributionalCritics, atoms=config.atoms) if config.distributional else None
    actor, critics = make_actor_and_critics(
        config, env, stochastic_actor(env), config.critics, ensemble
    )
    usual: Callable[..., Any] = DistributionalSACLoss if config.distributional else SACLoss
    if is_discrete:
        if (first_entropy := config.first_entropy) is None:
            first_entropy = 0.0 if config.init_from else 0.85  # A trained policy explores less.
        usual = partial(DiscreteSACLoss, first_entropy=first_entropy)
    loss = (make_loss or partial(usual, pessimism=config.pessimism))(
        actor,
        critics,
        gamma=config.gamma,
        alpha_init=config.alpha_init,
        target_entropy=config.target_entropy,
        actor_every=config.actor_every,
    )
    trainer = replay_trainer(config, actor, loss)
    if is_discrete:
        trainer.register_op("pre_optim_steps", lambda: setattr(loss, "progress", trainer.progress))
    if config.scale_rewards or config.distributional:
        ScaleRewards(trainer.modules["replay"], gamma=config.gamma).register(trainer)
    return trainer
