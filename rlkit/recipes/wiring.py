"""The wiring that all recipes share."""

from typing import Any

from rlkit.envs import PopulationEnv, make_env
from rlkit.errors import UsageError
from rlkit.evolution import (
    EvaluationReturns,
    Evolution,
    Halving,
    MultiFrequency,
    Mutate,
    Playoff,
    Tournament,
    Truncation,
    WeightNoise,
)
from rlkit.evolution.mutation import Mutation
from rlkit.evolution.selection import Selection
from rlkit.population import Population, Tuned
from rlkit.recipes.config import RecipeConfig
from rlkit.trainers import AnnealLR, Evaluation, Trainer

NETWORK_FIELDS = ("depth", "width", "activation")


def open_env(config: RecipeConfig) -> PopulationEnv:
    """The population and its environments."""
    evolving = config.population > 1
    population = Population(
        config.members,
        seed=config.seed,
        device=config.device,
        default_members=config.default_members if evolving else config.members,
    )
    return make_env(
        config.env,
        population,
        envs_per_member=config.envs_per_member,
        frame_skip=config.frame_skip,
        normalize_observations=config.normalize_observations,
        reward_scale=config.reward_scale,
        vectorize=config.vectorize,
    )


def tune_settings(config: RecipeConfig, population: Population) -> dict[str, Tuned[Any]]:
    """Every per-member setting by its field's name; depth, width and activation are `network`."""
    values = {"network": config.network_spec()}
    for name, setting in config.settings().items():
        if setting.searchable and name not in NETWORK_FIELDS:
            values[name] = getattr(config, name)
    tuned = {name: population.tune(name, value) for name, value in values.items()}
    if config.seeds > 1:
        for name, each in tuned.items():
            if len(set(each.values)) > 1:
                raise UsageError(f"With seeds, all agents are alike: give {name} one value.")
    return tuned


def add_shared_hooks(config: RecipeConfig, trainer: Trainer) -> None:
    AnnealLR(config.final_lr_scale).register(trainer)
    if config.schedule:
        from rlkit.recipes.winner import add_schedule

        add_schedule(config, trainer)
    if config.eval_every:
        Evaluation(every_frames=config.eval_every, episodes=config.eval_episodes).register(trainer)
    if config.population == 1:
        return
    playoff = Playoff(config.playoff_share) if config.playoff_share else None
    if not config.evolve:
        if playoff is not None:
            playoff.register(trainer)
        return
    selections: dict[str, Selection] = {
        "tournament": Tournament(margin=config.selection_margin),
        "truncation": Truncation(margin=config.selection_margin),
        "multi-frequency": MultiFrequency(margin=config.selection_margin),
    }
    mutations: list[Mutation] = [Mutate(strength=config.mutation_strength)] if config.mutate else []
    if config.weight_noise:
        mutations.append(WeightNoise(config.weight_noise))
    halving = Halving(config.final_population, by=config.narrow_by)
    Evolution(
        trainer.population,
        fitness=EvaluationReturns(config.fitness_episodes) if config.fitness_episodes else None,
        selection=selections[config.selection],
        mutation=mutations,
        narrowing=None if config.selection == "multi-frequency" else halving,
        playoff=playoff,
        anchor=config.anchor,
        generations=config.generations,
    ).register(trainer)
