"""A job measures its points on a deployment that is up."""

import json

import pytest
from msgspec.structs import replace

from servemake.client.http.target import SIMULATOR_OWNER
from servemake.cluster.job_spec import Task
from servemake.formats.keys import point_key
from servemake.formats.results import JobRecord
from servemake.job import keep_alive, live_deployment
from servemake.job.measuring.sweep import Sweep
from servemake.store import history
from servemake.store.files import load
from tests.job.lab import PATIENT, ROUTED, Case, deployed, run_case, submit


@pytest.fixture(autouse=True)
def _measure_each_point_once(monkeypatch):
    monkeypatch.setattr(live_deployment, "STEADY_S", 0)


def test_what_cannot_be_checked_is_stored_and_a_missing_page_is_asked_for_once(tmp_path):
    outcome = run_case(Case(recipe=ROUTED, **PATIENT), tmp_path)
    assert outcome.measurements[0].telemetry.unchecked == [
        "other processes on the GPUs of node 0: its driver lists no processes",
        "idle agg workers: SGLang serves /metrics only with `enable-metrics: true`",
    ]
    assert (outcome.logs / "agg-0-node0.log").read_text().count("no /metrics") == 1


@pytest.mark.parametrize(("first_step", "skips_ramp"), [(0, False), (10, True)])
def test_sglangs_profile_window_opens_once_the_load_runs(tmp_path, first_step, skips_ramp):
    window = {"start_step": first_step, "stop_step": 20}
    recipe = {
        "engine": "sglang",
        "profiling": {"type": "torch", "aggregated": window},
        "benchmark": {"num_warmups": 0},
    }
    script = {"traces": "FOLDER/results/jobs/job/logs/profiles"}
    outcome = run_case(Case(script, recipe=recipe), tmp_path)
    assert outcome.reasons == [[]]
    log = (outcome.logs / "agg-0-node0.log").read_text()
    assert log.count("/start_profile") == 1
    assert ("/start_profile after 0 requests" not in log) == skips_ramp


@pytest.mark.parametrize("owner", ["vllm", SIMULATOR_OWNER])
def test_the_simulator_is_known_by_its_answer(tmp_path, owner):
    outcome = run_case(Case({"owner": owner}, **PATIENT), tmp_path)
    assert outcome.measurements[0].provenance.simulated == (owner == SIMULATOR_OWNER)


def harness_result(completed):
    return json.dumps(
        {"backend": "openai", "model_id": "m", "num_prompts": 10, "completed": completed}
        | {"max_concurrency": 2, "duration": 2.0, "request_throughput": completed / 2}
        | {"total_input_tokens": 100 * completed, "total_output_tokens": 10 * completed}
        | {"output_throughput": 5.0 * completed, "median_ttft_ms": 10, "median_tpot_ms": 5}
    )


@pytest.mark.parametrize(
    ("completed", "into", "is_valid"),
    [
        ([10], "> $LOG_DIR/$RANDOM.json", True),
        ([0, 0], "> $LOG_DIR/$RANDOM.json", False),
        ([0, 10], "> $LOG_DIR/result.json", True),
        ([0, 10], ">> $LOG_DIR/results.jsonl", True),
    ],
)
def test_each_run_of_a_harness_is_judged_by_its_own_result(tmp_path, completed, into, is_valid):
    (runs := tmp_path / "runs").write_text("".join(f"{harness_result(n)}\n" for n in completed))
    harness = {"type": "custom", "command": f"head -1 {runs} {into}; sed -i 1d {runs}"}
    outcome = run_case(Case(recipe={"benchmark": harness}, **PATIENT), tmp_path)
    assert [point.concurrency for point in outcome.measurements[0].records.points] == [2]
    assert (outcome.attempts, not outcome.reasons[0]) == (len(completed), is_valid)


def test_a_search_reuses_no_point_that_had_other_conditions(tmp_path):
    search = {"goal": "frontier", "max_concurrency": 2}
    recipe = {"benchmark": {"concurrencies": None, "search": search}}
    with deployed(Case({"latency": 0}, recipe=recipe, **PATIENT), tmp_path) as (live, journal):
        live.start(journal)
        (task,) = live.spec.measuring.tasks
        reused = []
        for driver in ("570", "570", "580"):
            journal.observe(inputs={"driver": driver})
            Sweep(live, journal, float("inf")).run([task])
            reused.append(history.latest(live.layout, live.spec.key, task.key).records.reused)
    assert [bool(count) for count in reused] == [False, True, False]


def test_a_point_that_the_client_refuses_fails_its_call_and_not_the_kept_deployment(tmp_path):
    with deployed(Case(**PATIENT), tmp_path) as (live, journal):
        live.start(journal)
        spec, layout, outcomes = live.spec, live.layout, []
        good = spec.measuring.tasks[0].point
        for name, point in {"bad": replace(good, dataset="absent.jsonl"), "good": good}.items():
            task = Task(point=point, key=point_key(spec.key, point), last_attempt=0)
            guest = replace(spec, id=name, measuring=replace(spec.measuring, tasks=(task,)))
            submit(guest, layout)
            keep_alive.run_guest(live, journal, guest, float("inf"))
            outcomes.append(load(layout.job_record(spec.key, name), JobRecord))
    assert [record.state for record in outcomes] == ["failed", "finished"]
    assert "absent.jsonl: There is no such file" in outcomes[0].diagnosis.cause
