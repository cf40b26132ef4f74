"""A run that begins from another's best member."""

import json
import shutil
from contextlib import closing

import gymnasium as gym
import pytest
import torch
from support.cli import TINY_PPO, rlkit
from support.engines import Inline
from support.tasks import CONTINUOUS, DISCRETE, TASKS, small_settings

from rlkit import load_policy
from rlkit.errors import UsageError
from rlkit.modules import MLPSpec
from rlkit.modules.weights import ONLINE, TARGET, MemberWeights
from rlkit.population import Integer
from rlkit.recipes import RECIPES, build_trainer, resume, train
from rlkit.runs import SavedPolicy, read_manifest
from rlkit.runs.checkpoints import Checkpoints

SEEN = 3 * torch.randn(64, 4, generator=torch.Generator().manual_seed(0))
CARTPOLE, SWING = {"env": "CartPole-v1"}, {"env": "Pendulum-v1", "env_kwargs": {}}
BRIEF = {"frames": 64, "population": 1, "logger": "none", "fitness_episodes": 1}


def config_of(recipe, folder, **changes):
    """Only the first run has a small width: the next must take it over."""
    settings = small_settings(recipe, folder, **BRIEF | changes)
    if "init_from" in changes and "width" not in changes:
        del settings["width"]
    return RECIPES[recipe](**settings)


def trained(recipe, run, **changes):
    train(config_of(recipe, run.parent, **changes), run, progress=False).close()
    return run


def started(recipe, origin, **changes):
    return closing(build_trainer(config_of(recipe, origin.parent, init_from=origin, **changes)))


def weights_of(module):
    return torch.cat([each.flatten() for each in module.parameters()])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("origins"), {}

    def runs(recipe, **changes):
        if (key := repr((recipe, changes))) not in made:
            made[key] = trained(recipe, folder / str(len(made)), **changes)
        return made[key]

    return runs


@pytest.mark.parametrize("recipe", ["rainbow", "ppo", "sac", "maddpg", "cql", "slateq"])
def test_every_member_begins_with_all_the_weights_and_statistics(recipe, tmp_path, caplog):
    config = config_of(recipe, tmp_path)
    train(config, tmp_path / "first", progress=False).close()
    stored = Checkpoints(tmp_path / "first").load()[1]["trainer"]["population"]["rows"]["0"]
    settings = {name: getattr(config, name) for name in config.settings().keys() - {"width"}}
    caplog.clear()
    config = type(config)(
        **settings | {"init_from": tmp_path / "first", "population": 3, "seed": 1}
    )
    with closing(build_trainer(config)) as trainer:
        assert "Beginning from" not in caplog.text
        for name, part in trainer.population.components.items():
            row = part.read_row(2)
            if isinstance(part, MemberWeights):
                for plane in row["planes"].keys() & {ONLINE, TARGET}:
                    torch.testing.assert_close(row["planes"][plane], stored[name]["planes"][ONLINE])
            elif name.startswith(("observation_", "return_moments")):
                torch.testing.assert_close(row, stored[name])
            elif name.startswith("adam"):
                assert not row["steps"].any()


@pytest.mark.parametrize(
    ("first", "second", "changes"),
    [
        ("dqn", "ppo", CARTPOLE),
        ("ppo", "dqn", CARTPOLE),
        ("dqn", "rainbow", CARTPOLE | {"distributional": False}),
        ("apex", "dqn", CARTPOLE),
        ("sac", "td3", SWING),
        ("td3", "redq", SWING),
        ("dqn", "dqn", CARTPOLE | {"width": 24, "depth": 3}),
    ],
)
def test_another_recipe_or_a_larger_network_chooses_the_same_actions(runs, first, second, changes):
    origin = runs(first, env=changes["env"], env_kwargs={})
    old = load_policy(origin).module
    seen = SEEN[:, : old.observation_space.shape[0]]
    assert len(old(seen).unique()) > 1
    with started(second, origin, **changes) as trainer:
        new = trainer.population[0].module()
    assert (new.spec.width, new.spec.depth) == (changes.get("width", 8), changes.get("depth", 2))
    torch.testing.assert_close(new(seen), old(seen))


@pytest.mark.parametrize(
    ("task", "recipe", "online"),
    [
        (DISCRETE, "cql", "dqn"),
        (CONTINUOUS, "cql", "sac"),
        (DISCRETE, "iql", "sac"),
        (CONTINUOUS, "iql", "sac"),
        (CONTINUOUS, "bc", "sac"),
    ],
)
def test_an_offline_run_goes_on_online_and_its_policy_fills_the_buffer(
    runs, tmp_path, task, recipe, online
):
    env = task(tmp_path)
    origin = trained(recipe, tmp_path / "offline", data=runs(online, **env), **env, env_kwargs={})
    offline, batches = load_policy(origin).module, []
    with started(online, origin, init_random_frames=64, epsilon_end=0.0, **env) as trainer:
        assert weights_of(trainer.population[0].module()).equal(weights_of(offline))
        if online == "sac":  # Without noise, it takes the mean.
            trainer.collector.policy.draw_noise = lambda *_: None
        trainer.register_op("batch_process", batches.append)
        trainer.train()
    torch.testing.assert_close(batches[0]["action"], offline(batches[0]["observation"]))


@pytest.mark.parametrize(
    ("task", "scales"), [(DISCRETE, False), (CONTINUOUS, False), (CONTINUOUS, True)]
)
def test_critics_keep_their_values_on_another_scale_of_rewards(runs, tmp_path, task, scales):
    env = task(tmp_path)
    origin = trained("iql", tmp_path / "offline", data=runs("sac", **env), **env, env_kwargs={})
    offline = load_policy(origin)
    assert offline.module.estimator.reward_unit != 1
    with started("sac", origin, reward_scale=3.0, scale_rewards=scales, **env) as trainer:
        online = SavedPolicy(trainer.population[0].module(), 0, None, 0)
    seen = offline.observation_space.sample() * 0
    assert online.value(seen) == pytest.approx(offline.value(seen), 1e-4)


def test_critics_that_start_afresh_take_no_scale_of_rewards_over(runs):
    with started("sac", runs("sac", **SWING), distributional=True, **SWING) as trainer:
        assert trainer.population.components["reward_scaling"].read_row(0)["peak"] == 0


def test_a_population_searches_around_the_winners_architecture(tmp_path):
    def deepen_the_winner(trainer):
        def finish():
            trainer.population.scores[:] = [0, 0, 5, 0]
            trainer.population[2].set("network", MLPSpec(4, 200, "tanh", skips=2))

        trainer.register_op("finish", finish)

    config = config_of("ppo", tmp_path, population=4, evolve=False, playoff_share=0.0)
    train(config, tmp_path / "first", progress=False, hooks=[deepen_the_winner]).close()
    with started("ppo", tmp_path / "first", population=4) as trainer:
        tuned = trainer.population.tuned
        assert set(tuned["network"].values) == {MLPSpec(4, 200, "tanh", skips=2)}
        assert tuned["network"].range.space.width == Integer(32, 200, log=True, default=200)
        assert len(set(tuned["lr"].values)) > 1


def test_a_games_policies_keep_their_own_architectures(tmp_path):
    own = {"listener": {"recurrent": True, "memory_width": 5, "width": 6}}
    origin = trained("ippo", tmp_path / "first", policy_settings=own)
    with started("mappo", origin) as trainer:
        team = trainer.population[0].module()
    assert [policy.spec.width for policy in team.policies.values()] == [8, 6]
    assert weights_of(team).equal(weights_of(load_policy(origin).module))


@pytest.mark.parametrize("split", ["members", "envs"])
def test_the_policy_waits_for_a_new_critic_in_workers_and_over_a_resume(
    runs, tmp_path, monkeypatch, split
):
    monkeypatch.setattr("rlkit.launch.scaling.open_engine", lambda address: Inline())
    origin = shutil.copytree(runs("ppo", **SWING), tmp_path / "first")
    before = weights_of(load_policy(origin).module)
    scale = {"population": 2, "evolve": False, "playoff_share": 0.0, "workers": 2, "split": split}
    run = tmp_path / "second"
    trained("a2c", run, init_from=origin, critic_warmup=10**6, **SWING, **scale)
    shutil.rmtree(origin)
    resume(run, frames=128, progress=False).close()
    assert weights_of(load_policy(run).module).equal(before)


def test_by_default_it_waits_for_a_tenth_of_the_run_and_then_learns(runs, tmp_path, caplog):
    trained("sac", tmp_path / "run", init_from=runs("ppo", **SWING), frames=100, **SWING)
    for words in "critics starts afresh", "no place for its actor_log_std, critic", "for 10 frames":
        assert words in caplog.text
    # It has learned since: the outputs that give its spread began at zero.
    assert load_policy(tmp_path / "run").module.network.head.weight[1].any()


def test_a_run_that_was_killed_before_its_first_checkpoint_begins_warm_again(runs, tmp_path):
    origin = runs("ppo", **SWING)
    run = trained("ppo", tmp_path / "run", init_from=origin, **SWING)
    unbroken = weights_of(load_policy(run).module)
    shutil.rmtree(run / "checkpoints")
    (run / "policy.safetensors").unlink()
    resume(run, progress=False).close()
    assert weights_of(load_policy(run).module).equal(unbroken)


@pytest.mark.parametrize(
    ("first", "second", "changes", "message"),
    [
        ("ppo", "ppo", SWING, r"observes a Box of shape \(4,\), but Pendulum-v1 gives .* \(3,\)"),
        ("ppo", "ppo", {"env": "ProbeFive-v0"}, r"acts in Discrete\(2\), but .* Discrete\(5\)"),
        ("ppo", "ppo", {"recurrent": True}, "with recurrent off"),
        ("ppo", "ppo", {"normalize_observations": False}, "with normalize_observations on"),
        ("ppo", "ppo", {"network": "residual"}, "actor does not fit: it is a MLPSpec"),
        ("dqn", "rainbow", {}, "--no-distributional"),
        ("ppo", "ippo", TASKS["ippo"](None), "are one agent's, but this run's are speaker, list"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused(
    runs, tmp_path, monkeypatch, first, second, changes, message
):
    def five():
        (env := gym.make("CartPole-v1")).action_space = gym.spaces.Discrete(5)
        return env

    monkeypatch.setitem(
        gym.registry, "ProbeFive-v0", gym.envs.registration.EnvSpec("ProbeFive-v0", five)
    )
    origin = runs(first, **CARTPOLE, env_kwargs={})
    with pytest.raises(UsageError, match=f"Cannot begin from {origin}: .*{message}"):
        trained(second, tmp_path / "run", init_from=origin, **CARTPOLE | changes)
    assert not (tmp_path / "run").exists()


def test_the_command_stores_what_it_took_over_and_leaves_the_other_run_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line = f"train ppo --env CartPole-v1 {TINY_PPO.replace(' --width 8', '')} --json"
    rlkit(f"{line} --init-from nowhere").assert_refused("nowhere holds no run")
    rlkit(f"{line} --critic-warmup 5").assert_refused("without --init-from")
    rlkit(f"{line} --width 6 --recurrent --memory-cell gru --out first").json()
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    result = rlkit(f"{line} --init-from first --seeds 2 --out second").json()
    assert result["init_from"] == str(tmp_path / "first")
    assert "GRUSpec" in json.dumps(result["architecture"])
    stored = read_manifest("second")["config"]
    assert (stored["width"], stored["recurrent"]) == (6, True)
    assert files == {path: path.read_bytes() for path in files}
