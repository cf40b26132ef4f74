"""The settings of the recipes that train LoRA adapters of a language model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from rlkit.llm.base import DTYPES, locate
from rlkit.population import Integer, Limits, LogUniform, Tunable
from rlkit.population.ranges import COUNT, NON_NEGATIVE, POSITIVE, WHOLE
from rlkit.settings.data import DataSettings, store_absolute
from rlkit.settings.fields import Section, fixed, shared, tunable


@dataclass(frozen=True, kw_only=True)
class LanguageSettings(DataSettings):
    """The model, its adapters, and the file of rows that it learns from."""

    main_settings: ClassVar[tuple[str, ...]] = (
        "model",
        "data",
        *DataSettings.main_settings,
        "device",
        "lr",
        "rank",
    )
    spec_fields: ClassVar[Mapping[str, Mapping[str, str]]] = {"adapter": {"rank": "rank"}}

    model: str = shared("", "A causal language model: its hub name, or a folder")
    data: str = shared("", "A JSON Lines file")
    held_out: float = shared(0.1, "The share of prompts kept for closing figures", Limits(0, 0.9))
    eval_data: str = shared("", "A file for the closing figures, in place of that share")
    eval_episodes: int = shared(256, "The most held-out rows in the closing figures", COUNT)
    fitness_episodes: int = Section.EVOLUTION.shared(
        32, "Prompts kept to rate on; 0 uses training scores", WHOLE
    )
    generations: int = 5
    playoff_share: float = fixed(0.0)
    seconds: float = fixed(0.0)
    init_from: str = fixed("")
    critic_warmup: int | None = fixed(None)

    chat_template: bool = shared(True, "Use the tokenizer's, if it has one")
    system: str = shared("", "A system message for the prompts that have none")
    whole_messages: bool = shared(
        True, "Train on tools, tool calls and reasoning; refuse what is lost", formerly=False
    )
    max_prompt_tokens: int = shared(512, "A longer prompt is an error, and is never cut", COUNT)
    target_modules: str = shared(
        "", "Layers to adapt, as q_proj,v_proj; by default all linear ones"
    )
    dtype: str = shared("auto", "Of the base model; adapters are float32", DTYPES)
    tokens_per_pass: int = shared(1024, "Bounds memory; an update adds up its passes", COUNT)

    rank: Tunable[int] = tunable(Integer(2, 16, default=8, log=True), "The adapter's rank", COUNT)
    lr: Tunable[float] = tunable(
        LogUniform(5e-5, 1e-3, default=3e-4), "The learning rate", NON_NEGATIVE
    )
    max_grad_norm: Tunable[float] = tunable(
        1.0, "Each member's gradient is clipped to this", POSITIVE
    )

    def __post_init__(self) -> None:
        store_absolute(self, "model", locate)
        store_absolute(self, "data")
        store_absolute(self, "eval_data")
        super().__post_init__()
