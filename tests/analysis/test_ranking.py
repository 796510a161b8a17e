"""Checks which points are ranked, and against which others."""

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from servemake.analysis.ranking import frontier, groups_of
from servemake.metrics.tables import INTERACTIVITY, THROUGHPUT
from tests.rows import row, series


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
