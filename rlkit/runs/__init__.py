"""The run directory: checkpoints, the best policy, and what is made from them."""

from rlkit.runs.checkpoints import load_checkpoint
from rlkit.runs.hook import Run
from rlkit.runs.manifest import read_manifest
from rlkit.runs.policy import SavedPolicy, load_policy

__all__ = ["Run", "SavedPolicy", "load_checkpoint", "load_policy", "read_manifest"]
