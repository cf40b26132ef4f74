"""How long `rlkit train --seconds 60` takes from start to exit, and whether its schedules end.

Results go to results/time_budget.jsonl, with the machine's load average at each run's end.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from records import RESULTS, pending, save_result

CASES = {
    "ppo": "ppo --env LunarLander-v3",
    "ppo-population": "ppo --env LunarLander-v3 --population 8",
    "dqn-narrowing": "dqn --env CartPole-v1 --population 8 --final-population 2",
    "ppo-workers": "ppo --env LunarLander-v3 --population 4 --workers 2",
}


def measure(case: str, seconds: float, run: Path) -> dict[str, Any]:
    words = [*CASES[case].split(), "--seconds", str(seconds), "--out", str(run)]
    began = time.monotonic()
    command = [sys.executable, "-m", "rlkit", "train", *words, "--json", "--quiet"]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    took = time.monotonic() - began
    curves = json.loads((run / "curves.json").read_text())
    kinds = [json.loads(line)["kind"] for line in (run / "lineage.jsonl").read_text().splitlines()]
    return {
        "took": round(took, 1),
        "until_trained": round(result["seconds"], 1),
        "frames": result["frames"],
        "last_lr_scale": round(curves["points"][-1]["lr_scale"], 4),
        "generations": kinds.count("generation"),
        "members_left": len(curves["members"]),
        "mean_return": round(result["mean_return"], 1),
        "load": round(os.getloadavg()[0], 1),
        "cores": os.cpu_count(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--out", type=Path, default=RESULTS / "time_budget.jsonl")
    arguments = parser.parse_args()
    jobs = [{"case": case, "seconds": arguments.seconds} for case in arguments.cases]
    for job in pending(arguments.out, jobs):
        with tempfile.TemporaryDirectory() as folder:
            save_result(arguments.out, job | measure(*job.values(), Path(folder, "run")))


if __name__ == "__main__":
    main()
