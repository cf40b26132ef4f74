"""`rlkit export`."""

from argparse import Namespace

from rlkit.errors import UsageError
from rlkit.runs import load_policy
from rlkit.runs.export import export_onnx, export_torch


def run(arguments: Namespace) -> None:
    policy = load_policy(arguments.directory)
    folder = arguments.out or arguments.directory
    if arguments.format != "onnx":
        print(f"Wrote {export_torch(policy, folder / 'policy.pt2')}", flush=True)
    if arguments.format != "torch":
        try:
            print(f"Wrote {export_onnx(policy, folder / 'policy.onnx')}")
        except UsageError as error:
            raise UsageError(f"No ONNX file was written: {error}") from error
