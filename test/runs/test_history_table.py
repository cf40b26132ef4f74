from contextlib import closing

import pandas
import pytest
from support.metrics import small

from rlkit.recipes import PPOConfig, train
from rlkit.runs import read_history

TINY = {"env": "CartPole-v1", "frames": 1536, "frames_per_batch": 96, "envs_per_member": 3}


def test_the_table_has_each_members_curve_values_and_logs(tmp_path):
    config = PPOConfig(**TINY, population=3, generations=4, eval_every=768, eval_episodes=1)
    with closing(train(config, tmp_path, progress=False)) as trainer:
        table = pandas.DataFrame(read_history(tmp_path))
        last = table.dropna(subset="loss_critic").groupby("member").last()
        assert last["tuned/lr"].tolist() == [member.values["lr"] for member in trainer.population]
        assert last["return"].tolist() == pytest.approx(
            trainer.collector.episodes.recent_means(), 1e-5
        )
        assert last.index[last.on_best_line].tolist() == [trainer.population.best().id]
    assert (table.groupby("frames").on_best_line.sum() == 1).all()
    assert not table.duplicated(["frames", "member"]).any()
    assert table["tuned/network.width"].notna().all() and table["eval_return"].notna().any()
    logged = pandas.read_csv(tmp_path / "logs/scalars/loss_critic/member_1.csv", header=None)
    own = table[table.member == 1].dropna(subset="loss_critic")
    assert own.loss_critic.tolist() == pytest.approx(logged[1].tolist())


def test_it_needs_no_logs_and_skips_one_that_is_no_longer_a_log(tmp_path, caplog):
    train(PPOConfig(**TINY, logger="none"), tmp_path, progress=False).close()
    plain = read_history(tmp_path)
    assert plain[-1]["frames"] == 1536 and plain[-1]["return"] > 0
    (scalars := tmp_path / "logs" / "scalars").mkdir(parents=True)
    (scalars / "notes.csv").write_text("my,own,notes\n")
    (scalars / "speed.csv").write_bytes(b"\xef\xbb\xbf1536,2.5\r\n9999,1\r\n1536,7")
    assert read_history(tmp_path) == [
        row | {"speed": 2.5 if row is plain[-1] else None} for row in plain
    ]
    assert "notes.csv is left out" in caplog.text


def test_a_mean_is_kept_if_no_member_has_a_log_of_its_own(tmp_path):
    train(small(seeds=33, frames=800, logger="csv"), tmp_path, progress=False).close()
    assert any(row["loss_critic/mean"] is not None for row in read_history(tmp_path))
