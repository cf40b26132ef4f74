"""Group relative policy optimisation (Shao et al., 2024), on LoRA adapters of a language model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from rlkit import llm
from rlkit.errors import UsageError
from rlkit.launch.language import RATING, adapter_trainer, check_inputs, load_model_and_data
from rlkit.llm.feeds import GROUP
from rlkit.llm.losses import CLIP
from rlkit.llm.reward import Reward
from rlkit.population import LogUniform, Population, Tunable
from rlkit.population.ranges import COUNT, NON_NEGATIVE, POSITIVE
from rlkit.settings.fields import Section, shared, tunable
from rlkit.settings.language import LanguageSettings
from rlkit.settings.registry import register_recipe
from rlkit.trainers import Trainer


@dataclass(frozen=True, kw_only=True)
class GRPOConfig(LanguageSettings):
    """GRPO: a language model learns from your reward function, on a file of prompts."""

    inputs = "--model NAME --data FILE --reward-function MODULE:FUNCTION"
    main_settings = (
        *LanguageSettings.main_settings,
        "reward_function",
        "group_size",
        "max_new_tokens",
    )

    frames: int = Section.RUN.shared(
        4096, "Answers in all: every member's, and those for rating", COUNT
    )
    reward_function: str | Callable[..., Any] | None = shared(
        None, "module:function, called as function(completion, FIELD, ...)", object
    )
    prompts_per_batch: int = shared(4, "Prompts per member and batch", COUNT)
    group_size: int = shared(8, "Answers per prompt", GROUP)
    max_new_tokens: int = shared(64, "The longest answer", COUNT)
    temperature: float = shared(1.0, "Of the answers in training; others are greedy", POSITIVE)
    scale_rewards: bool = shared(True, "Divide a group's advantages by the spread of its rewards")
    weighted_kl: bool = shared(
        True, "Weight the KL term by the ratio, for an unbiased gradient", formerly=False
    )
    beta: Tunable[float] = tunable(
        LogUniform(2e-3, 0.2, default=0.02), "The weight of the KL from the base", NON_NEGATIVE
    )
    num_epochs: Tunable[int] = tunable(1, "Updates on each batch", COUNT)
    clip_epsilon: Tunable[float] = tunable(0.2, "The ratio's clip, from the second update on", CLIP)


@register_recipe("grpo", GRPOConfig, **RATING)
def build(config: GRPOConfig, population: Population) -> Trainer:
    check_inputs(config)
    if (reward := config.reward_function) is None:
        raise UsageError(
            "grpo needs --reward-function module:function. A run stores only that name, "
            "so one that was given a lambda or a nested function cannot be resumed or rated."
        )
    Reward(reward)  # It is checked before the model is loaded.
    read = partial(
        llm.read_prompts,
        max_prompt_tokens=config.max_prompt_tokens,
        max_new_tokens=config.max_new_tokens,
    )
    config, adapters, data = load_model_and_data(config, population, read)
    feed = llm.PromptFeed(
        adapters,
        data,
        reward,
        prompts_per_batch=config.prompts_per_batch,
        group_size=config.group_size,
        max_new_tokens=config.max_new_tokens,
        temperature=config.temperature,
        scale_rewards=config.scale_rewards,
    )
    loss = llm.GRPOLoss(
        adapters,
        beta=config.beta,
        clip_epsilon=config.clip_epsilon,
        temperature=config.temperature,
        weighted_kl=config.weighted_kl,
    )
    trainer = adapter_trainer(config, feed, loss, config.num_epochs)
    trainer.register_op("pre_steps_log", feed.metrics)
    return trainer
