"""A range or a config is the same when it has been written down and read again."""

import json
from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from properties.strategies import effort

from rlkit.errors import UsageError
from rlkit.population import Choice, Integer, Limits, LogUniform, Uniform
from rlkit.recipes import RECIPES
from rlkit.settings.config_file import (
    config_from_data,
    config_to_data,
    config_to_toml,
    read_config_file,
)
from rlkit.settings.fields import Setting
from rlkit.settings.range_syntax import parse_range, range_to_table, range_to_text

REAL, WHOLE = (Setting("", Limits(integer=whole), searchable=True) for whole in (False, True))
NAMED = Setting("", ("relu", "tanh", "random"), searchable=True)

# Settings that are text lose the spaces around them.
names = st.text(st.characters(codec="utf-8"), max_size=6).map(str.strip)
plain_data = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2),
    max_leaves=4,
)
tables = st.dictionaries(names, plain_data, max_size=2)


def single_values(setting, positive=False):
    accepts = setting.accepts
    if isinstance(accepts, Limits):
        low, high = max(accepts.low, -(10**12)), min(accepts.high, 10**12)
        if positive:
            low = max(low, 1 if accepts.integer else 1e-12)
        if accepts.integer:
            return st.integers(int(low) + accepts.above_low, int(high))
        return st.floats(low, high, exclude_min=accepts.above_low)
    if not isinstance(accepts, type):
        return st.sampled_from(list(accepts))
    by_type = {bool: st.booleans(), dict: tables, tuple: st.lists(tables, max_size=2).map(tuple)}
    by_type[list] = st.lists(st.sampled_from(["a:B", "a.b:c(1, d='e f')"]), max_size=2).map(tuple)
    return by_type.get(accepts, names.filter(bool))


@st.composite
def ranges(draw, setting):
    is_numeric = setting.kind in (int, float)
    scale = draw(st.sampled_from(["log", "linear", None])) if is_numeric else None
    single = single_values(setting, positive=scale == "log")
    values = draw(st.lists(single, min_size=2 if scale else 1, max_size=3, unique=True))
    default, low, high = draw(st.sampled_from([None, *values])), min(values), max(values)
    if scale is None:
        return Choice(values, default=default)
    if setting.kind is int:
        return Integer(low, high, log=scale == "log", default=default)
    return (LogUniform if scale == "log" else Uniform)(low, high, default=default)


searches = st.one_of(st.tuples(st.just(each), ranges(each)) for each in (REAL, WHOLE, NAMED))


@given(searches, st.sampled_from([None, 1, "tanh", LogUniform(0.5, 2, default=1)]))
@example((NAMED, Choice("relu", "random")), None)
def test_a_range_comes_back_from_its_table_whatever_the_recipes_own_is(case, usual):
    setting, search = case
    table = json.loads(json.dumps(range_to_table("x", search)))
    assert repr(parse_range("x", setting, table, usual)) == repr(search)


@given(searches)
@example((WHOLE, Integer(1, 1_234_567)))
@example((REAL, Uniform(0.9999991, 0.9999992)))
def test_a_range_comes_back_from_its_text_without_its_default(case):
    setting, search = case
    expected = Choice(search.options) if type(search) is Choice else replace(search, default=None)
    assert repr(parse_range("x", setting, range_to_text(search), None)) == repr(expected)


def values_of(setting):
    return (
        single_values(setting) | ranges(setting) if setting.searchable else single_values(setting)
    )


@st.composite
def configs(draw, recipe):
    """Settings that do not go with those drawn before are left at their defaults."""
    settings = recipe.settings()
    given = {"env": "CartPole-v1"} if "env" in settings else {}
    config = recipe(**given)
    for name in draw(st.lists(st.sampled_from(list(settings)), min_size=6, max_size=12)):
        changed = given | {name: draw(values_of(settings[name]))}
        try:
            config, given = recipe(**changed), changed
        except UsageError:
            continue
    return config


def assert_comes_back(config, path):
    assert config_from_data(config.name, json.loads(json.dumps(config_to_data(config)))) == config
    path.write_bytes(config_to_toml(config).encode())
    recipe, values = read_config_file(path)
    assert recipe(**values) == config


@effort(0.02)
@pytest.mark.parametrize("name", RECIPES)
@given(data=st.data())
def test_a_config_comes_back_from_json_and_from_toml(name, scratch, data):
    assert_comes_back(data.draw(configs(RECIPES[name])), scratch / "config.toml")


@effort(0.15)
@given(env_kwargs=tables, schedule=st.lists(tables, max_size=2))
@example(env_kwargs={"name": "a\N{NO-BREAK SPACE}b"}, schedule=[])
@example(env_kwargs={"name": "\ufffd"}, schedule=[])
@example(env_kwargs={"name": "\x1b"}, schedule=[])
def test_any_plain_data_in_a_config_comes_back(scratch, env_kwargs, schedule):
    config = RECIPES["dqn"](env="CartPole-v1", env_kwargs=env_kwargs, schedule=tuple(schedule))
    assert_comes_back(config, scratch / "config.toml")
