import json
from pathlib import Path

import pytest
from support.cli import TINY_PPO, rlkit

COUNTING = f"train ppo --env probe_envs:ProbeCounting-v0 {TINY_PPO} --out run"  # Returns 6.


def test_a_reached_return_finishes_the_run_and_more_frames_go_on():
    result = rlkit(
        f"{COUNTING} --population 3 --no-shared-rollouts --stop-return 6 --as-test --json"
    ).json()
    assert result["frames"] == result["reached_at"] == 96
    assert result["stopped_by"] == "a return of 6.00 over 20 episodes"
    assert json.loads(Path("run/curves.json").read_text())["finished"]
    assert Path("run/winner.toml").exists() and rlkit("report run").status == 0
    assert "6, reached at frame 96" in rlkit("resume run --quiet").out
    further = rlkit("resume run --frames 300 --quiet --json").json()
    assert further["frames"] > 256 and further["stopped_by"] is None


@pytest.mark.parametrize("flag, status", [("--as-test", 1), ("", 0)])
def test_a_missed_return_fails_only_a_test(flag, status):
    outcome = rlkit(f"{COUNTING} --stop-return 6.5 --stop-frames 40 {flag} --json")
    result = json.loads(outcome.out)
    assert (outcome.status, result["reached_at"], result["frames"]) == (status, None, 64)
    assert ("6.5 was not reached" in outcome.err) == bool(status)
    assert rlkit("resume run --quiet").status == status


@pytest.mark.parametrize(
    "flags, reason",
    [
        ("--stop-seconds 1e-9", "seconds"),
        ("--stop-plateau 32 --stop-episodes 2", "plateau"),
        ("--stop-below 7 --stop-below-at 50", "6.00, not 7, by frame 50"),
        ("--stop-return -200 --seeds 2", "a return of 6.00"),
        ("--stop-return 0 --as-test", "a return of 6.00"),
    ],
)
def test_each_stop_prints_a_result(flags, reason):
    result = rlkit(f"{COUNTING} {flags} --json").json()
    assert reason in result["stopped_by"] and result["frames"] < 256


def test_evaluation_logs_the_other_env():
    flags = "--eval-every 128 --eval-env-kwargs '{length = 4}' --eval-parallel --eval-frames 5"
    assert rlkit(f"{COUNTING} {flags} --logger csv --json").json()["mean_return"] == 6
    rows = Path("run/logs/scalars/eval_return/member_0.csv").read_text().split()
    assert rows == ["128,10.0", "256,10.0"]


def test_videos_go_into_the_run_and_change_nothing():
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    line = f"train ppo --env CartPole-v1 --env-kwargs '{{max_episode_steps = 3}}' {TINY_PPO}"
    assert rlkit(f"{line} --video-every 200 --out run").status == 0
    assert rlkit(f"{line} --out plain").status == 0
    videos = sorted(Path("run/videos").iterdir())
    assert [video.name for video in videos] == ["0000000224.mp4", "final.mp4"]
    assert ffmpeg.count_frames_and_secs(videos[0])[0] == 4
    assert Path("run/curves.json").read_text() == Path("plain/curves.json").read_text()


@pytest.mark.parametrize(
    "flags, words",
    [
        ("--as-test", ["--as-test", "--stop-return"]),
        ("--stop-below 0", ["--stop-below-at"]),
        ("--stop-return 5 --stop-episodes 1", ["stop_episodes", "at least 2"]),
        ("--stop-return nan", ["stop_return"]),
        ("--eval-env CartPole-v1", ["--eval-every"]),
        ("--eval-env CartPole-v1 --eval-every 9", ["observation_space"]),
        ("--eval-env-kwargs '{colour = 1}' --eval-every 9", ["colour"]),
        ("--lr-schedule exponential", ["final_lr_scale"]),
        ("--video-every 9", ["render"]),
    ],
)
def test_bad_flags_are_refused_before_there_is_a_run(flags, words):
    rlkit(f"{COUNTING} {flags}").assert_refused(*words)
    assert not Path("run").exists()
