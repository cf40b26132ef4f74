"""SlateQ (Ie et al., 2019): a slate is worth its items, weighted by their chances of a click."""

from dataclasses import dataclass

from rlkit.envs import PopulationEnv
from rlkit.errors import UsageError
from rlkit.launch.parts import make_encoder, network_spec, replay_trainer
from rlkit.modules.slates import CONSTRUCTIONS
from rlkit.population import Choice, Integer, LogUniform, Tunable
from rlkit.population.ranges import FRACTION, WHOLE
from rlkit.settings.agent import EnvLike
from rlkit.settings.fields import fixed, shared, tunable
from rlkit.settings.registry import register_recipe
from rlkit.settings.replay import ReplaySettings, shares_replay
from rlkit.slates import EGreedySlates, SlateQ, SlateQLoss
from rlkit.slates.env import ENV_ID
from rlkit.trainers import Trainer

# For each setting that slates have no use for: its harmless value, and the reason.
REFUSED = {
    "frame_skip": (1, "a slate is made for one set of candidates"),
    "frame_stack": (1, "a slate is made for one set of candidates; use --recurrent for memory"),
    "pixels": (False, "it learns from the fields of an observation"),
    "curiosity": (False, "its bonus would pay for the chance in clicks and candidates"),
    "video_every": (0, "a slate env draws nothing"),
}


@dataclass(frozen=True, kw_only=True)
class SlateQConfig(ReplaySettings):
    """SlateQ: recommends slates for their long-term value, with a learned model of clicks."""

    main_settings = (*ReplaySettings.main_settings, "construction")

    env: EnvLike | None = ENV_ID
    envs_per_member: int = 32
    reward_scale: float = 0.1
    her: bool = fixed(False)
    her_share: Tunable[float] = fixed(0.0)
    batch_size: Tunable[int] = 64
    updates_per_frame: Tunable[float] = 0.05
    depth: Tunable[int] = Integer(1, 3, default=2)
    width: Tunable[int] = Integer(32, 128, log=True, default=64)
    activation: Tunable[str] = Choice("relu", "elu", default="relu")

    lr: Tunable[float] = LogUniform(5e-4, 1e-2, default=3e-3)
    gamma: Tunable[float] = Choice(0.98, 0.99, 0.995, default=0.99)
    tau: Tunable[float] = LogUniform(0.01, 0.2, default=0.05)
    epsilon_end: Tunable[float] = tunable(
        LogUniform(0.01, 0.2, default=0.05), "The final chance of a random slate", FRACTION
    )
    exploration_frames: Tunable[int] = tunable(
        20_000, "Steps in a buffer until epsilon_end holds", WHOLE
    )
    construction: str = shared("exact", "How the slates shown are built", tuple(CONSTRUCTIONS))
    target_construction: str = shared(
        "same", "How the next slate in a target is built", ("same", *CONSTRUCTIONS)
    )
    double: bool = shared(True, "Build that slate from the online values")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, (harmless, reason) in REFUSED.items():
            if getattr(self, name) not in (None, harmless):
                raise UsageError(f"slateq cannot use --{name.replace('_', '-')}: {reason}.")


@register_recipe("slateq", SlateQConfig, games="never")
def build(config: SlateQConfig, env: PopulationEnv) -> Trainer:
    q = SlateQ(make_encoder(config, env), network_spec(config), construction=config.construction)
    end, frames = config.epsilon_end, config.exploration_frames
    policy = EGreedySlates(q, end=end, anneal_frames=frames, pooled=shares_replay(config))
    in_target = None if config.target_construction == "same" else config.target_construction
    loss = SlateQLoss(q, gamma=config.gamma, double=config.double, construction=in_target)
    return replay_trainer(config, policy, loss)
