"""The run directory: checkpoints, the best policy, and what is made from them."""

from rlkit.runs.checkpoints import load_checkpoint
from rlkit.runs.export import export_onnx, export_torch
from rlkit.runs.history_table import read_history
from rlkit.runs.hook import Run
from rlkit.runs.manifest import read_manifest
from rlkit.runs.playback import load_env
from rlkit.runs.policy import load_policy
from rlkit.runs.report import write_report
from rlkit.runs.saved import SavedPolicy, SavedTablePolicy, SavedTeam
from rlkit.runs.video_hook import Video

__all__ = [
    "Run",
    "SavedPolicy",
    "SavedTablePolicy",
    "SavedTeam",
    "Video",
    "export_onnx",
    "export_torch",
    "load_checkpoint",
    "load_env",
    "load_policy",
    "read_history",
    "read_manifest",
    "write_report",
]
