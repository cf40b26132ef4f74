"""The settings of the contextual bandits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from rlkit.bandits.agent import DEFAULTS, EXPLORATION
from rlkit.bandits.sheet import DELIMITERS
from rlkit.bandits.table import MARKS
from rlkit.errors import UsageError
from rlkit.modules import MLPSpec
from rlkit.modules.activations import ACTIVATIONS
from rlkit.population import Integer, LogUniform, Tunable
from rlkit.population.ranges import COUNT, NON_NEGATIVE, NUMBER, POSITIVE, WHOLE
from rlkit.settings.data import DataSettings, store_absolute
from rlkit.settings.fields import Section, fixed, shared, tunable

ENV, NETWORK = Section.ENV, Section.NETWORK


@dataclass(frozen=True, kw_only=True)
class BanditSettings(DataSettings):
    """For a bandit on an env, or on a labelled table."""

    inputs: ClassVar[str] = "(--env ID | --data FILE --label COLUMN)"
    main_settings: ClassVar[tuple[str, ...]] = (
        "env",
        "data",
        "label",
        "categories",
        "drop_columns",
        *DataSettings.main_settings,
        "exploration",
        "lr",
        "width",
    )
    spec_fields: ClassVar[Mapping[str, Mapping[str, str]]] = {
        "network": {name: name for name in ("depth", "width", "activation", "skips")}
    }

    frames: int = 10_000
    # Regret counts to the last round, so learning does not wind down.
    final_lr_scale: float = 1.0
    seconds: float = fixed(0.0)
    init_from: str = fixed("")
    critic_warmup: int | None = fixed(None)

    env: str = ENV.shared("", "A Gymnasium id or module:Id with Discrete actions; or set data")
    env_kwargs: dict[str, Any] = ENV.shared({}, "Passed to the env's constructor")
    best_reward: float | None = ENV.shared(
        None, 'What regret is counted from, if the env gives no info["regret"]', NUMBER
    )
    data: str = ENV.shared("", "A table as a CSV file; a round pays 1 for a row's label")
    label: str = ENV.shared("", "The table's column that holds the right arm")
    categories: str = ENV.shared("", "Columns, parted by commas, to read as categories")
    drop_columns: str = ENV.shared("", "Columns, parted by commas, to leave out")
    decimal: str = ENV.shared("auto", "The table's decimal mark", ("auto", *MARKS))
    delimiter: str = ENV.shared("auto", "What parts the table's cells", ("auto", *DELIMITERS))
    encoding: str = ENV.shared("", "The table's text encoding; by default it is detected")

    depth: Tunable[int] = NETWORK.tunable(
        Integer(1, 2, default=DEFAULTS["depth"]), "Hidden layers", COUNT
    )
    width: Tunable[int] = NETWORK.tunable(
        Integer(32, 128, log=True, default=DEFAULTS["width"]), "Units in a hidden layer", COUNT
    )
    activation: Tunable[str] = NETWORK.tunable(
        "relu", "The hidden layers' activation", tuple(ACTIVATIONS)
    )
    skips: int = NETWORK.shared(0, "How many of the last hidden layers are residual", WHOLE)

    lr: Tunable[float] = tunable(
        LogUniform(3e-4, 1e-2, default=DEFAULTS["lr"]), "The learning rate", NON_NEGATIVE
    )
    weight_decay: Tunable[float] = tunable(DEFAULTS["weight_decay"], "As in AdamW", NON_NEGATIVE)
    exploration: Tunable[float] = tunable(
        LogUniform(0.1, 2, default=EXPLORATION["ucb"]),
        "The bonus or the noise, in deviations of an estimate; 0 is greedy",
        NON_NEGATIVE,
    )
    regularization: Tunable[float] = tunable(
        DEFAULTS["regularization"], "The confidence matrix's diagonal at the start", POSITIVE
    )
    frames_per_batch: int = shared(4, "A member's rounds between its updates", COUNT)
    updates_per_batch: Tunable[int] = tunable(4, "Gradient steps after those rounds", WHOLE)
    batch_size: int = shared(DEFAULTS["batch_size"], "Past rounds in a gradient step", COUNT)
    buffer_size: int = shared(
        DEFAULTS["buffer_size"], "The latest rounds that a member keeps", COUNT
    )

    def __post_init__(self) -> None:
        store_absolute(self, "data")
        super().__post_init__()
        MLPSpec(self.depth, self.width, self.activation, self.skips)
        if self.playoff_share or self.fitness_episodes:
            raise UsageError(
                "Bandits are rated on the rounds that they play: leave playoff_share and "
                "fitness_episodes at 0."
            )
        if self.buffer_size < self.frames_per_batch:
            raise UsageError(
                f"buffer_size must be at least frames_per_batch, {self.frames_per_batch}."
            )
