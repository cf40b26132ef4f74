"""Refusing a run that goes by, or adds up, a key that its env's `info` never has."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import closing

from rlkit.collectors.scores import info_of
from rlkit.envs.info import SUM, is_total, means_of
from rlkit.envs.measure import measure_of
from rlkit.errors import UsageError
from rlkit.trainers.hook_host import Host

log = logging.getLogger(__name__)

EPISODES = 10
MOST_TRIAL_FRAMES = 5000
MOST_LISTED = 30


class InfoCheck:
    """Looks for those keys in trial episodes before training, or else in its first episodes."""

    def __init__(self, trainer: Host) -> None:
        self._trainer, self._measure = trainer, measure_of(trainer.collector)
        source = getattr(getattr(trainer.collector, "env", None), "source", None)
        wanted = (self._measure.key, *getattr(source, "info_totals", ()))
        self._unseen = list(dict.fromkeys(filter(None, wanted)))
        self._watches_gaps = bool(self._measure.key)

    def before_training(self) -> None:
        if not self._unseen:
            return
        if self._trainer.collected_frames:
            # It was checked when it began. By now a policy may avoid what a sum counts.
            if self._trainer.collector.episodes.has_episodes:
                self._unseen = []
            return
        infos: list[Mapping[str, float]] = []
        left = MOST_TRIAL_FRAMES
        with closing(self._trainer.collector.evaluator(envs_per_member=1)) as evaluator:
            while self._unseen and len(infos) < EPISODES:
                returns = evaluator(1, seed=len(infos), members=[0], max_frames=left)
                if math.isnan(returns[0, 0]):
                    break  # The frames have run out.
                left -= evaluator.frames
                infos.append(means_of(info_of(evaluator), 0))
                self._tick_off(infos[-1:])
        if infos:
            self._refuse_unseen(infos)

    def after_batch(self) -> None:
        if not (self._unseen or self._watches_gaps):
            return
        episodes, rows = self._trainer.collector.episodes, range(self._trainer.population.size)
        if self._unseen:
            infos = [each.info for row in rows for each in episodes.of(row)]
            self._tick_off(infos)
            if len(infos) >= EPISODES:
                self._refuse_unseen(infos)
        elif any(self._measure.key not in e.info for row in rows for e in episodes.of(row)[-1:]):
            self._watches_gaps = False
            log.warning(
                f"Some episodes end with no number for {self._measure.key!r} in their info. They "
                "are left out of its means, which may favour a policy that has many of them."
            )

    def _tick_off(self, infos: Sequence[Mapping[str, float]]) -> None:
        self._unseen = [key for key in self._unseen if not any(_has(i, key) for i in infos)]

    def _refuse_unseen(self, infos: Sequence[Mapping[str, float]]) -> None:
        if not self._unseen:
            return
        name = self._unseen[0]
        key = name.partition(":")[2] if is_total(name) else name
        keys = sorted({each for info in infos for each in info if not is_total(each)})
        listed = ", ".join(map(repr, keys[:MOST_LISTED])) + ", ..." * (len(keys) > MOST_LISTED)
        found = f"At their ends it had: {listed}." if keys else "At their ends it had no numbers."
        where, advice = "at the end of", f"For a key of other steps, use sum:{key} or mean:{key}."
        if is_total(name):
            where, advice = "in", "If it is a rare event's, have the other steps give 0."
        raise UsageError(
            f"The info of {self._trainer.collector.env.name} had no number {key!r} {where} "
            f"{len(infos)} episode{'s' * (len(infos) > 1)}. {found} {advice}"
        )


def _has(info: Mapping[str, float], name: str) -> bool:
    """The sum of a key that never came is 0, which is no sign of it."""
    if name.startswith(SUM):
        return bool(info.get(name)) or name.removeprefix(SUM) in info
    return name in info
