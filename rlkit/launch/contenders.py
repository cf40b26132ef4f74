"""Sorts stored runs into contenders: sets of agents that differ only in their seeds."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlkit.envs.variation import PREFIX
from rlkit.launch.env_ranges import SHARING
from rlkit.launch.grid import combinations
from rlkit.runs import read_manifest
from rlkit.runs.json_types import non_finite_as_text
from rlkit.runs.report.charts import Curve, line_of, means_at
from rlkit.runs.report.data import Record, read_record
from rlkit.settings.base import NO_LIMIT, independent_agents, names_in, ranges_of
from rlkit.settings.config_file import config_of_run, config_to_data
from rlkit.settings.fields import Section, defaults_of
from rlkit.settings.range_syntax import range_to_text
from rlkit.settings.registry import look_up_recipe

# These do not change what an agent learns, other than by chance.
INCIDENTAL = (
    *("seed", "seeds", "grid", "logger", "project", "checkpoint_every", "keep_checkpoints"),
    *("stall_seconds", "threads", "video_every", "eval_episodes"),
)


@dataclass(frozen=True)
class Agent:
    """One of a run's independent members; or with no `member`, the run's best one."""

    directory: Path
    record: Record
    member: int | None
    seed: int | None = None

    def curve(self, key: str) -> Curve:
        """Of a key of `info`, or with "" of the return, by the frames that it has cost."""
        if self.member is None:
            return line_of(self.record, key)
        own = (
            (p["member_frames"], means_at(p, key).get(str(self.member))) for p in self.record.points
        )
        return [(frames, value) for frames, value in own if value is not None]


@dataclass(frozen=True)
class Contender:
    name: str
    settings: dict[str, Any]
    agents: list[Agent]


def gather_contenders(directories: Sequence[Path]) -> list[Contender]:
    """In the order of their first runs. A grid gives one for each of its combinations."""
    gathered: dict[str, Contender] = {}
    for directory, name in zip(directories, _short_names(directories), strict=True):
        for each in _contenders_in(directory, name):
            each = replace(each, settings=non_finite_as_text(each.settings))
            # Nothing says whether two hand-wired runs are alike.
            key = json.dumps(each.settings, sort_keys=True) if each.settings["recipe"] else name
            if (known := gathered.get(key)) is not None:
                each = replace(known, agents=known.agents + each.agents)
            gathered[key] = each
    return [_with_count(each) for each in gathered.values()]


def differing_settings(contenders: Sequence[Contender]) -> list[str]:
    """Those that several contenders have, with different values. An env's argument counts alone."""
    differing = []
    for name in dict.fromkeys(name for each in contenders for name in each.settings):
        having = [each for each in contenders if name in each.settings or name.startswith(PREFIX)]
        first, *others = (each.settings.get(name) for each in having)
        # A hand-wired run stores its values as text.
        if any(value != first and str(value) != str(first) for value in others):
            differing.append(name)
    return differing


def repeated_seeds(contenders: Sequence[Contender]) -> Iterator[str]:
    """A note for each run that may only repeat another one of its contender."""
    for contender in contenders:
        first: dict[tuple[int | None, int], Path] = {}
        for agent in contender.agents:
            other = first.setdefault((agent.seed, agent.member or 0), agent.directory)
            if other != agent.directory and agent.seed is not None:
                yield (
                    f"{other} and {agent.directory} have the same settings and the same seed, so "
                    "their entry's intervals may be too narrow."
                )


def _short_names(directories: Sequence[Path]) -> list[str]:
    paths = [Path(os.path.abspath(each)) for each in directories]
    root = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(root).as_posix() for path in paths]


def _with_count(contender: Contender) -> Contender:
    more = len({agent.directory for agent in contender.agents}) - 1
    return replace(contender, name=f"{contender.name} and {more} more") if more else contender


def _contenders_in(directory: Path, name: str) -> Iterator[Contender]:
    manifest, record = read_manifest(directory), read_record(directory)
    settings = {"recipe": manifest["recipe"], "hooks": manifest.get("hooks")}
    if look_up_recipe(manifest["recipe"] or "") is None:
        stored = manifest["config"] or {"env": (manifest["env"] or {}).get("id")}
        settings |= manifest.get("wired", {}) | _comparable(stored)
        yield Contender(name, settings, [Agent(directory, record, None)])
        return
    config = config_of_run(directory)
    settings |= _comparable(config_to_data(config))
    usual = defaults_of(type(config))
    for key, search in ranges_of(config).items():
        # That a population has searched the recipe's own ranges goes without saying.
        is_own = config.population > 1 and search != usual.get(key)
        settings[key] = (
            range_to_text(search) if is_own or search.default is None else search.default
        )
    agents = independent_agents(config)
    frames = config.frames if record.finished else record.frames
    settings["frames"] = None if frames == NO_LIMIT else frames // agents
    if config.population == 1:
        unused = names_in(config, Section.EVOLUTION) - {"schedule"} | {*SHARING, "split_batch"}
        settings = {key: value for key, value in settings.items() if key not in unused}
    for values, ids in combinations(config):
        members = [*ids] if agents > 1 else [None]
        title = " ".join([name, *(f"{key}={value}" for key, value in values.items())])
        own = [Agent(directory, record, member, config.seed) for member in members]
        yield Contender(title, settings | values, own)


def _comparable(stored: dict[str, Any]) -> dict[str, Any]:
    arguments = {PREFIX + name: value for name, value in stored.get("env_kwargs", {}).items()}
    return {k: v for k, v in stored.items() if k not in (*INCIDENTAL, "env_kwargs")} | arguments
