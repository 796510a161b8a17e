"""A warm-up is repeated until a pass takes as long as the one before it."""

import time

import pytest

from servemake.client.endpoint import Endpoint
from servemake.client.load import warmup
from servemake.client.observer import Observer
from servemake.client.run_point import Client, RunOptions
from servemake.formats.points import Load

SETTINGS = {"isl": 32, "osl": 4, "concurrency": 2, "requests": 4, "warmup": 2}


@pytest.fixture
def measure(server, monkeypatch):
    """The server pauses at some requests, as an engine does that meets a new shape of batch."""
    monkeypatch.setattr(warmup, "TOLERANCE_S", 0.1)  # the machine may be busy
    client, answer = Client(Endpoint(url=server.url, model="fake")), server.answer

    def run(pauses, steady_s=30, **settings):
        def pausing(body):
            time.sleep(pauses.get(len(server.measured), 0) if body["max_tokens"] > 1 else 0)
            yield from answer(body)

        server.answer, sent = pausing, []
        server.requests.clear()
        observer = Observer(warmed_up=lambda: sent.append(len(server.measured)))
        client.run_point(Load(**SETTINGS | settings), RunOptions(steady_s=steady_s), observer)
        return sent[0]

    return run


def test_the_warm_up_goes_on_while_the_server_pauses(measure, server):
    assert measure({2: 1.2, 4: 0.5}) == 8
    assert len({request["text"] for request in server.measured}) == 12


def test_a_steady_server_costs_one_more_pass_and_a_repeat_none(measure):
    assert measure({}) == 4
    assert measure({}, repeat=1) == 2


def test_a_long_warm_up_and_a_missing_one_are_not_repeated(measure):
    assert measure({2: 0.6}, steady_s=1) == 2
    assert measure({}, warmup=0) == 0
