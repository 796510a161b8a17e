import json
from pathlib import PurePath

import pytest

from servemake.errors import InputError
from servemake.formats.imports import Setup
from servemake.metrics.importers.detection import parse
from servemake.metrics.importers.grouping import labelled, with_imports
from servemake.metrics.settings import ReportSettings

RUN = {
    "model_id": "/home/alice/models/m",
    "num_prompts": 10,
    "completed": 10,
    "max_concurrency": 2,
    "duration": 5,
    "total_input_tokens": 1000,
    "total_output_tokens": 500,
    "output_throughput": 100,
}


def made_up(path="run.json", **fields):
    return parse(json.dumps(RUN | fields).encode(), PurePath(path))


def series_of(*files):
    return with_imports([], files, ReportSettings())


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
    assert "gbt350" not in repr((raw, aggregated))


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
def test_values_and_units(real, glob, status, concurrency, expected):
    (series,) = real(glob)
    row = series.rows[0]
    assert (row.status, row.concurrency, series.setup.gpus) == (status, concurrency, None)
    assert {key: row.values[key] for key in expected} == pytest.approx(expected, rel=1e-3)
    assert "total_tok_s_per_gpu" not in row.values


def test_lm_eval_scores(real):
    (series,) = real("lm-eval/*23-13*")
    assert [(round(one.value, 2), one.samples) for one in series.grades] == [
        (0, 1319),
        (0.69, 1319),
    ]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"completed": 9}, "1 of 10 requests failed"),
        ({"output_lens": [0] + [50] * 9}, "1 of 10 requests failed"),
        ({"total_output_tokens": 0}, "no tokens"),
        ({"random_input_len": 100, "random_output_len": 60, "random_range_ratio": 1}, "not 60"),
        ({"random_input_len": 100, "random_output_len": 1024}, "50 tokens on average, not 1024"),
    ],
)
def test_hidden_failures_are_invalid(fields, reason):
    (row,) = series_of(made_up(**fields))[0].rows
    assert row.status == "invalid"
    assert reason in row.reason


def test_sa_bench_names_give_lengths_and_gpus():
    path = "sa-bench_isl_110_osl_55/results_concurrency_2_gpus_12_ctx_4_gen_8.json"
    (series,) = series_of(made_up(path))
    assert (series.model, series.rows[0].isl) == ("m", 110)
    assert series.rows[0].values["output_tok_s_per_decode_gpu"] == 12.5


def test_sa_benchs_requests_give_the_percentiles_that_it_leaves_out():
    requests = {"ttfts": [0.1 * n for n in range(1, 11)], "itls": [[0.01] * 49] * 10}
    requests |= {"output_lens": [50] * 10, "peak_output_tokens_per_s": 1, "request_rate": "inf"}
    file = made_up(**requests, median_ttft_ms=550, p99_ttft_ms=991, median_tpot_ms=12)
    values = file.points[0].values
    assert (file.tool, values["ttft_p95_ms"]) == ("sa-bench", pytest.approx(955))
    assert "tpot_p95_ms" not in values  # they would not give its median


def test_labels_keep_no_character_that_a_file_cannot_hold():
    file = labelled(made_up(model_id="m\ud800"), "a\x1b", Setup(gpu_type="h\x00100"))
    setup = file.points[0].setup
    assert (file.name, setup.model, setup.gpu_type) == ("a", "m", "h100")


def test_scores_gate_the_imported_points_of_their_name():
    scores = {"versions": {}, "results": {"gsm8k": {"exact_match,strict-match": "0.5"}}}
    scores = labelled(parse(json.dumps(scores).encode(), PurePath("a")), "mine", Setup())
    (mine,) = series_of(labelled(made_up(), "mine", Setup()), scores)
    assert mine.disqualified == "gsm8k exact_match,strict-match is 0.500, below 0.9"
    assert not any(one.disqualified for one in series_of(made_up(), scores))


def test_only_a_given_name_makes_repeats():
    runs = [made_up(output_throughput=rate) for rate in (100, 200)]
    assert len(series_of(*runs)) == 2
    (series,) = series_of(*(labelled(run, "mine", Setup(gpus=2)) for run in runs))
    assert {row.repeat for row in series.rows} == {0, 1}


def test_other_lengths_are_another_workload():
    tokens = {2: 1000, 4: 1020, 8: 2000}
    runs = (made_up(max_concurrency=load, total_input_tokens=n) for load, n in tokens.items())
    two, four, eight = (row.workload for row in series_of(*runs)[0].rows)
    assert two == four != eight


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_people_save_them(encoding):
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
    (series,) = series_of(parse(json.dumps({"conc": 4} | fields).encode(), PurePath("agg.json")))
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
        parse(json.dumps([RUN, {"other": 1}]).encode(), PurePath("a.json"))
    assert type(refusal.value) is InputError


def aiperf_export(path, requests=16, loads=(4,)):
    phases = [{"name": "warmup", "requests": 2, "concurrency": 4}]
    phases += [{"name": f"at{load}", "requests": 16, "concurrency": load} for load in loads]
    metrics = {"request_count": requests, "request_throughput": 1, "output_token_throughput": 9}
    document = {name: {"avg": value} for name, value in metrics.items()}
    document |= {"input_config": {"phases": phases}, "error_summary": []}
    return parse(json.dumps(document).encode(), PurePath(path, "export.json")).points[0]


def test_each_measured_phase_of_aiperf_counts_once_and_a_warm_up_never():
    assert not aiperf_export("run").faults
    assert aiperf_export("copied-warm-up", requests=2).faults
    assert aiperf_export("run/phases/at4", loads=(4, 8)).concurrency == 4
    for path, loads in (("run/phases/warmup", [4]), ("run/phases/at4", [4]), ("run", [4, 8])):
        with pytest.raises(InputError, match=r"warm-up|repeats|mixes"):
            aiperf_export(path, loads=loads)
