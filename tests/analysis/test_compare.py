"""Checks when a comparison calls a point better, worse or within noise."""

import itertools

import pytest
from msgspec.structs import replace

from servemake.analysis.compare import compare
from servemake.analysis.references import find_series
from servemake.errors import InputError
from tests.rows import row, series


def verdicts(before, after):
    return [match.verdict for match in compare(series(*before), series(*after), 3).matches]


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


@pytest.mark.parametrize(
    "speeds", [(100, 100, 100), (100, 101, 100.5), (101, 99, 100), (99, 100, 60)]
)
def test_flat_tpot_gives_no_change_at_equal_interactivity(speeds):
    rows = [
        row(50 * load, load, speed=speed) for load, speed in zip((2, 4, 16), speeds, strict=True)
    ]
    # Without its middle point, a curve that falls at its end would be another curve.
    baselines = [rows] if speeds[2] == 60 else [rows, rows[::2]]
    subsets = [part for size in (1, 2, 3) for part in itertools.combinations(rows, size)]
    matches = [
        match
        for old, new in itertools.product(baselines, subsets)
        for match in compare(series(*old), series(*new), 3).matches
    ]
    assert {match.verdict for match in matches} == {"within noise"}
    assert all(abs(match.at_equal_interactivity or 0) < 1 for match in matches)


def test_a_point_far_below_a_steep_curve_is_worse_by_the_least_that_is_certain():
    before = series(row(100, 2, speed=100), row(800, 16, speed=99))
    (match,) = compare(before, series(row(50, 4, speed=99.5)), 3).matches
    assert (match.verdict, match.at_equal_interactivity) == ("worse", pytest.approx(-50))


def test_a_steep_curve_does_not_blow_up_a_small_slowdown():
    before = series(row(100, 2, speed=100), row(196, 4, speed=98))
    after = series(row(99, 2, speed=99), row(194, 4, speed=97))
    assert [one.at_equal_interactivity for one in compare(before, after, 3).matches] == [None] * 2


def test_series_are_found_by_name_topology_or_version():
    old = series(name="eager~1")
    study = [replace(series(name="eager", topology="1p1d"), history=[old]), series(name="graph")]
    assert find_series(study, "1p1d") is study[0]
    assert find_series(study, "eager~1") is old
    with pytest.raises(InputError, match="nearest: graph"):
        find_series(study, "grahp")
