"""Any fixed-size space is laid out in arrays, and comes back as it was."""

import json

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from properties.strategies import effort
from support.spaces import Strict

from rlkit.collectors import Collector
from rlkit.envs import make_env
from rlkit.envs.actions import ActionLayout
from rlkit.envs.checks import Checks
from rlkit.envs.spaces import space_from_json, space_to_json
from rlkit.modules import Actor, MLPSpec
from rlkit.modules.actions import Actions
from rlkit.population import Population

SIGNED = [np.int8, np.int16, np.int32, np.int64]
UNSIGNED = [np.uint8, np.uint16, np.uint32]
FLOATS = [np.float16, np.float32, np.float64]
shapes, seeds = array_shapes(min_dims=1, max_dims=3, max_side=2), st.integers(0, 99)


@st.composite
def boxes(draw):
    shape = draw(st.just(()) | shapes)
    dtype = draw(st.sampled_from([*FLOATS, *FLOATS, *SIGNED, *UNSIGNED, np.bool_]))
    if dtype is np.bool_:
        return Box(0, 1, shape, dtype)
    low = draw(arrays(np.int64, shape, elements=st.integers(0 if dtype in UNSIGNED else -20, 20)))
    # On both sides of the most values that an entry can have and be a choice.
    high = low + draw(arrays(np.int64, shape, elements=st.sampled_from([0, 1, 5, 63, 64, 100])))
    if dtype in FLOATS:
        low = np.where(draw(arrays(bool, shape)), -np.inf, low / 10)
        high = np.where(draw(arrays(bool, shape)), np.inf, high / 10)
    return Box(np.asarray(low, dtype), np.asarray(high, dtype), shape, dtype)


@st.composite
def categorical(draw):
    dtype = draw(st.sampled_from(SIGNED + UNSIGNED))
    counts, starts = st.integers(1, 5), st.integers(0 if dtype in UNSIGNED else -9, 9)
    if draw(st.booleans()):
        return Discrete(draw(counts), start=draw(starts), dtype=dtype)
    shape = draw(shapes)
    nvec, start = (draw(arrays(dtype, shape, elements=each)) for each in (counts, starts))
    return MultiDiscrete(nvec, dtype, start=start)


def nests(inner):
    # As a list of pairs, a Dict keeps its keys in the order given.
    keys = st.sampled_from(["b", "a", "0", "f0", "next", "observation", "é x"])
    pairs = st.lists(st.tuples(keys, inner), min_size=1, max_size=3, unique_by=lambda each: each[0])
    return pairs.map(Dict) | st.lists(inner, min_size=1, max_size=3).map(Tuple)


bits = st.builds(MultiBinary, st.integers(1, 3) | shapes)
spaces = st.recursive(boxes() | categorical() | bits, nests, max_leaves=4)


def parts(space, value, name=""):
    """Each leaf's dotted name, space and value."""
    if not isinstance(space, Dict | Tuple):
        return [(name[1:], space, value)]
    keys = space.keys() if isinstance(space, Dict) else range(len(space))
    assert type(value) is (dict if isinstance(space, Dict) else tuple) and len(value) == len(keys)
    return [part for key in keys for part in parts(space[key], value[key], f"{name}.{key}")]


def samples(space, seed):
    space.seed(seed)
    return [space.sample() for _ in range(3)]


def as_in_a_batch(space, action):
    """By docs/envs.md: the continuous entries in the env's units, then the choices from 0."""
    numbers, choices = [], []
    for _, leaf, value in parts(space, action):
        value = np.asarray(value, float)
        if not isinstance(leaf, Box):
            choices += np.ravel(value - getattr(leaf, "start", 0)).tolist()
        elif leaf.dtype.kind != "f" and (leaf.high.astype(float) - leaf.low).max() < 64:
            choices += np.ravel(value - leaf.low).tolist()
        else:
            numbers += value.ravel().tolist()
    if numbers:
        return np.array(numbers + choices, np.float32)
    return np.array(choices if len(choices) > 1 else choices[0], np.int64)


def assert_same_value(space, actual, expected):
    for (_, _, one), (_, _, other) in zip(
        parts(space, actual), parts(space, expected), strict=True
    ):
        assert np.shape(one) == np.shape(other)
        np.testing.assert_allclose(np.asarray(one, float), np.asarray(other, float), rtol=1e-6)


@effort(0.3)
@given(spaces, seeds)
def test_a_space_comes_back_from_json(space, seed):
    back = space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False)))
    assert back == space and repr(back) == repr(space)
    assert repr(samples(back, seed)) == repr(samples(space, seed))


@effort(0.3)
@given(spaces, seeds)
def test_a_batch_holds_each_leaf_of_an_observation_under_its_name(space, seed):
    env, given = make_env(lambda: Strict(space), Population()), samples(space, seed)
    records = Checks("env", env.source.layouts).laid_out(given)
    held = env.observations.entries(records)["observation"]
    for row, observation in enumerate(given):
        leaves = parts(space, observation)
        assert isinstance(held, dict) == (len(leaves) > 1)
        for name, leaf, value in leaves:
            own = held[name] if len(leaves) > 1 else held
            if isinstance(leaf, Discrete | MultiDiscrete):
                dtype = np.int64
            else:
                is_small = isinstance(leaf, MultiBinary) or leaf.dtype in (np.uint8, np.bool_)
                dtype = np.uint8 if is_small else np.float32
            np.testing.assert_array_equal(own[row], np.asarray(value, dtype), strict=True)


@effort(0.3)
@given(spaces, seeds)
def test_an_action_comes_back_from_a_batch(space, seed):
    layout, given = ActionLayout(space), samples(space, seed)
    batch = np.stack([as_in_a_batch(space, action) for action in given])
    for action, row, back in zip(given, batch, layout.to_env(batch), strict=True):
        assert space.contains(back)
        assert_same_value(space, back, action)
        # The way of an exported policy.
        assert_same_value(space, Actions(layout).nested(torch.as_tensor(row)), action)


@effort(0.15)
@given(spaces, spaces, seeds)
def test_a_policy_acts_within_any_spaces(observations, actions, seed):
    population = Population(2, seed=seed)
    env = make_env(lambda: Strict(observations, actions), population, envs_per_member=2)
    collector = Collector(env, Actor(env, MLPSpec(1, 4)), frames_per_batch=8)
    batch = collector.collect()
    collector.close()
    # The env has asserted that its space contains each action.
    assert batch.shape == (2, 2, 4)
    assert batch["action"].shape[3:] == as_in_a_batch(actions, actions.sample()).shape
