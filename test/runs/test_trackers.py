"""W&B and MLflow, offline: conftest.py keeps both to local files."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from rlkit.errors import UsageError
from rlkit.recipes import PPOConfig, resume, train

TINY = {"env": "CartPole-v1", "frames": 256, "frames_per_batch": 128, "population": 2}


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "CACHE", "CONFIG", "DATA":
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))


def query(run, statement):
    with closing(sqlite3.connect(f"{run}/logs/mlflow.db")) as database:
        return database.execute(statement).fetchall()


def test_mlflow_gets_the_settings_and_one_run_over_a_resume():
    pytest.importorskip("mlflow")
    train(PPOConfig(**TINY, logger="mlflow", project="carts"), "run", progress=False).close()
    with closing(resume("run", frames=512, progress=False)) as trainer:
        last = trainer.collector.episodes.recent_means()[1]
    runs = "SELECT r.name, status, e.name FROM runs r JOIN experiments e USING (experiment_id)"
    assert query("run", runs) == [("run", "FINISHED", "carts")]
    assert ("env", "CartPole-v1") in query("run", "SELECT key, value FROM params")
    curve = query("run", "SELECT step, value FROM metrics WHERE key = 'return/member_1' ORDER BY 1")
    assert [step for step, _ in curve][:3] == [128, 256, 384] and curve[-1] == (512, last)
    assert os.listdir() == ["run"] and not sys.modules["mlflow"].is_tracking_uri_set()
    assert not {"MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_ID"} & os.environ.keys()


def test_a_tracker_that_fails_in_training_costs_one_warning(monkeypatch, caplog):
    def fail(*_, **__):
        raise ConnectionError("the server is gone")

    monkeypatch.setattr(pytest.importorskip("mlflow"), "log_metrics", fail)
    with closing(train(PPOConfig(**TINY, logger="mlflow"), "run", progress=False)) as trainer:
        assert trainer.finished_frames >= 256
    assert caplog.text.count("the server is gone") == 1


def test_a_tracker_that_cannot_be_opened_is_refused_and_leaves_no_run(monkeypatch):
    pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://")
    with pytest.raises(UsageError, match="mlflow cannot be opened"):
        train(PPOConfig(**TINY, logger="mlflow"), "run", progress=False)
    assert not os.path.exists("run/run.json")


def test_wandb_gets_the_settings_and_one_run_over_a_resume(tmp_path, capfd):
    wandb = pytest.importorskip("wandb")
    try:
        train(PPOConfig(**TINY, logger="wandb", project="carts"), "run", progress=False).close()
        resume("run", frames=512, progress=False).close()
    finally:
        wandb.teardown()
    files = sorted(tmp_path.glob("run/logs/wandb/offline-run-*/*.wandb*"))
    assert len({file.name.split(".")[0] for file in files}) == 1
    stored = b"".join(file.read_bytes() for file in files)
    assert all(word in stored for word in (b"carts", b"CartPole-v1", b"return/member_1"))
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("logger", ["wandb", "mlflow"])
def test_a_missing_tracker_says_how_to_install_it(logger, monkeypatch):
    monkeypatch.setitem(sys.modules, logger, None)
    with pytest.raises(UsageError, match=f"pip install .*{logger}"):
        train(PPOConfig(**TINY, logger=logger), "run")
    assert not os.path.exists("run")


def test_mlflow_takes_odd_names_and_a_resume_in_a_store_that_lacks_the_run(tmp_path, caplog):
    def log_cost(trainer):
        trainer.register_op("post_steps", lambda: trainer.log({"cost ($)": 2.0}))

    mlflow = pytest.importorskip("mlflow")
    train(PPOConfig(**TINY, logger="mlflow"), "run", progress=False, hooks=[log_cost]).close()
    assert query("run", "SELECT value FROM latest_metrics WHERE key = 'cost ___'") == [(2,)]
    os.makedirs("other/logs")
    shutil.move("run/logs/mlflow.db", "other/logs")
    with closing(sqlite3.connect("other/logs/mlflow.db")) as database, database:
        database.execute("DELETE FROM runs")
    mlflow.set_tracking_uri(uri := f"sqlite:///{tmp_path}/other/logs/mlflow.db")
    try:
        resume("run", frames=384, progress=False, hooks=[log_cost]).close()
        assert mlflow.get_tracking_uri() == uri
    finally:
        mlflow.set_tracking_uri(None)
        os.environ.pop("MLFLOW_TRACKING_URI", None)
    assert query("other", "SELECT name, status FROM runs") == [("run", "FINISHED")]
    assert "a new one begins" in caplog.text and not os.path.exists("run/logs/mlflow.db")


@pytest.mark.parametrize("logger", ["wandb", "mlflow"])
def test_a_refused_run_leaves_nothing_that_bars_a_second_try(logger, caplog):
    service = pytest.importorskip(logger)
    try:
        with pytest.raises(UsageError, match="no number 'typo'"):
            train(PPOConfig(**TINY, logger=logger, maximize="typo"), "run", progress=False)
        train(PPOConfig(**TINY, logger=logger), "run", progress=False).close()
    finally:
        getattr(service, "teardown", dict)()
    assert "do not reach" not in caplog.text
    assert logger == "wandb" or query("run", "SELECT status FROM runs") == [("FINISHED",)]


def test_mlflow_writes_no_database_outside_the_run():
    pytest.importorskip("mlflow")
    with pytest.raises(UsageError, match="cannot lie in a path with '\\?'"):
        train(PPOConfig(**TINY, logger="mlflow"), "what?", progress=False)
    assert not os.listdir()
