import math

import pytest

from rlkit.intervals import critical_t, mean_interval
from rlkit.launch.scoring import summarize


@pytest.mark.parametrize(
    ("degrees", "t"),
    [(1, 12.7062), (2, 4.3027), (3, 3.1824), (4, 2.7764), (9, 2.2622), (30, 2.0423), (999, 1.9623)],
)
def test_critical_values_are_students(degrees, t):
    assert critical_t(degrees, 0.95) == pytest.approx(t, abs=1e-4)


def test_interval():
    radius = 4.30265 * 2 / math.sqrt(3)
    assert mean_interval([8, 10, 12]) == pytest.approx((10 - radius, 10 + radius), abs=1e-4)
    assert mean_interval([5.0, 5.0]) == (5, 5)


def test_one_episode_has_no_spread():
    assert summarize([3.0])["std_return"] is None
    assert summarize([8.0, 10.0, 12.0])["std_return"] == 2
