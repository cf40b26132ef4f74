import itertools
from contextlib import closing
from pathlib import Path
from statistics import fmean

import pytest
import torch
from support.cli import TINY_PPO, rlkit
from support.metrics import LEVER

from rlkit.errors import UsageError
from rlkit.population import Choice
from rlkit.recipes import DQNConfig, PPOConfig, build_trainer, resume, train
from rlkit.settings.config_file import config_of_run

BAKERY = Path(__file__).parents[2] / "examples" / "bakery"
PPO = f"train ppo --env CartPole-v1 {TINY_PPO} --out run"
DQN = {"env": "CartPole-v1", "frames": 1600, "init_random_frames": 64, "logger": "none"}


def test_each_combination_gets_its_seeds_and_all_else_is_at_the_defaults():
    config = DQNConfig(**DQN, grid=True, seeds=2, lr=Choice(1e-3, 2e-3), width=Choice(8, 16, 24))
    with closing(build_trainer(config)) as grid, closing(build_trainer(DQNConfig(**DQN))) as one:
        values = [member.values for member in grid.population]
        found = [(each.pop("network").width, each.pop("lr")) for each in values]
        assert found == [
            pair for pair in itertools.product((8, 16, 24), (1e-3, 2e-3)) for _ in "ab"
        ]
        assert all(each.items() <= one.population[0].values.items() for each in values)
        assert "evolution" not in grid.modules
        assert grid.collector.frames_per_batch == one.collector.frames_per_batch


@pytest.mark.parametrize("recipe", [DQNConfig, PPOConfig])
def test_members_share_nothing(recipe):
    settings = DQN if recipe is DQNConfig else {"env": "CartPole-v1", "frames": 4096}

    def first_members_weights(other_rate):
        config = recipe(**settings, grid=True, lr=Choice(1e-3, other_rate))
        with closing(build_trainer(config)) as trainer:
            trainer.train()
            assert trainer.optim_steps
            return trainer.population[0].module().state_dict()

    torch.testing.assert_close(first_members_weights(0.0), first_members_weights(0.1))


def test_the_table_ranks_the_combinations_by_their_agents_mean():
    result = rlkit(
        f"{PPO} --grid --lr 0,0.01 --gamma 0.9,0.99 --seeds 2 --frames 2048 --json"
    ).json()
    table = result["grid"]
    assert {tuple(row["settings"].values()): row["members"] for row in table} == {
        (0, 0.9): [0, 1],
        (0, 0.99): [2, 3],
        (0.01, 0.9): [4, 5],
        (0.01, 0.99): [6, 7],
    }
    means = [fmean(result["agent_returns"][member] for member in row["members"]) for row in table]
    assert [row["mean_return"] for row in table] == means == sorted(means, reverse=True)
    assert table[0]["settings"].items() <= result["hyperparameters"].items()
    printed = rlkit("resume run").out
    assert "4 combinations x 2 seeds, 256 frames each" in printed and "rlkit compare run" in printed
    assert rlkit("report run").status == 0
    assert "A grid of 8 agents" in Path("run/report.html").read_text()


def test_an_envs_argument_is_an_axis_and_the_measure_ranks(monkeypatch):
    monkeypatch.syspath_prepend(BAKERY)
    line = f"train ppo --env bakery:Bakery {TINY_PPO} --grid --minimize waste_share --json"
    table = rlkit(line, "--env-kwargs", '{spread = "choice(0.1, 0.3, 0.5)"}').json()["grid"]
    assert sorted(row["settings"]["env.spread"] for row in table) == [0.1, 0.3, 0.5]
    shares = [row["info"]["waste_share"] for row in table]
    assert shares == sorted(shares) and shares[0] < shares[-1]


@pytest.mark.parametrize("text, flag", [("grid = true", ""), ("population = 4", "--grid")])
def test_a_file_lists_values_and_the_runs_own_file_repeats_the_grid(text, flag):
    Path("grid.toml").write_text(f"{text}\nlr = [0.001, 0.002]\n")
    first = rlkit(f"{PPO} --config grid.toml {flag} --json").json()
    again = rlkit("train --config run/config.toml --out again --quiet --json").json()
    assert len(first["grid"]) == 2 and again["grid"] == first["grid"]


def test_a_list_that_equals_the_recipes_own_range_is_still_an_axis():
    assert DQNConfig(**DQN, grid=True, n_steps=Choice(1, 2, 3, 5, 8, default=1)).members == 5


def test_workers_train_the_grid_and_a_resume_keeps_its_values():
    config = DQNConfig(**DQN, grid=True, seeds=2, width=Choice(8, 16), workers=2)
    train(config, "run", progress=False).close()
    with closing(resume("run", frames=2000, workers=0, progress=False)) as trainer:
        assert [member.values["network"].width for member in trainer.population] == [8, 8, 16, 16]
        assert trainer.collected_frames >= 2000


def test_a_warm_start_keeps_the_axes_and_takes_the_architecture():
    train(DQNConfig(**DQN, width=24), "old", progress=False).close()
    config = DQNConfig(**DQN, grid=True, depth=Choice(2, 3), init_from="old")
    train(config, "run", progress=False).close()
    assert (config_of_run("run").width, config_of_run("run").members) == (24, 2)


@pytest.mark.parametrize(
    "flags, words",
    [
        ("", "needs a setting with several values"),
        ("--lr 1e-4..1e-2", "A grid takes listed values, but lr"),
        ("--lr 0.1,0.2 --population 4", "grid or population"),
        ("--frames-per-batch 32,64", "the same for all members"),
        ("--memory-width 8,16", "memory_width, which this run does not use"),
    ],
)
def test_what_is_no_grid_is_refused(flags, words):
    rlkit(f"{PPO} --grid {flags}").assert_refused(words)
    assert not Path("run").exists()


def test_two_numbers_are_a_list_only_in_a_grid():
    rlkit(f"{PPO} --population 2 --lr 0.1,0.2").assert_refused("0.1..0.2")
    with pytest.raises(UsageError, match="give lr one value"):
        build_trainer(DQNConfig(**DQN, seeds=2, lr=Choice(0.1, 0.2)))


def test_an_earlier_runs_file_gives_no_axes_of_its_own():
    train(DQNConfig(**DQN | {"frames": 128}), "old", progress=False).close()
    line = "train --config old/config.toml --grid --lr 0.1,0.2 --eval-episodes 1 --quiet --json"
    assert [list(row["settings"]) for row in rlkit(line).json()["grid"]] == [["lr"], ["lr"]]


@pytest.mark.parametrize("flag, name", [("--lr 0.1,0.2", "lr"), ("--depth 1,2", "network")])
def test_a_schedule_may_not_overwrite_an_axis(flag, name):
    Path("plan.toml").write_text("[[schedule]]\nframe = 0\nlr = 0.5\nwidth = 16\n")
    rlkit(f"{PPO} --config plan.toml --grid {flag}").assert_refused(f"The grid varies {name}")
    assert rlkit(f"{PPO} --config plan.toml --grid --gamma 0.9,0.99").status == 0


def test_an_infinite_option_is_text_in_json():
    line = f"train ppo --env {LEVER} {TINY_PPO} --grid --out run --json --env-kwargs"
    for outcome in rlkit(line, "{band = {choice = [1.0, inf]}}"), rlkit("compare run --json"):
        assert '"env.band": "inf"' in outcome.out and "Infinity" not in outcome.out
