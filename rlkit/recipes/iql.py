"""Implicit Q-learning (Kostrikov et al., 2022), from recorded steps."""

from dataclasses import dataclass

from rlkit.launch.offline import RATING, OfflineTask
from rlkit.launch.parts import make_actor_and_critics, network_spec, stochastic_actor
from rlkit.modules import Critic
from rlkit.objectives import IQLLoss, SoftUpdate
from rlkit.objectives.imitation import EXPECTILES
from rlkit.population import LogUniform, Population, Tunable, Uniform
from rlkit.population.ranges import COUNT, NON_NEGATIVE, POSITIVE
from rlkit.settings.fields import shared, tunable
from rlkit.settings.offline import OfflineSettings
from rlkit.settings.registry import register_recipe
from rlkit.trainers import Trainer


@dataclass(frozen=True, kw_only=True)
class IQLConfig(OfflineSettings):
    """Implicit Q-learning from a dataset. A frame is a transition drawn for an update."""

    main_settings = (*OfflineSettings.main_settings, "expectile", "beta")

    expectile: Tunable[float] = tunable(
        Uniform(0.6, 0.95, default=0.7),
        "Above 0.5, states are valued by their better actions",
        EXPECTILES,
    )
    beta: Tunable[float] = tunable(
        LogUniform(0.3, 30.0, default=3.0),
        "How much more the better actions are imitated",
        NON_NEGATIVE,
    )
    max_weight: float = shared(100.0, "The most that one action counts in that", POSITIVE)
    reward_size: float = shared(
        0.25, "Scale the data's rewards to this root mean square; 0 leaves them", NON_NEGATIVE
    )
    critics: int = shared(2, "Critics per member", COUNT)


@register_recipe("iql", IQLConfig, **RATING)
def build(config: IQLConfig, population: Population) -> Trainer:
    task = OfflineTask(config, population)
    config, env = task.tuned(config), task.env
    actor, critics = make_actor_and_critics(config, env, stochastic_actor(env), config.critics)
    loss = IQLLoss(
        actor,
        critics,
        Critic(critics.encoder, network_spec(config)),
        expectile=config.expectile,
        beta=config.beta,
        max_weight=config.max_weight,
        gamma=config.gamma,
    )
    trainer = task.trainer(config, actor, loss, config.reward_size or None)
    trainer.register_op("post_optim", SoftUpdate(loss, tau=config.tau).step)
    return trainer
