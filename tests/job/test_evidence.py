"""A job ends on evidence: an engine that only looks ill loses no point, and an ill one ends it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from servemake.job import live_deployment
from tests.job.lab import PATIENT, ROUTED, Case, run_case

OOM = "[2027-01-02 10:00:00 TP0] CUDA out of memory. Tried to allocate 2.00 GiB"
NCCL = "[2027-01-02 10:00:00 TP0] Setup Custom allreduce failed with NCCL error: invalid usage"
FAULT = "RuntimeError: CUDA error: an illegal memory access was encountered"
AT_ONCE = 8
FOREVER = 1000
OURS = ["write", ["FOLDER/apps", "GPU-a, PID, engine\n"]]
BOTH = ["write", ["FOLDER/apps", "GPU-a, PID, engine\nGPU-a, 1, other\n"]]
LONG_POINT = {"benchmark": {"concurrencies": [1], "num_prompts_mult": 45}}


def gpu_load(percent):
    return ["write", ["FOLDER/load", f"0, {percent}, 9000\n"]]


# The timeouts are 3 s, so 5 s of silence stands for a quarter of an hour.
HEALTHY = {
    "an out-of-memory that is caught at the start": Case({"start": [["log", OOM], ["sleep", 1]]}),
    "an out-of-memory that is caught in a point": Case({"request:3": [["log", OOM]]}),
    "a NCCL error that it works around": Case({"start": [["log", NCCL], ["sleep", 1]]}),
    "a failed autotune choice on its own line": Case(
        {"probe:1": [["log", "E0102 Runtime error during autotuning:"], ["log", f"E0102 {OOM}"]]}
    ),
    "a prompt in the log that quotes an error": Case({"request:2": [["log", f"prompt: {FAULT}"]]}),
    "fatal lines that its recipe has switched off": Case(
        {"request:2": [["log", FAULT], ["erring", 0.05]]},
        retries=1,
        recipe={"health_check": {"fatal_log_markers": False}},
    ),
    "a silent start on the CPU": Case({"start": [["burn", 5]]}),
    "a silent autotune on the GPU": Case({"start": [gpu_load(100), ["sleep", 5], gpu_load(0)]}),
    "a compile in the first request": Case({"probe:1": [["compile", 5]]}),
    "a compile in the warm-up": Case({"request:1": [["compile", 5]]}),
    "an autotune in the warm-up": Case({"request:1": [gpu_load(100), ["sleep", 5], gpu_load(0)]}),
    "a warm-up that only logs": Case(
        {"request:1": [step for n in "abcde" for step in (["log", f"tuning {n}"], ["sleep", 1])]}
    ),
    "a step that its recipe allows to be long": Case(
        {"request:1": [gpu_load(100), ["sleep", 7], gpu_load(0)]},
        recipe={
            "health_check": {"max_attempts": 5, "interval_seconds": 1},
            "roles": {"agg": {"args": {"watchdog-timeout": 1000}}},
        },
    ),
    "a compile in the measurement": Case(
        {"request:3": [gpu_load(100), ["sleep", 5], gpu_load(0)]}, start_s=30, retries=1
    ),
    "one failed health check": Case({"request:4": [["fail_once", FOREVER]]}),
    "a health check that fails for a while": Case(
        {"request:4": [["unhealthy", 3]]}, token_s=30, retries=1
    ),
    "a router that is not ready at first": Case({"probe:1": [["refusing", 2]]}, token_s=30),
    "a router that drops its workers and readmits them": Case(
        scripts={"frontend": {"request:4": [["dropped", 3]]}}, recipe=ROUTED, retries=1, **PATIENT
    ),
    "a cache-aware router": Case(
        scripts={"agg-0": {"works": 1}, "agg-1": {"works": 0}, "frontend": {"latency": 0.5}},
        recipe=ROUTED | {"benchmark": {"concurrencies": [8], "isl": 200, "prefix_tokens": 100}},
        **PATIENT,
    ),
    "a server that knows no ignore_eos": Case(
        {"unknown_fields": ["ignore_eos"]}, recipe={"benchmark": {"ignore_eos": False}}
    ),
    "a server that only chats": Case(
        {"paths": ["/v1/chat/completions"]}, recipe={"benchmark": {"chat_endpoint": True}}
    ),
    "a server that is named by its model's path": Case(
        {"name": "/models/m"}, recipe={"engine": {"served_model_name": "{model}"}}
    ),
    "GPU memory that is still draining": Case(
        gpus={f"memory.{n}": "81559, 9000, NVIDIA H100\n" * 2 for n in (1, 2, 3)}, start_s=30
    ),
    "a GPU that reports load without a process": Case(gpus={"load": "0, 100, 0\n"}),
    "an idle process on its GPU": Case(
        {"start": [BOTH]}, recipe=LONG_POINT, gpus={"apps": "GPU-a, 1, notebook\n"}
    ),
    "a busy process on another GPU": Case(
        {
            "start": [OURS],
            "request:2": [["write", ["FOLDER/apps", "GPU-a, PID, engine\nGPU-b, 1, other\n"]]],
        },
        recipe=LONG_POINT,
    ),
}

# Each case has words of its diagnosis or advice, its outlook, and how many points it keeps.
ILL = {
    "an exit": (
        Case({"request:5": [["log", OOM], ["exit", 1]]}, **PATIENT),
        ("ran out of GPU memory", "recurs", 1),
    ),
    "a start that hangs": (
        Case({"start": [["sleep", FOREVER]]}),
        ("did nothing for 3 s", "unknown", 0),
    ),
    "a start that spins for longer than its recipe allows": (
        Case(
            {"start": [gpu_load(100), ["sleep", FOREVER]]},
            recipe={"health_check": {"max_attempts": 5, "interval_seconds": 1}},
        ),
        ("computed for 5 s", "unknown", 0),
    ),
    "a warm-up that hangs": (
        Case({"request:5": [["sleep", FOREVER]]}),
        ("no token on any stream", "unknown", 1),
    ),
    "a measurement that hangs": (
        Case({"request:7": [["sleep", FOREVER]]}),
        ("no token on any stream", "unknown", 1),
    ),
    "an engine that lingers after a lack of memory": (
        Case(
            {"start": [["log", "MemoryError: no room"]], "probe:1": [["refusing", FOREVER]]},
        ),
        ("ran out of memory", "recurs", 0),
    ),
    "an engine that lingers after a kernel fault": (
        Case({"request:7": [["log", FAULT], ["erring", FOREVER]]}, **PATIENT),
        ("hit a kernel fault", "unknown", 1),
    ),
    "a lack of memory that only the stream tells": (
        Case({"request:6": [["erring", FOREVER]], "error": OOM}, **PATIENT),
        ("The server ran out of GPU memory", "recurs", 1),
    ),
    "a line that its recipe calls fatal": (
        Case(
            {"start": [["log", "link 3 is down"], ["sleep", FOREVER]]},
            recipe={"health_check": {"extra_fatal_log_patterns": [r"link \d is down"]}},
            **PATIENT,
        ),
        ("logged a line that matches", "unknown", 0),
    ),
    "a worker that stays away": (
        Case({"request:7": [["unhealthy", FOREVER]]}),
        ("does not answer, even after 3 s", "unknown", 1),
    ),
    "a refused ignore_eos": (
        Case({"unknown_fields": ["ignore_eos"]}, **PATIENT),
        ("benchmark.ignore_eos: false", "unknown", 0),
    ),
    "a refused name": (
        Case({"name": "other"}, **PATIENT),
        ("engine.served_model_name", "unknown", 0),
    ),
    "a missing completions endpoint": (
        Case({"paths": ["/v1/chat/completions"]}),
        ("benchmark.chat_endpoint: true", "unknown", 0),
    ),
    "a router that leaves a worker idle": (
        Case(
            scripts={"agg-0": {"works": 1}, "agg-1": {"works": 0}},
            recipe=ROUTED | {"benchmark": {"concurrencies": [8]}},
            **PATIENT,
        ),
        ("No point was valid", "unknown", 0),
    ),
    "memory that another process holds": (
        Case(gpus={"memory": "81559, 9000, NVIDIA H100\n" * 2, "apps": "GPU-a, 7, other\n"}),
        ("9000 of 81559 MiB free on GPU 0, which another process (7) uses", "unknown", 0),
    ),
    "memory that never drains": (
        Case(gpus={"memory": "81559, 9000, NVIDIA H100\n" * 2}),
        ("may need a reset", "unknown", 0),
    ),
    "a GPU that is busy before the start": (
        Case(gpus={"load": "0, 100, 4300\n"}),
        ("100% busy with another process", "unknown", 0),
    ),
    "a process that joins the GPU during a point": (
        Case({"start": [OURS], "request:2": [BOTH]}, recipe=LONG_POINT),
        ("another process (1) used GPU 0", "unknown", 0),
    ),
    "an idle process that wakes during a point": (
        Case(
            {"start": [BOTH], "request:2": [["write", ["FOLDER/pmon", "0 1 C 60\n0 PID C 30\n"]]]},
            recipe=LONG_POINT,
            gpus={"apps": "GPU-a, 1, notebook\n"},
        ),
        ("another process (1) used GPU 0", "unknown", 0),
    ),
}


@pytest.fixture(scope="module")
def outcome_of(request, tmp_path_factory):
    """The cases mostly wait, so the next few run beside the one that a test asks for.

    The later ones are not started, since another process of pytest may take their tests.
    """
    cases = HEALTHY | {name: case for name, (case, _) in ILL.items()}
    calls = (getattr(item, "callspec", None) for item in request.session.items)
    names, started = [call.id for call in calls if call and call.id in cases], {}

    def outcome(name):
        for each in names[names.index(name) :][:AT_ONCE]:
            if each not in started:
                started[each] = pool.submit(run_case, cases[each], tmp_path_factory.mktemp("case"))
        return started[name].result()

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(AT_ONCE) as pool:
        patch.setattr(live_deployment, "STEADY_S", 0)  # the scripts count requests
        yield outcome


@pytest.mark.parametrize("name", HEALTHY)
def test_an_engine_that_only_looks_ill_loses_no_point(outcome_of, name):
    outcome = outcome_of(name)
    assert outcome.diagnosis is None
    assert outcome.reasons
    assert not any(outcome.reasons)
    assert outcome.attempts >= len(outcome.reasons) + HEALTHY[name].retries


@pytest.mark.parametrize("name", ILL)
def test_an_ill_engine_ends_its_job_with_the_cause(outcome_of, name):
    outcome, (words, outlook, kept) = outcome_of(name), ILL[name][1]
    assert words in f"{outcome.diagnosis.cause} {outcome.diagnosis.advice}"
    assert (outcome.diagnosis.outlook, outcome.reasons.count([])) == (outlook, kept)
