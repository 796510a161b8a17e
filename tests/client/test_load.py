import os
import signal
import sys
import threading
import time
from contextlib import closing
from itertools import chain

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from servemake.client.endpoint import Endpoint
from servemake.client.http.single_request import ask
from servemake.client.load.run import run_load
from servemake.client.load.slo_cutoff import SloCutoff
from servemake.client.run_options import UNOBSERVED, Observer, RunOptions
from servemake.formats.points import Load
from servemake.formats.records import GIVEN_UP
from servemake.job.measuring.client_process import ClientProcess, MeasureRequest, PrepareRequest
from servemake.metrics.summary import summarize
from servemake.metrics.verdict import judge
from tests.client.files import send


def point(**settings):
    return Load(**{"isl": 50, "osl": 4, "concurrency": 2, "requests": 6} | settings)


def measure(server, load, observer=UNOBSERVED, processes=None, **options):
    endpoint = Endpoint(url=server.url, model="fake")
    return run_load(endpoint, load, RunOptions(**options), observer, processes)


@pytest.mark.parametrize("server", ["http", "https"], indirect=True)
@pytest.mark.parametrize("reuse", [False, True])
def test_large_requests_arrive_on_new_or_reused_connections(server, reuse):
    records = measure(server, point(isl=1_000_000, reuse_connections=reuse))
    assert records.prompt_tokens == [1_000_000] * 6
    assert len({request["port"] for request in server.measured}) == (2 if reuse else 6)


@pytest.mark.parametrize("server", ["https"], indirect=True)
def test_an_unknown_certificate_is_refused(server, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "certificate verify failed" in measure(server, point()).errors[0]
    assert not server.requests


def test_a_heartbeat_is_no_first_token_and_no_prompt_has_zero_tokens(server):
    answer, server.count = server.answer, lambda text: 0
    server.answer = lambda body: chain([{"choices": [{"text": ""}]}], answer(body))
    records = measure(server, point(requests=1))
    assert records.first_token_s[0] >= server.ttft_s
    assert records.prompt_tokens == [None]


@pytest.mark.parametrize(
    "reply",
    [
        (200, {"choices": [{"text": "1"}], "usage": {"prompt_tokens": "many"}}),
        (200, {"choices": [{"text": "", "finish_reason": "abort"}]}),
        (200, {"choices": []}),
        (307, {}),
    ],
)
def test_an_odd_answer_is_an_error_and_not_a_wrong_answer(server, reply):
    server.refusal = reply
    assert ask(Endpoint(url=server.url, model="fake"), "12,", 1, 10, chat=False).error


def test_the_api_key_is_sent_but_never_stored(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret\n")
    server.refusal = 403, {"error": "sk-secret is not allowed"}
    records = measure(server, point())
    assert server.requests[0]["authorization"] == "Bearer sk-secret"
    assert records.errors[0] == 'HTTP 403: {"error": "*** is not allowed"}'


def test_processes_share_the_requests_and_the_concurrency(server):
    server.ttft_s = 0.3
    records = measure(server, point(concurrency=7, requests=20), processes=3)
    assert len({request["text"] for request in server.measured}) == len(server.measured) == 20
    assert (records.client.processes, records.client.peak_concurrency) == (3, 7)


def test_late_usage_is_not_part_of_tpot(server):
    server.gap_s, server.usage_delay_s = 0.002, 1.5
    records = measure(server, point(osl=60, requests=2))
    assert max(records.last_token_s) < server.usage_delay_s


@pytest.mark.parametrize(("open_loop", "starts"), [(True, [0, 0.01, 0.02]), (False, None)])
def test_only_an_open_loop_counts_the_wait_for_a_slot(server, open_loop, starts):
    load = point(rate=100, arrivals="constant", concurrency=1, requests=3, open_loop=open_loop)
    records = measure(server, load)
    if open_loop:
        assert records.sent_s == starts
    else:
        assert records.sent_s[2] >= records.last_token_s[1]


@pytest.mark.parametrize("warmup", [0, 2])
def test_a_server_without_tokens_ends_the_point(server, warmup):
    measure(server, point(requests=1))
    server.ttft_s = 5
    load = point(warmup=warmup)
    records = measure(server, load, stall_timeout_s=0.3)
    assert "the server stalled" in judge(load, records)[-1]
    assert records.stall
    assert len(server.measured) == 3


@pytest.mark.parametrize("processes", [1, 2])
def test_a_point_is_given_up_once_it_cannot_meet_its_limits(server, processes):
    server.ttft_s = 0.02
    load = point(requests=40)
    records = measure(server, load, limits=(("ttft", 95, 10),), processes=processes)
    assert records.stopped == GIVEN_UP
    assert len(records.sent_s) in (3, 4)  # two may be late, and one more is in flight
    assert not any(records.errors)
    assert not measure(server, point(), limits=(("ttft", 95, 10**6),)).stopped


@given(st.lists(st.integers(1, 20), min_size=1, max_size=200), st.sampled_from([50, 90, 95, 99]))
def test_a_point_is_given_up_exactly_when_no_other_latencies_could_save_it(seconds, rank):
    lateness = SloCutoff((("tpot", rank, 15_500),), len(seconds), concurrency=1)
    for tpot in seconds:
        lateness.count(0, 1, 1 + 2 * tpot, 3)
    assert lateness.is_out_of_reach == (np.percentile(seconds, rank, method="lower") > 15.5)


def test_a_point_that_is_given_up_has_sent_two_rounds():
    cutoff, given_up = SloCutoff((("ttft", 95, 10),), requests=80, concurrency=8), []
    for _ in range(8):
        cutoff.count(0, 1, 2, 3)
        given_up.append(cutoff.is_out_of_reach)
    assert given_up == [False] * 7 + [True]


def test_at_a_low_concurrency_the_gaps_come_from_every_request(server):
    server.gap_s = 0.01
    records = measure(server, point(requests=6, osl=8))
    assert sum(records.event_gaps_us.values()) > 3 * 7


def test_waiting_behind_requests_that_progress_is_no_stall(server):
    turn, answer = threading.Lock(), server.answer

    def one_at_a_time(body):
        with turn:
            yield from answer(body)

    server.answer, server.gap_s = one_at_a_time, 0.01
    records = measure(server, point(concurrency=8, requests=8, osl=30), stall_timeout_s=1)
    assert records.errors == [None] * 8


def test_the_workflows_client_waits_between_warm_up_and_measurement(server):
    client, seen = (
        ClientProcess([sys.executable, "-m", "servemake.job.measuring.client_process"], os.environ),
        [],
    )
    observer = Observer(warmed_up=lambda: seen.append(len(server.measured)))
    with closing(client):
        client.ask(PrepareRequest(Endpoint(url=server.url, model="fake"), []), observer)
        client.ask(MeasureRequest(point(warmup=3), RunOptions()), observer)
    assert (seen, len(server.measured)) == ([3], 9)


def test_a_point_whose_requests_fail_is_given_up(server):
    server.refusal = 503, {}
    load = point(requests=1000, warmup=3)
    records = measure(server, load, give_up_above=0.001)
    assert len(records.errors) < 10
    assert records.warmup_failed == 3
    assert "too many requests had failed" in judge(load, records)[1]


@pytest.mark.parametrize(
    ("load", "ttft_s", "gap_s"),
    [(point(), 0.3, 0.01), (point(requests=2, osl=20_000), 0, 0.0001)],
    ids=["slots stay idle", "the server is held back"],
)
def test_a_client_that_was_paused_says_so(server, load, ttft_s, gap_s):
    server.ttft_s, server.gap_s = ttft_s, gap_s
    measure(server, point(requests=1))
    before, paused = set(psutil.Process().children()), []

    def pause_once(done, total):
        if not paused:
            paused.extend(set(psutil.Process().children()) - before)
            os.kill(paused[0].pid, signal.SIGSTOP)
            time.sleep(1)
            os.kill(paused[0].pid, signal.SIGCONT)

    assert "the load client lagged" in str(
        judge(load, measure(server, load, Observer(progress=pause_once)))
    )


def test_raising_from_progress_cancels_the_point(server):
    before = psutil.Process().children()
    with pytest.raises(ZeroDivisionError):
        measure(server, point(requests=1000), Observer(progress=lambda done, total: done and 1 / 0))
    assert psutil.Process().children() == before


def test_a_point_without_successes_has_no_latencies(server):
    server.refusal = 500, {}
    metrics = summarize(point(), measure(server, point()))
    assert (metrics.failed, metrics.ttft_p50_ms, metrics.output_tok_s) == (6, None, None)


def test_a_large_load_on_a_local_server_comes_from_several_addresses(server, monkeypatch):
    monkeypatch.setattr("servemake.client.http.connection._STREAMS_PER_SOURCE", 2)
    sources = set()
    server.verify_request = lambda _, address: not sources.add(address[0])
    _, records = send(server, isl=20, osl=2, concurrency=6, requests=6)
    assert (records.errors, len(sources)) == ([None] * 6, 3)
