"""The settings of every recipe that learns from a replay buffer."""

from dataclasses import dataclass
from typing import ClassVar

from rlkit.population import Choice, Integer, LogUniform, Tunable, Uniform
from rlkit.population.ranges import COUNT, FRACTION, NON_NEGATIVE, POSITIVE, SHARE, WHOLE
from rlkit.settings.agent import AgentSettings
from rlkit.settings.fields import shared, tunable


@dataclass(frozen=True, kw_only=True)
class ReplaySettings(AgentSettings):
    """The base of a config whose recipe learns from a replay buffer, with target networks."""

    main_settings: ClassVar[tuple[str, ...]] = (
        *AgentSettings.main_settings,
        "lr",
        "gamma",
        "batch_size",
        "updates_per_frame",
    )

    playoff_share: float = 0.1  # An off-policy agent's return swings, so the last pick pays.
    init_random_frames: int = shared(1000, "Random steps in a buffer before learning starts", WHOLE)
    buffer_size: int = shared(1_000_000, "Transitions in a replay buffer", COUNT)
    shared_replay: bool = shared(True, "An evolving population has one buffer for all")
    split_batch: bool = shared(
        True, "Members that share a buffer split the envs and frames of one batch", formerly=False
    )
    batch_size: Tunable[int] = tunable(256, "Transitions in an update", COUNT)
    updates_per_frame: Tunable[float] = tunable(
        1.0, "A member's updates per step in its buffer", POSITIVE
    )
    n_steps: Tunable[int] = tunable(
        Choice(1, 2, 3, 5, 8, default=1), "Rewards summed before a target bootstraps", COUNT
    )
    prioritized: bool = shared(False, "Replay steps with large errors more often")
    priority_alpha: Tunable[float] = tunable(
        0.6, "The power of the error in a step's chance", FRACTION, needs="prioritized"
    )
    priority_beta: Tunable[float] = tunable(
        0.4,
        "The first power of the importance weights; it ends at 1",
        FRACTION,
        needs="prioritized",
    )
    her: bool = shared(False, "In a goal env: replay steps with goals that they went on to reach")
    her_share: Tunable[float] = tunable(
        Uniform(0.5, 0.95, default=0.8),
        "The chance that a step gets such a goal",
        FRACTION,
        needs="her",
    )
    burn_in: int = shared(8, "With memory: steps that only warm it up before a sequence", WHOLE)
    buffer_dir: str = shared("", "Keep the replay buffer in files under this directory")

    lr: Tunable[float] = tunable(
        LogUniform(1e-4, 3e-3, default=1e-3), "The learning rate", NON_NEGATIVE
    )
    adam_eps: float = shared(1e-8, "Added to the root of Adam's second moment", POSITIVE)
    gamma: Tunable[float] = tunable(Uniform(0.95, 0.995, default=0.99), "The discount", FRACTION)
    tau: Tunable[float] = tunable(
        LogUniform(2e-3, 0.05, default=0.005), "The target's step per update", SHARE
    )


@dataclass(frozen=True, kw_only=True)
class ContinuousControlSettings(ReplaySettings):
    """The defaults that SAC's and DDPG's families have in common."""

    frames_per_batch: int = 8
    final_lr_scale: float = 1.0
    depth: Tunable[int] = Integer(2, 3, default=2)
    width: Tunable[int] = Integer(64, 256, log=True, default=256)
    activation: Tunable[str] = Choice("relu", "elu", default="relu")


def shares_replay(config: ReplaySettings) -> bool:
    """Whether all members fill one buffer. Independent seeds never do."""
    return config.shared_replay and config.seeds == 1 and not config.grid
