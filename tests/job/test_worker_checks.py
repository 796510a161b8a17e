import pytest

from servemake.client.telemetry import engine_metrics
from servemake.formats.points import Load
from servemake.formats.records import LoadRecords
from servemake.job.measuring.worker_checks import check_workers
from servemake.metrics.telemetry import point_telemetry

BUSY = {"work": 5}


def decode(computed, transferred):
    counts = {"computed_tokens": computed, "transferred_tokens": transferred}
    return BUSY | counts | {"prompt_tokens_by_source": computed + transferred}


@pytest.mark.parametrize(
    ("load", "after", "faults", "unchecked"),
    [
        ({}, [BUSY, BUSY, decode(10, 9990)], [], []),
        ({}, [BUSY, {}, decode(10, 9990)], ["prefill worker 1 sat idle"], []),
        ({"concurrency": 7}, [BUSY, {}, decode(10, 9990)], [], []),
        ({"prefix_tokens": 500}, [BUSY, {}, decode(10, 9990)], [], ["cache-aware"]),
        ({"turns": 2, "concurrency": 256}, [BUSY, {}, decode(10, 9990)], ["sat idle"], []),
        ({}, [{}, {}, None], [], ["idle prefill workers", "received its KV"]),
        ({}, [BUSY, BUSY, BUSY], [], ["by their source"]),
        ({}, [BUSY, BUSY, decode(10000, 0)], ["no KV was transferred"], []),
        ({}, [BUSY, BUSY, decode(9900, 100)], ["computed 99% of its prompt tokens"], []),
        ({}, [BUSY, BUSY, decode(2000, 8000)], ["computed 20% of its prompt tokens"], []),
        ({"isl": 40}, [BUSY, BUSY, decode(160, 240)], [], []),
    ],
)
def test_the_engines_counters_must_show_the_planned_work(
    make_launch, load, after, faults, unchecked
):
    plan = make_launch(roles={"prefill": {"nodes": 2, "workers": 2}}).plan
    point = Load(**{"isl": 1000, "osl": 8, "concurrency": 8, "requests": 10} | load)
    found = check_workers(plan, point, [{}, {}, {}], after)
    for expected, said in ((faults, found.faults), (unchecked, found.unchecked)):
        assert all(words in text for words, text in zip(expected, said, strict=True))
    if "computed_tokens" in (told := after[2] or {}):
        share = told["computed_tokens"] / told["prompt_tokens_by_source"]
        assert found.figures == {"decode_computed_share": share}


def figures(monkeypatch, *pages):
    """A worker's figures, if each of its nodes serves one of these pages during the point."""
    monkeypatch.setattr(engine_metrics, "_read_page", lambda page, _: engine_metrics._parse(page))
    reading = engine_metrics.read_engine(pages[:1], pages[1:])
    records = LoadRecords(**{name: [] for name in LoadRecords.__struct_fields__[:8]})
    return point_telemetry(records, ["decode"], [[{}], [reading], [reading]], []).engine


def test_sglangs_queues_and_acceptance_count_every_rank(monkeypatch):
    leader = (
        'sglang:spec_accept_length{dp_rank="0"} 2.2\nsglang:spec_accept_length{dp_rank="1"} 3.6\n'
        "sglang:num_queue_reqs 0\nsglang:num_decode_prealloc_queue_reqs 3000\n"
    )
    follower = (
        'sglang:spec_accept_length{dp_rank="2"} 2.0\nsglang:spec_accept_length{dp_rank="3"} 0\n'
        "sglang:num_decode_transfer_queue_reqs 900\n"
    )
    assert figures(monkeypatch, leader, follower) == {"queue_peak": 3900, "accept_length": 2.6}
    counters = (
        "sglang:generation_tokens_total 1010\nsglang:spec_verify_calls_total 400\n"
        "sglang:num_requests_total 10\n"
    )
    assert figures(monkeypatch, leader + counters)["accept_length"] == 2.5
