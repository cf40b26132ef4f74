"""What the language recipes share: their model, data and trainer, and how they are rated."""

import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch

from rlkit import llm
from rlkit.errors import UsageError
from rlkit.evolution import Fitness
from rlkit.launch.agents import call_build
from rlkit.launch.closing import mean_returns, reported_members
from rlkit.launch.tuning import tune_config
from rlkit.llm.data import Example, Split
from rlkit.llm.feeds import changed_since
from rlkit.llm.held_out import figures
from rlkit.llm.rows import read_rows
from rlkit.llm.saved import read_adapter
from rlkit.optim import Adam
from rlkit.population import Population, Tunable
from rlkit.runs.policy import ADAPTER
from rlkit.settings.base import Figures
from rlkit.settings.language import LanguageSettings
from rlkit.settings.parsing import split_names
from rlkit.trainers import Trainer

log = logging.getLogger(__name__)

LanguageConfig = TypeVar("LanguageConfig", bound=LanguageSettings)


def check_inputs(config: LanguageSettings) -> None:
    """Refuse what can be refused before the model is loaded, which may take minutes."""
    if not config.model:
        raise UsageError(f"{config.name} needs --model: a hub name or a folder.")
    if not config.data:
        raise UsageError(f"{config.name} needs --data: a JSON Lines file.")
    for file in filter(None, (config.data, config.eval_data)):
        read_rows(file)


def load_model_and_data(
    config: LanguageConfig,
    population: Population,
    read: Callable[[str, llm.BaseModel], list[Example]],
) -> tuple[LanguageConfig, llm.Adapters, Split]:
    """The tuned config, each member's adapter on the model, and the examples that `read` gives."""
    base = llm.BaseModel(
        config.model,
        device=population.device,
        dtype=config.dtype,
        chat_template=config.chat_template,
        system=config.system,
        tokens_per_pass=config.tokens_per_pass,
        whole_messages=config.whole_messages,
    )
    data = llm.split_examples(
        read(config.data, base),
        read(config.eval_data, base) if config.eval_data else config.held_out,
        rating=config.fitness_episodes if config.population > 1 else 0,
    )
    config = tune_config(config, population, {"adapter": llm.LoRASpec(config.rank)})
    layers = split_names(config.target_modules.replace(" ", ","))
    adapters = llm.Adapters(population, base, config.tuned["adapter"], target_modules=layers)
    return config, adapters, data


def adapter_trainer(
    config: LanguageSettings, feed: Any, loss: torch.nn.Module, num_epochs: Tunable[int] = 1
) -> Trainer:
    optimizer = Adam(loss, lr=config.lr, max_grad_norm=config.max_grad_norm)
    trainer = Trainer(
        collector=feed,
        loss_module=loss,
        optimizer=optimizer,
        total_frames=config.frames,
        num_epochs=num_epochs,
    )
    # Otherwise every member's last gradient is held while the next ones are made.
    trainer.register_op("post_optim", optimizer.zero_grad)
    if feed.data.rating and not config.evolve:
        trainer.register_op("finish", llm.HeldOutFitness(trainer).pick_winner)
    return trainer


def fitness(config: LanguageSettings, trainer: Trainer) -> Fitness | None:
    return llm.HeldOutFitness(trainer) if config.fitness_episodes else None


@torch.no_grad()
def closing_figures(config: LanguageSettings, trainer: Trainer) -> Figures:
    feed: Any = trainer.collector
    if not (examples := feed.data.held_out[: config.eval_episodes]):
        return {"held_out_rows": 0}
    if config.eval_data and len(examples) < len(feed.data.held_out):
        log.warning(
            f"The closing figures take the first {len(examples):,} of the "
            f"{len(feed.data.held_out):,} held-out rows. Raise eval_episodes for more."
        )
    result = figures(feed, examples, feed.adapters.of(trainer.population.best().index))
    best, means = trainer.population.best().id, {}
    for member in reported_members(config, trainer):
        if member.id == best:
            means[best] = result[feed.measure]
        else:
            scores = feed.score(examples, feed.adapters.of(member.index))
            means[member.id] = float(scores[feed.measure].mean())
    return mean_returns(config, trainer, means) | result


def evaluate(
    config: LanguageSettings, directory: Path, *, episodes: int | None, seed: int, env: str | None
) -> Figures:
    if env is not None:
        raise UsageError(f"A {config.name} run has no env: it is rated on its held-out rows.")
    if not (config.held_out or config.eval_data):
        raise UsageError(f"The run in {directory} held no rows out, so it cannot be rated.")
    factors, notes = read_adapter(directory / ADAPTER)
    single = dataclasses.replace(config, population=1, seeds=1, grid=False)
    feed: Any = call_build(single, Population(1, device=config.device)).collector
    if changed := changed_since(feed, notes["digests"]):
        log.warning(f"Since the run, {changed} changed, so these figures may mislead.")
    adapter = {name: each.to(feed.base.device, feed.base.dtype) for name, each in factors.items()}
    result = figures(feed, feed.data.held_out[: episodes or config.eval_episodes], adapter)
    return {"mean_return": result[feed.measure], **result}


RATING: dict[str, Any] = {
    "fitness": fitness,
    "closing_figures": closing_figures,
    "evaluate": evaluate,
}
"""The arguments of `register_recipe` that say how a language model is rated."""
