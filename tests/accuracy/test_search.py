from collections import Counter
from itertools import count, pairwise
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from benchmarks.search import simulated
from servemake.formats.points import Load, Search
from servemake.search.observations import Observation
from servemake.search.run import is_answered, run_search

SEARCH = Search(load=Load(isl=8, osl=8, concurrency=1, requests=10), limits=(("tpot", 95, 1.0),))


def searching(latency, search=SEARCH, known=(), probe_bias=1.0):
    taken = []

    def take(point, limits):
        level, is_full = search.level_of(point), search.covers(point)
        ms = (latency(level) or 0) * (1 if is_full else probe_bias)
        rounds = 3 if not is_full or (limits and ms > 1) else 0
        seen = Observation(level, is_full, repeat=point.repeat, short_rounds=rounds)
        if ms:
            ratios = (ms,) if search.limits else ()
            seen = seen._replace(ratios=ratios, throughput=level / ms, speed=1 / ms)
        taken.append(seen)
        assert len(taken) < 200, taken
        return seen

    return run_search(search, known, take), taken


@pytest.mark.parametrize("bias", [0.8, 1, 1.25])
@pytest.mark.parametrize("capacity", [1, 3, 37, 5000])
@pytest.mark.parametrize(
    "curve",
    [lambda x: 0.3 + 0.7 * x, lambda x: x**2, lambda x: x**0.4, lambda x: 0.1 if x <= 1 else 30],
)
def test_it_finds_the_capacity_whatever_the_curve_and_the_bias_of_probes(curve, capacity, bias):
    result, taken = searching(lambda c: curve(c / (capacity + 0.01)), probe_bias=bias)
    assert 0.95 * capacity <= result.found[0] <= capacity
    assert any(one.is_full and one.level == result.found[0] for one in taken)
    assert result.measured <= 5 and len(taken) <= 25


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


@settings(max_examples=15, deadline=None)
@given(
    st.builds(Random, st.integers()),
    st.integers(1, 3000),
    st.sampled_from([0.01, 0.3, 1, 4]),
    st.sampled_from([0, 0.02, 0.3]),
    st.sampled_from([0.01, 0.05, 0.3]),
)
def test_whatever_the_noise_it_ends_at_a_pass_with_a_miss_just_above(
    random, capacity, power, noise, tolerance
):
    search = replace(SEARCH, lowest=random.choice([1, 7]), highest=2000, tolerance=tolerance)
    result, taken = searching(
        lambda c: (c / capacity) ** power * random.lognormvariate(0, noise), search
    )
    full = {one.level: one.passes for one in taken if one.is_full}
    assert max(Counter(one.level for one in taken if one.is_full).values()) <= 3
    assert all(search.lowest <= one.level <= search.highest for one in taken)
    assert result.found == sorted(filter(full.get, full))[-1:]
    best = max(result.found, default=search.lowest - 1)
    assert best == 2000 or any(best < level <= best * (1 + tolerance) + 1 for level in full)


@pytest.mark.parametrize("bias", [0.7, 1, 1.3])
@pytest.mark.parametrize(("ratio", "found"), [(0.99, [8192]), (1.01, [])])
def test_a_latency_that_is_flat_at_its_limit_ends_it_soon(ratio, found, bias):
    result, taken = searching(lambda c: ratio, replace(SEARCH, tolerance=0.01), probe_bias=bias)
    assert result.found == found and len(taken) < 60


def test_it_goes_straight_to_a_highest_load_that_is_well_within_the_limit():
    short = replace(SEARCH, load=replace(SEARCH.load, requests=3), highest=128)
    _, taken = searching(lambda c: 0.1 + c / 400, short)
    assert taken[-1].level == 128 and len(taken) <= 5


def test_it_steps_down_until_every_repeat_passes():
    runs = Counter()

    def latency(level):
        runs[level] += 1
        return level / (100 if runs[level] < 3 else 90)

    result, taken = searching(latency, replace(SEARCH, repeats=3))
    (found,) = result.found
    assert 86 <= found <= 92
    repeats = [one for one in taken if one.level == found and one.is_full]
    assert [(one.repeat, one.passes) for one in repeats] == [(0, True), (1, True), (2, True)]
    assert not any(one.short_rounds for one in taken if one.repeat)


@pytest.mark.parametrize(("miss", "answered"), [(104, True), (120, False)])
def test_stored_points_answer_it_if_a_miss_is_within_the_tolerance(miss, answered):
    stored = [Observation(100, True, (0.99,), 1, 1), Observation(miss, True, (1.03,), 1, 1)]
    assert is_answered(SEARCH, stored) is answered
    assert not is_answered(replace(SEARCH, repeats=2), stored)


def test_stored_points_are_not_measured_again():
    known = [Observation(c, True, ((c / 101) ** 2,), 1, 1) for c in (80, 100, 104, 120)]
    result, taken = searching(lambda c: (c / 101) ** 2, known=known)
    assert (result.found, result.reused, taken) == ([100], 4, [])


def test_a_stored_miss_far_off_the_trend_answers_nothing():
    stored = [Observation(c, True, (c / 130,), 1, 1) for c in (25, 50, 100)]
    stored.append(Observation(104, True, (1.3,), 1, 1))
    assert not is_answered(SEARCH, stored)
    assert 124 <= searching(lambda c: c / 130, known=stored)[0].found[0] <= 130


@pytest.mark.parametrize("stray", range(6))
def test_no_single_stray_miss_lowers_the_answer(stray):
    runs = count()
    result, _ = searching(lambda c: (0.55 + c / 60) * (1.6 if next(runs) == stray else 1))
    assert 26 <= result.found[0] <= 27


def test_it_finds_the_capacity_of_an_engine_that_stalls_in_a_quarter_of_its_runs():
    """The curve is that of a real H100, on which TPOT p95 reached 20 ms at a concurrency of 26."""

    def found(random):
        def latency(level):
            stall = random.uniform(1.12, 1.5) if random.random() < 0.25 else 1
            return (11.3 + 0.33 * level) / 20 * random.lognormvariate(0, 0.02) * stall

        return searching(latency)[0].found[0]

    assert sum(abs(found(Random(seed)) - 26) <= 2.6 for seed in range(10)) >= 9


def test_a_miss_within_noise_does_not_end_it():
    known = [Observation(100, True, (0.99,), 1, 1), Observation(102, True, (1.01,), 1, 1)]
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


LENGTH = replace(SEARCH, goal="length", lowest=128, highest=10**6)


@pytest.mark.parametrize("concurrency", [1, 16])
@pytest.mark.parametrize("longest", [300, 16_000, 400_000])
@pytest.mark.parametrize("curve", [lambda x: 0.3 + 0.7 * x, lambda x: x**2])
def test_it_finds_the_longest_input_and_resumes(curve, longest, concurrency):
    search = replace(LENGTH, load=replace(LENGTH.load, concurrency=concurrency))
    result, taken = searching(lambda isl: curve(isl / (longest + 0.01)), search)
    assert 0.95 * longest <= result.found[0] <= longest and len(taken) <= 20
    assert search.at(300).concurrency == concurrency and search.at(300).isl == 300
    stored = [one for one in taken if one.is_full and one.passes]
    again, later = searching(lambda isl: curve(isl / (longest + 0.01)), search, stored)
    assert again.found >= result.found and not set(later) & set(stored)


def test_the_context_bounds_the_longest_input():
    result, _ = searching(lambda isl: 0.1, LENGTH.within(4096))
    assert (result.found, result.ended_by) == ([4096 - 16 - 8], "highest")


def test_a_search_of_a_url_finds_the_longest_input_that_is_not_refused(serve, servemake):
    url = serve("--max-model-len", 600)
    status, rows = servemake("search", url, "--goal", "length", "--concurrency", 2, "--osl", 8)
    (found,) = (row for row in rows if row["found"])
    assert status == 0 and found["valid"] and found["concurrency"] == 2
    assert 0.95 * 592 <= found["isl"] <= 592
    assert servemake("search", url, "--goal", "length", "--isl", 8, "--osl", 8)[0] == 2
    status, rows = servemake("load", url, "--isl", "32,64", "--osl", 4, "--concurrency", "1,2")
    assert [(row["isl"], row["concurrency"]) for row in rows] == [
        (32, 1),
        (32, 2),
        (64, 1),
        (64, 2),
    ]


def test_a_search_of_a_url_prints_only_full_length_points(serve, servemake):
    url = serve("--max-num-seqs", 4)
    status, rows = servemake("search", url, "--isl", 32, "--osl", 200, "--max-concurrency", 6)
    assert status == 0
    assert [(row["concurrency"], row["requests"], row["found"]) for row in rows] == [(6, 60, True)]


@pytest.mark.slow
@pytest.mark.parametrize("stray_share", [0, 0.15])
def test_it_halves_the_measuring_on_noisy_deployments(stray_share):
    results = [simulated(seed, stray_share) for seed in range(20)]
    ours, *_, grid, our_s, hand_s = np.array(results).T
    assert (abs(ours - grid) <= 0.05 * grid).sum() >= 18
    assert our_s.sum() <= hand_s.sum() / 2
