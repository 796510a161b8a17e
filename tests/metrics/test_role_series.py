"""Checks the series that show what each role did during a point."""

import numpy as np
import pytest
from msgspec.structs import replace

from servemake.formats.records import STALL, LoadRecords, Telemetry
from servemake.metrics.course import with_telemetry
from servemake.metrics.role_series import role_series

START = 1000.0
COLUMNS = {name: [] for name in LoadRecords.__struct_fields__[:8]}
RECORDS = LoadRecords(**COLUMNS | {"last_token_s": [30.0]}, started_unix_s=START)


class Power:
    def watts(self, gpus, start, end):
        return np.full(50, sum(100.0 * (gpu + 1) for gpu in gpus))


def reading(second):
    """Two prefill workers stall from 10 s to 20 s, and the decode worker sits idle throughout."""
    prefill = {"input": 500 * (min(second, 10) + max(second - 20, 0)), "running": 1, "queued": 7}
    decode = {"output": 0, "running": 0, "queued": 0, "kv_use": second / 60}
    return START + second, [prefill, prefill, decode]


def test_a_stall_a_ramp_and_an_idle_role_show():
    power = {"prefill": [(Power(), {0, 1})], "decode": [(Power(), {2})]}
    readings = [reading(tick / 2) for tick in range(61)]
    readings[5] = readings[5][0], [None, *readings[5][1][1:]]  # a scrape that failed
    series = role_series(RECORDS, ["prefill", "prefill", "decode"], readings, power)
    courses = with_telemetry({}, series, Telemetry())
    prefill, decode = courses["prefill"], courses["decode"]
    assert (prefill["tok_s"].levels, prefill["tok_s"].peak) == (
        "7" * 10 + "0" * 10 + "7" * 10,
        1000,
    )
    assert (prefill["running"].levels, prefill["waiting"].peak) == ("1" * 30, 14)
    assert decode["tok_s"].levels == decode["running"].levels == "0" * 30
    assert decode["kv_use"].levels == "".join(sorted(decode["kv_use"].levels))
    assert decode["kv_use"].peak == pytest.approx(0.5, abs=0.02)
    assert (prefill["watts"].peak, decode["watts"].peak) == (150, 300)
    assert "kv_use" not in prefill


def test_a_counter_that_was_reset_or_a_silent_engine_gives_no_series():
    readings = [(START + at, [{"output": count}, None]) for at, count in enumerate((5, 9, 2, 4))]
    assert role_series(RECORDS, ["agg", "decode"], readings, {}) == {}


def test_a_stall_that_ends_the_point_is_part_of_its_series():
    records = replace(RECORDS, last_token_s=[10.0], stopped=STALL)
    series = role_series(records, ["prefill"], [reading(second) for second in range(21)], {})
    assert series["prefill"]["tok_s"] == [500] * 15 + [0] * 15
