"""Two learners in real processes, which talk over loopback only."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from probe_envs import Drifting
from support.core import assert_same_state as assert_close_state
from support.learners import JOINED, tiny
from support.runs import assert_same_state

import rlkit
from rlkit.distributed.learners import Learners
from rlkit.distributed.learners.state import read_agent
from rlkit.errors import UsageError
from rlkit.runs import Run

LOOPBACK = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
ISOLATED = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="Names Linux's loopback device"),
    pytest.mark.xdist_group("learners"),  # So that the scenarios run once.
]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """From a scenario's name to what it left on each rank that lived to its end."""
    directory = tmp_path_factory.mktemp("learners")
    command = [sys.executable, "-m", "support.learners"]
    options = {"env": LOOPBACK, "cwd": Path(__file__).parents[1]}
    ranks = [subprocess.Popen([*command, rank, directory], **options) for rank in "01"]
    try:
        assert [each.wait(300) for each in ranks] == [0, -9]
    finally:
        for each in ranks:
            each.kill()
    return lambda name: [
        torch.load(path, weights_only=False) for path in sorted(directory.glob(f"{name}.?"))
    ]


@pytest.mark.parametrize("recipe", JOINED)
def test_two_learners_make_the_updates_of_one_on_the_joined_batches(outcomes, recipe):
    first, second = outcomes(recipe)
    assert_same_state(first["agent"], second["agent"])
    pairs = list(zip(first["batches"], second["batches"], strict=True))
    joined = iter([torch.cat(pair, 1) for pair in pairs])
    alone = tiny(recipe, **JOINED[recipe], envs_per_member=4, frames_per_batch=96)

    def collect(max_frames):
        batch = next(joined)
        if recipe == "ppo":
            alone.collector.env.normalizer.refresh(batch["observation"][:, :, 0])
            alone.collector.env.normalizer.observe(batch["observation"])
        return batch

    alone.collector.collect = collect
    alone.train()

    assert (first["frames"], first["updates"]) == (288, 6) == (alone.collected_frames, 6)
    assert_close_state(first["agent"], read_agent(alone.population), 2e-4)
    if recipe == "appo":
        (policy,) = alone.learners
        assert any(one[policy, "mask"].sum() != other[policy, "mask"].sum() for one, other in pairs)


def test_a_users_own_update_is_shared_too_and_is_theirs_again_afterwards(outcomes):
    first, second = outcomes("own update")
    assert_same_state(first["agent"], second["agent"])
    assert set(first["agent"]["adam"]["steps"].tolist()) == {2 * first["updates"]} == {12}
    assert first["is_restored"] and second["is_restored"]


def test_each_learner_has_its_own_episodes_and_exploration(outcomes):
    one, other = (each["batches"][0] for each in outcomes("ppo"))
    assert (one["observation"][:, :, 0] != other["observation"][:, :, 0]).all()
    assert (one["action"] != other["action"]).float().mean() > 0.3


def test_the_learners_scale_their_rewards_alike(outcomes):
    rows = [each["state"]["population"]["rows"]["0"] for each in outcomes("unbroken")]
    first, second = (row["reward_scaling"] for row in rows)
    assert first["divisor"] == second["divisor"] != 1 and first["returns"] != second["returns"]


def test_ctrl_c_on_any_rank_stops_all_and_they_resume_bit_for_bit(outcomes):
    assert [(e["stop_reason"], e["frames"]) for e in outcomes("stopped")] == [("Ctrl-C", 48)] * 2
    for name in "resumed", "reloaded":
        for unbroken, resumed in zip(outcomes("unbroken"), outcomes(name), strict=True):
            assert resumed["frames"] == 96 and resumed["updates"]
            for part in "population", "modules", "counters":
                assert_same_state(*(without_others(e["state"][part]) for e in (unbroken, resumed)))


def without_others(state):
    """Rank 0's copy of rank 1's state counts the visits to `setup`, which a resume adds to."""
    return {key: value for key, value in state.items() if key != "learners"}


@pytest.mark.parametrize(
    ("name", "frames", "updates"),
    [("other seeds", 200, 6), ("fewer updates", 288, 3), ("finish", 192, 4), ("drift", 288, 6)],
)
def test_the_ranks_keep_one_agent_and_one_clock(outcomes, name, frames, updates):
    first, second = outcomes(name)
    for each in first, second:
        assert (each["frames"], each["updates"], each["stop_reason"]) == (frames, updates, None)
        assert (each["ending"] is not None) == (name == "finish")
    assert_same_state(first["agent"], second["agent"])


@pytest.mark.parametrize(
    ("name", "errors"),
    [
        ("miswired", ["RunError: Learner 0 lost", "UsageError: Learner 1 differs"]),
        ("0 raises", ["ZeroDivisionError", "RunError: Learner 1 lost"]),
        ("1 raises", ["RunError: Learner 0 lost", "ZeroDivisionError"]),
        ("no workers", ["RunError: Learner 0 failed: no workers", "RunError: Learner 1 lost"]),
        ("silent", ["RunError: Learner 0 lost", "RunError: Learner 1 lost"]),
        ("killed", ["RunError: Learner 0 lost"]),
    ],
)
def test_a_failure_on_one_rank_ends_the_other(outcomes, name, errors):
    for outcome, error in zip(outcomes(name), errors, strict=True):
        assert outcome.startswith(error)
    assert any("Timed out" in outcome for outcome in outcomes(name)) == (name == "silent")


def test_torchrun_trains_one_run_and_prints_one_result(tmp_path):
    # torchrun looks up this machine's name and listens on every interface.
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("No network namespace of loopback alone can be made")
    launch = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend static"
    launch += " --master-addr 127.0.0.1 --local-addr 127.0.0.1 -m rlkit train ppo --learners 2"
    launch += " --env CartPole-v1 --frames 4096 --frames-per-batch 256 --stop-frames 1000"
    launch += " --logger none --json --quiet"
    command = [*ISOLATED, sys.executable, *launch.split()]

    done = subprocess.run(
        command, env=LOOPBACK, cwd=tmp_path, capture_output=True, text=True, timeout=300
    )

    assert done.returncode == 0, done.stderr
    result, (directory,) = json.loads(done.stdout), (tmp_path / "runs").iterdir()
    assert Path(result["directory"]).name == directory.name
    assert result["frames"] == rlkit.load_policy(directory).frames == 1024


@pytest.fixture
def rank_1_of_2(monkeypatch):
    for name, value in {"RANK": "1", "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "test"}.items():
        monkeypatch.setenv(name, value)


def test_one_learner_is_no_hook_and_two_need_torchrun():
    trainer = tiny("ppo", env=Drifting)
    Learners().register(trainer)
    assert "learners" not in trainer.modules
    with pytest.raises(UsageError, match=r"torchrun .* --nproc-per-node 2"):
        Learners(2)


def test_what_cannot_work_is_refused_before_the_learners_meet(rank_1_of_2, tmp_path, monkeypatch):
    for count in 1, 3:
        with pytest.raises(UsageError, match=f"2 processes were started, but learners is {count}"):
            Learners(count)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "999")
    for device, message in ("cuda", "need 999 GPUs"), ("cuda:0", "a GPU of its own"):
        with pytest.raises(UsageError, match=message):
            Learners(device=device)
    with pytest.raises(UsageError, match="share one agent"):
        Learners().register(tiny("ppo", env=Drifting, population=2))
    trainer = tiny("ppo", env=Drifting)
    Run(tmp_path / "run").register(trainer)
    with pytest.raises(UsageError, match="Only rank 0"):
        Learners().register(trainer)
    trainer.optimizer = torch.optim.SGD(trainer.optimizer.parameters())
    with pytest.raises(UsageError, match="own Adam"):
        Learners().register(trainer)
