"""Dynamo's own frontend and mocker workers, with etcd, NATS and nginx, from rendered scripts."""

import sys

import pytest

from tests.programs import MOCKERS, MODEL, put_on_path
from tests.studies import until

# Runs inside the cluster's network.
ASK_ONCE = """
import sys, requests
from servemake.client.telemetry.engine_metrics import read_engine

def read():
    return [read_engine([f"http://10.77.0.{n + 1}:{7500 + n}/metrics"]) for n in range(2)]

before, body = read(), {"model": sys.argv[1], "prompt": "One", "max_tokens": 2}
requests.post("http://10.77.0.1:8000/v1/completions", json=body, proxies={"no_proxy": "*"})
print(*(new.get("work", 0) - old.get("work", 0) for old, new in zip(before, read())))
"""


@pytest.fixture
def study(slurm_study, need):
    put_on_path(slurm_study, need, "dynamo", "etcd", "nats-server", "nginx")
    return slurm_study


def test_prefill_and_decode_workers_are_measured_through_the_frontend(study):
    study.recipe(**MOCKERS, dynamo={"request_plane": "nats"})
    study.measure()
    assert [(p["valid"], p["failed"]) for p in study.points()] == [("true", "0")] * 2
    assert "servemake.simulator" not in "".join(
        path.read_text() for path in study.results.glob("jobs/*/scripts/commands/*")
    )
    assert not study.processes()


def test_nginx_spreads_requests_over_two_frontends(study):
    roles = {"prefill": None, "decode": None, "agg": {"nodes": 3, "workers": 3}}
    frontend = {"enable_multiple_frontends": True, "env": {"DYN_LOG": "info"}}
    study.recipe(**MOCKERS | {"roles": roles}, frontend=frontend, benchmark={"concurrencies": [12]})
    study.measure()
    assert [point["valid"] for point in study.points()] == ["true"]
    served = [study.logs(f"frontend-{n}-*").count("request completed") for n in range(2)]
    assert min(served) >= 12
    assert not study.processes()


def test_the_workers_own_metrics_show_which_of_them_sat_idle(study):
    """A single request can reach only one of two."""
    roles = {"prefill": None, "decode": None, "agg": {"nodes": 2, "workers": 2}}
    study.recipe(**MOCKERS | {"roles": roles}, benchmark={"type": "manual"})
    controller = study.start("results/points.csv")
    until(lambda: "To stop it" in controller.output() or controller.poll())
    printed = study.cluster.run(sys.executable, "-c", ASK_ONCE, MODEL.name)
    assert sorted(float(gain) > 0 for gain in printed.split()) == [False, True]
    (next(study.results.glob("jobs/*/scripts")).parent / "stop").touch()
    assert controller.wait(120) == 0
