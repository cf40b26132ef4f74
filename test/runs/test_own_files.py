"""A run writes only into its own directory, and leaves alone what a user put there."""

import json
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from support.cli import TINY_PPO, rlkit

from rlkit.errors import RunError, UsageError
from rlkit.recipes import PPOConfig, train
from rlkit.runs import load_policy
from rlkit.runs.own_files import write_own


def train_with(on_step, at, **settings):
    """Train into `run`, and call `on_step` during that step of the envs."""
    steps = iter(range(10**6))

    class Calling(gym.Wrapper):
        def step(self, action):
            if next(steps) == at:
                on_step()
            return super().step(action)

    sizes = {"frames": 128, "frames_per_batch": 32, "batch_size": 32, "num_epochs": 1, "width": 8}
    config = PPOConfig(env=lambda: Calling(gym.make("CartPole-v1")), **sizes, **settings)
    train(config, "run", progress=False).close()


def contents(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere a moved run stops")
@pytest.mark.parametrize("logger", ["csv", "tensorboard"])
def test_a_renamed_run_is_followed_and_its_old_name_left_alone(logger):
    other = {}

    def rename():
        Path("run").rename("moved")
        shutil.copytree("moved", "run")
        other.update(contents("run"))

    train_with(rename, 3, logger=logger, checkpoint_every=32)
    assert contents("run") == other and load_policy("moved").frames == 128
    assert sum(map(len, contents("moved/logs").values())) > 300


def test_a_deleted_run_stops_and_spares_what_took_its_place():
    def replace():
        shutil.rmtree("run")
        Path("run").mkdir()

    with pytest.raises(RunError, match="deleted or moved away"):
        train_with(replace, 40)
    assert not list(Path("run").iterdir())


def test_discarding_a_blank_run_spares_added_files(monkeypatch):
    added = [Path("run", name) for name in ("winner.toml", "logs/a.csv", "checkpoints/notes.txt")]

    def add():
        for path in added:
            path.write_text("mine")
        monkeypatch.setattr("rlkit.trainers.loop.Loop.optimize", refuse)

    def refuse(*_):
        raise UsageError("A mistake")

    with pytest.raises(UsageError, match="A mistake"):
        train_with(add, 3)
    assert contents("run") == dict.fromkeys(added, b"mine")


def test_edits_and_additions_outlive_every_command():
    assert not rlkit(
        f"train ppo --env CartPole-v1 {TINY_PPO} --population 2 --logger csv --out r"
    ).status
    run = Path("r")
    series = sorted(run.glob("logs/scalars/return/*.csv"))[0]
    checkpoint = min(run.glob("checkpoints/*"))
    (run / "checkpoints/20240101-1").mkdir()
    shutil.copy(series, run / "logs/scalars/copy.csv")
    edited = [run / name for name in ("winner.toml", "config.toml", "report.html", "policy.pt2")]
    edited += [series, checkpoint / "why.txt", run / "checkpoints/20240101-1/plot.svg"]
    for path in edited:
        with path.open("a") as file:
            file.write("# mine\n")
    mine = {path: path.read_bytes() for path in (*edited, run / "logs/scalars/copy.csv")}

    resumed = rlkit("resume r --frames 512 --quiet")
    assert resumed.status == 0 and "The new one is winner.new.toml" in resumed.err
    assert "Wrote r/report.new.html" in rlkit("report r").out
    assert "Wrote r/policy.new.pt2" in rlkit("export r --format torch").out
    assert all(path.read_bytes().startswith(data) for path, data in mine.items())
    assert "frames = 512" in (run / "config.new.toml").read_text()
    # What is still as rlkit wrote it is replaced, so nothing piles up.
    assert not [*run.glob("schedule.new*"), *run.glob("*.new2.*")]

    Path("policy.pt2").write_text("mine")
    rlkit("export r --format torch --out .").assert_refused("not an export of rlkit's")


@pytest.mark.parametrize(("version", "written"), [(1, "notes.txt"), (2, "notes.new.txt")])
def test_a_list_of_a_later_version_allows_no_overwriting(version, written, tmp_path):
    write_own(tmp_path, "notes.txt", "first")
    listing = json.loads((path := tmp_path / ".written.json").read_text())
    assert listing["version"] == 1
    path.write_text(json.dumps(listing | {"version": version}))
    assert write_own(tmp_path, "notes.txt", "second").name == written


def test_a_run_without_a_list_gets_fresh_summaries_and_keeps_the_earlier_ones():
    assert not rlkit(f"train ppo --env CartPole-v1 {TINY_PPO} --population 2 --out r").status
    run = Path("r")
    (run / ".written.json").unlink()
    earlier = {name: (run / f"{name}.toml").read_text() for name in ("winner", "config")}

    assert not rlkit("export r --format torch").status
    for frames in 512, 768:
        assert not rlkit(f"resume r --frames {frames} --quiet").status
    for name, text in earlier.items():
        assert "frames = 768" in (run / f"{name}.toml").read_text()
        assert (run / f"{name}.old.toml").read_text() == text
    assert not [*run.glob("*.new*"), *run.glob("*.old2.*")]
