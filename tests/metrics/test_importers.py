"""Checks how the result file of each tool is read, on made-up files."""

import json
from pathlib import PurePath

import pytest

from servemake.errors import InputError
from servemake.formats.imports import Setup
from servemake.metrics.importers.detection import parse
from servemake.metrics.importers.grouping import labelled
from tests.metrics.result_files import RUN, made_up, parsed, series_of


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"completed": 9}, "1 of 10 requests failed"),
        ({"output_lens": [0] + [50] * 9}, "1 of 10 requests failed"),
        ({"total_output_tokens": 0}, "no tokens"),
        ({"random_input_len": 100, "random_output_len": 60, "random_range_ratio": 1}, "not 60"),
        ({"random_input_len": 100, "random_output_len": 1024}, "50 tokens on average, not 1024"),
        ({"random_input_len": 1000, "random_output_len": 50}, "prompts had 100 tokens"),
        ({"median_ttft_ms": 900, "median_tpot_ms": 0.01}, "all at once"),
        ({"median_ttft_ms": 90, "median_tpot_ms": 0.0}, "all at once"),
        ({"max_concurrency": 64}, "concurrency 64 was not reached"),
    ],
)
def test_an_import_is_judged_like_a_measurement(fields, reason):
    (row,) = series_of(made_up(**fields))[0].rows
    assert row.status == "invalid"
    assert reason in row.reason


def test_sa_bench_names_give_lengths_and_gpus():
    path = "sa-bench_isl_110_osl_55/results_concurrency_2_gpus_12_ctx_4_gen_8.json"
    (series,) = series_of(made_up(path))
    assert (series.model, series.rows[0].isl) == ("m", 110)
    assert series.rows[0].values["output_tok_s_per_decode_gpu"] == 12.5


def test_missing_percentiles_come_from_the_requests_in_an_sa_bench_file():
    requests = {"ttfts": [0.1 * n for n in range(1, 11)], "itls": [[0.01] * 49] * 10}
    requests |= {"output_lens": [50] * 10, "peak_output_tokens_per_s": 1, "request_rate": "inf"}
    file = made_up(**requests, median_ttft_ms=550, p99_ttft_ms=991, median_tpot_ms=12)
    values = file.points[0].values
    assert (file.tool, values["ttft_p95_ms"]) == ("sa-bench", pytest.approx(955))
    assert "tpot_p95_ms" not in values  # the requests contradict the stated median


def test_labels_keep_no_character_that_a_file_cannot_hold():
    file = labelled(made_up(model_id="m\ud800"), "a\x1b", Setup(gpu_type="h\x00100"))
    setup = file.points[0].setup
    assert (file.name, setup.model, setup.gpu_type) == ("a", "m", "h100")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_with_quoted_numbers_gives_the_same_points(encoding):
    text = json.dumps({key: str(value) for key, value in RUN.items()}, indent=1)
    assert (
        parse(text.replace("\n", "\r\n").encode(encoding), PurePath("a")).points == made_up().points
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no results"),
        ('{"a": 1}', "is not a result of"),
        ('{"aiperf_version": "0.13.0", "metrics": {}}', "is not a result of"),
        (json.dumps(RUN) + '\n{"cut', ":2: is not JSON"),
        (json.dumps(RUN | {"duration": "soon"}), "duration must be a number"),
        (json.dumps(RUN | {"completed": 11}), "only 10 were sent"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_are_refused_with_the_cause(content, message):
    with pytest.raises(InputError, match=message):
        parse(content.encode(), PurePath("a.json"))


def aggregate(**fields):
    (series,) = series_of(parsed({"conc": 4} | fields, "agg.json"))
    return series.setup, series.rows[0]


@pytest.mark.parametrize(("output", "prompt"), [(15, 120), (10, 40)])
def test_an_aggregate_may_divide_by_each_pool_or_by_all_gpus(output, prompt):
    rates = {"tput_per_gpu": 50, "output_tput_per_gpu": output, "input_tput_per_gpu": prompt}
    _, row = aggregate(num_prefill_gpu=4, num_decode_gpu=8, disagg=True, **rates)
    assert (row.values["output_tok_s"], row.values["total_tok_s"]) == (120, 600)


def test_a_dashboard_row_names_the_same_gpus_for_both_pools():
    pools = {"num_prefill_gpu": 8, "num_decode_gpu": 8, "prefill_tp": 8, "disagg": False}
    setup, row = aggregate(hardware="h200", metrics={"tput_per_gpu": 50}, **pools)
    assert (setup.gpus, setup.topology, setup.gpu_type) == (8, "tp8", "h200")
    assert row.values["total_tok_s"] == 400


@pytest.mark.parametrize(("recorded", "status"), [(12, "valid"), (13, "invalid")])
def test_a_trace_replay_aggregate_counts_failures_without_the_warm_up(recorded, status):
    rates = {"total": {"tokens_per_second": 800}, "output": {"tokens_per_second": 80}}
    _, row = aggregate(
        tp=8,
        num_requests_successful=10,
        request_accounting={"records_total": recorded, "records_warmup_dropped": 2},
        request_metrics={"throughput": rates, "latency": {"tpot": {"p50": 0.02}}},
    )
    assert row.status == status
    assert (row.values["total_tok_s_per_gpu"], row.values["tpot_p50_ms"]) == (100, 20)


def test_a_file_that_begins_with_results_is_never_passed_over():
    with pytest.raises(InputError) as refusal:
        parsed([RUN, {"other": 1}])
    assert type(refusal.value) is InputError  # a folder's import skips a subclass


def aiperf_export(path, requests=16, loads=(4,)):
    phases = [{"name": "warmup", "requests": 2, "concurrency": 4}]
    phases += [{"name": f"at{load}", "requests": 16, "concurrency": load} for load in loads]
    metrics = {"request_count": requests, "request_throughput": 1, "output_token_throughput": 9}
    document = {name: {"avg": value} for name, value in metrics.items()}
    document |= {"input_config": {"phases": phases}, "error_summary": []}
    return parsed(document, f"{path}/export.json").points[0]


def test_each_measured_phase_of_aiperf_counts_once_and_a_warm_up_never():
    assert not aiperf_export("run").faults
    assert aiperf_export("copied-warm-up", requests=2).faults
    assert aiperf_export("run/phases/at4", loads=(4, 8)).concurrency == 4
    for path, loads in (("run/phases/warmup", [4]), ("run/phases/at4", [4]), ("run", [4, 8])):
        with pytest.raises(InputError, match=r"warm-up|repeats|mixes"):
            aiperf_export(path, loads=loads)


def test_latencies_without_a_unit_are_seconds_or_refused():
    (series,) = series_of(made_up(input_throughput=200, median_ttft=0.25, median_tpot=0.03))
    values = series.rows[0].values
    assert (values["ttft_p50_ms"], values["tpot_p50_ms"]) == (250, 30)
    assert "SGLang" not in series.name
    for unclear in {"median_tpot": 30}, {"ttft_median": 0.25}:
        with pytest.raises(InputError, match=next(iter(unclear))):
            series_of(made_up(**unclear))


def test_failures_are_counted_in_the_oldest_layout_of_aiperf():
    counts = {"request_count": 6, "error_request_count": 2, "request_throughput": 1}
    records = {name: {"avg": value} for name, value in counts.items()}
    (series,) = series_of(parsed({"records": records | {"ttft": {"unit": "ms", "p50": 70}}}))
    (row,) = series.rows
    assert (row.reason, row.values["ttft_p50_ms"]) == ("2 of 8 requests failed", 70)
