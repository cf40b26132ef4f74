"""Conservative Q-learning (Kumar et al., 2020), from recorded steps."""

from dataclasses import dataclass

from torch import nn

from rlkit.envs import PopulationEnv
from rlkit.errors import UsageError
from rlkit.launch.offline import RATING, OfflineTask
from rlkit.launch.parts import make_actor_and_critics, make_encoder, network_spec
from rlkit.modules import QNetwork, TanhGaussianActor
from rlkit.modules.policy import NetworkPolicy
from rlkit.objectives import CQLLoss, DiscreteCQLLoss, SoftUpdate
from rlkit.objectives.dqn import DISTANCES
from rlkit.population import LogUniform, Population, Tunable
from rlkit.population.ranges import COUNT, NON_NEGATIVE, NUMBER, POSITIVE, WHOLE
from rlkit.settings.fields import shared, tunable
from rlkit.settings.offline import OfflineSettings
from rlkit.settings.registry import register_recipe
from rlkit.trainers import Trainer

# The settings that `CQLLoss` takes under the same names.
OF_CQL_LOSS = (
    *("action_samples", "temperature", "entropy_backup", "target_gap", "cloning_updates"),
    *("alpha_init", "target_entropy"),
)
# By the kind of action, the settings that only it has.
ONLY_FOR = {
    "discrete": ("double", "dueling", "loss_function"),
    "continuous": (*OF_CQL_LOSS, "critics"),
}


@dataclass(frozen=True, kw_only=True)
class CQLConfig(OfflineSettings):
    """Conservative Q-learning from a dataset. A frame is a transition drawn for an update."""

    main_settings = (*OfflineSettings.main_settings, "conservatism")

    conservatism: Tunable[float] = tunable(
        LogUniform(0.1, 10.0, default=1.0),
        "The weight that keeps to the data's actions",
        NON_NEGATIVE,
    )

    double: bool = shared(True, "Discrete: choose the target's action with the online network")
    dueling: bool = shared(False, "Discrete: learn a state's value and actions' advantages")
    loss_function: str = shared("l2", "Discrete: the distance to the target", tuple(DISTANCES))
    critics: int = shared(2, "Continuous: critics per member", COUNT)
    action_samples: int = shared(4, "Continuous: actions drawn from each of three sources", COUNT)
    temperature: float = shared(1.0, "Continuous: that of the log sum exp", POSITIVE)
    entropy_backup: bool = shared(False, "Continuous: add the entropy bonus to targets")
    target_gap: float | None = shared(None, "Continuous: steer the penalty to this", NUMBER)
    cloning_updates: int = shared(0, "Continuous: first updates that imitate the data", WHOLE)
    alpha_init: float = shared(0.2, "Continuous: the first weight of the entropy", POSITIVE)
    target_entropy: float = shared(-1.0, "Continuous: the entropy per action dimension", NUMBER)


@register_recipe("cql", CQLConfig, **RATING)
def build(config: CQLConfig, population: Population) -> Trainer:
    task = OfflineTask(config, population)
    env = task.env
    _check_actions(config, env)
    config = task.tuned(config)

    policy: NetworkPolicy
    loss: nn.Module
    if env.actions.kind == "discrete":
        policy = QNetwork(make_encoder(config, env), network_spec(config), dueling=config.dueling)
        loss = DiscreteCQLLoss(
            policy,
            conservatism=config.conservatism,
            gamma=config.gamma,
            double=config.double,
            loss_function=config.loss_function,
        )
    else:
        policy, critics = make_actor_and_critics(config, env, TanhGaussianActor, config.critics)
        own = {name: getattr(config, name) for name in OF_CQL_LOSS}
        loss = CQLLoss(policy, critics, conservatism=config.conservatism, gamma=config.gamma, **own)

    trainer = task.trainer(config, policy, loss)
    trainer.register_op("post_optim", SoftUpdate(loss, tau=config.tau).step)
    return trainer


def _check_actions(config: CQLConfig, env: PopulationEnv) -> None:
    kind = env.actions.kind
    for other in ONLY_FOR.keys() - {kind}:
        for name in ONLY_FOR[other]:
            if getattr(config, name) != getattr(CQLConfig, name):
                raise UsageError(f"{name} is for {other} actions, but the data's are {kind}.")
