"""The evolution benchmark's tables: scores from random play (0) to the best known (1)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from evolution_tasks import is_off_policy

RESAMPLES = 10_000
RIVALS = ("single", "cloning", "random-shared", "same-updates", "tpe")

Results = list[dict[str, Any]]


def column(results: Results, task: str, arm: str, field: str = "return") -> np.ndarray:
    own = [each for each in results if (each["task"], each["arm"]) == (task, arm)]
    return np.array([each[field] for each in own if each.get(field) is not None])


def scale(results: Results, task: str) -> tuple[float, float]:
    """Random play's return, and the best of any run, those with ten times the frames included."""
    best = max(each["return"] for each in results if each["task"] == task)
    return column(results, task, "random-play").mean(), best


def scores(results: Results, task: str, arm: str, field: str = "return") -> np.ndarray:
    low, high = scale(results, task)
    return (column(results, task, arm, field) - low) / (high - low)


def lead(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> str:
    """The mean over tasks of a difference, with a 95% bootstrap interval over each task's seeds."""
    rng = np.random.default_rng(0)

    def resampled(values: np.ndarray) -> np.ndarray:
        return rng.choice(values, (RESAMPLES, len(values))).mean(1)

    draws = np.mean([resampled(first) - resampled(second) for first, second in pairs], 0)
    low, high = np.percentile(draws, [2.5, 97.5])
    mean = np.mean([first.mean() - second.mean() for first, second in pairs])
    text = f"{mean:+.2f} [{low:+.2f}, {high:+.2f}]"
    return f"**{text}**" if low > 0 or high < 0 else text


def print_family(results: Results, tasks: list[str]) -> None:
    arms = [
        arm for arm in ("evolution", *RIVALS) if all(len(column(results, t, arm)) for t in tasks)
    ]
    if "evolution" not in arms or "single" not in arms:
        return
    heads = [
        "Random play to best",
        *(f"`{arm}`" for arm in arms),
        "Control",
        "CPU time over `single`",
    ]
    print(f"\n| Task | {' | '.join(heads)} |\n|---|{'--:|' * len(heads)}")
    for task in tasks:
        means = [scores(results, task, arm).mean() for arm in arms]
        means.append(scores(results, task, "evolution", "control").mean())
        evolved, single = (column(results, task, a, "cpu_seconds") for a in ("evolution", "single"))
        cells = ["{:.4g} to {:.4g}".format(*scale(results, task)), *(f"{x:.2f}" for x in means)]
        print(f"| `{task}` | {' | '.join(cells)} | {evolved.mean() / single.mean():.1f} |")
    winners = {task: scores(results, task, "evolution") for task in tasks}
    leads = [lead([(winners[t], scores(results, t, arm)) for t in tasks]) for arm in arms[1:]]
    # A winner and its control come from one run, so they are resampled together.
    paired = [winners[t] - scores(results, t, "evolution", "control") for t in tasks]
    leads.append(lead([(each, np.zeros(1)) for each in paired]))
    print(f"| Evolution's mean lead | | | {' | '.join(leads)} | |")


def print_tables(results: Results) -> None:
    tasks = list(dict.fromkeys(each["task"] for each in results if each["arm"] == "random-play"))
    for family in False, True:
        if own := [task for task in tasks if is_off_policy(task) == family]:
            print_family(results, own)
