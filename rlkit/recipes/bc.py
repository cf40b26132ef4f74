"""Behaviour cloning: supervised learning of the actions in recorded steps."""

from dataclasses import dataclass

from rlkit.launch.offline import RATING, OfflineTask
from rlkit.launch.parts import make_encoder, network_spec, stochastic_actor
from rlkit.objectives import BCLoss
from rlkit.population import Population, Tunable
from rlkit.settings.fields import fixed
from rlkit.settings.offline import OfflineSettings
from rlkit.settings.registry import register_recipe
from rlkit.trainers import Trainer


@dataclass(frozen=True, kw_only=True)
class BCConfig(OfflineSettings):
    """Behaviour cloning from a dataset. A frame is a transition drawn for an update."""

    main_settings = (
        *(name for name in OfflineSettings.main_settings if name != "gamma"),
        "batch_size",
    )

    # It learns nothing from rewards.
    n_steps: Tunable[int] = fixed(1)
    gamma: Tunable[float] = fixed(0.99)
    tau: Tunable[float] = fixed(1.0)
    reward_scale: float = fixed(1.0)
    clip_rewards: bool = fixed(False)


@register_recipe("bc", BCConfig, **RATING)
def build(config: BCConfig, population: Population) -> Trainer:
    task = OfflineTask(config, population)
    config = task.tuned(config)
    actor = stochastic_actor(task.env)(make_encoder(config, task.env), network_spec(config))
    return task.trainer(config, actor, BCLoss(actor))
