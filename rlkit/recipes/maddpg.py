"""Multi-agent DDPG (Lowe et al., 2017): one loss and one replay buffer for a whole team."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensordict import TensorDictBase
from torch import nn

from rlkit.errors import UsageError
from rlkit.launch.agents import tune_policies
from rlkit.launch.envs import check_actions
from rlkit.launch.parts import make_encoder, make_replay, network_spec, replay_collector
from rlkit.modules import Actor, CNNSpec, DeterministicActor, Policy
from rlkit.multiagent import Team, TeamEnv
from rlkit.multiagent.central import StateEncoder
from rlkit.multiagent.env import Side
from rlkit.multiagent.maddpg import MADDPGLoss
from rlkit.multiagent.maddpg_parts import CentralCritics
from rlkit.multiagent.trainer import TrainedState
from rlkit.objectives import SoftUpdate
from rlkit.optim import Adam
from rlkit.population import Choice, Integer, LogUniform, Tunable, Uniform
from rlkit.population.ranges import NON_NEGATIVE, POSITIVE
from rlkit.recipes.ddpg import DDPGConfig, with_noise
from rlkit.settings.agent import AgentSettings
from rlkit.settings.fields import fixed, shared, tunable
from rlkit.settings.registry import register_recipe
from rlkit.settings.replay import ReplaySettings
from rlkit.trainers import Trainer

LOSS_SETTINGS = ("gamma", "actor_every", "temperature", "output_penalty")


@dataclass(frozen=True, kw_only=True)
class MADDPGConfig(DDPGConfig):
    """MADDPG, for PettingZoo games: actors climb critics that see the state and all actions."""

    main_settings = (*ReplaySettings.main_settings, "state")

    envs_per_member: int = 8
    normalize_observations: bool = True
    frames_per_batch: int = 128
    init_random_frames: int = 2000
    batch_size: Tunable[int] = 128
    updates_per_frame: Tunable[float] = 0.0625
    n_steps: Tunable[int] = 1
    final_lr_scale: float = 0.0
    depth: Tunable[int] = Integer(2, 3, default=2)
    width: Tunable[int] = Integer(32, 128, log=True, default=64)
    activation: Tunable[str] = Choice("relu", "elu", default="elu")

    lr: Tunable[float] = LogUniform(1e-3, 2e-2, default=7e-3)
    gamma: Tunable[float] = Uniform(0.85, 0.99, default=0.9)
    tau: Tunable[float] = LogUniform(5e-3, 0.1, default=0.05)
    noise: str = "gaussian"
    her: bool = fixed(False)
    her_share: Tunable[float] = fixed(0.0)
    noise_scale: Tunable[float] = 0.2
    temperature: Tunable[float] = tunable(
        1.0, "Of the Gumbel-softmax, for discrete actions", POSITIVE
    )
    output_penalty: Tunable[float] = tunable(
        LogUniform(3e-5, 1e-2, default=1e-4), "On the actors' squared outputs", NON_NEGATIVE
    )
    state: str = shared(
        "observations",
        "The env's state(), or all observations joined",
        ("auto", "env", "observations"),
    )


@register_recipe("maddpg", MADDPGConfig, actions=["discrete", "continuous"], games="joint")
def build(
    config: MADDPGConfig,
    env: TeamEnv,
    *,
    loss_type: type[MADDPGLoss] = MADDPGLoss,
    loss_settings: Sequence[str] = LOSS_SETTINGS,
) -> Trainer:
    """The loss takes each of `loss_settings` as a value for each policy."""
    configs = tune_policies(config, env)
    _refuse_own_replay(config)
    assert env.state is not None
    # An encoder with no weights can be shared, so that the state is encoded once.
    common = None if env.state.observations.images else StateEncoder(env)
    policies, critics = {}, {}
    for name, own in configs.items():
        _check_policy(own, env[name])
        policies[name] = _make_policy(own, env[name])
        encoder = common or StateEncoder(env, cnn=own.tuned.get("cnn", CNNSpec()))
        spec = network_spec(own)
        critics[name] = CentralCritics(env[name], spec, size=own.critics, encoder=encoder)
    team = Team(env, policies)

    options: dict[str, Any] = {
        key: {name: own.tuned[key] for name, own in configs.items()} for key in loss_settings
    }
    loss = loss_type(team, critics, **options)

    trainer = Trainer(
        collector=replay_collector(config, team),
        loss_module=loss,
        optimizer=_make_optimizers(loss, configs, config.adam_eps),
        total_frames=config.frames,
    )
    trainer.register_module("trained", TrainedState(team))  # type: ignore[arg-type]
    trainer.register_op("batch_process", _drop_unread, names=list(configs))
    make_replay(next(iter(configs.values()))).register(trainer)
    targets = {name: SoftUpdate(loss.learners[name], tau=own.tau) for name, own in configs.items()}
    trainer.register_op("post_optim", _move_targets, team=team, targets=targets)
    return trainer


def _refuse_own_replay(config: MADDPGConfig) -> None:
    common = ReplaySettings.settings().keys() - AgentSettings.settings().keys()
    for policy, table in config.policy_settings.items():
        for name in sorted(table.keys() & common - {"lr", "gamma", "tau"}):
            raise UsageError(
                f"In the policy_settings of {policy}: in {config.name}, {name} is the same for "
                "the whole team."
            )


def _check_policy(config: MADDPGConfig, side: Side) -> None:
    if side.team.roster.turn_based:
        raise UsageError(
            f"{config.name} needs agents that act at once, but {side.team.name} is turn-based. "
            "Use ippo, mappo or dqn."
        )
    check_actions(config, side)
    n_steps = config.tuned["n_steps"]
    wanted = {
        "recurrent": config.recurrent,
        "curiosity": config.curiosity,
        "n_steps above 1": n_steps.range is not None or n_steps[0] != 1,
    }
    for name in filter(wanted.get, wanted):
        raise UsageError(
            f"{config.name} does not support {name}. Independent learners do: use dqn or td3."
        )


def _make_policy(config: MADDPGConfig, side: Side) -> Policy:
    encoder = make_encoder(config, side)
    if side.actions.kind == "discrete":
        return Actor(encoder, network_spec(config))
    return with_noise(config, DeterministicActor(encoder, network_spec(config)))


def _make_optimizers(
    loss: MADDPGLoss, configs: Mapping[str, MADDPGConfig], eps: float
) -> list[Adam]:
    """One for all policies that share a learning rate."""
    groups: dict[Tunable[float], list[nn.Module]] = {}
    for name, own in configs.items():
        groups.setdefault(own.lr, []).append(loss.learners[name])
    return [Adam(modules, lr, eps=eps) for lr, modules in groups.items()]


def _drop_unread(batch: TensorDictBase, names: list[str]) -> None:
    """The critics read the state at the root, so the buffer need not hold every agent's copy."""
    for name in names:
        del batch[name]["state"], batch["next"][name]["state"]
        # Only lagging workers write it, and a buffer's entries must not depend on those.
        batch[name].pop("action_log_prob", None)


def _move_targets(team: Team, targets: dict[str, SoftUpdate]) -> None:
    for name in team.trained:
        targets[name].step()
