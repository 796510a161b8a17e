"""Checks the steady rate and the intervals against a small model of a batching engine."""

import numpy as np
import pytest
from msgspec.structs import replace

from servemake.analysis.compare import compare
from servemake.formats.imports import Setup
from servemake.formats.points import Load
from servemake.formats.records import LoadRecords
from servemake.metrics.rows import load_row, with_derived_values
from servemake.metrics.settings import ReportSettings
from servemake.metrics.steady import TOO_SHORT
from servemake.metrics.summary import successes
from servemake.metrics.tables import Course, Series

SETTINGS = ReportSettings()


def row_of(point, sent, first, last, lengths):
    records = LoadRecords(
        sent_s=list(sent),
        first_token_s=list(first),
        last_token_s=list(last),
        prompt_tokens=[64] * len(sent),
        output_tokens=list(lengths),
        asked_prompt_tokens=[64] * len(sent),
        asked_output_tokens=list(lengths),
        errors=[None] * len(sent),
    )
    return with_derived_values(
        load_row(point, records, successes(records), [], SETTINGS), Setup(gpus=2), SETTINGS
    )


def closed_loop(lengths, step=lambda batch: 0.01, prefill_s=0.0, slots=16):
    """A prefill stops the batch, and a step gives each request of the batch a token."""
    sent, first, last = (np.zeros(len(lengths)) for _ in range(3))
    now, waiting, left, following = 0.0, list(range(slots)), {}, slots
    while waiting or left:
        now += prefill_s * len(waiting)
        left |= {index: lengths[index] for index in waiting}
        now += step(len(left))
        first[waiting], waiting = now, []
        left = {index: count - 1 for index, count in left.items()}
        for index in [index for index, count in left.items() if not count]:
            last[index] = now
            del left[index]
            if following < len(lengths):
                sent[following], following = now, following + 1
                waiting.append(following - 1)
    point = Load(isl=64, osl=50, concurrency=slots, requests=len(lengths))
    return row_of(point, sent, first, last, lengths)


def as_series(row):
    return Series(name="m", setup=Setup(), rows=[row])


def random_lengths(count):
    return np.random.default_rng(0).integers(40, 51, count).tolist()


@pytest.mark.parametrize(
    "lengths",
    [
        random_lengths(160),
        random_lengths(32),
        random_lengths(45),
        [400 if n % 20 == 19 else 20 for n in range(160)],
    ],
)
def test_sixteen_streams_at_10_ms_are_1600_tokens_a_second_at_any_request_count(lengths):
    values = closed_loop(lengths).values
    assert values["steady_output_tok_s"] == pytest.approx(1600, rel=0.015)
    assert values["output_tok_s"] < 1570
    in_and_out = values["steady_output_tok_s"] * (1 + 64 / np.mean(lengths))
    assert values["steady_total_tok_s_per_gpu"] == pytest.approx(in_and_out / 2)


@pytest.mark.parametrize(("rounds", "error"), [(2, 0.05), (10, 0.01)])
@pytest.mark.parametrize("lengths", [random_lengths, lambda count: [50] * count])
def test_waves_of_prefills_and_a_faster_drain_do_not_change_the_steady_rate(lengths, rounds, error):
    def rates(count):
        return closed_loop(lengths(count), lambda batch: 0.008 + 0.0004 * batch, 0.01).values

    truth = rates(16 * 200)["output_tok_s"]
    assert rates(16 * rounds)["steady_output_tok_s"] == pytest.approx(truth, rel=error)


@pytest.mark.parametrize("rounds", [2, 3, 10])
@pytest.mark.parametrize(
    "lengths", [random_lengths, lambda count: ([20] * 15 + [400]) * (count // 16)]
)
def test_the_interval_of_a_short_window_holds_the_rate_of_an_endless_run(lengths, rounds):
    def run(asked, factor=1):
        return closed_loop(asked, lambda batch: factor * (0.008 + 0.0004 * batch), factor * 0.05)

    asked, column = lengths(16 * rounds), "steady_output_tok_s"
    endless = np.random.default_rng(0).permutation(asked * (200 // rounds)).tolist()
    row = run(asked)
    assert abs(row.values[column] - run(endless).values[column]) <= row.margins[column]
    (match,) = compare(as_series(row), as_series(run(asked, 1.1)), 3).matches
    whole = 100 * row.margins["output_tok_s"] / row.values["output_tok_s"]
    assert match.throughput.noise_percent == pytest.approx(np.hypot(3, 2**0.5 * whole), rel=1e-3)


def test_replies_of_one_token_have_a_steady_rate():
    assert closed_loop([1] * 160).values["steady_output_tok_s"] == pytest.approx(1600)


def test_an_open_loop_sustains_the_rate_that_it_is_offered():
    sent = np.arange(100) / 10
    point = Load(isl=64, osl=50, concurrency=100, requests=100, rate=10)
    row = row_of(point, sent, sent + 0.1, sent + 3, [50] * 100)
    assert row.values["steady_output_tok_s"] == pytest.approx(500, rel=0.015)
    assert row.values["output_tok_s"] < 400
    assert row.margins["steady_output_tok_s"] < 0.05 * 500


def test_a_single_burst_says_that_it_has_no_steady_part():
    row = closed_loop(random_lengths(16))
    assert row.unchecked == (TOO_SHORT,)
    assert row.values["steady_output_tok_s"] == row.values["output_tok_s"]


def test_the_request_count_is_no_difference_unless_a_side_is_imported():
    long, short = closed_loop(random_lengths(160)), closed_loop(random_lengths(32))
    own = compare(as_series(long), as_series(short), 3)
    assert (own.column, own.regressed) == ("steady_total_tok_s_per_gpu", False)
    whole = {name: value for name, value in long.values.items() if "steady" not in name}
    mixed = compare(as_series(replace(long, values=whole)), as_series(short), 3)
    assert mixed.column == "total_tok_s_per_gpu"
    assert any("whole run on both sides" in remark for remark in mixed.remarks)


def test_intervals_cover_the_truth_and_keep_a_noisy_engine_from_raising_alarms():
    def run(seed, slowdown=1.0):
        random = np.random.default_rng(seed)
        spells = iter(np.repeat(random.normal(1, 0.1, 10), 10))  # ten steps share one speed
        return closed_loop([10] * 40, lambda _: 0.01 * slowdown * next(spells), slots=4)

    rows = [run(seed) for seed in range(100)]
    for column, truth in ("steady_output_tok_s", 400), ("tpot_p50_ms", 10):
        covered = [abs(row.values[column] - truth) <= row.margins[column] for row in rows]
        assert 90 <= sum(covered) < 100

    def alarms(olds, news):
        pairs = zip(olds, news, strict=True)
        return sum(compare(as_series(a), as_series(b), 3).regressed for a, b in pairs)

    assert alarms(rows[:50], rows[50:]) <= 2
    bare = [replace(row, margins={}) for row in rows]
    assert alarms(bare[:50], bare[50:]) >= 10
    assert alarms(rows[:20], [run(seed, 1.4) for seed in range(100, 120)]) == 20


def test_the_course_of_a_point_shows_its_queue_and_its_drain():
    point = Load(isl=64, osl=1000, concurrency=7, requests=7)
    courses = row_of(point, [0] * 7, [5] * 7, [10] * 6 + [15], [5000] * 6 + [10000]).courses
    assert courses["client"] == {
        "waiting": Course("7" * 10 + "0" * 20, 7),
        "running": Course("0" * 10 + "7" * 10 + "1" * 10, 7),
        "tok_s": Course("0" * 10 + "7" * 10 + "1" * 10, pytest.approx(7000, rel=0.01)),
    }


def test_the_burst_and_drain_of_a_short_run_do_not_hide_a_slowdown():
    def run(factor):
        row = closed_loop(
            random_lengths(192), lambda n: factor * (0.004 + 0.0002 * n), 0.008 * factor, 64
        )
        return as_series(row)

    assert compare(run(1), run(1.1), 3).matches[0].throughput.verdict == "worse"
