import shutil
from contextlib import closing
from pathlib import Path
from statistics import fmean

import pytest
from support.cli import TINY_PPO, rlkit
from support.metrics import small

from rlkit.intervals import lead_interval, mean_interval
from rlkit.recipes import DQNConfig, build_trainer, compare, train
from rlkit.runs import Run
from rlkit.runs.report.comparison import mean_curve
from rlkit.settings.base import NO_LIMIT

RUNS = {
    "a0": "--seed 0",
    "a1": "--seed 1",
    "seeds": "--seeds 3 --frames 768 --lr 0.01",
    "grid": "--grid --gamma 0.9,0.95 --frames 512",
    "evolved": "--population 3",
    "<b>heavy": "--env-kwargs '{sutton_barto_reward = true}'",
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    for name, flags in RUNS.items():
        line = f"train ppo --env CartPole-v1 {TINY_PPO} {flags} --out"
        assert rlkit(line, folder / name).status == 0
    return folder


def compared(runs, names, flags=""):
    return rlkit(f"compare --episodes 3 --json {flags}", *(runs / name for name in names)).json()


def scored(run, flags=""):
    return rlkit(f"eval --episodes 3 --json {flags}", run).json()


def test_seeds_are_pooled_and_all_play_the_episodes_that_eval_plays(runs):
    pair, seeds = compared(runs, ["a0", "seeds", "a1"], "--seed 7")["entries"]
    first = [scored(runs / name, "--seed 7")["mean_return"] for name in ("a0", "a1")]
    second = [scored(runs / "seeds", f"--seed 7 --policy {m}")["mean_return"] for m in range(3)]
    assert (pair["name"], pair["agent_returns"], seeds["agent_returns"]) == (
        "a0 and 1 more",
        first,
        second,
    )
    assert seeds["interval"] == list(mean_interval(second))
    assert seeds["lead"] == pytest.approx(fmean(second) - fmean(first))
    assert seeds["lead_interval"] == list(lead_interval(second, first))
    assert (pair["settings"], seeds["settings"]) == ({"lr": 0.001}, {"lr": 0.01})


def test_a_grid_gives_its_combinations_and_a_population_its_winner(runs):
    entries = compared(runs, ["grid", "evolved"])["entries"]
    assert [each["name"] for each in entries] == ["grid gamma=0.9", "grid gamma=0.95", "evolved"]
    assert [each["settings"]["population"] for each in entries] == [1, 1, 3]
    assert entries[2]["settings"] == {"population": 3, "gamma": 0.997}
    assert entries[2]["interval"] == list(mean_interval(scored(runs / "evolved")["returns"]))
    assert entries[2]["lead_interval"] is None


def test_runs_in_different_envs_are_said_to_be_unless_all_play_in_one(runs):
    apart = compared(runs, ["a0", "<b>heavy"])
    assert "envs, arguments or wrappers differ" in apart["notes"][0]
    assert apart["entries"][1]["settings"] == {"env.sutton_barto_reward": True}
    alike = compared(runs, ["a0", "<b>heavy"], "--env-kwargs '{sutton_barto_reward = true}'")
    assert not alike["notes"] and [each["mean_return"] for each in alike["entries"]] == [-1, -1]


def test_the_page_and_the_terminal_show_scores_bands_and_settings(runs):
    printed = rlkit("compare --episodes 2 --out page.html", runs / "seeds", runs / "<b>heavy").out
    assert "Settings that differ" in printed and "Wrote page.html" in printed
    page = Path("page.html").read_text()
    assert "&lt;b&gt;heavy" in page and "<b>heavy" not in page and "<script" not in page
    assert (page.count('class="band '), page.count('class="mean ')) == (1, 2)


def test_an_edited_page_is_kept(runs):
    shutil.copytree(runs / "a0", "mine", ignore=shutil.ignore_patterns("compare.html"))
    Path("mine/compare.html").write_text("notes")
    assert compare(["mine"], episodes=1)["page"] == "mine/compare.new.html"
    assert Path("mine/compare.html").read_text() == "notes"


def test_a_run_that_cannot_play_keeps_its_curve_and_says_why(runs):
    import gymnasium as gym

    config = DQNConfig(env=lambda: gym.make("CartPole-v1"), frames=300, logger="none")
    train(config, "code", progress=False).close()
    result = compare([runs / "a0", "code"], episodes=1, page="page.html")
    assert result["entries"][1]["mean_return"] is None and "names no env" in result["notes"][0]
    assert Path("page.html").read_text().count('class="mean ') == 2
    result = compare([runs / "a0", "code"], episodes=1, env="CartPole-v1", page="page.html")
    assert result["entries"][1]["mean_return"] > 0 and not result["notes"]


def test_bad_input_is_refused(runs):
    rlkit("compare", runs / "a0", "nowhere").assert_refused("nowhere holds no run")
    rlkit("compare", runs / "a0", runs / "a1" / ".." / "a0").assert_refused("given twice")
    rlkit("compare --out missing/page.html", runs / "a0").assert_refused("folder that exists")


def test_a_mean_curve_covers_the_frames_that_all_seeds_have():
    frames, mean, radius = mean_curve([[(0, 0), (10, 10)], [(4, 6), (20, 22)]])
    assert (frames[0], frames[-1]) == (4, 10)
    assert mean == pytest.approx(frames + 1)
    assert radius == pytest.approx(12.706, abs=1e-3)


def test_welchs_interval_matches_a_worked_value():
    # The means' variances are 1/3 and 5/3, so there are 4.08 degrees of freedom: t = 2.776 for 4.
    radius = 2.7764 * 2**0.5
    assert lead_interval([9, 10, 11], [2, 4, 6, 8]) == pytest.approx((5 - radius, 5 + radius), 1e-4)
    assert lead_interval([3, 3], [1, 1]) == (2, 2)


def test_a_damaged_run_does_not_stop_the_others_and_a_repeated_seed_is_noted(runs):
    shutil.copytree(runs / "a0", "copy")
    Path("copy/policy.safetensors").write_bytes(b"torn")
    printed = rlkit("compare --episodes 1 --out page.html", runs / "a0", "copy").out
    assert all(words in printed for words in ("1 of 2", "is damaged", "the same seed"))


def test_the_page_replaces_no_other_kind_of_file(runs):
    Path("run.json").write_text("mine")
    rlkit("compare --out run.json", runs / "a0").assert_refused("is no HTML page")
    assert Path("run.json").read_text() == "mine"


def test_a_run_with_hooks_is_no_seed_of_one_without():
    def curriculum(trainer):
        pass

    train(small(minimize="pulls"), "plain", progress=False).close()
    train(small(minimize="pulls", seed=1), "hooked", progress=False, hooks=[curriculum]).close()
    entries = compare(["plain", "hooked"], episodes=1)["entries"]
    assert [each["settings"] for each in entries] == [{"hooks": None}, {"hooks": ["curriculum"]}]
    assert "a positive lead is a lower value" in Path("plain/compare.html").read_text()


def test_a_hand_wired_value_is_no_difference_and_a_budget_in_time_has_no_frames():
    with closing(build_trainer(small())) as trainer:
        Run("wired").register(trainer)
        trainer.train()
    train(small(frames=NO_LIMIT, seconds=0.05), "timed", progress=False).close()
    train(small(), "counted", progress=False).close()
    settings = compare(["timed", "wired", "counted"], episodes=1)["entries"][0]["settings"]
    assert "lr" not in settings and settings["frames"] is None
