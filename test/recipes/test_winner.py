import dataclasses

import pytest
from support.reports import read_page, run
from support.training import Signs, same_state, tiny_dqn, watch

from rlkit.errors import UsageError
from rlkit.launch import evolution, running
from rlkit.launch.winner import write_winner_configs
from rlkit.modules import MLPSpec
from rlkit.population import Choice, Integer, LogUniform
from rlkit.recipes import DQNConfig, PPOConfig, build_trainer
from rlkit.runs import history
from rlkit.runs.report import write_report
from rlkit.settings.config_file import read_config_file

SMALL = {
    "env": "CartPole-v1",
    "envs_per_member": 1,
    "frames_per_batch": 16,
    "batch_size": 16,
    "depth": Integer(1, 3, default=1),
    "width": Integer(4, 12, default=4),
    "activation": Choice("tanh", "relu", default="tanh"),
    "lr": LogUniform(1e-4, 1e-2, default=1e-3),
    "final_lr_scale": 0.1,
    "logger": "none",
}
PPO = PPOConfig(**SMALL, frames=64, num_epochs=1, shared_rollouts=False)
DQN = DQNConfig(
    **SMALL, frames=64, updates_per_frame=0.1, init_random_frames=16, shared_replay=False
)


def read(path, **changes):
    recipe, values = read_config_file(path)
    return recipe(**values | changes)


def train(config, directory):
    return running.train(config, directory, progress=False)


def watch_updates(trainer):
    """Per batch: the own frames, the learning rate's scale, and each member's values."""

    def read():
        values = {member.id: member.values for member in trainer.population}
        return trainer.collector.member_frames, trainer.optimizer.lr_scale, values

    return watch(trainer, "post_epoch", read)


@pytest.fixture(scope="module", params=[PPO, DQN], ids=["ppo", "dqn"])
def evolved(request, tmp_path_factory):
    """A narrowing run in which everyone is replaced at each generation, and what its line had."""
    seen = []

    class Restless(evolution.Evolution):
        def __init__(self, population, **options):
            options["selection"] = lambda ratings, rng: {
                row: (row + 1) % len(ratings) for row in range(len(ratings))
            }
            options["mutation"] = evolution.Mutate(architecture=1)
            options["fitness"] = lambda member: -member.id
            options["narrowing"] = lambda size, progress: 4 if progress < 0.4 else 2
            super().__init__(population, **options | {"control": None, "anchor": False})

        def register(self, trainer):
            super().register(trainer)
            seen.append((watch_updates(trainer), self))

    directory = tmp_path_factory.mktemp("evolved")
    config = dataclasses.replace(request.param, population=4, frames=1270, generations=8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evolution, "Evolution", Restless)
        patch.setattr(history, "POINTS", 4)
        trainer = train(config, directory)
    ((batches, hook),) = seen
    parents = {
        each["member_frames"]: {m["id"]: m["parent"] for m in each["members"]}
        for each in hook.history
        if each["kind"] == "generation"
    }
    member, line = trainer.population.best().id, []
    for frames, scale, values in reversed(batches):
        member = parents.get(frames, {}).get(member, member)
        line.insert(0, (frames, scale, values[member]))
    return directory, trainer, line


def test_the_winners_config_builds_one_agent_with_its_values(evolved):
    directory, trainer, _ = evolved
    config = read(directory / "winner.toml")
    assert (config.population, config.frames, config.schedule) == (1, 1270, ())
    assert build_trainer(config).population[0].values == trainer.population.best().values


def test_a_replay_on_a_fresh_seed_takes_each_value_at_its_frame(evolved):
    directory, _, line = evolved
    replay = build_trainer(read(directory / "schedule.toml", seed=7))
    seen = watch_updates(replay)
    replay.train()
    assert len({values["network"] for _, _, values in line}) > 3
    assert [(f, values[0]) for f, _, values in seen] == [(f, values) for f, _, values in line]
    scales = [scale for _, scale, _ in line]
    assert [scale for _, scale, _ in seen] == pytest.approx(scales, abs=1e-6)
    # Half as many members spend the budget, and so the learning rate, half as fast.
    assert scales[1] - scales[2] == pytest.approx(2 * (scales[-4] - scales[-3]))


def test_a_line_that_shared_a_buffer_is_replayed_over_all_members_frames(tmp_path, monkeypatch):
    def swap(ratings, rng):
        return {0: 1, 1: 0}

    monkeypatch.setattr(evolution, "Truncation", lambda *_, **__: swap)
    changes = {"population": 2, "anchor": False, "frames": 640, "generations": 4}
    trainer = train(dataclasses.replace(DQN, shared_replay=True, **changes), tmp_path)
    config = read(tmp_path / "schedule.toml", seed=7)
    changed_at = {
        entry["frame"] for entry in config.schedule if entry.keys() - {"frame", "lr_scale"}
    }
    assert changed_at == {160, 320, 480}
    replay = build_trainer(config)
    replay.train()
    assert replay.optim_steps == pytest.approx(trainer.optim_steps, abs=1)
    assert replay.population[0].values == trainer.population.best().values


def test_a_replay_resumes_exactly(evolved, tmp_path, monkeypatch):
    config = read(evolved[0] / "schedule.toml", seed=7)
    whole = train(config, tmp_path / "whole")

    def stopping(config):
        trainer = build_trainer(config)
        trainer.register_op("post_steps", trainer.request_stop, every_frames=200)
        return trainer

    with monkeypatch.context() as patch:
        patch.setattr(running, "build_as_given", stopping)
        assert train(config, tmp_path / "broken").collected_frames == 208
    resumed = running.resume(tmp_path / "broken", progress=False)
    assert same_state(whole.population.state_dict(), resumed.population.state_dict())


def test_the_report_of_a_recipe_names_it_and_its_configs(evolved):
    directory = evolved[0]
    page = read_page(write_report(directory))
    assert page.find("h1")[0].text in ("PPO on CartPole-v1", "DQN on CartPole-v1")
    assert "rlkit train --config schedule.toml" in page.text


def test_a_random_search_gives_its_winners_values_and_annealing(tmp_path):
    trainer = train(dataclasses.replace(PPO, population=3, evolve=False, frames=192), tmp_path)
    config = read(tmp_path / "schedule.toml")
    assert config.frames == trainer.collector.member_frames
    assert {key for entry in config.schedule for key in entry} == {"frame", "lr_scale"}
    assert build_trainer(config).population[0].values == trainer.population.best().values


def test_an_unfinished_run_gives_the_best_so_far(tmp_path, monkeypatch):
    def stopping(config):
        trainer = build_trainer(config)
        trainer.register_op("post_steps", trainer.request_stop, every=2)
        return trainer

    monkeypatch.setattr(running, "build_as_given", stopping)
    best = train(dataclasses.replace(PPO, population=2, frames=640), tmp_path).population.best()
    winner, schedule = write_winner_configs(tmp_path)
    assert winner.read_text().startswith(f"# Member {best.id}, the best at frame 64")
    assert (read(winner).lr, read(schedule).frames) == (best.values["lr"], 32)


def test_an_env_that_was_a_function_is_left_for_the_user_to_name(tmp_path):
    train(dataclasses.replace(PPO, env=Signs, population=2), tmp_path)
    assert "env" not in read_config_file(tmp_path / "winner.toml")[1]
    assert read(tmp_path / "schedule.toml", env="CartPole-v1").population == 1


def test_runs_that_searched_no_recipe_get_no_configs(tmp_path):
    train(dataclasses.replace(PPO, seeds=2), tmp_path / "seeds")
    run(tiny_dqn(2), tmp_path / "wired")
    assert [write_winner_configs(tmp_path / name) for name in ("seeds", "wired")] == [[], []]
    assert not list(tmp_path.glob("*/winner.toml"))


def test_a_typed_schedule_is_forgiving_and_applies_to_every_seed():
    schedule = ({"Frame": "0.032k", "depth": 2, "LR": "1e-2"}, {"frame": 16, "width": 6.0})
    trainer = build_trainer(dataclasses.replace(PPO, seeds=2, frames=96, schedule=schedule))
    seen = watch_updates(trainer)
    trainer.train()
    for member in range(2):
        assert [(values[member]["network"], values[member]["lr"]) for *_, values in seen] == [
            (MLPSpec(1, 4, "tanh"), 1e-3),
            (MLPSpec(1, 6, "tanh"), 1e-3),
            (MLPSpec(2, 6, "tanh", skips=1), 1e-2),
        ]


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ([0.1], "entry 1 of the schedule: it must be a table with a frame"),
        ([{"frame": 1}, {"lr": 0.1}], "entry 2 of the schedule: it must be a table with a frame"),
        ([{"frame": -5}], "frame must be a whole number"),
        ([{"frame": 5}, {"frame": 5}], "two entries for frame 5"),
        ([{"frame": 5, "gama": 0.9}], "Did you mean 'gamma'"),
        ([{"frame": 5, "gamma": 1.5}], "gamma must be a number of at least 0 and at most 1"),
        ([{"frame": 5, "gamma": {"low": 0, "high": 1}}], "gamma must be a number"),
        ([{"frame": 5, "activation": "rleu"}], "Did you mean 'relu'"),
        ([{"frame": 5, "skips": 1}], r"at frame 5: skips \(1\) must be below depth"),
        ([{"frame": 5, "frames_per_batch": 8}], "frames_per_batch cannot change"),
        ([{"frame": 5, "lr_scale": "half"}], "lr_scale must be a number"),
    ],
)
def test_a_malformed_schedule_is_refused_before_a_run_is_made(tmp_path, schedule, message):
    with pytest.raises(UsageError, match=message):
        train(dataclasses.replace(PPO, schedule=tuple(schedule)), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_schedule_goes_with_no_range_and_no_population():
    with pytest.raises(UsageError, match="lr must be one value, not a range"):
        build_trainer(dataclasses.replace(PPO, schedule=({"frame": 5, "lr": PPO.lr},)))
    with pytest.raises(UsageError, match="Set population = 1"):
        build_trainer(dataclasses.replace(PPO, population=2, schedule=({"frame": 5, "lr": 0.1},)))
