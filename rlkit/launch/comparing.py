"""Sets stored runs side by side: their final scores on the same episodes, and their settings."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from rlkit.envs.info import mean_info
from rlkit.envs.measure import RETURN, Measure
from rlkit.errors import RlkitError, UsageError
from rlkit.intervals import interval_if_any, lead_interval
from rlkit.launch.contenders import (
    Agent,
    Contender,
    differing_settings,
    gather_contenders,
    repeated_seeds,
)
from rlkit.launch.env_ranges import default_arguments
from rlkit.launch.scoring import own_figures, score_policy
from rlkit.population.ranges import COUNT, WHOLE
from rlkit.runs import load_policy, read_manifest
from rlkit.runs.playback import env_of_run
from rlkit.runs.report.comparison import Comparison, Entry, write_comparison
from rlkit.user_code import no_code_from_runs

Location = str | os.PathLike[str]


def compare(
    directories: Sequence[Location],
    *,
    episodes: int = 20,
    seed: int = 0,
    policy: str = "latest",
    env: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    page: Location | None = None,
) -> dict[str, Any]:
    """Score runs on the same episodes, and write their curves and settings as an HTML page.

    Agents that differ only in their seeds make one entry, whether they come from one run or
    several. A grid makes an entry of each combination, and a population counts as its best member.

    Args:
        directories: The runs'.
        episodes: For each agent. Episode `i` has the seed `seed + i`.
        seed: That of the first episode.
        policy: "latest", or "best" for each run's best evaluated policy.
        env: For all to play in. By default, each plays in its own.
        env_kwargs: Laid over each env's arguments.
        page: The file to write. By default, `compare.html` in the first run.

    Returns:
        What `rlkit compare --json` prints.
    """
    paths = _checked(directories)
    COUNT.check("episodes", episodes)
    WHOLE.check("seed", seed)
    if policy not in ("latest", "best"):
        raise UsageError(f'policy is "latest" or "best", not {policy!r:.80}.')
    out = None if page is None else Path(page).expanduser()
    if out is not None and (out.is_dir() or not out.absolute().parent.is_dir()):
        raise UsageError(f"The page must be a file in a folder that exists, but it is {out}.")
    if out is not None and out.exists() and out.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{out} exists and is no HTML page, so it is not overwritten.")
    with no_code_from_runs(*paths):
        contenders = gather_contenders(paths)
        scorer = _Scorer(paths, episodes, seed, policy, env, dict(env_kwargs or {}))
        scores = [[scorer(agent) for agent in each.agents] for each in contenders]
    measure, differing = _common_measure(contenders), differing_settings(contenders)
    entries = [_entry(*pair, measure, differing) for pair in zip(contenders, scores, strict=True)]
    for entry, own in zip(entries[1:], scores[1:], strict=True):
        entry["lead"], entry["lead_interval"] = _lead(own, scores[0], measure)
    result = Comparison(
        entries=entries,
        measure=measure.key or None,
        minimized=measure.sign < 0,
        episodes=episodes,
        seed=seed,
        notes=[*scorer.notes(), *dict.fromkeys(repeated_seeds(contenders))],
    )
    keys = dict.fromkeys([measure.key, "", *_common_keys(contenders)])
    curves = {k: [[agent.curve(k) for agent in each.agents] for each in contenders] for k in keys}
    return {**result, "page": str(write_comparison(result, curves, paths[0], out))}


def _checked(directories: Sequence[Location]) -> list[Path]:
    if isinstance(directories, str | os.PathLike) or not (given := list(directories)):
        raise UsageError("compare takes a list of run directories.")
    paths = [Path(each).expanduser() for each in given]
    for index, path in enumerate(paths):
        if path.resolve() in map(Path.resolve, paths[:index]):
            raise UsageError(f"{path} is given twice, and would count as two seeds.")
    return paths


class _Scorer:
    """Gives an agent's figures, or None and a note. One run's fault does not stop the others."""

    def __init__(
        self,
        runs: list[Path],
        episodes: int,
        seed: int,
        policy: str,
        env: Any,
        env_kwargs: dict[str, Any],
    ) -> None:
        envs = (read_manifest(run)["env"] or {} for run in runs)
        self._totals = sorted({name for each in envs for name in each.get("info_totals", ())})
        self._episodes, self._seed, self._policy = episodes, seed, policy
        self._env, self._env_kwargs = env, env_kwargs
        self._problems: list[str] = []
        self._tasks: set[str] = set()
        self._figures: dict[Path, dict[str, Any] | None] = {}

    def __call__(self, agent: Agent) -> dict[str, Any] | None:
        if not agent.record.finished:
            self._problems.append(f"{agent.directory} is unfinished.")
        try:
            return self._score(agent)
        except RlkitError as error:
            self._problems.append(f"A score of {agent.directory} is missing: {error}")
            return None

    def _score(self, agent: Agent) -> dict[str, Any] | None:
        run, is_leader = agent.directory, agent.member in (None, agent.record.best)
        if self._policy == "best" and agent.member is not None:
            raise UsageError("It keeps one best policy, and not one for each of its agents.")
        if run not in self._figures:
            options = self._seed, self._env, self._env_kwargs
            self._figures[run] = own_figures(run, None, *options, None)
        if (figures := self._figures[run]) is not None:
            self._problems.append(
                f"{run} plays no episodes: its score is that of `rlkit eval`, for the latest "
                "policy of its leading agent."
            )
            return figures if is_leader and figures.get("mean_return") is not None else None
        env = env_of_run(run, self._env, self._env_kwargs)
        arguments = default_arguments(env["env"]) | env["env_kwargs"]
        self._tasks.add(repr([env["env"], sorted(arguments.items()), env.get("wrappers") or None]))
        env["info_totals"] = self._totals
        policy = load_policy(run, self._policy if agent.member is None else agent.member)
        return score_policy(policy, run, env, episodes=self._episodes, seed=self._seed)

    def notes(self) -> list[str]:
        apart = (
            "The runs' envs, arguments or wrappers differ, and each has played in its own. To "
            "score all in one, give --env or --env-kwargs."
        )
        return [*[apart] * (len(self._tasks) > 1), *dict.fromkeys(self._problems)]


def _common_measure(contenders: Sequence[Contender]) -> Measure:
    """That of the runs that have one, if they agree."""
    measures = {agent.record.measure for each in contenders for agent in each.agents} - {RETURN}
    return measures.pop() if len(measures) == 1 else RETURN


def _common_keys(contenders: Sequence[Contender]) -> list[str]:
    keys = [{*agent.record.info_keys} for each in contenders for agent in each.agents]
    return sorted(set.intersection(*keys))


def _entry(
    contender: Contender,
    scores: Sequence[dict[str, Any] | None],
    measure: Measure,
    differing: Sequence[str],
) -> Entry:
    known = [each for each in scores if each is not None]
    returns = [each["mean_return"] for each in known]
    infos = known[0].get("infos", ()) if len(known) == 1 else [e.get("info", {}) for e in known]
    return Entry(
        name=contender.name,
        runs=list(dict.fromkeys(str(agent.directory) for agent in contender.agents)),
        agent_returns=[None if each is None else each["mean_return"] for each in scores],
        mean_return=fmean(returns) if returns else None,
        interval=interval_if_any(known[0].get("returns", ()) if len(known) == 1 else returns),
        info=mean_info(each.get("info", {}) for each in known),
        measure_interval=interval_if_any(
            [each[measure.key] for each in infos if measure.key in each]
        ),
        lead=None,
        lead_interval=None,
        settings={name: contender.settings.get(name) for name in differing},
    )


def _values(scores: Sequence[dict[str, Any] | None], measure: Measure) -> list[float]:
    known = [each for each in scores if each is not None]
    if not measure.key:
        return [each["mean_return"] for each in known]
    return [each["info"][measure.key] for each in known if measure.key in each.get("info", ())]


def _lead(
    own: Sequence[dict[str, Any] | None], first: Sequence[dict[str, Any] | None], measure: Measure
) -> tuple[float | None, list[float] | None]:
    """Over the first entry. Its interval is over seeds, so both need several."""
    ahead, behind = ([measure.sign * x for x in _values(each, measure)] for each in (own, first))
    if not (ahead and behind):
        return None, None
    has_seeds = min(len(ahead), len(behind)) > 1
    return fmean(ahead) - fmean(behind), list(lead_interval(ahead, behind)) if has_seeds else None
