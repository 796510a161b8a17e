"""Checks when a point meets an SLO, and which SLOs are refused."""

import pytest

from servemake.metrics.settings import ReportSettings, Slo
from servemake.metrics.slos import meets


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ({"tpot_p95_ms": 50}, True),
        ({"tpot_p95_ms": 51}, False),
        ({"tpot_p99_ms": 49}, True),
        ({"tpot_p90_ms": 51}, False),
        ({"tpot_p90_ms": 49, "tpot_p99_ms": 51}, None),
    ],
)
def test_other_percentiles_settle_an_slo_only_where_they_prove_it(values, verdict):
    assert meets(Slo(tpot_p95_ms=50), values) is verdict


def test_slos_of_one_name_are_refused():
    with pytest.raises(ValueError, match="Two SLOs are called a"):
        ReportSettings(slos=(Slo(name="a", tpot_p95_ms=1), Slo(name="a", tpot_p95_ms=99)))
