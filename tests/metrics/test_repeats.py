"""Checks how the repeats of a point become one mean with an interval."""

import pytest

from servemake.metrics.repeats import t_95, usable_points
from servemake.metrics.tables import THROUGHPUT
from tests.rows import row


def test_repeats_give_a_t_interval_and_skip_invalid_ones():
    (mean,) = usable_points([row(90), row(100), row(110), row(999, status="invalid")])
    assert (mean.repeats, mean.values[THROUGHPUT]) == (3, 100)
    assert mean.margins[THROUGHPUT] == pytest.approx(24.84, abs=0.01)
    assert [t_95(11), t_95(30)] == pytest.approx([2.201, 2.042], rel=1e-3)
