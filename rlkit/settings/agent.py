"""The settings of every recipe in which agents act in an environment, alone or in a game."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium as gym

from rlkit.envs.measure import Measure
from rlkit.envs.pixels import IMAGE_SIZES
from rlkit.envs.wrappers import Wrapper
from rlkit.errors import UsageError
from rlkit.objectives.curiosity import FEATURES
from rlkit.population import LogUniform, Tunable
from rlkit.population.ranges import COUNT, NON_NEGATIVE, NUMBER, POSITIVE, WHOLE
from rlkit.settings.base import RecipeConfig
from rlkit.settings.fields import Section, shared
from rlkit.settings.networks import NetworkSettings, describe_network
from rlkit.settings.parsing import split_names
from rlkit.settings.teams import stored_policy_settings, stored_scripts
from rlkit.trainers.stopping import EPISODES

ENV, EVALUATION, TEAM = Section.ENV, Section.EVALUATION, Section.TEAM
CURIOSITY, SCALE = Section.CURIOSITY, Section.SCALE
IMAGES = {"auto": None, "all": True, "none": False}
SPLITS = ("auto", "members", "envs")
# A setting, and the one without which it would do nothing.
NEEDS = {
    "eval_frames": "eval_every",
    "eval_env": "eval_every",
    "eval_env_kwargs": "eval_every",
    "eval_parallel": "eval_every",
    "as_test": "stop_return",
    "stop_plateau_margin": "stop_plateau",
    "stop_below": "stop_below_at",
    "stop_below_at": "stop_below",
}

EnvLike = str | Callable[..., Any] | gym.Env
"""An id, a function that makes an env, or an env itself."""


@dataclass(frozen=True, kw_only=True)
class AgentSettings(NetworkSettings):
    """The base of a config whose recipe acts in an env. It has no setting of any algorithm.

    It brings those of the run, evolution, the env, networks, evaluation, games, curiosity and
    workers, which rlkit acts on around the recipe's `build`.
    """

    main_settings: ClassVar[tuple[str, ...]] = (
        "env",
        "env_kwargs",
        *RecipeConfig.main_settings,
        "width",
        "depth",
    )

    env: EnvLike | None = ENV.shared(
        None, "A Gymnasium id, module:Id, module:function or dm_control/domain-task", object
    )
    env_kwargs: dict[str, Any] = ENV.shared({}, "The env's arguments, as {max_steps = 15}")
    wrappers: Sequence[Wrapper] = ENV.shared(
        (), "Wrappers around the env, the innermost first, as module:name", list
    )
    envs_per_member: int = ENV.shared(
        1, "Copies of the env for an agent; members that share steps split them", COUNT
    )
    # None stands for what is usual for the env.
    frame_skip: int | None = ENV.shared(
        None, "Simulator steps per action (default: 1; Atari: 4)", COUNT
    )
    pixels: bool = ENV.shared(False, "Observe what the env draws")
    frame_stack: int | None = ENV.shared(
        None, "Observations in a stack (default: 1; with pixels: 3; Atari: 4)", COUNT
    )
    image_size: int | None = ENV.shared(
        None, "Resize images to a square of this side (with pixels, and Atari: 84)", IMAGE_SIZES
    )
    grey: bool | None = ENV.shared(None, "Drop the images' colours (default: only for Atari)", bool)
    vectorize: bool = ENV.shared(False, "Use the env's native vector version, if it has one")
    normalize_observations: bool = ENV.shared(False, "Standardise observations")
    reward_scale: float = ENV.shared(1.0, "A factor on the rewards that are learned from", POSITIVE)
    clip_rewards: bool | None = ENV.shared(
        None, "Learn from rewards clipped to [-1, 1] (default: only for Atari)", bool
    )
    drop_fields: str = ENV.shared("", "Fields of the observation to leave out, joined by commas")
    images: str = ENV.shared("auto", "Which grids in the observation get a CNN", tuple(IMAGES))
    action_masks: bool = ENV.shared(True, "Keep to the legal actions, if the env gives them")
    info_totals: str = ENV.shared(
        "", "Keys of info to add up over each episode, as sum:cost,mean:speed"
    )
    maximize: str = ENV.shared(
        "", "A key of info, or sum:KEY or mean:KEY, that replaces the return in selection and stops"
    )
    minimize: str = ENV.shared("", "The same, for a number that should be low")

    frames_per_batch: int = shared(256, "A member's steps between rounds of updates", COUNT)

    control: bool = Section.EVOLUTION.shared(
        True, "The anchor keeps its own weights too, to compare the winner with", formerly=False
    )

    eval_every: int = EVALUATION.shared(0, "Frames between logged evaluations; 0 for none", WHOLE)
    eval_episodes: int = EVALUATION.shared(
        10, "Episodes in a logged evaluation, and in the closing one", COUNT
    )
    eval_frames: int = EVALUATION.shared(
        0, "Steps per member in a logged evaluation; 0 for episodes", WHOLE
    )
    eval_env: str = EVALUATION.shared("", "The env of logged evaluations, if it is another")
    eval_env_kwargs: dict[str, Any] = EVALUATION.shared({}, "That env's arguments")
    eval_parallel: bool = EVALUATION.shared(False, "Evaluate in a thread, while training goes on")
    keep_best: bool = EVALUATION.shared(
        True, "Store the policy that did best in a logged evaluation", formerly=False
    )
    video_every: int = EVALUATION.shared(
        0, "Frames between videos of the best member; 0 for none", WHOLE
    )

    stop_return: float | None = EVALUATION.shared(
        None, "Finish when the mean return reaches this", NUMBER
    )
    as_test: bool = EVALUATION.shared(False, "Exit with status 1 if stop_return was not reached")
    stop_episodes: int = EVALUATION.shared(20, "Episodes in the mean that a stop goes by", EPISODES)
    stop_frames: int = EVALUATION.shared(
        0, "Finish here, with schedules that keep to frames; 0 never", WHOLE
    )
    stop_seconds: float = EVALUATION.shared(
        0.0, "Finish after training for so long; 0 never", NON_NEGATIVE
    )
    stop_plateau: int = EVALUATION.shared(
        0, "Finish after so many frames without a gain; 0 never", WHOLE
    )
    stop_plateau_margin: float = EVALUATION.shared(
        0.0, "A gain must be larger than this", NON_NEGATIVE
    )
    stop_below: float | None = EVALUATION.shared(
        None, "Give up if this return is not reached in time", NUMBER
    )
    stop_below_at: int = EVALUATION.shared(
        0, "The frame by which stop_below must be reached", WHOLE
    )

    policy_sharing: str = TEAM.shared(
        "auto", "In a game: which agents share a policy", ("auto", "shared", "separate")
    )
    policies: dict[str, Any] = TEAM.shared({}, 'Or each one\'s policy, as {"agent_*" = "good"}')
    policy_settings: dict[str, Any] = TEAM.shared(
        {}, "Settings of single policies, as {good = {recurrent = true}}"
    )
    scripts: dict[str, Any] = TEAM.shared(
        {}, 'Agents that do not learn, as {foe = "random"}, "module:function" or "run:DIR"'
    )
    competitive: str = TEAM.shared(
        "auto", "Rate members by games against each other; auto if zero-sum", ("auto", "yes", "no")
    )

    curiosity: bool = CURIOSITY.shared(False, "Reward steps whose outcome the agent cannot predict")
    curiosity_weight: Tunable[float] = CURIOSITY.tunable(
        LogUniform(1e-3, 0.1, default=0.01),
        "The bonus per unit of curiosity's prediction error",
        NON_NEGATIVE,
        needs="curiosity",
    )
    curiosity_lr: Tunable[float] = CURIOSITY.tunable(
        LogUniform(2e-4, 3e-3, default=1e-3),
        "The learning rate of curiosity's model",
        NON_NEGATIVE,
        needs="curiosity",
    )
    curiosity_features: int = CURIOSITY.shared(32, "The features that curiosity predicts", FEATURES)
    curiosity_width: int = CURIOSITY.shared(
        64, "Units in the hidden layer of curiosity's networks", COUNT
    )
    curiosity_epochs: int = CURIOSITY.shared(4, "Curiosity's passes over each rollout", COUNT)

    workers: int = SCALE.shared(
        0, "Worker processes, beside the one that you start; 0 for none", WHOLE
    )
    split: str = SCALE.shared(
        "auto", "What workers share out: members, or envs; auto is members if several", SPLITS
    )
    ray: str = SCALE.shared("", "Run the workers on Ray: local, or a cluster's address")
    max_lag: int = SCALE.shared(
        0, "With envs split: batches by which the acting policy may trail the learning one", WHOLE
    )
    learners: int = SCALE.shared(
        1, "Processes that share each update, as started by torchrun", COUNT
    )
    safety_every: int = SCALE.shared(
        1, "With members split: generations between the copies that restore a lost worker", COUNT
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.env is None:
            raise UsageError("No env is set. Name one, such as CartPole-v1.")
        for name, needed in NEEDS.items():
            if self._is_set(name) and not self._is_set(needed):
                flag, other = (f"--{each.replace('_', '-')}" for each in (name, needed))
                raise UsageError(f"{flag} does nothing without {other}. Set both, or neither.")
        Measure.of(self.maximize, self.minimize).with_totals(split_names(self.info_totals))
        describe_network(self)
        object.__setattr__(self, "scripts", stored_scripts(self.scripts))
        tables = stored_policy_settings(type(self), self.policy_settings)
        object.__setattr__(self, "policy_settings", tables)

    @property
    def splits_members(self) -> bool:
        """Whether workers, if there are any, share out the members rather than the envs."""
        return self.split == "members" or (self.split == "auto" and self.members > 1)

    def _is_set(self, name: str) -> bool:
        value = getattr(self, name)
        return value is not None if name in ("stop_return", "stop_below") else bool(value)
