"""A run keeps its best policy beside its latest, and that of every member."""

from contextlib import closing

import pytest
import torch
from support.cli import rlkit
from support.metrics import Levers, always, small

from rlkit.errors import RunError, UsageError
from rlkit.recipes import build_trainer, resume, train
from rlkit.runs import Run, load_policy
from rlkit.trainers import Evaluation


def collapsing(directory, stop_at=None, **settings):
    """It pulls the lever only between the frames 48 and 96."""
    with closing(build_trainer(small(frames=144, eval_every=24, **settings))) as trainer:

        def steer():
            always(trainer, int(48 <= trainer.collected_frames <= 96))
            if trainer.collected_frames == stop_at:
                trainer.request_stop()

        trainer.register_op("post_steps", steer)
        Run(directory, resume=True).register(trainer)
        trainer.train()


def assert_same(one, other):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("parallel", [False, True])
def test_the_best_policy_outlasts_a_collapse_and_a_resume(parallel, tmp_path):
    collapsing(tmp_path, stop_at=96, eval_parallel=parallel)
    collapsing(tmp_path, eval_parallel=parallel)
    best = load_policy(tmp_path, "best")
    assert (best.score, best.frames, best.member) == (4, 96, 0)
    assert rlkit("eval --json", tmp_path).json()["mean_return"] == 0
    played = rlkit("eval --policy best --json", tmp_path).json()
    assert (played["mean_return"], played["frames"]) == (4, 96)


def test_the_best_policy_goes_by_the_measure_and_is_exported(tmp_path):
    collapsing(tmp_path, minimize="idle")
    assert load_policy(tmp_path, "best").frames == 96
    assert rlkit("export --format torch --policy best", tmp_path).status == 0
    assert torch.export.load(tmp_path / "policy.pt2").module()(torch.zeros(2, 2)).tolist() == [1, 1]


def test_the_last_policy_is_a_candidate_and_a_lost_file_is_written_again(tmp_path):
    train(small(frames=48, eval_every=1000), tmp_path, progress=False).close()
    assert_same(load_policy(tmp_path, "best").module, load_policy(tmp_path).module)
    (tmp_path / "best.safetensors").write_bytes(b"broken")
    with pytest.raises(RunError, match=r"best\.safetensors is damaged"):
        load_policy(tmp_path, "best")
    (tmp_path / "best.safetensors").unlink()
    resume(tmp_path, progress=False).close()
    assert load_policy(tmp_path, "best").frames == 48


@pytest.mark.parametrize("settings", [{}, {"recipe": "ippo", "env": Levers}])
def test_any_surviving_member_loads(settings, tmp_path):
    config = small(seeds=3, frames=72, eval_every=36, **settings)
    with closing(train(config, tmp_path, progress=False)) as trainer:
        for member in trainer.population:
            assert_same(load_policy(tmp_path, member.id).module, member.module())
    assert type(load_policy(tmp_path, "best")) is type(load_policy(tmp_path))
    with pytest.raises(UsageError, match=r"no member 3.*left: 0, 1, 2"):
        load_policy(tmp_path, 3)


def test_a_policy_that_the_run_lacks_is_refused(tmp_path):
    with closing(build_trainer(small(seeds=2, frames=48))) as trainer:
        trainer.register_op("finish", trainer.population.keep, members=[1])
        Run(tmp_path).register(trainer)
        trainer.train()
    assert rlkit("eval --policy 1 --json", tmp_path).json()["member"] == 1
    rlkit("eval --policy 0", tmp_path).assert_refused("only the policy of member 1")
    rlkit("export --policy best", tmp_path).assert_refused("--eval-every")
    rlkit("eval --policy worst", tmp_path).assert_refused("latest, best or a member's id")
    with pytest.raises(UsageError, match="not True"):
        load_policy(tmp_path, True)


def test_a_function_can_decide_which_is_best(tmp_path):
    scores = iter([1, 5, 2, 3])
    with closing(build_trainer(small(frames=48))) as trainer:
        options = {"every_frames": 12, "function": lambda _: next(scores), "keep_best": True}
        Evaluation(**options).register(trainer)
        with pytest.raises(UsageError, match="one best policy"):
            Evaluation(**options).register(build_trainer(small(eval_every=12)))
        Run(tmp_path).register(trainer)
        trainer.train()
    assert (load_policy(tmp_path, "best").score, load_policy(tmp_path, "best").frames) == (5, 24)
