"""Evolution, as a config's settings describe it."""

import logging

from rlkit.envs.measure import measure_of
from rlkit.evolution import (
    Advantages,
    Control,
    EvaluationReturns,
    Evolution,
    Fitness,
    Halving,
    MultiFrequency,
    Mutate,
    OwnReturns,
    Playoff,
    Redraw,
    Reversion,
    Tournament,
    Truncation,
    WeightNoise,
)
from rlkit.evolution.mutation import Mutation
from rlkit.evolution.selection import Selection
from rlkit.evolution.update_budget import UpdateBudget
from rlkit.multiagent import SelfPlay
from rlkit.settings.agent import AgentSettings
from rlkit.settings.base import RecipeConfig
from rlkit.settings.scheme import Scheme, scheme_of, shares_buffer
from rlkit.trainers import Trainer

log = logging.getLogger(__name__)

PARENTS = 0.25


def add_evolution(config: RecipeConfig, trainer: Trainer) -> None:
    if config.population == 1:
        return
    scheme, share = scheme_of(config), config.playoff_share
    playoff = Playoff(share, cut=scheme.cut_playoff) if share else None
    if not config.evolve:
        if playoff is not None:
            playoff.register(trainer)
        return
    selections: dict[str, Selection] = {
        "tournament": Tournament(margin=scheme.selection_margin),
        "truncation": Truncation(
            scheme.replaced_share,
            parents=min(scheme.replaced_share, PARENTS),
            margin=scheme.selection_margin,
        ),
        "multi-frequency": MultiFrequency(margin=scheme.selection_margin),
    }
    halving = Halving(scheme.final_population, by=config.narrow_by)
    evolution = Evolution(
        trainer.population,
        fitness=_fitness(config, trainer),
        selection=selections[scheme.selection],
        mutation=_mutations(config, scheme),
        narrowing=None if scheme.selection == "multi-frequency" else halving,
        playoff=playoff,
        anchor=config.anchor,
        control=_control(config),
        generations=config.generations,
    )
    evolution.register(trainer)
    if scheme.inherit_updates:
        _add_update_budgets(config, trainer, evolution)


def _add_update_budgets(config: RecipeConfig, trainer: Trainer, evolution: Evolution) -> None:
    if not shares_buffer(config):
        # With buffers of their own, those left already get the dropped members' frames and updates.
        log.warning("inherit_updates does nothing, since the members share no replay buffer.")
        return
    for name, tuned in trainer.population.tuned.items():
        if name.rpartition("/")[2] == "updates_per_frame" and tuned.range is None:
            UpdateBudget(tuned, spared=lambda: evolution.control_id).register(trainer)


def _mutations(config: RecipeConfig, scheme: Scheme) -> list[Mutation]:
    mutations: list[Mutation] = []
    if config.mutate and scheme.reversion:
        mutations.append(Reversion(scheme.reversion))
    if config.mutate:
        strength, chance = config.mutation_strength, scheme.architecture_chance
        mutations.append(Mutate(architecture=chance, strength=strength))
    if config.mutate and scheme.redraw:
        mutations.append(Redraw(scheme.redraw))
    if config.weight_noise:
        mutations.append(WeightNoise(config.weight_noise))
    return mutations


def _control(config: RecipeConfig) -> Control | None:
    """A population that narrows to one member has no room for it."""
    if not isinstance(config, AgentSettings) or not (config.control and config.anchor):
        return None
    scheme = scheme_of(config)
    has_room = scheme.final_population > 1 or scheme.selection == "multi-frequency"
    return Control(config.eval_episodes) if config.default_members and has_room else None


def _fitness(config: RecipeConfig, trainer: Trainer) -> Fitness | None:
    """What members are compared on; None for their training returns."""
    if config.recipe.fitness is not None:
        return config.recipe.fitness(config, trainer)
    if getattr(trainer.collector.policy, "seats", None) and not measure_of(trainer.collector).key:
        return SelfPlay(trainer)
    if config.fitness_episodes:
        return EvaluationReturns(config.fitness_episodes)
    if (scheme := scheme_of(config)).fitness == "advantages":
        return Advantages()
    return OwnReturns() if scheme.own_episodes else None
