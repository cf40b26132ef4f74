"""The commands on a team's run, and the examples."""

import json
import runpy
import sys
import tomllib
from pathlib import Path
from unittest import mock

import imageio_ffmpeg
import numpy as np
import pytest
import torch
from support.cli import rlkit
from support.runs import at_frame, train
from support.teams import rows, small, trainer_for

from rlkit import load_policy
from rlkit.errors import UsageError
from rlkit.population import Integer, LogUniform
from rlkit.recipes import build_trainer
from rlkit.settings.config_file import read_config_file

EXAMPLES = Path(__file__).parents[2] / "examples" / "multiagent"
TIMETABLE, HIGHEST = "support.teams:Timetable", "support.teams:Highest"
TINY = "--frames 96 --frames-per-batch 16 --envs-per-member 2 --num-epochs 1 --logger none --quiet"
SEARCH = {"population": 4, "final_population": 4, "selection": "truncation", "generations": 3}


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict("os.environ"):
        yield


@pytest.fixture(scope="module")
def two_policies(tmp_path_factory):
    directory = tmp_path_factory.mktemp("team") / "run"
    own = {"player_0": {"lr": LogUniform(1e-3, 1e-2), "recurrent": True}}
    settings = {"policy_sharing": "separate", "policy_settings": own, "width": Integer(4, 16)}

    def mutate(trainer):
        for member in trainer.population:
            member.set("player_0/lr", 0.002)
            member.set("player_1/network", member.values["player_1/network"].changed(width=3))

    with at_frame(150, mutate):
        return directory, train(small("ippo", HIGHEST, frames=500, **SEARCH, **settings), directory)


def test_eval_sums_over_agents_and_agrees_with_train(tmp_path):
    trained = rlkit(f"train ippo --env {TIMETABLE} {TINY} --json --out", tmp_path).json()
    result = rlkit("eval --json --episodes 2", tmp_path).json()
    assert trained["mean_return"] == result["mean_return"] == 18
    assert result["agent_returns"] == {"a": 3, "b": 15} and "opponent" not in result
    assert "summed over the trained agents: 18.00" in rlkit("eval", tmp_path).out
    rlkit(f"eval --env {HIGHEST}", tmp_path).assert_refused("The team plays a, b")
    rlkit("eval --env support.teams:Turns", tmp_path).assert_refused("policy for a acts in")
    rlkit("eval --video", tmp_path / "v.mp4", tmp_path).assert_refused("cannot be filmed")
    assert rlkit("resume --frames 128 --json --quiet", tmp_path).json()["frames"] == 128


def test_eval_plays_the_runs_scripts(tmp_path):
    train(small("ippo", HIGHEST, scripts={"player_1": "support.teams:always_two"}), tmp_path)
    move = load_policy(tmp_path).act(np.zeros(1))
    result = rlkit("eval --json", tmp_path).json()
    assert result["returns"] == [(move - 2) / 2] * 10
    assert list(result["agent_returns"]) == ["player_0"]


def test_eval_of_a_competitive_run_is_against_random_players(two_policies):
    directory, trainer = two_policies
    result = rlkit("eval --json --episodes 30 --seed 3", directory).json()
    expected = trainer.collector.evaluator()(30, seed=3)[trainer.population.best().index]
    assert result["returns"] == expected.tolist() and result["opponent"] == "random"
    counts = [(np.sign(expected) == sign).sum() for sign in (1, 0, -1)]
    assert [result[name] for name in ("wins", "draws", "losses")] == counts
    assert list(result["agent_returns"]) == ["player_0", "player_1"]
    assert "against random players" in rlkit("eval", directory).out


def test_videos_have_a_picture_for_each_move(tmp_path):
    train(small("ippo", HIGHEST, env_kwargs={"rounds": 3}, video_every=500), tmp_path)
    assert rlkit("eval --episodes 2", tmp_path, "--video").status == 0
    for name, pictures in ("videos/final.mp4", 4), ("video.mp4", 8):
        assert len(list(imageio_ffmpeg.read_frames(str(tmp_path / name)))[1:]) == pictures


def test_export_writes_a_file_per_policy(two_policies, tmp_path):
    outcome = rlkit("export --format torch --out", tmp_path, two_policies[0])
    assert outcome.status == 0, outcome.err
    assert sorted(p.name for p in tmp_path.iterdir()) == [f"policy_player_{i}.pt2" for i in (0, 1)]
    program = torch.export.load(tmp_path / "policy_player_1.pt2").module()
    observations = torch.linspace(-9, 9, 20)[:, None]
    expected = load_policy(two_policies[0]).module.policies["player_1"](observations)
    assert torch.equal(program(observations), expected)


def test_the_report_of_a_competitive_run_shows_games_against_random_players(two_policies):
    directory = two_policies[0]
    assert rlkit("report", directory).status == 0
    page = (directory / "report.html").read_text()
    assert "Return against random players" in page and "Training return" not in page
    assert "player_0/memory.width" in page
    points = json.loads((directory / "curves.json").read_text())["points"]
    assert any(any(point["returns"].values()) for point in points)


def test_the_winners_configs_give_each_policy_its_own_values(two_policies):
    directory, trainer = two_policies
    winner = trainer.population.best().values
    recipe, values = read_config_file(directory / "winner.toml")
    assert build_trainer(recipe(**values)).population[0].values == winner

    recipe, values = read_config_file(directory / "schedule.toml")
    assert any("policy_settings" in entry for entry in values["schedule"])
    replay = build_trainer(recipe(**values))
    assert replay.population[0].values != winner
    replay.train()
    assert replay.population[0].values == winner


def test_a_sole_policys_own_range_gives_way_to_the_winners_value(tmp_path):
    own = {"cart": {"LR": {"low": 1e-3, "high": 1e-2}}}
    trainer = train(small("ippo", "rlkit.games:CartPoles", policy_settings=own, **SEARCH), tmp_path)
    written = tomllib.loads((tmp_path / "winner.toml").read_text())
    assert written["policy_settings"]["cart"]["lr"] == trainer.population.best().values["cart/lr"]


def test_an_agent_is_loaded_from_a_run(two_policies):
    scripts = {"player_0": f"run:{two_policies[0]}"}
    batch = trainer_for("ippo", HIGHEST, scripts=scripts).collector.collect()
    theirs = load_policy(two_policies[0]).act(np.zeros(1), "player_0")
    assert {own - 2 * paid for _, _, paid, _, _, own in rows(batch, "player", "action")} == {theirs}
    with pytest.raises(UsageError, match="The policy for player_0 takes observations from"):
        trainer_for("ippo", "rlkit.games:RockPaperScissors", scripts=scripts)


def test_a_loaded_team_says_how_to_call_it(two_policies):
    team = load_policy(two_policies[0])
    actions = team.act(dict.fromkeys(["player_0", "player_1"], np.zeros(1)))
    assert actions["player_1"] == team.act(np.zeros(1), "player_1")
    with pytest.raises(UsageError, match="observations by agent"):
        team.act(np.zeros(1))


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_an_example_script_trains(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "300"])
    script = runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    out = capsys.readouterr().out
    assert out and "nan" not in out
    assert "tournament" in script or script["trainer"].optim_steps


def test_amtft_cooperates_with_itself_and_makes_defecting_cost():
    returns = runpy.run_path(str(EXAMPLES / "amtft.py"))["tournament"](frames=3200)
    assert sum(returns["itself"]) >= -204 and returns["a defector"][1] < returns["a cooperator"][1]


def test_ltft_cooperates_with_itself_and_punishes_a_selfish_learner():
    returns = runpy.run_path(str(EXAMPLES / "ltft.py"))["tournament"](frames=800)
    assert returns["itself"] >= -42 and returns["a selfish learner"] <= -78


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.toml")))
def test_an_example_config_trains(name, tmp_path):
    line = "train --frames 600 --frames-per-batch 32 --logger none --json --config"
    more = ["--init-random-frames", 32] * (name == "tictactoe.toml")
    assert rlkit(line, EXAMPLES / name, "--out", tmp_path, *more).json()["frames"] > 400
