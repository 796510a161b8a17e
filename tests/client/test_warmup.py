"""A short point runs unmeasured until the server has stopped getting faster."""

import time

import pytest

from servemake.client.endpoint import Endpoint
from servemake.client.load import warmup
from servemake.client.run_options import Observer, RunOptions
from servemake.client.run_point import Client
from servemake.formats.points import Load

SETTINGS = {"isl": 32, "osl": 4, "concurrency": 2, "requests": 4, "warmup": 2}


@pytest.fixture
def measure(server, monkeypatch):
    """The server pauses at some requests, as an engine does that meets a new shape of batch."""
    monkeypatch.setattr(warmup, "TOLERANCE_S", 0.1)  # the machine may be busy
    client, answer = Client(Endpoint(url=server.url, model="fake")), server.answer

    def run(pauses, steady_s=30, **settings):
        def pausing(body):
            if body["max_tokens"] > 1:
                time.sleep(pauses.get(server.measured.index(body) + 1, 0))
            yield from answer(body)

        server.answer, sent = pausing, []
        server.requests.clear()
        observer = Observer(warmed_up=lambda: sent.append(len(server.measured)))
        client.run_point(Load(**SETTINGS | settings), RunOptions(steady_s=steady_s), observer)
        return sent[-1]  # the requests before the run that counts

    return run


def test_a_short_point_first_runs_with_its_own_lengths_and_other_text(measure, server):
    assert measure({}, range_ratio=0.5, concurrency=1) == 6
    sent = [(len(one["text"].split()), one["max_tokens"]) for one in server.measured]
    assert sent[2:6] == sent[6:]
    assert len({request["text"] for request in server.measured}) == 10


def test_it_is_measured_again_while_the_server_gets_faster(measure):
    assert measure({6: 1.6, 10: 0.8}) == 14


def test_a_repeat_a_long_point_and_one_without_a_warm_up_run_once(measure):
    assert measure({}, steady_s=0.05) == 2
    assert measure({}, repeat=1) == 2
    assert measure({}, warmup=0) == 0
