from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.search import simulated
from servemake.analysis.search import Seen, run_search
from servemake.planning.points import Load, Search

SEARCH = Search(load=Load(isl=8, osl=8, concurrency=1, requests=10), limits=(("tpot", 95, 1.0),))


def searching(latency, search=SEARCH, known=(), probe_bias=1.0):
    taken = []

    def take(point):
        level, is_full = point.concurrency, search.covers(point)
        ms = latency(level) and latency(level) * (1 if is_full else probe_bias)
        taken.append(
            Seen(level, is_full, (ms,), level / ms, 1 / ms) if ms else Seen(level, is_full)
        )
        return taken[-1]._replace(ratios=()) if search.goal == "frontier" else taken[-1]

    return run_search(search, known, take), taken


@pytest.mark.parametrize("bias", [0.8, 1, 1.25])
@pytest.mark.parametrize("capacity", [1, 3, 37, 500, 5000])
@pytest.mark.parametrize(
    "curve",
    [lambda x: 0.3 + 0.7 * x, lambda x: x**2, lambda x: x**0.4, lambda x: 0.1 if x <= 1 else 30],
)
def test_it_finds_the_capacity_whatever_the_curve_and_the_bias_of_probes(curve, capacity, bias):
    result, taken = searching(lambda c: curve(c / (capacity + 0.01)), probe_bias=bias)
    assert 0.95 * capacity <= result.found[0] <= capacity
    assert any(one.is_full and one.concurrency == result.found[0] for one in taken)
    assert sum(one.is_full for one in taken) <= 6


@pytest.mark.parametrize(
    ("latency", "found", "ending"),
    [
        (lambda c: 2, [], "lowest"),
        (lambda c: 0.5, [100], "highest"),
        (lambda c: 0.5 if c <= 10 else None, [10], "invalid"),
    ],
)
def test_it_says_what_ended_it(latency, found, ending):
    result, _ = searching(latency, replace(SEARCH, highest=100))
    assert (result.found, result.ended_by) == (found, ending)


def test_stored_points_that_settle_it_leave_nothing_to_measure():
    known = [Seen(100, True, (0.99,), 1, 1), Seen(104, True, (1.03,), 1, 1)]
    result, taken = searching(lambda c: c / 101, known=known)
    assert (result.found, result.reused, taken) == ([100], 2, [])


def test_a_miss_within_noise_does_not_end_it():
    known = [Seen(100, True, (0.99,), 1, 1), Seen(102, True, (1.01,), 1, 1)]
    result, _ = searching(lambda c: 0.995 if c <= 120 else 1.3, known=known)
    assert 114 <= result.found[0] <= 120


@pytest.mark.parametrize("latency", [lambda c: 5 + c / 10, lambda c: max(5, c / 20)])
def test_a_frontier_is_within_its_tolerance_between_its_points(latency):
    result, taken = searching(latency, replace(SEARCH, goal="frontier", limits=()))
    assert all(one.is_full for one in taken) and len(taken) < 20
    for low, high in pairwise(result.found):
        levels = np.arange(low, high)
        ends = np.log([low / latency(low), high / latency(high)])
        line = np.interp(np.log(levels), np.log([low, high]), ends)
        assert abs(np.log([c / latency(c) for c in levels]) - line).max() < 0.05
    assert result.found[-1] / latency(result.found[-1]) > 0.9 * 8192 / latency(8192)


def test_a_search_of_a_url_prints_only_full_length_points(serve, servemake):
    url = serve("--max-num-seqs", 4)
    status, rows = servemake("search", url, "--isl", 32, "--osl", 200, "--max-concurrency", 6)
    assert status == 0
    assert [(row["concurrency"], row["requests"], row["found"]) for row in rows] == [(6, 60, True)]


@pytest.mark.slow
def test_it_halves_the_measuring_on_noisy_deployments():
    ours, *_, grid, our_s, hand_s = np.array([simulated(seed) for seed in range(20)]).T
    assert (abs(ours - grid) <= 0.05 * grid).sum() >= 18
    assert our_s.sum() <= hand_s.sum() / 2
