import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from servemake.analysis.compare import compare
from servemake.analysis.ranking import frontier, groups_of
from servemake.analysis.references import find_series
from servemake.errors import InputError
from servemake.formats.imports import Setup
from servemake.metrics.repeats import t_95, usable_points
from servemake.metrics.settings import Slo
from servemake.metrics.slos import meets
from servemake.metrics.tables import INTERACTIVITY, THROUGHPUT, Row, Series, Workload


def row(throughput, concurrency=1, speed=50.0, isl=8, status="valid", **values):
    values |= {THROUGHPUT: throughput, INTERACTIVITY: speed, "tpot_p50_ms": 1000 / speed}
    return Row(
        workload=Workload(isl=isl, osl=8), concurrency=concurrency, status=status, values=values
    )


def series(*rows, name="a", **setup):
    return Series(name=name, setup=Setup(**{"model": "m"} | setup), rows=list(rows))


def verdicts(before, after):
    return [match.verdict for match in compare(series(*before), series(*after), 3).matches]


@given(st.sets(st.tuples(st.integers(1, 9), st.integers(1, 9))))
def test_the_frontier_is_what_nothing_beats(pairs):
    found = frontier([row(y, speed=x) for x, y in pairs], THROUGHPUT, INTERACTIVITY)
    unbeaten = {
        p for p in pairs if not any(q != p and q[0] >= p[0] and q[1] >= p[1] for q in pairs)
    }
    assert {(one.values[INTERACTIVITY], one.values[THROUGHPUT]) for one in found} == unbeaten


def test_models_workloads_and_simulations_never_share_a_group():
    study = [
        series(row(1), row(1, isl=9)),
        series(row(1), model="owner/M"),
        series(row(1), model="other"),
        series(row(1), simulated=True),
    ]
    assert sorted(len(group.series) for group in groups_of(study)) == [1, 1, 1, 2]


def test_unverified_and_disqualified_points_are_not_ranked():
    (group,) = groups_of(
        [series(row(1, status="unverified")), replace(series(row(1)), disqualified="x")]
    )
    assert group.contenders() == []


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


def test_repeats_give_a_t_interval_and_skip_invalid_ones():
    (mean,) = usable_points([row(90), row(100), row(110), row(999, status="invalid")])
    assert (mean.repeats, mean.values[THROUGHPUT]) == (3, 100)
    assert mean.margins[THROUGHPUT] == pytest.approx(24.84, abs=0.01)
    assert [t_95(11), t_95(30)] == pytest.approx([2.201, 2.042], rel=1e-3)


def test_without_repeats_the_threshold_decides():
    found = [verdicts([row(100)], [row(after)])[0] for after in (96, 98, 103, 104)]
    assert found == ["worse", "within noise", "within noise", "better"]
    assert "Noise was not measured" in compare(series(row(1)), series(row(1)), 3).remarks[0]


def test_with_repeats_their_scatter_decides():
    assert verdicts(map(row, (80, 100, 120)), map(row, (70, 90, 110))) == ["within noise"]
    assert verdicts(map(row, (99.9, 100, 100.1)), map(row, (97.9, 98, 98.1))) == ["worse"]


def test_latency_decides_at_equal_throughput():
    assert verdicts([row(100, ttft_p50_ms=100)], [row(100, ttft_p50_ms=200)]) == ["worse"]


def test_equal_interactivity_interpolates_and_never_extrapolates():
    before = series(row(100, 1, speed=100), row(400, 8, speed=25))
    (match,) = compare(before, series(row(300, 4, speed=50), row(900, 16, speed=10)), 3).matches
    assert match.at_equal_interactivity == pytest.approx(50)


def test_a_point_that_became_invalid_is_a_regression_and_not_compared():
    result = compare(series(row(100)), series(row(999, status="invalid")), 3)
    assert result.regressed
    assert result.matches == []


def test_series_are_found_by_name_topology_or_version():
    old = series(name="eager~1")
    study = [replace(series(name="eager", topology="1p1d"), history=[old]), series(name="graph")]
    assert find_series(study, "1p1d") is study[0]
    assert find_series(study, "eager~1") is old
    with pytest.raises(InputError, match="nearest: graph"):
        find_series(study, "grahp")


def test_losing_accuracy_is_a_regression_however_fast():
    wrong = replace(series(row(200), name="b"), disqualified="it missed the needle")
    result = compare(series(row(100)), wrong, 3)
    assert result.regressed and "b is disqualified: it missed the needle." in result.failures


@pytest.mark.parametrize(
    "speeds", [(100, 100, 100), (100, 101, 100.5), (101, 99, 100), (99, 100, 60)]
)
def test_flat_tpot_gives_no_change_at_equal_interactivity(speeds):
    rows = [
        row(50 * load, load, speed=speed) for load, speed in zip((2, 4, 16), speeds, strict=True)
    ]
    some = [[one] for one in rows] + [rows[:2], rows[1:], rows[::2], rows]
    for old, new in itertools.product([rows[::2], rows], some):
        if len(old) == 3 or speeds[2] != 60:
            result = compare(series(*old), series(*new), 3)
            assert all(match.verdict == "within noise" for match in result.matches)
            assert all(abs(match.at_equal_interactivity or 0) < 1 for match in result.matches)


def test_a_point_far_below_a_steep_curve_is_worse_by_the_least_that_is_certain():
    before = series(row(100, 2, speed=100), row(800, 16, speed=99))
    (match,) = compare(before, series(row(50, 4, speed=99.5)), 3).matches
    assert (match.verdict, match.at_equal_interactivity) == ("worse", pytest.approx(-50))
