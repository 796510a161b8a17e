"""Result files that could be misread: each field that tells runs apart takes effect."""

import json
from pathlib import PurePath

import pytest

from servemake.errors import InputError
from servemake.formats.imports import Setup
from servemake.metrics.importers.detection import parse
from servemake.metrics.importers.grouping import labelled, with_imports
from servemake.metrics.settings import ReportSettings

RUN = {
    **{"model_id": "org/m", "num_prompts": 20, "completed": 20, "max_concurrency": 2},
    **{"duration": 30, "total_input_tokens": 2000, "total_output_tokens": 2000},
    **{"output_throughput": 66.7, "date": "20260102-030405"},
}


def imported(*contents, name=None):
    files = (parse(json.dumps(content).encode(), PurePath("a/run.json")) for content in contents)
    return with_imports([], [labelled(file, name, Setup()) for file in files], ReportSettings())


def sweep(**setting):
    runs = [RUN | setting | {"run_number": n, "duration": 30 + n} for n in range(3)]
    return *runs, runs


@pytest.mark.parametrize("name", [None, "mine"])
def test_a_sweeps_summary_adds_no_repeats(name):
    found = imported(*sweep(block_size=16), *sweep(block_size=64), name=name)
    assert [[row.repeat for row in series.rows] for series in found] == [[0, 1, 2]] * 2
    assert all(sum(f"block_size={n}" in one.name for one in found) == 1 for n in (16, 64))


@pytest.mark.parametrize("key", ["label", "tag", "variant"])
def test_labelled_runs_of_one_file_stay_apart(key):
    loads = {"slow": [2], "fast": [2, 4]}
    runs = [
        RUN | {key: label, "max_concurrency": level, "conc": str(level)}
        for label, levels in loads.items()
        for level in levels
    ]
    for series in imported(runs):
        (label,) = (label for label in loads if label in series.name)
        assert [row.concurrency for row in series.rows] == loads[label]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"median_ttft_ms": 2500, "median_tpot_ms": 0.01}, "all at once"),
        ({"median_ttft_ms": 90, "median_tpot_ms": 0.0}, "all at once"),
        ({"max_concurrency": 64}, "concurrency 64 was not reached"),
        ({"random_input_len": 1000, "random_output_len": 100}, "prompts had 100 tokens"),
    ],
)
def test_an_import_is_judged_like_a_measurement(fields, reason):
    ((row,),) = (series.rows for series in imported(RUN | fields))
    assert row.status == "invalid"
    assert reason in row.reason


def test_latencies_without_a_unit_are_seconds_or_refused():
    (series,) = imported(RUN | {"input_throughput": 66.7, "median_ttft": 0.25, "median_tpot": 0.03})
    values = series.rows[0].values
    assert (values["ttft_p50_ms"], values["tpot_p50_ms"]) == (250, 30)
    assert "SGLang" not in series.name
    for unclear in {"median_tpot": 30}, {"ttft_median": 0.25}:
        with pytest.raises(InputError, match=next(iter(unclear))):
            imported(RUN | unclear)


def test_aiperfs_first_layout_shows_its_failures():
    counts = {"request_count": 6, "error_request_count": 2, "request_throughput": 1}
    records = {name: {"avg": value} for name, value in counts.items()}
    (series,) = imported({"records": records | {"ttft": {"unit": "ms", "p50": 70}}})
    (row,) = series.rows
    assert (row.reason, row.values["ttft_p50_ms"]) == ("2 of 8 requests failed", 70)
