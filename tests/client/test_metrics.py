import msgspec
import pytest

from servemake.formats.points import Load
from servemake.formats.records import ClientHealth, LoadRecords
from servemake.metrics.summary import summarize
from servemake.metrics.verdict import judge

HEALTHY = ClientHealth(
    processes=1,
    cpu_s=1,
    events=1,
    peak_concurrency=2,
    send_lag_mean_s=0.001,
    send_lag_p99_s=0.002,
    read_lag_p99_s=0,
)


def point(requests=2, **settings):
    return Load(isl=100, osl=11, concurrency=2, requests=requests, **settings)


def records(count=2, failed=0, **changes):
    columns = {
        "sent_s": [0.0] * count,
        "first_token_s": [0.5] * count,
        "last_token_s": [2.5] * count,
        "prompt_tokens": [100] * count,
        "output_tokens": [11] * count,
        "asked_prompt_tokens": [100] * count,
        "asked_output_tokens": [11] * count,
        "errors": ["cut"] * failed + [None] * (count - failed),
        "client": HEALTHY,
    }
    return LoadRecords(**columns | changes)


def test_metrics_follow_their_definitions():
    metrics = summarize(point(), records(3, failed=1, first_token_s=[0.1, 0.5, 1.5]))
    assert (metrics.requests, metrics.failed, metrics.duration_s) == (3, 1, 2.5)
    assert (metrics.ttft_p50_ms, metrics.ttft_p99_ms, metrics.e2e_p50_ms) == (1000, 1490, 2500)
    assert metrics.tpot_p50_ms == 150
    assert metrics.interactivity_tok_s == pytest.approx(1000 / 150)
    assert (metrics.output_tok_s, metrics.input_tok_s, metrics.total_tok_s) == (8.8, 80, 88.8)


def test_one_token_has_no_tpot():
    metrics = summarize(point(), records(output_tokens=[1, 1]))
    assert metrics.tpot_p50_ms is metrics.interactivity_tok_s is None


def test_no_requests_give_no_numbers():
    assert summarize(point(), records(0)).duration_s is None
    assert judge(point(), records(0)) == ["only 0 of 2 requests were sent"]


def test_one_failure_in_a_thousand_is_allowed():
    assert judge(point(1000), records(1000, failed=1)) == []
    assert judge(point(999), records(999, failed=1)) == ["1 of 999 requests failed (1 x cut)"]
    assert judge(point(), records(failed=1), max_failed_fraction=0.5) == []


def test_prompt_lengths_may_differ_by_special_tokens_only():
    assert judge(point(), records(prompt_tokens=[101, None])) == []
    assert "lengths were off" in judge(point(), records(prompt_tokens=[100, 90]))[0]
    unknown = records(prompt_tokens=[None, None], counted_by="server")
    assert "lengths are unknown" in judge(point(), unknown)[0]


def test_streams_that_a_proxy_held_back_are_invalid():
    long = {"output_tokens": [100, 100], "first_token_s": [2.499, 2.5]}
    assert "arrived all at once" in judge(point(), records(**long))[0]
    assert judge(point(), records(**long | {"first_token_s": [2.4, 2.4]})) == []


@pytest.mark.parametrize(
    ("change", "settings", "reason"),
    [
        ({"peak_concurrency": 1}, {}, "concurrency 2 was not reached"),
        ({"peak_concurrency": 1}, {"rate": 1}, None),
        ({"send_lag_mean_s": 0.2}, {}, "left 200 ms late on average"),
        ({"send_lag_p99_s": 0.2}, {}, None),
        ({"send_lag_p99_s": 0.2}, {"rate": 1, "open_loop": True}, "left 200 ms late at p99"),
        ({"read_lag_p99_s": 0.2}, {}, "timed up to 200 ms late"),
    ],
)
def test_the_client_is_judged_too(change, settings, reason):
    reasons = judge(point(**settings), records(client=msgspec.structs.replace(HEALTHY, **change)))
    assert reason in reasons[0] if reason else not reasons
