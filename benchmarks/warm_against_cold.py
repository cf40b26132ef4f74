"""The command line of the benchmarks that set a warm start against a cold one."""

import argparse
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from statistics import median

from records import RESULTS, pending, read_results, save_result


def main(
    description: str | None,
    file_name: str,
    tasks: Collection[str],
    measure: Callable[[str, int, Path], dict[str, float]],
    *,
    baseline: str,
    is_met: Callable[[float, float], bool],
) -> None:
    """Measure each seed that has no result yet, and print each task's medians.

    Args:
        description: For `--help`.
        file_name: That of the results, in `RESULTS`.
        tasks: Their names.
        measure: From a task, a seed and a new folder to the scores "warm", "cold" and `baseline`.
        baseline: The name of the score of the policy that the warm start begins with.
        is_met: Whether the warm and the cold median meet the benchmark's aim.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tasks", nargs="*", default=list(tasks), help=", ".join(tasks))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=RESULTS / file_name)
    arguments = parser.parse_args()
    for task in arguments.tasks:
        for job in pending(arguments.out, [{"task": task, "seed": s} for s in arguments.seeds]):
            with tempfile.TemporaryDirectory() as folder:
                save_result(arguments.out, job | measure(task, job["seed"], Path(folder)))
        own = [each for each in read_results(arguments.out) if each["task"] == task]
        medians = {name: median(each[name] for each in own) for name in (baseline, "warm", "cold")}
        verdict = "met" if is_met(medians["warm"], medians["cold"]) else "missed"
        pairs = {is_met(first["warm"], second["cold"]) for first in own for second in own}
        if len(pairs) > 1:
            verdict += " by the medians, but within noise: the seeds overlap"
        print(f"{task}: {', '.join(f'{k} {v:.1f}' for k, v in medians.items())}: {verdict}")
