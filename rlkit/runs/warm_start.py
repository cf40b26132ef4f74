"""Gives a new trainer's members the weights and statistics of another run's best member."""

import math
from typing import Any, NamedTuple

import torch
from gymnasium import Space

from rlkit.envs.observations import ObservationLayout
from rlkit.errors import UsageError
from rlkit.modules import Network, Policy
from rlkit.modules.exploration import Exploring
from rlkit.modules.plain import PlainPolicy
from rlkit.modules.policy import NetworkPolicy
from rlkit.modules.transplant import (
    Misfit,
    OutputMap,
    map_outputs,
    starting_spec,
    stored_entry,
    transplant,
)
from rlkit.modules.weights import ONLINE, Entry, MemberWeights, find_weights
from rlkit.multiagent import Team
from rlkit.population import Population, Row
from rlkit.runs.origin import STATISTICS, Origin, kind_of
from rlkit.trainers import ScaleRewards, Trainer

SHAPING = ("frame_stack", "pixels", "image_size", "grey", "drop_fields", "wrappers")
# The rewards may have changed, so their old statistics must not outweigh the new for long.
MOST_RETURNS = 10_000


class Outcome(NamedTuple):
    """The weights that start afresh, by component, and all that did not fit, as sentences."""

    fresh: list[str]
    notes: list[str]


def warm_start(origin: Origin, trainer: Trainer) -> Outcome:
    """Raises `UsageError` if the policy does not fit. Any other part that does not stays fresh.

    Optimisers, buffers, schedules and hyperparameters stay as they were built.
    """
    population, notes = trainer.population, list[str]()
    stores = {n: p for n, p in population.components.items() if isinstance(p, MemberWeights)}
    entries, used = _policy_entries(origin, trainer.collector.policy, notes)
    essential = {s.name for s in find_weights(trainer.collector.policy) if isinstance(s, Network)}
    for name, store in stores.items():
        try:
            if name not in entries:
                if name not in origin.weights or name in used:
                    raise Misfit("it has none")
                used.add(name)
                entries[name] = _in_new_units(origin, store, origin.weights[name], trainer)
        except Misfit as error:
            if name in essential:
                raise UsageError(f"Its {name} does not fit: {error}.") from None
            notes.append(f"This run's {name} starts afresh: {error}.")
    if not entries:
        raise UsageError("It has no weights that this run's recipe has a place for.")
    if unused := [name for name in origin.weights if name not in used]:
        notes.append(f"This run has no place for its {', '.join(unused)}.")
    _take_specs(population, {stores[name]: entry for name, entry in entries.items()}, notes)
    for name, entry in entries.items():
        transplant(stores[name], entry)
    _take_statistics(origin, population)
    return Outcome([name for name in stores if name not in entries], notes)


def _in_new_units(origin: Origin, store: MemberWeights, row: Row, trainer: Trainer) -> Entry:
    """`row` as an entry. One agent's action-value critics are matched to the new rewards' scale."""
    estimator = getattr(origin.policies.get(""), "estimator", None)
    if estimator is None or not (isinstance(store, Network) and store.name == "critics"):
        return stored_entry(store, row)
    ratio = estimator.reward_unit * getattr(trainer.collector.env, "reward_scale", 1.0)
    for part in trainer.population.components.values():
        if isinstance(part, ScaleRewards):
            entry = stored_entry(store, row)  # First: fresh critics have no scale to keep.
            part.start_at(ratio)
            return entry
    if math.isclose(ratio, 1):
        return stored_entry(store, row)
    outputs = OutputMap(ratio * torch.eye(store.outputs), torch.zeros(store.outputs), None)
    return stored_entry(store, row, outputs)


def _policy_entries(
    origin: Origin, policy: Policy, notes: list[str]
) -> tuple[dict[str, Entry], set[str]]:
    """Check each policy against the stored one. Returns its network's entry, and the rows used."""
    policies = policy.policies if isinstance(policy, Team) else {"": policy}
    if not origin.policies:
        return {}, set()
    if list(policies) != list(origin.policies) and max(len(policies), len(origin.policies)) > 1:
        had, has = (", ".join(each) or "one agent's" for each in (origin.policies, policies))
        raise UsageError(f"Its policies are {had}, but this run's are {has}.")
    entries, used = {}, set()
    for (name, stored), own in zip(origin.policies.items(), policies.values(), strict=True):
        while isinstance(own, Exploring):
            own = own.greedy
        _check_inputs(origin, stored, own)
        _check_actions(stored, own, notes)
        if isinstance(own, NetworkPolicy) and (key := origin.network_of(name)) is not None:
            row = origin.weights[key]
            try:
                outputs = map_outputs(origin.head(name), own.head, own.env.actions)
                is_noisy = kind_of(key) == "q" and _is_noisy(origin, name)
                entries[own.network.name] = stored_entry(
                    own.network, row, outputs, is_noisy=is_noisy
                )
            except Misfit as error:
                raise UsageError(f"Its {key} does not fit: {error}.") from None
            used.add(key)
            if outputs is not None and outputs.caveat:
                notes.append(f"Its {key} {outputs.caveat}.")
    return entries, used


def _is_noisy(origin: Origin, policy: str) -> bool:
    # Wired by hand, a Q-network has a second copy only if it is noisy.
    usual = origin.settings.get("noisy", not origin.settings)
    is_noisy = origin.settings.get("policy_settings", {}).get(policy, {}).get("noisy", usual)
    weights = origin.weights[str(origin.network_of(policy))]["planes"][ONLINE]
    return bool(is_noisy) and len(next(iter(weights.values()))) == 2


def _check_inputs(origin: Origin, stored: PlainPolicy, own: Policy) -> None:
    env = own.env
    if stored.layout.signature() != env.observations.signature():
        shaping = [f"{k} = {v}" for k in SHAPING if (v := origin.env.get(k)) and v != 1]
        raise UsageError(
            f"Its policy observes {_fields(stored.layout)}, but {env.name} gives "
            f"{_fields(env.observations)}." + f" It had {', '.join(shaping)}." * bool(shaping)
        )
    differences = {
        "normalize_observations": (stored.normalizer.normalize, env.normalizer.normalize)
    }
    if (encoder := own.encoder) is not None:
        described = stored.description
        differences |= {
            "recurrent": (stored.memory is not None, encoder.memory is not None),
            "previous_action": (described["previous_action"], encoder.previous.takes_action),
            "previous_reward": (described["previous_reward"], encoder.previous.takes_reward),
        }
    for setting, (was, now) in differences.items():
        if was != now:
            raise UsageError(
                f"Its policy was trained with {setting} {'on' if was else 'off'}, and cannot do "
                "otherwise. Leave that setting out."
            )


def _fields(layout: ObservationLayout) -> str:
    def kind(space: Space[Any]) -> str:
        return f"a Box of shape {space.shape}" if hasattr(space, "low") else str(space)

    return ", ".join(
        f"{field.name}: " * bool(field.path) + kind(field.space) + " as an image" * field.is_image
        for field in layout.fields
    )


def _check_actions(stored: PlainPolicy, own: Policy, notes: list[str]) -> None:
    was, now = stored.actions.layout, own.env.actions
    said = f"Its policy acts in {was.space}, but {own.env.name} takes {now.space}"
    if (was.continuous, list(was.choices)) != (now.continuous, list(now.choices)):
        raise UsageError(f"{said}.")
    if was.space != now.space:
        notes.append(f"{said}. Its actions are mapped from the one to the other.")


def _take_specs(
    population: Population, entries: dict[MemberWeights, Entry], notes: list[str]
) -> None:
    """Start every member at the stored architecture, unless the settings ask for another."""
    settled = set()
    for store, entry in entries.items():
        if not isinstance(store, Network):
            continue
        # Networks may share their spec. Then the policy's, which comes first, decides.
        if store.spec not in settled:
            settled.add(store.spec)
            with population.editing():
                for member in range(population.size):
                    store.spec[member] = starting_spec(store, member, entry.spec)
        if others := [spec for spec in dict.fromkeys(store.spec.values) if spec != entry.spec]:
            now = "; ".join(map(str, others[:3])) + " and others" * (len(others) > 3)
            notes.append(f"Its {store.name} is carried from {entry.spec} to {now}.")


def _take_statistics(origin: Origin, population: Population) -> None:
    for name, part in population.components.items():
        if kind_of(name) in STATISTICS and (row := origin.statistics.get(name)):
            if kind_of(name) == "return_moments":
                row = row | {"count": row["count"].clamp(max=MOST_RETURNS)}
            if _fits(row, part.read_row(0)):
                for member in range(population.size):
                    part.write_row(member, row)


def _fits(stored: Row, own: Row) -> bool:
    return all(key in own and each.shape == own[key].shape for key, each in stored.items())
