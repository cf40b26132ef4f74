"""Collection in workers gives what collection in the driver does."""

import threading
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from probe_envs import Counting
from support.collecting import KINDS, assert_same_batch, collector_of, evolve, with_workers
from support.teams import Turns, trainer_for
from support.training import tiny_dqn, watch

from rlkit.collectors import Collector, Feed
from rlkit.distributed.rollouts.collector_workers import CollectorWorkers
from rlkit.distributed.rollouts.replica import Replica
from rlkit.envs import make_env
from rlkit.errors import UsageError
from rlkit.modules import MLPSpec, Policy, QNetwork
from rlkit.modules.view import STATE
from rlkit.modules.weights import find_weights
from rlkit.multiagent.batches import part_of
from rlkit.population import Population


@pytest.mark.parametrize("kind", [*KINDS, "game"])
def test_synchronous_workers_give_the_drivers_own_batches_through_evolution(kind):
    alone, spread = (collector_of(kind, warm_up=10) for _ in range(2))
    with_workers(spread)
    for turn in range(5):
        assert_same_batch(alone.collect(), spread.collect())
        for member in range(alone.population.size):
            counts = [[each[:2] for each in c.episodes.of(member)] for c in (alone, spread)]
            assert counts[0] == counts[1]
        if kind == "filler" and turn == 3:
            break  # Narrowed, vector envs begin anew from other seeds.
        evolve(alone, turn)
        evolve(spread, turn)


@pytest.mark.parametrize("kind", [*KINDS, "game"])
def test_rollouts_in_flight_fit_the_population_that_they_reach(kind):
    collector = collector_of(kind)
    hook, lags = with_workers(collector, max_lag=2), []
    for turn in range(7):
        batch = collector.collect()
        lags.append(hook.policy_lag)
        assert batch.shape == (collector.population.size, 3, 6)
        if kind in ("memory", "game"):
            state = batch["blind", STATE] if kind == "game" else batch[STATE]
            assert state.shape[-2:] == collector.policy.state_shape
            assert state[1].any() == (turn != 3) or turn > 3
            assert state[0].any() == (turn not in (2, 3))
        evolve(collector, turn)
    assert lags == [0, 1, 2, 2, 2, 2, 2]


@pytest.mark.parametrize("kind", ["memory", "game"])
def test_log_probabilities_are_the_behaviour_policys(kind):
    still, moving = collector_of(kind), collector_of(kind)
    with_workers(moving, max_lag=1)
    still.collect(), moving.collect()
    for store in find_weights(moving.policy):
        for tensor in store.weights(0).values():
            tensor.add_(torch.linspace(-1, 1, tensor.numel()).view_as(tensor))
    batch = moving.collect()
    # That rollout was ordered before any statistics were known.
    policies = [c.policy.policies["blind"] if kind == "game" else c.policy for c in (still, moving)]
    steps = batch["blind"].flatten(1, 3) if kind == "game" else batch.flatten(1, 2)
    old, new = (policy.score(steps, steps["action"])[0] for policy in policies)
    torch.testing.assert_close(steps["action_log_prob"], old)
    assert not torch.allclose(old[0], new[0], atol=1e-2)


class Adder(Policy):
    state_shape = (1,)

    def act(self, observation, noise=None):
        observation.next_state = observation.entries[STATE] + 1
        return torch.zeros(observation.next_state.shape[:2], dtype=torch.long)


@pytest.mark.parametrize("max_lag", [0, 2])
def test_memory_starts_anew_with_each_episode(max_lag):
    env = make_env(Counting, Population(), envs_per_member=2)
    collector = Collector(env, Adder(env), frames_per_batch=4)
    with_workers(collector, max_lag=max_lag)
    states = torch.cat([collector.collect()[STATE] for _ in range(3)], 2)
    assert states[0, :, :, 0].tolist() == [[0, 1, 2, 0, 1, 2]] * 2


@pytest.mark.parametrize("max_lag", [0, 2])
def test_every_step_reaches_the_learner_once_and_the_budget_holds(max_lag):
    trainer = tiny_dqn(env=partial(Counting, 4), envs=2, total_frames=36, warm_up=16)
    with_workers(trainer, max_lag=max_lag)
    ends = watch(trainer, "batch_process", lambda batch: batch["next", "reward"][0, :, -1, 0])
    logged = watch(trainer, "post_batch", lambda: trainer.metrics["policy_lag"])
    trainer.train()
    assert torch.stack(ends).tolist() == [[4, 4]] * 4 + [[2, 2]]
    assert logged == [min(batch, max_lag) for batch in range(5)]
    assert (trainer.collected_frames, trainer.optim_steps) == (36, 4)


def test_a_rollout_is_cut_to_a_budget_that_has_shrunk():
    collector = collector_of("memory")
    with_workers(collector, max_lag=2)
    collector.collect()
    assert collector.collect(max_frames=18).shape == (3, 3, 2)
    assert collector.collect()["is_init"][:, :, 0].all()


def always(q, action):
    for tensor in (weights := q.network.weights(0)).values():
        tensor.zero_()
    weights["head.bias"][0, action] = 1


@pytest.mark.parametrize("max_lag", [0, 2])
def test_new_weights_of_another_width_reach_all_workers_within_the_lag(max_lag):
    env = make_env(Counting, population := Population(), envs_per_member=4)
    always(q := QNetwork(env, population.tune("q", MLPSpec(1, 4))), 0)
    with_workers(collector := Collector(env, q, frames_per_batch=8), max_lag=max_lag)
    collector.collect()
    population[0].set("q", MLPSpec(2, 9))
    always(q, 1)
    actions = [collector.collect()["action"].unique().tolist() for _ in range(4)]
    assert actions == [[0]] * max_lag + [[1]] * (4 - max_lag)


class Dial(Policy):
    def __init__(self, env):
        super().__init__(env)
        self.choice = torch.nn.Parameter(torch.zeros(()))

    def act(self, observation, noise=None):
        return self.choice.long().expand(observation.shape[:2])


def test_a_policys_ordinary_parameters_are_updated_too():
    env = make_env(Counting, Population(), envs_per_member=2)
    with_workers(collector := Collector(env, Dial(env), frames_per_batch=4))
    assert not collector.collect()["action"].any()
    collector.policy.choice.data += 1
    assert collector.collect()["action"].all()


def test_a_clone_is_not_credited_with_episodes_that_were_in_flight():
    env = make_env(Counting, population := Population(2), envs_per_member=2)
    with_workers(collector := Collector(env, QNetwork(env), frames_per_batch=8), max_lag=1)
    collector.collect()
    population.clone({1: 0})
    for _ in range(2):
        collector.collect()
    ends = [sorted({each.ended_at // 2 for each in collector.episodes.of(m)}) for m in (0, 1)]
    assert ends == [[3, 6, 9, 12], [3, 12]]


def test_slots_differ_and_follow_only_the_seed():
    def run(seed, global_seed):
        torch.manual_seed(global_seed)
        with_workers(collector := collector_of("near 1000", envs=4, size=1, seed=seed), max_lag=1)
        return torch.cat([collector.collect()["action"] for _ in range(3)], 2)[0]

    assert len(run(0, 0).unique(dim=0)) == 4
    assert torch.equal(run(0, 1), run(0, 2))
    assert not torch.equal(run(0, 1), run(1, 1))


def test_a_worker_gets_only_what_acting_needs():
    collector = tiny_dqn(2).collector
    collector.population.peers = threading.Lock()  # Like learners' sockets, it cannot be pickled.
    replica = Replica.load(Replica.of(collector.env, collector.policy)[1])
    names = replica.population.components.keys()
    assert {"q", "tuned/network", "epsilon_schedule"} <= names
    assert not names & {"replay", "adam", "collector", "episodes", "tuned/lr"}
    assert [*replica.policy.greedy.network.blocks[0].planes] == ["online"]
    assert len(collector.policy.greedy.network.blocks[0].planes) > 2


def test_bad_input_is_refused_at_once():
    with pytest.raises(UsageError, match="4 workers cannot share 3 envs"):
        with_workers(collector_of("epsilon"), 4)
    with pytest.raises(UsageError, match="max_lag"):
        CollectorWorkers(1, max_lag=-1)
    lock = threading.Lock()
    with pytest.raises(UsageError, match="cannot be sent to a worker"):
        with_workers(tiny_dqn(env=lambda: lock and Counting()), 1)
    with_workers(collector := collector_of("epsilon"))
    with pytest.raises(UsageError, match="already has workers"):
        with_workers(collector)


def test_workers_for_a_feed_are_refused_in_words():
    trainer = SimpleNamespace(collector=Feed(Population(), None, frames_per_batch=4))
    with pytest.raises(UsageError, match="2 workers cannot share 1 envs"):
        CollectorWorkers(2).register(trainer)


def test_turns_under_lag_are_scored_as_the_learner_would_score_them():
    game = partial(Turns, "aababb", wage=1)
    trainer = trainer_for("ppo", game, recurrent=True, lr=0.0, normalize_observations=False)
    with_workers(trainer, max_lag=1)
    for _ in range(2):
        batch = trainer.collector.collect()
    for name, policy in trainer.team.policies.items():
        part = part_of(batch, name, packed=True)
        written, present = part["action_log_prob"], part["collector", "mask"]
        torch.testing.assert_close(written[present], policy.score(part, part["action"])[0][present])
