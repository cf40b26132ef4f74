import tomllib

import pytest
from support.runs import short, train

from rlkit import load_env
from rlkit.errors import UsageError
from rlkit.runs import Run


def test_a_hand_wired_run_does_not_overwrite_an_adapter(tmp_path):
    (tmp_path / "adapter").mkdir()
    with pytest.raises(UsageError, match="holds adapter, which a run would overwrite"):
        Run(tmp_path)


def test_the_runs_own_env_keeps_its_arguments_under_either_spelling(tmp_path):
    own = {"env": "CartPole-v1", "env_kwargs": {"sutton_barto_reward": True}}
    train(short(**own, frames=16, population=1), tmp_path)
    env = load_env(tmp_path, "gymnasium.envs:CartPole-v1")
    env.reset(seed=0)
    assert env.step(0)[1] == 0


def test_the_winners_file_has_no_ranges_and_begins_with_what_was_searched(tmp_path):
    train(short(frames=320), tmp_path)
    written = tomllib.loads((tmp_path / "winner.toml").read_text())
    assert not [name for name, value in written.items() if isinstance(value, dict) and value]
    searched = {"depth", "width", "activation", "lr", "gamma", "tau", "n_steps", "epsilon_end"}
    assert set(list(written)[2:10]) == searched
