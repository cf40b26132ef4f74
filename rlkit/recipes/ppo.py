"""Proximal policy optimisation (Schulman et al., 2017), clipped or with an adaptive KL penalty."""

from dataclasses import dataclass

from rlkit.collectors import Collector
from rlkit.envs import PopulationEnv
from rlkit.launch.parts import loss_weights, make_encoders, network_spec
from rlkit.modules import Actor, Critic
from rlkit.multiagent import CentralEncoder
from rlkit.objectives import GAE, ClipPPOLoss, KLPenaltyPPOLoss, PolicyGradientLoss
from rlkit.optim import Adam
from rlkit.population import LogUniform, Tunable, Uniform
from rlkit.population.ranges import COUNT, FRACTION, NON_NEGATIVE, POSITIVE
from rlkit.settings.fields import shared, tunable
from rlkit.settings.networks import sequence_length
from rlkit.settings.on_policy import OnPolicySettings
from rlkit.settings.registry import register_recipe
from rlkit.trainers import AdaptKL, Minibatches, NormalizeRewards, TargetKL, Trainer


@dataclass(frozen=True, kw_only=True)
class PPOConfig(OnPolicySettings):
    """PPO, for any actions."""

    main_settings = (*OnPolicySettings.main_settings, "batch_size", "num_epochs")

    batch_size: Tunable[int] = tunable(256, "Steps in a minibatch", COUNT)
    num_epochs: Tunable[int] = tunable(8, "Passes over each rollout", COUNT)
    lmbda: Tunable[float] = tunable(Uniform(0.8, 0.99, default=0.97), "GAE's lambda", FRACTION)
    clip_epsilon: Tunable[float] = tunable(
        Uniform(0.1, 0.4, default=0.2),
        "The ratio's clip",
        POSITIVE,
        needs=lambda config: not config.kl_penalty,
    )
    kl_penalty: bool = shared(False, "Penalise the KL divergence instead of clipping")
    kl_target: Tunable[float] = tunable(
        LogUniform(3e-3, 3e-2, default=0.01),
        "The divergence per rollout that the penalty steers to",
        POSITIVE,
        needs="kl_penalty",
    )
    max_kl: Tunable[float] = tunable(
        0.0, "End a rollout's epochs past this divergence; 0 never", NON_NEGATIVE, needs="max_kl"
    )


@register_recipe("ppo", PPOConfig)
def build(config: PPOConfig, env: PopulationEnv, *, central_critic: bool = False) -> Trainer:
    for_actor, for_critic = make_encoders(config, env)
    if central_critic:  # In a game, it sees the global state too.
        for_critic = CentralEncoder(for_critic)
    actor, critic = Actor(for_actor, network_spec(config)), Critic(for_critic, network_spec(config))

    loss: PolicyGradientLoss
    if config.kl_penalty:
        loss = KLPenaltyPPOLoss(actor, critic, kl_target=config.kl_target, **loss_weights(config))
    else:
        loss = ClipPPOLoss(actor, critic, clip_epsilon=config.clip_epsilon, **loss_weights(config))

    trainer = Trainer(
        collector=Collector(env, actor, frames_per_batch=config.frames_per_batch),
        loss_module=loss,
        optimizer=Adam(loss, config.lr, eps=config.adam_eps, max_grad_norm=config.max_grad_norm),
        total_frames=config.frames,
        num_epochs=config.num_epochs,
    )
    # Once for each rollout: scale its rewards, then estimate its advantages.
    if config.normalize_rewards:
        NormalizeRewards(config.gamma).register(trainer)
    trainer.register_op("batch_process", GAE(critic, gamma=config.gamma, lmbda=config.lmbda))
    # In each epoch: shuffle it, and make an update on each minibatch.
    Minibatches(config.batch_size, sequence_length=sequence_length(config)).register(trainer)
    if isinstance(loss, KLPenaltyPPOLoss):
        AdaptKL(loss).register(trainer)
    if "max_kl" in config.tuned:  # It is not 0.
        TargetKL(actor, config.max_kl).register(trainer)
    return trainer
