"""A run's policies, as files that need neither the trainer nor the env."""

import json
import os
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from rlkit.errors import RunError, UsageError
from rlkit.modules.estimator import KEY, load_estimators
from rlkit.modules.plain import PlainPolicy
from rlkit.multiagent.plain import PlainTeam
from rlkit.population.ranges import is_integer
from rlkit.runs.files import remove
from rlkit.runs.manifest import read_manifest
from rlkit.runs.saved import SavedPolicy, SavedTablePolicy, SavedTeam
from rlkit.runs.sealed_file import read_sealed, write_sealed
from rlkit.trainers import Trainer
from rlkit.trainers.best import StoredPolicy, best_policy_of
from rlkit.user_code import no_code_from_runs

VERSION = 1
POLICY, ADAPTER = "policy.safetensors", "adapter"
BEST, MEMBERS = "best.safetensors", "members.safetensors"
MOST_LISTED = 32
ADAPTER_FILES = "adapter_model.safetensors", "adapter_config.json", "rlkit.json"


class AdapterPolicy(nn.Module):
    """An adapter for the language model `model`. A run keeps it in a folder of its own."""

    def __init__(self, model: str) -> None:
        super().__init__()
        self.model = model

    def save(self, folder: str | os.PathLike[str]) -> None:
        raise NotImplementedError


def write_policies(directory: Path, trainer: Trainer) -> None:
    """The leader's policy, every member's, and the best that an evaluation has found."""
    population, frames = trainer.population, trainer.collected_frames
    leader = population.best()
    try:
        module: Any = leader.module()
    except NotImplementedError:
        module = None
    latest = StoredPolicy.of(module, leader.id, leader.score, frames)
    if latest.module is not None and population.size > 1:
        _write_members(directory / MEMBERS, trainer)
    else:
        remove(directory / MEMBERS)  # The population may have narrowed to one.
    if (best := best_policy_of(trainer)) is not None:
        _write(directory / BEST, best)
    if isinstance(module, AdapterPolicy):
        module.save(directory / ADAPTER)
        latest = latest._replace(module={"adapter_of": module.model})
    _write(directory / POLICY, latest)


def lacks_policies(directory: Path, trainer: Trainer) -> bool:
    names = [POLICY, *[BEST] * (best_policy_of(trainer) is not None)]
    return not all((directory / name).exists() for name in names)


def _write(path: Path, policy: StoredPolicy) -> None:
    write_sealed(path, "policy", VERSION, json.dumps(policy.about()), policy.tensors)


def _write_members(path: Path, trainer: Trainer) -> None:
    population, frames = trainer.population, trainer.collected_frames
    population.fetch()
    finite = population.finite()
    sound = [each for each in population if finite[each.index]]
    policies = [StoredPolicy.of(each.module(), each.id, each.score, frames) for each in sound]
    tensors = {f"{p.member}/{name}": each for p in policies for name, each in p.tensors.items()}
    write_sealed(path, "members", VERSION, json.dumps([p.about() for p in policies]), tensors)


def _read(path: Path, kind: str = "policy") -> tuple[Any, dict[str, Tensor]]:
    try:
        text, tensors = read_sealed(path, kind, VERSION)
    except UsageError:
        raise
    except (OSError, ValueError) as error:
        raise _damaged(path, error) from error
    return json.loads(text), tensors


def _find(run: Path, which: str | int) -> tuple[Path, dict[str, Any], dict[str, Tensor]]:
    """The file that holds the policy, what it says about it, and its tensors."""
    if not (is_integer(which) or which in ("latest", "best")):
        raise UsageError(f'A policy is "latest", "best" or a member\'s id, not {which!r:.80}.')
    if which == "best" and (run / BEST).exists():
        return run / BEST, *_read(run / BEST)
    if is_integer(which) and (run / MEMBERS).exists():
        members, tensors = _read(run / MEMBERS, "members")
        for about in members:
            if about["member"] == which:
                own = {
                    k.partition("/")[2]: v for k, v in tensors.items() if k.startswith(f"{which}/")
                }
                return run / MEMBERS, about, own
        ids = ", ".join(str(about["member"]) for about in members[:MOST_LISTED])
        raise UsageError(
            f"The run in {run} has no member {which}, or it was dropped or has diverged. Those "
            f"that are left: {ids}{', ...' * (len(members) > MOST_LISTED)}."
        )
    if not (run / POLICY).exists():
        read_manifest(run)
        raise UsageError(f"The run in {run} has no {POLICY} yet. Resume it first.")
    about, tensors = _read(run / POLICY)
    if which == "best" and about["module"] is not None:
        raise UsageError(
            f"The run in {run} has only its latest policy. It keeps the best one if it evaluates "
            "as it trains: with --eval-every, or Evaluation(..., keep_best=True)."
        )
    if is_integer(which) and which != about["member"] and about["module"] is not None:
        raise UsageError(f"The run in {run} has only the policy of member {about['member']}.")
    return run / POLICY, about, tensors


def load_policy(directory: str | os.PathLike[str], which: str | int = "latest") -> Any:
    """A policy of the run in `directory`, as of its latest checkpoint or its end.

    It needs neither the trainer nor the env, and runs no code from the directory.

    Args:
        directory: The run's.
        which: "latest" for the leading member, or the winner once the run has ended; "best" for
            the policy that did best in any of its evaluations; or the id of a member that is left.

    Returns:
        A `SavedPolicy`; a `SavedTeam` if the run had several agents; or a `SavedTablePolicy` if
        it was a bandit's on a table. For a language model, use `rlkit.llm.load_adapter`.
    """
    path, about, tensors = _find(Path(directory).expanduser(), which)
    if about["module"] is None:
        raise UsageError(
            f"The policy in {path.parent} is a module of your own, which only your code can "
            "build. Wire the trainer as you did for the run, call "
            "rlkit.runs.load_checkpoint(directory, trainer), and take "
            "trainer.population.best().module()."
        )
    if model := about["module"].get("adapter_of"):
        raise UsageError(
            f"The policy in {path.parent} is an adapter for a language model. Use "
            f"rlkit.llm.load_adapter({str(path.parent)!r}).reply(prompt), or "
            "peft.PeftModel.from_pretrained(transformers.AutoModelForCausalLM.from_pretrained("
            f"{model!r}), {str(path.parent / ADAPTER)!r})."
        )
    is_team = "team" in about["module"]
    with no_code_from_runs(directory):  # A spec of an installed recipe is imported.
        estimators = about["module"].pop(KEY, {})
        module: Any = (PlainTeam.from_description if is_team else PlainPolicy)(about["module"])
        try:
            load_estimators(module, estimators, tensors)
        except RuntimeError as error:
            raise _damaged(path, "its critic's tensors do not fit") from error
    # The checksum covers the tensors' bytes, but not their shapes and types.
    for name, own in module.state_dict().items():
        stored = tensors.get(name, own)
        if (stored.shape, stored.is_floating_point()) != (own.shape, own.is_floating_point()):
            raise _damaged(path, f"its {name} has the wrong shape or type")
    module.load_state_dict(tensors)
    single = SavedTablePolicy if "table" in about["module"] else SavedPolicy
    saved: Any = SavedTeam if is_team else single
    return saved(module.eval(), about["member"], about["score"], about["frames"])


def _damaged(path: Path, problem: object) -> RunError:
    what = POLICY if path.name == MEMBERS else "it"
    return RunError(
        f"{path} is damaged or unreadable: {problem}. Delete {what} and resume the run, which "
        "writes it again from the latest checkpoint."
    )
