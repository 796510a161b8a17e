"""Dynamo's own frontend and mocker workers, with etcd, NATS and nginx, from rendered scripts."""

import pytest

from tests.programs import MOCKERS, put_on_path


@pytest.fixture
def study(slurm_study, need):
    put_on_path(slurm_study, need, "dynamo", "etcd", "nats-server", "nginx")
    return slurm_study


def test_prefill_and_decode_workers_are_measured_through_the_frontend(study):
    study.recipe(**MOCKERS, dynamo={"request_plane": "nats"})
    study.run()
    assert [(p["valid"], p["failed"]) for p in study.points()] == [("true", "0")] * 2
    assert "servemake.simulator" not in "".join(
        path.read_text() for path in study.results.glob("jobs/*/scripts/commands/*")
    )
    assert not study.processes()


def test_nginx_spreads_requests_over_two_frontends(study):
    roles = {"prefill": None, "decode": None, "agg": {"nodes": 3, "workers": 3}}
    frontend = {"enable_multiple_frontends": True, "env": {"DYN_LOG": "info"}}
    study.recipe(**MOCKERS | {"roles": roles}, frontend=frontend, benchmark={"concurrencies": [12]})
    study.run()
    assert [point["valid"] for point in study.points()] == ["true"]
    served = [study.logs(f"frontend-{n}-*").count("request completed") for n in range(2)]
    assert min(served) >= 12
    assert not study.processes()
