"""Runs the files and commands on the pages in docs/guides, at a reduced budget."""

import ast
import importlib
import json
import math
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from tensordict import TensorDict

import rlkit
from rlkit.cli import main
from rlkit.envs import make_env
from rlkit.modules import QNetwork
from rlkit.population import Population
from rlkit.settings import registry

GUIDES = Path(__file__).parents[1] / "docs" / "guides"


class Guide:
    """A page's Python blocks as files in the working folder, and its shell lines in order.

    They run in this process, because importing torch takes longer than most of them.
    """

    def __init__(self, page, reductions, monkeypatch, capfd):
        self.monkeypatch, self.capfd = monkeypatch, capfd
        text = (GUIDES / page).read_text()
        for full, reduced in reductions.items():
            assert full in text
            text = text.replace(full, reduced)
        self.commands = []
        for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            if language in ("python", "toml"):
                Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
            elif language == "sh":
                self.commands += [shlex.split(line) for line in block.splitlines()]

    def run(self):
        """Per command, what it printed and a script's global names."""
        for program, *arguments in self.commands:
            self.capfd.readouterr()
            names = {}
            if program == "rlkit":
                assert main(arguments) == 0, self.capfd.readouterr().err
            else:
                assert program == "python"
                self.monkeypatch.setattr(sys, "argv", arguments)
                names = runpy.run_path(arguments[0], run_name="__main__")
            yield self.capfd.readouterr().out, names


@pytest.fixture
def open_guide(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    known_envs = set(gym.registry)
    with torch.random.fork_rng(devices=[]):
        yield lambda page, reductions: Guide(page, reductions, monkeypatch, capfd)
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)
    for name in set(gym.registry) - known_envs:
        del gym.registry[name]


def mutations(history):
    return [
        (name, old, new)
        for record in history
        for member in record["members"]
        for name, (old, new) in member["mutations"].items()
    ]


def test_an_env_of_ones_own_is_tuned_and_its_export_plays_without_rlkit(open_guide):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    guide = open_guide(
        "own-env.md",
        {"--frames 200k": "--frames 40k", "episodes 200": "episodes 10", "= 200, 0": "= 10, 0"},
    )
    *_, (evaluation, _), _, (_, play) = guide.run()
    mean_return = json.loads(evaluation)["mean_return"]
    assert mean_return > 0  # Ordering nothing earns 0, and ordering at random makes a loss.
    assert "Shop-v0" in Path("runs/shop/report.html").read_text()
    assert Path("runs/shop/winner.toml").exists()

    policy, space = rlkit.load_policy("runs/shop"), play["env"].observation_space
    space.seed(0)
    observations = [space.sample() for _ in range(200)]
    actions = [int(play["act"](observation)) for observation in observations]
    assert actions == [policy.act(observation) for observation in observations]
    assert len(set(actions)) > 1

    without = "import sys; sys.modules.update(rlkit=None, torch=None); import play"
    printed = subprocess.check_output([sys.executable, "-c", without], text=True)
    assert float(printed) == pytest.approx(mean_return, abs=1e-3)


def test_the_bakery_goes_from_a_first_run_to_a_policy_in_use(open_guide):
    pytest.importorskip("mlflow")
    shutil.copy(GUIDES.parents[1] / "examples/bakery/bakery.py", ".")
    budgets = {"--frames 300k": "--frames 8k", "300k": "100k", "900k": "36k", "100_000": "4_000"}
    budgets |= {"episodes 100": "episodes 5", "--seconds 10": "--seconds 1"}
    printed, scripts = zip(*open_guide("first-run-to-use.md", budgets).run(), strict=True)
    first, tuned, _, best, grid, compared, changed, adapted, *_ = printed
    assert "sum:profit = " in first and "(maximised)" in tuned and "env.waste_penalty" in tuned
    assert "The policy of member" in best and "3 combinations x 3 seeds" in grid
    assert "grid env.waste_penalty=0.7" in compared and "is_success" in changed
    assert "of 1 seconds" in adapted and "Began from" in adapted
    assert Path("compare.html").exists() and Path("runs/tuned/logs/mlflow.db").exists()
    trays, line = scripts[-1]["trays"], scripts[-1]["line"]
    assert trays[0] < trays[2] and line["tuned/env.waste_penalty"].between(0.05, 8).all()


def test_the_new_loss_matches_a_worked_value(open_guide):
    open_guide("own-loss.md", {})
    population = Population(size=2)
    q = QNetwork(make_env("CartPole-v1", population))
    loss = runpy.run_path("munchausen.py")["MunchausenLoss"](
        q, population, alpha=population.tune("alpha", 0.5), gamma=0.9, temperature=2.0
    )
    population[1].set("alpha", 0.0)
    # Three samples: a likely action, an unlikely one whose bonus is clipped, and a termination.
    online, target_now, target_after = [2.0, 3.0], [math.log(9), 0.0], [math.log(4), math.log(4)]
    now = torch.tensor([1.0, 0, 0, 0]).expand(2, 3, 4)
    batch = TensorDict(
        observation=now,
        action=torch.tensor([0, 1, 0]).expand(2, 3),
        next={
            "observation": -now,
            "reward": torch.ones(2, 3, 1),
            "terminated": torch.tensor([[False], [False], [True]]).expand(2, 3, 1),
        },
        batch_size=[2, 3],
    )
    estimates = q.estimates

    def known_values(view, target=False):
        is_now = torch.equal(estimates(view), estimates(now))
        values = {(True, False): online, (True, True): target_now, (False, True): target_after}
        return torch.tensor(values[is_now, target]).expand(2, 3, 2)

    q.estimates = known_values
    future, likely = 0.9 * 2 * math.log(4), 2 * math.log(3 / 4)
    errors = [
        [2 - (1 + 0.5 * likely + future), 3 - (1 - 0.5 + future), 2 - (1 + 0.5 * likely)],
        [2 - (1 + future), 3 - (1 + future), 2 - 1],
    ]
    torch.testing.assert_close(loss(batch)["loss_qvalue"], torch.tensor(errors).square().mean(1))


def test_the_new_loss_and_hook_evolve_resume_and_load(open_guide):
    guide = open_guide(
        "own-loss.md", {"60000": "6144", "80000": "8192", "episodes 20": "episodes 2"}
    )
    commands = guide.run()
    _, first = next(commands)
    history = first["trainer"].modules["evolution"].history
    assert len({member["values"]["alpha"] for member in history[0]["members"]}) == 8
    assert mutations(history)
    assert all(name == "alpha" and old != new for name, old, new in mutations(history))

    # The same budget again trains nothing, so all that this trainer holds was loaded.
    loaded = runpy.run_path("train.py")["population"]
    for saved, restored in zip(first["population"], loaded, strict=True):
        assert restored.values == saved.values
        gap = first["population"].read_row(saved.index)["action_gap"]["mean"]
        assert loaded.read_row(restored.index)["action_gap"]["mean"] == gap > 0

    (_, second), _, (evaluation, _) = commands
    assert second["trainer"].collected_frames > 6144
    assert second["trainer"].modules["evolution"].history[: len(history)] == history
    assert list(Path("runs/munchausen/logs/scalars/action_gap").glob("member_*.csv"))
    assert "alpha" in Path("runs/munchausen/report.html").read_text()
    assert len(json.loads(evaluation)["returns"]) == 2

    observations = torch.randn(100, 4, generator=torch.Generator().manual_seed(0))
    policy, winner = rlkit.load_policy("runs/munchausen"), second["population"].best().module()
    assert [policy.act(row.numpy()) for row in observations] == winner(observations).tolist()


def test_the_new_loss_takes_prioritised_n_step_replay(open_guide, monkeypatch):
    open_guide("own-loss.md", {"(100_000)": "(100_000, prioritized=True, n_steps=3)"})
    monkeypatch.setattr(sys, "argv", ["train.py", "1100"])
    trainer = runpy.run_path("train.py")["trainer"]
    assert trainer.optim_steps > 0
    assert not trainer.diverged.any()


def test_the_torchrl_page_shows_every_line_that_the_example_adds():
    plain, evolved = (
        {
            line.strip()
            for line in (GUIDES.parents[1] / "examples/torchrl" / name).read_text().splitlines()
        }
        for name in ("plain.py", "evolved.py")
    )
    shown = re.findall(r"^\+ *(.*)", (GUIDES.parent / "torchrl.md").read_text(), re.MULTILINE)
    assert set(shown) == evolved - plain


def test_guides_import_only_public_names():
    text = "".join(page.read_text() for page in GUIDES.glob("*.md"))
    imports = re.findall(r"^from (rlkit\S*) import (\([^)]*\)|.*)", text, re.MULTILINE)
    assert imports
    for package, names in imports:
        assert package.count(".") <= 1
        assert set(re.findall(r"\w+", names)) <= set(importlib.import_module(package).__all__)


def test_a_recipe_of_ones_own_evolves_and_plays(open_guide, monkeypatch):
    monkeypatch.setattr(registry, "_configs", dict(registry.all_recipes()))
    (trained, script), (played, _), (fitted, _) = open_guide(
        "own-recipe.md", {"60_000": "2_000"}
    ).run()
    assert "target_every" in trained and "Return on CartPole-v1" in played
    assert script["trainer"].optim_steps and script["trainer"].modules["evolution"].history
    assert -0.05 < ast.literal_eval(fitted)["score"] < 0
    assert main(["resume", "runs/sine", "--frames", "21000", "--quiet"]) == 0
    assert main(["report", "runs/sine"]) == 0
    assert main(["resume", "runs/hard", "--frames", "2500", "--quiet"]) == 0
