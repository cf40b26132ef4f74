"""The run that another begins from: its best member as of its latest checkpoint."""

import os
import re
from pathlib import Path
from typing import Any

from rlkit.errors import UsageError
from rlkit.modules.heads import HeadSpec
from rlkit.modules.plain import PlainPolicy
from rlkit.modules.weights import ONLINE
from rlkit.population import Row, Spec
from rlkit.population.rows import copy_state
from rlkit.runs.checkpoints import Checkpoints
from rlkit.runs.manifest import read_manifest
from rlkit.runs.policy import load_policy
from rlkit.runs.saved import SavedTeam

STATISTICS = ("observation_moments", "observation_scale", "return_moments", "kl_penalty")
POLICY_NETWORKS = ("actor", "q")
NUMBERED = re.compile(r"(.*?)(_\d+)?")


class Origin:
    """What a warm start takes from the run in `directory`. No code of that run's is imported.

    Attributes:
        settings: Its recipe's, as stored; empty if it was wired by hand.
        weights: The member's rows that hold weights, by component.
        statistics: Its rows of running statistics, likewise.
        policies: Its policies by name, which is "" outside a game. Empty if they are modules of
            the user's own.
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory).expanduser()
        manifest, checkpoints = read_manifest(self.directory), Checkpoints(self.directory)
        self.recipe, self.settings = manifest["recipe"], manifest["config"] or {}
        self.env = manifest["env"] or {}
        if not checkpoints.paths():
            raise UsageError(f"The run in {self.directory} has no checkpoint to begin from.")
        row = _best_row(checkpoints.load()[1]["trainer"]["population"])
        self.weights = {name: copy_state(own) for name, own in row.items() if "planes" in own}
        self.statistics = {
            name: copy_state(own) for name, own in row.items() if kind_of(name) in STATISTICS
        }
        self.policies = _policies_of(self.directory)

    def head(self, policy: str) -> HeadSpec:
        return Spec.from_json(self.policies[policy].description["head"])

    def network_of(self, policy: str) -> str | None:
        """The component that is the main network of one of its `policies`."""
        order = [name for name in self.weights if kind_of(name) in POLICY_NETWORKS]
        if len(order) > len(self.policies):
            # Beside an actor, a Q-network is a critic.
            order = [name for name in order if kind_of(name) == "actor"] or order
        index = list(self.policies).index(policy)
        return order[index] if index < len(order) else None


def kind_of(component: str) -> str:
    """A component's name, less the number that tells several of a kind apart."""
    match = NUMBERED.fullmatch(component)
    return component if match is None else match[1]


def _best_row(population: dict[str, Any]) -> Row:
    """As `Population.best` chooses: unrated members rank low, and diverged ones are out."""
    scores = population["scores"].nan_to_num(-float("inf")).tolist()
    rows = [population["rows"][str(member)] for member in population["ids"]]
    if not (healthy := [index for index, row in enumerate(rows) if _is_finite(row)]):
        raise UsageError("All of its members have diverged to NaN or infinity.")
    return rows[max(healthy, key=scores.__getitem__)]


def _is_finite(row: Row) -> bool:
    planes = [own["planes"][ONLINE] for own in row.values() if "planes" in own]
    return all(each.isfinite().all() for plane in planes for each in plane.values())


def _policies_of(directory: Path) -> dict[str, PlainPolicy]:
    try:
        saved = load_policy(directory)
    except UsageError:
        return {}
    return saved.module.policies if isinstance(saved, SavedTeam) else {"": saved.module}
