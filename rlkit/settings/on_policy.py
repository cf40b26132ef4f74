"""The settings of every recipe that follows a policy gradient on its latest rollout."""

from dataclasses import dataclass
from typing import ClassVar

from rlkit.population import Choice, Integer, LogUniform, Tunable
from rlkit.population.ranges import COUNT, FRACTION, NON_NEGATIVE, POSITIVE
from rlkit.settings.agent import AgentSettings
from rlkit.settings.base import RecipeConfig
from rlkit.settings.fields import Section, shared, tunable


@dataclass(frozen=True, kw_only=True)
class OnPolicySettings(AgentSettings):
    """The base of a config whose recipe follows a policy gradient on its latest rollout."""

    main_settings: ClassVar[tuple[str, ...]] = (*AgentSettings.main_settings, "lr", "gamma")

    frames: int = 1_000_000
    envs_per_member: int = 8
    normalize_observations: bool = True
    narrow_by: float = 0.45
    depth: Tunable[int] = Integer(1, 3, default=2)
    width: Tunable[int] = Integer(32, 128, log=True, default=64)
    activation: Tunable[str] = Choice("tanh", "relu", default="tanh")

    frames_per_batch: int = shared(1024, "A member's steps in a rollout", COUNT)
    shared_rollouts: bool = shared(
        True,
        "Members learn from each other's steps, and split the envs and frames of one rollout",
        formerly=False,
    )
    fitness: str = Section.EVOLUTION.shared(
        "auto",
        "What rates members; auto is advantages if all learn from one pool",
        ("auto", "advantages", "returns"),
        formerly="returns",
    )
    normalize_rewards: bool = shared(True, "Scale rewards by the spread of the return")
    normalize_advantage: bool = shared(True, "Standardise the advantages of each update")
    lr: Tunable[float] = tunable(
        LogUniform(2e-4, 5e-3, default=1e-3), "The learning rate", NON_NEGATIVE
    )
    adam_eps: float = shared(1e-5, "Added to the root of Adam's second moment", POSITIVE)
    gamma: Tunable[float] = tunable(
        Choice(0.9, 0.95, 0.98, 0.99, 0.997, 0.999, default=0.997), "The discount", FRACTION
    )
    entropy_coeff: Tunable[float] = tunable(
        LogUniform(1e-4, 3e-2, default=3e-3), "The weight of the entropy bonus", NON_NEGATIVE
    )
    critic_coeff: Tunable[float] = tunable(0.5, "The weight of the critic's loss", NON_NEGATIVE)
    max_grad_norm: Tunable[float] = tunable(0.5, "The gradient is clipped to this norm", POSITIVE)


def shares_rollouts(config: RecipeConfig) -> bool:
    """Whether the members in a process learn from one pool. Independent seeds never do."""
    return isinstance(config, OnPolicySettings) and config.shared_rollouts and config.population > 1
