"""Imports result files that the real tools wrote."""

import pytest

from servemake.metrics.importers.detection import parse
from tests.metrics.result_files import series_of


@pytest.fixture
def real(shared):
    def read(*globs):
        paths = sorted(path for glob in globs for path in (shared / "results").glob(glob))
        return series_of(*(parse(path.read_bytes(), path) for path in paths))

    return read


def test_raw_files_give_what_inferencex_aggregated_from_them(real):
    raw, aggregated = real("inferencex-raw/single-node/*", "inferencex-agg/*")
    assert len(raw.rows) == 3
    for row in aggregated.rows:
        (source,) = (one for one in raw.rows if one.concurrency == row.concurrency)
        assert {"ttft_p50_ms", "e2e_p99_ms", "interactivity_tok_s"} <= row.values.keys()
        assert row.values == pytest.approx({key: source.values[key] for key in row.values})
        assert (row.status, source.status) == ("unverified", "valid")
        assert row.workload == source.workload
    assert "gbt350" not in repr((raw, aggregated))  # a private name in the files


def test_a_sweep_is_one_series_with_the_gpus_of_its_file_names(real):
    (sweep,) = real("inferencex-raw/minimax*/*")
    assert (sweep.model, sweep.setup.gpus, sweep.setup.decode_gpus) == (
        "MiniMaxAI/MiniMax-M2.5",
        16,
        8,
    )
    assert [row.concurrency for row in sweep.rows] == [4, 8, 16, 32, 64, 128, 256, 512]
    assert len({row.workload for row in sweep.rows}) == 1


def test_a_run_in_which_all_failed_is_invalid_and_has_no_latency(real):
    ((row,),) = (series.rows for series in real("inferencex-raw/all-failed/*"))
    assert (row.status, row.reason) == ("invalid", "640 of 640 requests failed")
    assert "ttft_p50_ms" not in row.values


@pytest.mark.parametrize(
    ("glob", "status", "concurrency", "expected"),
    [
        ("vllm*/ent*", "valid", 1, {"ttft_p50_ms": 783.32, "failed": 0, "isl_mean": 8192}),
        ("vllm*/bench*", "valid", None, {"tpot_p95_ms": 25.35, "total_tok_s": 28557}),
        ("sglang*/*", "unverified", 32, {"e2e_p50_ms": 4077.2, "total_tok_s": 29676}),
        ("aiperf/*8/*", "valid", 8, {"ttft_p50_ms": 11958, "requests": 873, "duration_s": 3628}),
        ("guidellm/bench*", "valid", 1, {"tpot_p50_ms": 4.924, "e2e_p50_ms": 642.5}),
        ("guidellm/bench*", "valid", 1, {"total_tok_s": 592.4, "requests": 46}),
        ("guidellm/guide*", "valid", None, {"tpot_p50_ms": 1.046, "total_tok_s": 31.75}),
    ],
)
def test_the_values_of_each_tool_are_read_in_the_right_units(
    real, glob, status, concurrency, expected
):
    (series,) = real(glob)
    row = series.rows[0]
    assert (row.status, row.concurrency, series.setup.gpus) == (status, concurrency, None)
    assert {key: row.values[key] for key in expected} == pytest.approx(expected, rel=1e-3)
    assert "total_tok_s_per_gpu" not in row.values


def test_lm_eval_scores_are_read_with_their_sample_counts(real):
    (series,) = real("lm-eval/*23-13*")
    assert [(round(one.value, 2), one.samples) for one in series.grades] == [
        (0, 1319),
        (0.69, 1319),
    ]
