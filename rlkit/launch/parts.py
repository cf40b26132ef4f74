"""The parts that many recipes make from their settings in the same way."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import nn

from rlkit.collectors import Collector
from rlkit.data import ReplayBuffer
from rlkit.envs import PopulationEnv
from rlkit.modules import (
    Actor,
    CNNSpec,
    Critic,
    CriticEnsemble,
    DiscreteCritics,
    Encoder,
    NetworkSpec,
    Policy,
    TanhGaussianActor,
)
from rlkit.objectives import PolicyGradientLoss, SoftUpdate
from rlkit.optim import Adam
from rlkit.population import Tunable, Tuned
from rlkit.settings.base import independent_agents
from rlkit.settings.networks import NetworkSettings, sequence_length
from rlkit.settings.on_policy import OnPolicySettings
from rlkit.settings.replay import ReplaySettings, shares_replay
from rlkit.trainers import Hindsight, Minibatches, NormalizeRewards, Replay, Trainer

A = TypeVar("A", bound=Policy)

WHOLE_ROLLOUT = 2**31


def network_spec(config: NetworkSettings) -> Tuned[NetworkSpec]:
    """In a recipe's `build`: each member's architecture, from `depth`, `width` and the like."""
    return config.tuned["network"]


def make_encoder(config: NetworkSettings, env: PopulationEnv) -> Encoder:
    """In a recipe's `build`: what turns observations into features, with any CNN and memory."""
    return Encoder(
        env,
        cnn=config.tuned.get("cnn", CNNSpec()),
        cnn_features=config.cnn_features,
        memory=config.tuned.get("memory"),
        previous_action=config.previous_action,
        previous_reward=config.previous_reward,
    )


def make_encoders(config: NetworkSettings, env: PopulationEnv) -> tuple[Encoder, Encoder]:
    """In a recipe's `build`: an actor's encoder and its critic's, one if `share_encoder` is on."""
    first = make_encoder(config, env)
    return first, first if config.share_encoder else make_encoder(config, env)


def make_actor_critic(config: NetworkSettings, env: PopulationEnv) -> tuple[Actor, Critic]:
    """A stochastic actor, and a critic of states."""
    for_actor, for_critic = make_encoders(config, env)
    return Actor(for_actor, network_spec(config)), Critic(for_critic, network_spec(config))


def make_actor_and_critics(
    config: NetworkSettings,
    env: PopulationEnv,
    actor_type: Callable[..., A],
    critics: int,
    critics_type: Callable[..., Any] | None = None,
) -> tuple[A, Any]:
    """An actor, and an ensemble of that many critics of its actions."""
    for_actor, for_critics = make_encoders(config, env)
    spec = network_spec(config)
    usual = DiscreteCritics if env.actions.kind == "discrete" else CriticEnsemble
    return actor_type(for_actor, spec), (critics_type or usual)(for_critics, spec, size=critics)


def stochastic_actor(env: PopulationEnv) -> Callable[..., Any]:
    """The class of actor that off-policy learners have for `env`'s actions."""
    return Actor if env.actions.kind == "discrete" else TanhGaussianActor


def loss_weights(config: OnPolicySettings) -> dict[str, Any]:
    """The arguments that every policy-gradient loss takes."""
    return {
        "entropy_coeff": config.entropy_coeff,
        "critic_coeff": config.critic_coeff,
        "normalize_advantage": config.normalize_advantage,
    }


def rollout_trainer(
    config: OnPolicySettings, loss: PolicyGradientLoss, num_epochs: Tunable[int] = 1
) -> Trainer:
    """A trainer that collects with the loss's actor, and scales rewards. It needs advantages."""
    trainer = Trainer(
        collector=Collector(loss.actor.env, loss.actor, frames_per_batch=config.frames_per_batch),
        loss_module=loss,
        optimizer=Adam(loss, config.lr, eps=config.adam_eps, max_grad_norm=config.max_grad_norm),
        total_frames=config.frames,
        num_epochs=num_epochs,
    )
    if config.normalize_rewards:
        NormalizeRewards(config.gamma).register(trainer)
    return trainer


def cut_into_sequences(config: NetworkSettings, trainer: Trainer) -> None:
    """With memory, one update on a whole rollout takes it as sequences of `sequence_length`."""
    if config.recurrent:
        Minibatches(WHOLE_ROLLOUT, sequence_length=config.sequence_length).register(trainer)


def replay_collector(config: ReplaySettings, policy: Policy) -> Collector:
    """Members that share a buffer also share the random steps that first fill it."""
    fillers = config.members if shares_replay(config) else 1
    return Collector(
        policy.env,
        policy,
        frames_per_batch=config.frames_per_batch,
        init_random_frames=-(-config.init_random_frames // fillers),
    )


def make_replay(config: ReplaySettings) -> Replay:
    """The hook that stores each batch in a new buffer, and draws the updates' samples."""
    # Room for the whole run is enough; the last batch may overshoot by a step in every env.
    most = config.frames // independent_agents(config) + config.members * config.envs_per_member
    buffer = ReplayBuffer(
        min(config.buffer_size, most),
        shared=shares_replay(config),
        prioritized=config.prioritized,
        alpha=config.priority_alpha,
        beta=config.priority_beta,
        n_steps=config.n_steps,
        gamma=config.gamma,
        sequence_length=sequence_length(config),
        burn_in=config.burn_in if config.recurrent else 0,
        directory=config.buffer_dir or None,
    )
    return Replay(buffer, batch_size=config.batch_size, updates_per_frame=config.updates_per_frame)


def replay_trainer(config: ReplaySettings, policy: Policy, loss: nn.Module) -> Trainer:
    """In a recipe's `build`: the off-policy loop that `ReplaySettings` describe.

    It collects with `policy` into a replay buffer, takes Adam steps on `loss` with samples from
    that buffer, and moves the loss's target networks by `tau` after each.
    """
    trainer = Trainer(
        collector=replay_collector(config, policy),
        loss_module=loss,
        # Clipping would mute the rare terminal steps that anchor the values, which then drift up.
        optimizer=Adam(loss, config.lr, eps=config.adam_eps),
        total_frames=config.frames,
    )
    (replay := make_replay(config)).register(trainer)
    if config.her:
        Hindsight(replay.buffer, share=config.her_share).register(trainer)
    trainer.register_op("post_optim", SoftUpdate(loss, tau=config.tau).step)
    return trainer
