"""Recording what a run's report shows: every member's curve, and the lineage."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from tensordict import TensorDictBase

from rlkit.envs.measure import measure_of
from rlkit.evolution import Evolution
from rlkit.evolution.lineage import Generation
from rlkit.population import Population
from rlkit.population.ranges import Interval
from rlkit.population.spec import SpecRange, encode_value
from rlkit.runs.files import write_atomically
from rlkit.trainers import Trainer
from rlkit.trainers.info_metrics import InfoKeys, recent_info

VERSION = 1
CURVES, LINEAGE = "curves.json", "lineage.jsonl"
POINTS = 300
MOST_INFO_KEYS = 12


class Point(TypedDict):
    """One batch, as it was collected and learned from: before evolution acted on it."""

    frames: int
    member_frames: int
    began: int
    """The `member_frames` before the batch."""
    lr_scale: float | None
    returns: dict[str, float | None]
    changes: dict[str, dict[str, Any]]
    """Per member, the tuned values that differ from those at its previous point."""
    info: NotRequired[dict[str, dict[str, float | None]]]
    """By key of the env's `info`, each member's mean over the episodes that are in `returns`."""


class History:
    """Keeps about 300 batches of a run as points, and those on either side of a generation."""

    def __init__(self) -> None:
        self.points: list[Point] = []
        self._known: dict[str, dict[str, Any]] = {}

    def register(self, trainer: Trainer, name: str = "history") -> None:
        self._trainer, self._info_keys = trainer, InfoKeys(trainer.collector, MOST_INFO_KEYS)
        trainer.register_module(name, self)
        trainer.register_op("pre_steps_log", self._glance)
        trainer.register_op("post_steps_log", self._keep_if_due)

    @property
    def _evolution(self) -> Evolution | None:
        modules = self._trainer.modules.values()
        return next((module for module in modules if isinstance(module, Evolution)), None)

    def _glance(self, batch: TensorDictBase) -> None:
        """Whether this batch is kept is known only after evolution has changed the members."""
        population = self._trainer.population
        self._frames, self._ids = self._trainer.collected_frames, list(population.ids)
        self._returns = self._trainer.collector.episodes.recent_means()
        self._info = recent_info(self._trainer.collector)
        self._values = {name: tuned.values for name, tuned in population.tuned.items()}
        self._batch_frames = batch.numel()

    def _keep_if_due(self, batch: TensorDictBase) -> None:
        member_frames = self._trainer.collector.member_frames
        began = member_frames - self._batch_frames // len(self._ids)
        if not self._is_due(began):
            return
        optimizers, warming_up = self._trainer.optimizers, self._trainer.collector.warming_up
        scale = getattr(optimizers[0], "lr_scale", None) if optimizers and not warming_up else None
        self.points.append(
            Point(
                frames=self._frames,
                member_frames=member_frames,
                began=began,
                lr_scale=as_json(scale),
                returns=self._by_id(self._returns),
                changes=dict(self._changes()),
            )
        )
        if info := self._info_keys.chosen(self._info):
            self.points[-1]["info"] = {key: self._by_id(means) for key, means in info.items()}
        self._learn(self.points[-1])

    def _by_id(self, means: Iterable[float]) -> dict[str, float | None]:
        rounded = (float(f"{value:.6g}") for value in means)
        return as_json(dict(zip(self._ids, rounded, strict=True)))

    def _is_due(self, began: int) -> bool:
        trainer, collector, evolution = self._trainer, self._trainer.collector, self._evolution
        period = max(trainer.total_frames // POINTS, 1)
        generations = [] if evolution is None else evolution.history
        return (
            not self.points
            or self._frames // period > self.points[-1]["frames"] // period
            # The learning rate's slope changes at the first update, the last batch and narrowings.
            or began < collector.init_random_frames <= collector.member_frames
            or trainer.frames_left < self._batch_frames
            or (bool(generations) and generations[-1]["member_frames"] >= began)
        )

    def _changes(self) -> Iterator[tuple[str, dict[str, Any]]]:
        rows = as_json({n: list(map(encode_value, each)) for n, each in self._values.items()})
        for row, member in enumerate(map(str, self._ids)):
            known = self._known.get(member, {})
            changed = {n: v[row] for n, v in rows.items() if n not in known or known[n] != v[row]}
            if changed:
                yield member, changed

    def _learn(self, point: Point) -> None:
        for member, changed in point["changes"].items():
            self._known.setdefault(member, {}).update(changed)

    def write(self, directory: str | os.PathLike[str]) -> None:
        """Replace the directory's `lineage.jsonl` and `curves.json`, each atomically."""
        trainer, population, evolution = self._trainer, self._trainer.population, self._evolution
        generations: list[Generation] = [] if evolution is None else evolution.history
        recent = trainer.collector.episodes.recent_means().tolist()
        standing = {
            "version": VERSION,
            "frames": trainer.collected_frames,
            "member_frames": trainer.collector.member_frames,
            "total_frames": trainer.total_frames,
            "finished": trainer.finished_frames >= trainer.total_frames,
            "evolves": evolution is not None,
            "generations": len(generations),
            "best": population.best().id,
            "members": [
                {
                    "id": member.id,
                    "score": member.score,
                    "return": recent[row],
                    "values": {name: encode_value(value) for name, value in member.values.items()},
                }
                for row, member in enumerate(population)
            ],
            "ranges": list(_ranges(population)),
        }
        if (measure := measure_of(trainer.collector)).key:
            standing["measure"] = {"key": measure.key, "minimized": measure.sign < 0}
        lines = [json.dumps(as_json({"version": VERSION, **each})) + "\n" for each in generations]
        # The lineage goes first: curves.json says how much of it belongs to this moment.
        write_atomically(Path(directory, LINEAGE), "".join(lines))
        curves = {**as_json(standing), "points": self.points}
        write_atomically(Path(directory, CURVES), json.dumps(curves, separators=(",", ":")) + "\n")

    def state_dict(self) -> dict[str, Any]:
        # One string, so that a checkpoint need not walk thousands of small values.
        return {"points": json.dumps(self.points, separators=(",", ":"))}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.points, self._known = json.loads(state["points"]), {}
        for point in self.points:
            self._learn(point)
        keys = (key for point in self.points for key in point.get("info", ()))
        self._info_keys = InfoKeys(self._trainer.collector, MOST_INFO_KEYS, keys)


def _ranges(population: Population) -> Iterator[dict[str, Any]]:
    for name, tuned in population.tuned.items():
        search = tuned.range
        fields = search.space.ranges() if isinstance(search, SpecRange) else {None: search}
        for field, bounds in fields.items():
            if isinstance(bounds, Interval):
                ends = {"low": bounds.low, "high": bounds.high, "log": bounds.logarithmic}
                yield {"name": name, "field": field, **ends}
            elif bounds is not None:
                yield {"name": name, "field": field}


def as_json(value: Any) -> Any:
    """`value` as strict JSON would give it back: NaN is None, and a foreign object is its text."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(each) for each in value]
    return as_json(value.tolist()) if hasattr(value, "tolist") else str(value)
