"""A user's hooks in a recipe's `train` and `resume`."""

import pytest
from support.engines import Inline
from support.tasks import small_settings

from rlkit.errors import UsageError
from rlkit.recipes import RECIPES, resume, train


class CountUpdates:
    """Counts the updates that its trainer makes."""

    count = 0

    def register(self, trainer):
        trainer.register_module("updates", self)
        trainer.register_op("post_optim", lambda: setattr(self, "count", self.count + 1))

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def config_of(recipe, folder, **changes):
    return RECIPES[recipe](
        **small_settings(recipe, folder, frames=64, logger="none", **{"population": 1} | changes)
    )


def test_a_hook_runs_and_gets_its_state_back(tmp_path, caplog):
    run, first, second = tmp_path / "run", CountUpdates(), CountUpdates()
    trainer = train(config_of("ppo", tmp_path), run, progress=False, hooks=[first])
    trainer.close()
    assert first.count == trainer.optim_steps > 0
    with pytest.raises(UsageError, match="wired differently, in: updates"):
        resume(run, frames=128, progress=False)
    assert "hooks that it is not given now: CountUpdates" in caplog.text
    resume(run, frames=128, progress=False, hooks=[second]).close()
    assert second.count == 2 * first.count


@pytest.mark.parametrize(
    ("recipe", "scale"), [("ippo", {}), ("ppo", {"population": 2, "workers": 2, "evolve": False})]
)
def test_learner_hooks_reach_each_policy_and_each_worker(tmp_path, monkeypatch, recipe, scale):
    monkeypatch.setattr("rlkit.launch.scaling.open_engine", lambda address: engine)
    config, engine = config_of(recipe, tmp_path, **scale), Inline()
    with pytest.raises(UsageError, match="learner_hooks"):
        train(config, tmp_path / "run", progress=False, hooks=[CountUpdates()])
    trainer = train(config, tmp_path / "run", progress=False, learner_hooks=[CountUpdates()])
    learners = engine.trainers() or trainer.loop.learners()
    counts = [(each.modules["updates"].count, each.optim_steps) for each in learners]
    trainer.close()
    assert len(counts) == 2 and all(count == steps > 0 for count, steps in counts)


@pytest.mark.parametrize("hook", [CountUpdates, "hook"])
def test_what_is_no_hook_is_refused(tmp_path, hook):
    with pytest.raises(UsageError, match="must be an object with register"):
        train(config_of("ppo", tmp_path), tmp_path / "run", hooks=[hook])
