"""Install the committed rlkit as a user would, and run a job with no extras and with each alone.

    python benchmarks/installs.py [--python PYTHON] [--also torch==2.13.0] [EXTRA ...]
    python benchmarks/installs.py --floors VENV [TEST ...]

It needs uv. The base install comes from a built wheel and from a git URL. An extra's job must be
refused with an install command before the extra is there, unless the extra is
empty, and work afterwards.

With --floors, it instead makes VENV, with each direct dependency at the lowest version that
pyproject.toml allows, and runs tests there: by default, some that use each dependency.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
sys.path.insert(0, str(ROOT / "test"))
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

PPO = "train ppo --frames 64 --frames-per-batch 32 --envs-per-member 1 --eval-episodes 1 --env"
MAIN_JOB = [
    "train ppo --env CartPole-v1 --population 4 --frames 20k --out run",
    "resume run --frames 30k",
    "eval run --json",
    "report run",
    "export run --format torch",
]
JOBS = {
    "box2d": [f"{PPO} LunarLander-v3"],
    "mujoco": [f"{PPO} Hopper-v5"],
    "dm-control": [f"{PPO} dm_control/cartpole-swingup"],
    "pixels": [f"{PPO} CartPole-v1 --pixels"],
    "atari": [f"{PPO} ALE/Pong-v5 --env-kwargs '{{max_num_frames_per_episode = 200}}'"],
    "minigrid": [f"{PPO} MiniGrid-Empty-5x5-v0 --drop-fields mission"],
    "robotics": ["train sac --env PointMaze_UMaze-v3 --her --frames 64 --eval-episodes 1"],
    "multiagent": [f"{PPO} mpe2:simple_spread_v4", f"{PPO} pettingzoo.classic:tictactoe_v3"],
    "tensorboard": [f"{PPO} CartPole-v1 --logger tensorboard"],
    "wandb": [f"{PPO} CartPole-v1 --logger wandb"],
    "mlflow": [f"{PPO} CartPole-v1 --logger mlflow"],
    "onnx": ["export run --format onnx"],
    "video": ["eval run --video"],
    "ray": [f"{PPO} CartPole-v1 --workers 1 --ray local"],
    "offline": ["collect run --episodes 3", "train cql --data run/dataset --frames 2k"],
    "tables": ["train neural-ucb --data table.csv --label kind --frames 40"],
    "llm": [
        "train dpo --model HuggingFaceTB/SmolLM2-135M-Instruct --data pairs.jsonl --frames 2 "
        "--pairs-per-batch 2"
    ],
}
FLOOR_TESTS = [
    "test/runs/test_directory.py",  # filelock
    "test/runs/test_inputs.py",  # charset-normalizer
    "test/runs/test_stored_run.py",  # safetensors
    "test/runs/test_export.py",  # onnx, onnxscript
    "test/runs/test_logs.py",  # tensorboard
    "test/runs/test_trackers.py",  # wandb, mlflow
    "test/settings/test_config_file.py",  # tomlkit
    "test/envs",  # gymnasium, torchrl, the simulators, opencv, pygame-ce
    "test/data/test_replay.py",  # numpy, tensordict, psutil
    "test/cli/test_eval.py",  # imageio-ffmpeg, tqdm
    "test/distributed/test_processes.py",  # cloudpickle
    "test/multiagent/test_team_batches.py",  # pettingzoo, mpe2
    "test/offline/test_offline_data.py",  # minari, h5py, pillow
    "test/llm/test_adapters.py",  # transformers, peft
]


class Site:
    """A venv and a working folder, away from the checkout."""

    def __init__(self, folder: Path, python: str, also: list[str]) -> None:
        self.folder, self._also = folder, also
        subprocess.run(["uv", "venv", "-q", "--python", python, folder / "venv"], check=True)
        rows = "".join(f"{i},{'café crème' if i % 2 else 'thé glacé'}\n" for i in range(20))
        (folder / "table.csv").write_bytes(f"x,kind\n{rows}".encode("cp1252"))
        pairs = [{"prompt": f"Say {i}.", "chosen": str(i), "rejected": "No"} for i in range(10)]
        (folder / "pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))

    def install_only(self, requirement: str) -> None:
        command = ["uv", "pip", "install", "-q", "--exact", "--python", self.folder / "venv"]
        subprocess.run([*command, requirement, *self._also], check=True, cwd=self.folder)

    def run(self, line: str) -> tuple[int, str]:
        from support.ray_sandbox import isolated

        command = [self.folder / "venv/bin/rlkit", *shlex.split(line)]
        start = isolated if "--ray" in line else subprocess.Popen
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with start(command, cwd=self.folder, **pipes) as process:
            output = process.communicate()[0]
        return process.returncode, output

    def works(self, name: str, lines: list[str]) -> bool:
        for line in lines:
            status, output = self.run(line)
            if status:
                return report(name, f"`{line}` gave status {status}: {output[-500:]}")
        return report(name)

    def explains(self, extra: str) -> bool:
        status, output = self.run(JOBS[extra][0])
        is_clear = status == 2 and f"the {extra} extra" in output and "Traceback" not in output
        return report(f"without {extra}", "" if is_clear else f"status {status}: {output[-500:]}")


def report(name: str, problem: str = "") -> bool:
    print(f"{name}: {problem or 'ok'}", flush=True)
    return not problem


def declared_floors() -> dict[str, Version]:
    """The lowest allowed version of each package that users install."""
    extras = [line for name in JOBS for line in PROJECT["optional-dependencies"][name]]
    return {
        canonicalize_name(requirement.name): Version(bound.version)
        for requirement in map(Requirement, PROJECT["dependencies"] + extras)
        for bound in requirement.specifier
        if bound.operator == ">="
    }


def passes_at_floors(venv: Path, python: str, tests: list[str]) -> bool:
    floors, inside = declared_floors(), venv.absolute() / "bin/python"
    if not inside.exists():
        subprocess.run([python, "-m", "venv", venv], check=True)
    # By pip, which may know of a CPU build that uv does not.
    torch = ["-q", "--no-deps", f"torch=={floors['torch']}"]
    subprocess.run([inside, "-m", "pip", "install", *torch], check=True)
    lowest = ["--python", inside, "--resolution", "lowest-direct", "-r", "pyproject.toml"]
    extras = ["--extra", "all", "--extra", "dev"]
    subprocess.run(["uv", "pip", "install", "-q", *lowest, *extras], check=True, cwd=ROOT)
    subprocess.run(["uv", "pip", "install", "-q", *lowest[:2], "--no-deps", "-e", ROOT], check=True)
    listing = subprocess.check_output(["uv", "pip", "list", "-q", *lowest[:2], "--format", "json"])
    found = {canonicalize_name(each["name"]): each["version"] for each in json.loads(listing)}
    # Another package's own range can rule a floor out, which then is never tested.
    above = [
        f"{name} is {found[name]}, not {floor}"
        for name, floor in floors.items()
        if name in found and Version(Version(found[name]).public) != floor
    ]
    is_lowest = report("floors", "; ".join(above))
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    tested = subprocess.run([inside, "-m", "pytest", "-q", *tests], cwd=ROOT, env=environment)
    return is_lowest and not tested.returncode


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("extras", nargs="*", metavar="EXTRA")
    parser.add_argument("--floors", type=Path, metavar="VENV")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--also", action="append", default=[], help="another requirement")
    args = parser.parse_args()
    if args.floors:
        sys.exit(not passes_at_floors(args.floors, args.python, args.extras or FLOOR_TESTS))
    args.extras = args.extras or list(JOBS)
    if unknown := set(args.extras) - set(JOBS):
        parser.error(f"no such extra: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run(["git", "clone", "-q", ROOT, folder / "clone"], check=True)
        # By way of the source distribution, which must therefore be whole too.
        subprocess.run(["uv", "build", "-q", "-o", folder / "dist", folder / "clone"], check=True)
        (wheel,) = folder.glob("dist/*.whl")
        site = Site(folder, args.python, args.also)

        site.install_only(f"git+{ROOT.as_uri()}")
        from_git = [line.replace(" run", " run-from-git") for line in MAIN_JOB]
        passed = [site.works("git URL", from_git)]
        site.install_only(str(wheel))
        needed = [name for name in args.extras if PROJECT["optional-dependencies"][name]]
        passed += [site.works("wheel", MAIN_JOB), *map(site.explains, needed)]
        for extra in args.extras:
            site.install_only(f"{wheel}[{extra}]")
            passed.append(site.works(extra, JOBS[extra]))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
