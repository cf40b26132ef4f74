"""`rlkit export`."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rlkit.errors import UsageError
from rlkit.runs import load_policy
from rlkit.runs.export import export_onnx, export_table, export_torch
from rlkit.runs.own_files import own_file
from rlkit.runs.saved import SavedTablePolicy, SavedTeam


def run(arguments: Namespace) -> None:
    policy = load_policy(arguments.directory, arguments.policy)
    write = partial(_write, arguments.directory, arguments.out or arguments.directory)
    policies = {"policy": policy}
    if isinstance(policy, SavedTeam):
        policies = {f"policy_{name}": each for name, each in policy.module.policies.items()}
    if isinstance(policy, SavedTablePolicy):
        write("policy_table.json", partial(export_table, policy))
    if arguments.format != "onnx":
        for stem, each in policies.items():
            write(f"{stem}.pt2", partial(export_torch, each))
    if arguments.format != "torch":
        try:
            for stem, each in policies.items():
                write(f"{stem}.onnx", partial(export_onnx, each))
        except UsageError as error:
            raise UsageError(f"No ONNX file was written: {error}") from error


def _write(run: Path, folder: Path, name: str, export: Callable[[Path], object]) -> None:
    if folder.exists() and folder.samefile(run):
        with own_file(folder, name) as path:
            export(path)
    else:
        # Replacing an earlier export, of any run, is what a folder to deploy from is for.
        if (path := folder / name).is_file() and not _is_export(path):
            raise UsageError(f"{path} is not an export of rlkit's. Move it, or set another --out.")
        export(path)
    print(f"Wrote {path}", flush=True)


def _is_export(path: Path) -> bool:
    return (b'"labels"' if path.suffix == ".json" else b"rlkit.json") in path.read_bytes()
