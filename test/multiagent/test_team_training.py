"""Learners in a game: who learns from what, evolution, resuming and bad input."""

import re
from functools import partial

import numpy as np
import pytest
import torch
from support.runs import assert_same_outcome, assert_same_state, at_frame, resume, stop, train
from support.teams import Highest, Timetable, Turns, collector, small, trainer_for, weights

from rlkit.errors import UsageError
from rlkit.games import CartPoles
from rlkit.launch.agents import tune_policies
from rlkit.launch.envs import open_env
from rlkit.modules import Actor, MLPSpec
from rlkit.multiagent import Team, TeamTrainer, make_team_env
from rlkit.population import Integer, LogUniform, Population

CARTS, TURNS, HIGHEST = "rlkit.games:CartPoles", "support.teams:Turns", "support.teams:Highest"
LONG_TURNS = {"order": "abbabab", "wage": 1}
MEMORY = {"recurrent": True, "previous_action": True, "previous_reward": True}


def scramble_padding(batch):
    for name in "ab":
        absent = ~batch[name, "mask"]
        assert absent.any()
        for group in batch[name], batch["next", name]:
            for key, value in group.items():
                if value.is_floating_point():
                    value[absent] = 37.0
                elif key in ("action", "terminated", "done"):
                    value[absent] = 1


@pytest.mark.parametrize(
    ("recipe", "turns", "settings"),
    [
        ("mappo", False, MEMORY),
        ("ippo", True, {**MEMORY, "kl_penalty": True}),
        ("pg", True, {}),
        ("dqn", False, {"n_steps": 2}),
        ("td3", False, {}),
    ],
)
def test_both_policies_learn_and_padding_changes_nothing(recipe, turns, settings):
    lives = {"a": [(0, 2, "terminated"), (3, 4, "truncated")], "b": [(1, 5, "truncated")]}
    game = LONG_TURNS if turns else {"lives": lives, "continuous": recipe == "td3"}
    plain, scrambled = (
        trainer_for(recipe, Turns if turns else Timetable, env_kwargs=game, frames=48, **settings)
        for _ in range(2)
    )
    before = [p.clone() for p in plain.team.parameters()]
    scrambled.register_op("batch_process", scramble_padding)
    plain.train()
    scrambled.train()
    assert not any(map(torch.equal, before, plain.team.parameters()))
    for name in "ab":
        np.testing.assert_allclose(weights(plain, name), weights(scrambled, name), atol=1e-6)


def test_an_op_on_the_teams_rollout_reaches_the_learners():
    trainer, seen = trainer_for("dqn", Timetable, frames=16), []
    trainer.register_op("batch_process", lambda batch: batch["next", "b", "reward"].fill_(7)[0, 0])
    trainer.learners["b"].register_op("pre_steps_log", seen.append)
    trainer.train()
    assert (seen[0]["next", "reward"] == 7).all()


def test_one_policy_has_memory_and_the_other_has_no_time_dimension():
    lives = {"a": [(0, 5, "terminated")], "b": [(0, 5, "terminated")]}
    own = {"a": {"recurrent": True}}
    trainer = trainer_for("ippo", partial(Timetable, lives), policy_settings=own)
    samples, before = {"a": [], "b": []}, [p.clone() for p in trainer.team.parameters()]
    for name, learner in trainer.learners.items():
        learner.register_op("post_loss", samples[name].append)
    trainer.train()
    assert {each.shape for each in samples["a"]} == {(1, 4, 4)}
    assert {each.shape for each in samples["b"]} == {(1, 16)}
    assert not {"recurrent_state", "sample_weight"} & set(samples["b"][0].keys())
    assert not any(map(torch.equal, before, trainer.team.parameters()))


def test_a_member_learns_the_same_whatever_the_others_do():
    trainers = [trainer_for("ippo", "pettingzoo.classic:tictactoe_v3", seeds=2) for _ in "12"]
    trainers[1].population[1].set("lr", 0.5)
    for trainer in trainers:
        trainer.train()
    same, other = ([weights(each, "player", row) for each in trainers] for row in (0, 1))
    np.testing.assert_array_equal(*same)
    assert not np.allclose(*other)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"cart_0": [0], "cart_1": [1], "cart_2": [2]}),
        ({"policy_of": {"cart_0": "eye", "cart_*": "blind"}}, {"eye": [0], "blind": [1, 2]}),
        ({"policy_of": lambda agent: f"p{int(agent > 'cart_0')}"}, {"p0": [0], "p1": [1, 2]}),
        ({"scripts": {"cart_0": "random"}}, {"cart": [1, 2]}),
    ],
)
def test_agents_are_assigned_to_policies(options, expected):
    env = make_team_env(CartPoles(3, sighted=1), Population(1), **options)
    assert {name: [int(a[-1]) for a in side.agents] for name, side in env.sides.items()} == expected


def test_one_policys_spec_changes_alone():
    trainer = trainer_for("ippo", Timetable, population=2, width=Integer(4, 16, default=8))
    member = trainer.population[0]
    before = [weights(trainer, "a", 1), weights(trainer, "b")]
    member.set("a/network", MLPSpec(1, 12, "tanh"))
    assert [each.spec.width for each in member.module().policies.values()] == [12, 8]
    assert_same_state(before, [weights(trainer, "a", 1), weights(trainer, "b")])


def test_one_group_trains_and_then_the_other():
    trainer = trainer_for("ippo", Timetable, final_lr_scale=1.0)
    for name, frozen, total in ("a", "b", 3), ("b", "a", 15):
        before = {each: weights(trainer, each) for each in "ab"}
        trainer.trained = [name]
        trainer.total_frames += 32
        trainer.train()
        assert not np.array_equal(before[name], weights(trainer, name))
        assert np.array_equal(before[frozen], weights(trainer, frozen))
        assert trainer.collector.episodes.of(0)[-1].total == total
    batch = trainer.collector.collect()["a"]
    greedy = trainer.population[0].module().policies["a"](batch["observation"])
    assert torch.equal(batch["action"][batch["mask"]], greedy[batch["mask"]])


def test_a_bare_policy_stays_frozen():
    config = small("ippo", Timetable)
    env = open_env(config, Population(1))
    learner = config.recipe.build(tune_policies(config, env)["a"], env["a"])
    learners = {"a": learner, "b": Actor(env["b"], MLPSpec(1, 4))}
    trainer = TeamTrainer(env, learners, frames_per_batch=16, total_frames=32)
    before = weights(trainer, "b")
    trainer.train()
    assert learner.optim_steps == 2 and np.array_equal(before, weights(trainer, "b"))
    with pytest.raises(UsageError, match="'b' has no learner"):
        trainer.trained = ["b"]


def test_a_script_has_a_copy_per_game_and_is_given_what_it_asks_for():
    calls = []

    class Script:
        def reset(self):
            self.moves = 0

        def act(self, observation, action_mask, reward):
            self.moves += 1
            calls.append((self.moves, reward))
            return action_mask.argmax()

    game = partial(Turns, "ababa", wage=1, masked=True)
    collector(game, 8, envs_per_member=2, scripts={"b": Script()}).collect()
    assert calls == [(1, 1), (1, 1), (2, 2), (2, 2), (1, 1), (1, 1)]


def test_each_policys_return_is_logged_unscaled():
    trainer, logged = trainer_for("ippo", Timetable, reward_scale=0.25), {}
    trainer.register_op("post_batch", lambda: logged.update(trainer.metrics))
    trainer.train()
    assert (logged["a/return"], logged["b/return"]) == ({0: 3}, {0: 15})


def test_evaluation_in_another_version_of_the_game():
    longer = {"lives": {"a": [(0, 3, "terminated")], "b": [(0, 1, "terminated")]}}
    trainer, logged = trainer_for("ippo", Timetable, eval_every=32, eval_env_kwargs=longer), {}
    trainer.register_op("post_batch", lambda: logged.update(trainer.metrics))
    trainer.train()
    assert logged["eval_return"] == {0: 7}


def test_narrowing_keeps_the_survivors_open_turns():
    def after_narrowing(keep):
        trainer = trainer_for("ippo", Turns, env_kwargs=LONG_TURNS, seeds=3, **MEMORY)
        trainer.collector.collect()
        trainer.population.keep(keep)
        batch = trainer.collector.collect()[-1]
        return [batch[name][batch[name, "mask"]].to_dict() for name in "ab"]

    torch.testing.assert_close(after_narrowing([2]), after_narrowing([0, 1, 2]))


@pytest.mark.parametrize(
    ("recipe", "env", "settings"),
    [
        ("mappo", CARTS, {"policy_sharing": "separate", "recurrent": True}),
        ("dqn", "pettingzoo.classic:tictactoe_v3", {"n_steps": 2, **MEMORY}),
        ("ippo", HIGHEST, {"scripts": {"player_1": "random"}, "env_kwargs": {"rounds": 3}}),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(recipe, env, settings, tmp_path):
    search = {"width": Integer(4, 12, default=8), "memory_width": Integer(2, 6, default=4)}
    search |= {"lr": LogUniform(1e-3, 1e-2), "selection": "truncation", "selection_margin": 0}
    search |= {"population": 4, "final_population": 3, "generations": 3, "narrow_by": 0.6}
    config = small(recipe, env, frames=600, frames_per_batch=26, **search, **settings)
    whole = train(config, tmp_path / "whole")
    with at_frame(330, stop):
        assert train(config, tmp_path / "broken").stop_reason
    resume(tmp_path / "broken")
    assert_same_outcome(tmp_path / "whole", tmp_path / "broken")
    history = whole.modules["evolution"].history
    assert any(member["parent"] is not None for each in history for member in each["members"])
    assert ("self_play" in whole.modules) == (recipe == "dqn")


SIGHTED = {"env": CARTS, "env_kwargs": {"sighted": 1}}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"policies": {"a": "one"}}, "No policy is assigned to b"),
        ({**SIGHTED, "policy_sharing": "shared"}, "cart_0 and cart_1 cannot share the policy"),
        ({"policies": {"*": "next"}}, "cannot have a policy called 'next'"),
        ({"scripts": {"c": "random"}}, "has no agent 'c'"),
        ({"scripts": {"*": "random"}}, "none can learn"),
        ({"scripts": {"a": "support.teams:nothing"}}, "'support.teams:nothing' cannot be loaded"),
        ({"scripts": {"a": len}}, "The script of a must be"),
        ({"policy_settings": {"c": {}}}, "has no policy 'c'"),
        ({"policy_settings": {"a": {"widht": 3}}}, "Did you mean 'width'"),
        ({"policy_settings": {"a": {"frames": 3}}}, "frames is the same for the whole team"),
        ({"competitive": "yes", "scripts": {"a": "random"}}, "two or more seats"),
        ({"frame_skip": 2}, "frame_skip is for one agent's env"),
        ({"env": "CartPole-v1"}, "no PettingZoo env"),
        ({"env": "mpe2:nothing_v0"}, "no PettingZoo env called nothing_v0"),
        ({"recipe": "ppo", "env": "CartPole-v1", "competitive": "yes"}, "has one agent"),
        ({"recipe": "td3"}, "cannot handle the actions"),
        ({"recipe": "mappo", "env": Highest, "state": "env"}, "has no state_space"),
        ({"eval_every": 9, "eval_env": TURNS}, "differ in their agents or spaces"),
    ],
)
def test_bad_input_is_refused_when_the_trainer_is_built(settings, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        trainer_for(**{"recipe": "ippo", "env": Timetable, **settings})


def test_hand_wiring_names_the_agents_that_lack_a_policy():
    with pytest.raises(UsageError, match="No policy is assigned to b"):
        make_team_env(Timetable, Population(1), policy_of={"a": "one"}.__getitem__)
    env = make_team_env(Timetable, Population(1), policy_of="shared")
    with pytest.raises(UsageError, match="given for a, b"):
        Team(env, {})


def test_an_op_that_only_a_learner_would_run_is_refused_on_the_team():
    with pytest.raises(UsageError, match=r"trainer.learners\[name\], for any of: a, b"):
        trainer_for("ippo", Timetable).register_op("post_optim", lambda: None)
