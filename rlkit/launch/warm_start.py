"""A recipe's `init_from`: the settings that follow from the other run, and the start from it."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rlkit.modules import LayerNormSpec, MLPSpec, ResidualSpec
from rlkit.population import Choice, Range, Spec
from rlkit.population.ranges import Interval
from rlkit.runs.inputs import blaming
from rlkit.runs.origin import Origin, kind_of
from rlkit.runs.warm_start import warm_start
from rlkit.settings.base import Config, RecipeConfig, altered, independent_agents
from rlkit.settings.fields import defaults_of
from rlkit.settings.networks import CELLS, spec_fields
from rlkit.settings.teams import parse_policy_settings
from rlkit.trainers import Trainer
from rlkit.trainers.critic_warm_up import CriticWarmUp, hold_policy
from rlkit.user_code import no_code_from_runs

log = logging.getLogger(__name__)

NETWORKS = {MLPSpec: "mlp", LayerNormSpec: "layer_norm", ResidualSpec: "residual"}
# Parts of the architecture that are also what sets one recipe apart from another.
WITHIN_A_RECIPE = (
    *("dueling", "noisy", "distributional", "atoms", "v_min", "v_max"),
    *("critics", "share_encoder", "scale_rewards"),
)
CRITICS = ("critic", "critics")
MOST_CRITIC_WARMUP, CRITIC_WARMUP_SHARE = 5000, 0.1


@contextmanager
def _reading(config: RecipeConfig) -> Iterator[Origin]:
    with no_code_from_runs(config.init_from), blaming(f"Cannot begin from {config.init_from}"):
        yield Origin(config.init_from)


def with_origins_settings(config: Config) -> Config:
    """`config` with the other run's architecture, wherever it has the recipe's default."""
    if not config.init_from:
        return config
    with _reading(config) as origin:
        # A trained policy need not begin by exploring at random.
        found: dict[str, Any] = {"exploration_frames": 0}
        if origin.recipe == config.name:
            found |= {k: origin.settings[k] for k in WITHIN_A_RECIPE if k in origin.settings}
        if origin.policies:
            policies = origin.policies.values()
            found["normalize_observations"] = any(p.description["normalize"] for p in policies)
        by_policy = {name: _architecture(config, origin, name) for name in origin.policies}
        first = next(iter(by_policy.values()), {})
        common = {k: v for k, v in first.items() if all(p.get(k) == v for p in by_policy.values())}
        changes = _inherited(config, found | common)
        if tables := _policy_settings(config, by_policy, common):
            changes["policy_settings"] = tables
        return altered(config, **changes)


def _architecture(config: RecipeConfig, origin: Origin, policy: str) -> dict[str, Any]:
    """The settings that describe one of the other run's policies."""
    described = origin.policies[policy].description
    found = {name: described[name] for name in ("previous_action", "previous_reward")}
    found["recurrent"], specs = described["memory"] is not None, {}
    if (network := origin.network_of(policy)) is not None:
        specs["network"] = spec = Spec.from_json(origin.weights[network]["spec"])
        found["network"] = NETWORKS.get(type(spec))
    if described["cnns"]:
        specs["cnn"] = Spec.from_json(described["cnns"][0]["spec"])
        found["cnn_features"] = described["cnns"][0]["outputs"]
    if found["recurrent"]:
        specs["memory"] = spec = Spec.from_json(described["memory"]["spec"])
        found["memory_cell"] = {kind: name for name, kind in CELLS.items()}.get(type(spec))
    for kind, spec in specs.items():
        fields = spec.fields()
        # A range of depths could not go with skips. The start takes them from the stored spec.
        fields.pop("skips", None)
        names = spec_fields(config).get(kind, {})
        found |= {setting: fields[field] for setting, field in names.items() if field in fields}
    return {name: value for name, value in found.items() if value is not None}


def _inherited(
    config: RecipeConfig, found: Mapping[str, Any], given: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Those of `found` that the user has left open. A population searches around them."""
    defaults, changes = defaults_of(type(config)), {}
    for name in found.keys() & config.settings().keys():
        value, own = found[name], (given or {}).get(name, getattr(config, name))
        usual = defaults[name]
        if config.grid and isinstance(own, Range):
            continue
        if config.grid and isinstance(usual, Range):
            usual = usual.default
        is_default = own == usual and name not in (given or {})
        if is_default or (isinstance(own, Interval | Choice) and value in own):
            is_searched = isinstance(own, Range) and config.population > 1
            changes[name] = _around(own, value) if is_searched else value
    return dict(sorted(changes.items()))


def _around(search: Range[Any], value: Any) -> Any:
    """`search` with `value` as its default, and widened to hold it."""
    if isinstance(search, Choice):
        return Choice([*search.options, value], default=value)
    if not isinstance(search, Interval) or (search.logarithmic and value <= 0):
        return value
    low, high = min(search.low, value), max(search.high, value)
    return dataclasses.replace(search, low=low, high=high, default=value)


def _policy_settings(
    config: RecipeConfig, by_policy: Mapping[str, Mapping[str, Any]], common: Mapping[str, Any]
) -> dict[str, Any]:
    """The config's, with whatever the policies of a game do not have in common."""
    if "policy_settings" not in config.settings():
        return {}
    tables = dict(getattr(config, "policy_settings", {}))
    for name, found in by_policy.items():
        given = parse_policy_settings(type(config), name, tables.get(name, {}))
        if own := _inherited(config, {k: v for k, v in found.items() if k not in common}, given):
            tables[name] = given | own
    return tables


def wire_for_warm_start(config: RecipeConfig, trainer: Trainer) -> None:
    """Add what such a run needs in every process, and when it resumes."""
    if config.init_from:
        trainer.collector.warms_up_at_random = False
        CriticWarmUp(pooled=independent_agents(config) == 1).register(trainer)


def start_warm(config: RecipeConfig, trainer: Trainer) -> None:
    """Give the members what the other run has learned, and say what did not fit."""
    if not config.init_from:
        return
    with _reading(config) as origin:
        fresh, notes = warm_start(origin, trainer)
    frames = config.critic_warmup
    if frames is None and any(kind_of(name) in CRITICS for name in fresh):
        frames = min(
            MOST_CRITIC_WARMUP,
            int(CRITIC_WARMUP_SHARE * config.frames / independent_agents(config)),
        )
        notes.append(f"The policy is held still for {frames:,} frames, while the critic learns.")
    hold_policy(trainer.population, frames or 0)
    if notes:
        log.warning(f"Beginning from {config.init_from}: {' '.join(notes)}")
