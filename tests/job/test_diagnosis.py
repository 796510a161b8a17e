import pytest

from servemake.formats.points import Load
from servemake.job.diagnosis.signatures import recognise
from servemake.job.diagnosis.watch import Event, Failure, Watch
from servemake.masking.logs import publishable
from servemake.store.durations import expected_seconds


def diagnose(*happenings):
    watch = Watch()
    for process, what in happenings:
        if isinstance(what, int):
            watch.report(Event(process, list, exit_status=what), fatal=True)
        else:
            watch.report(Event(process, [what].copy, recognise(what)), fatal=False)
    with pytest.raises(Failure) as failure:
        watch.pause()
    return failure.value.diagnosis


def test_the_first_to_fail_is_named_though_its_victim_was_heard_first():
    diagnosis = diagnose(
        ("rank-1", "RuntimeError: NCCL error: remote process exited"),
        ("rank-1", 1),
        ("rank-0", "torch.OutOfMemoryError: CUDA out of memory."),
        ("rank-0", "vllm.v1.engine.exceptions.EngineDeadError"),
    )
    assert (diagnosis.cause, diagnosis.outlook) == ("rank-0 ran out of GPU memory.", "recurs")
    assert "OutOfMemoryError" in diagnosis.log_lines[0]


def test_a_silent_death_comes_before_its_victims():
    diagnosis = diagnose(("decode", "KVTransferError"), ("decode", 1), ("prefill", 137))
    assert diagnosis.cause == "prefill was killed by SIGKILL."


@pytest.mark.parametrize(
    "line",
    [
        "ERROR 01-02 an error occurred and was handled",
        "[W102 socket.cpp:469] [c10d] failed to bind (errno: 98 - Address already in use).",
        "[Autotuner] Failed when profiling: CUDA out of memory. Skipping this tactic.",
    ],
)
def test_what_a_process_recovers_from_ends_nothing(line):
    assert recognise(line) is None


def test_stored_text_holds_nothing_private(monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "sk-very-secret")
    line = "gpu-07 (10.2.3.4:80) got sk-very-secret from vllm 0.11.2.1.3 on gpu-070"
    assert publishable(line, {"gpu-07": "node1"}) == (
        "node1 (<address>:80) got <secret> from vllm 0.11.2.1.3 on gpu-070"
    )


def test_stored_text_holds_no_folder_and_keeps_what_only_looks_like_an_address():
    line = "0.00.017.587 E cannot open '/lustre/team/models/m.gguf'"
    assert publishable(line, {}) == "0.00.017.587 E cannot open '…/m.gguf'"


def test_a_points_duration_follows_the_trend_of_the_earlier_ones():
    def load(concurrency):
        return Load(isl=8, osl=100, concurrency=concurrency, requests=10 * concurrency)

    assert expected_seconds(load(8), []) is None
    assert expected_seconds(load(40), [(load(10), 20), (load(20), 30)]) == pytest.approx(50)
