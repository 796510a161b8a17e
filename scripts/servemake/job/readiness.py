"""Checks that every planned worker is up, and known to every frontend."""

import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import requests
from msgspec.structs import replace

from servemake.client.http.session import direct_session
from servemake.client.http.target import api_key, authorization
from servemake.cluster.job_spec import Timeouts
from servemake.formats.results import Diagnosis
from servemake.job.diagnosis.hangs import SUSPECT_IDLE_S, HangDetector, HangLimits
from servemake.job.diagnosis.watch import Watch
from servemake.job.nodes.group import Nodes
from servemake.planning.plan import Listener, Plan, Worker

POLL_S = 0.1
TIMEOUT_S = 10
SECOND_LOOK_S = 0.5
_NO_ANSWER = (requests.RequestException, LookupError, TypeError, AttributeError)
DYNAMO_DECODERS = ("decode", "backend", "tensorrt_llm")


def _dynamo(answer: Any) -> tuple[int, int]:
    components = [i["component"] for i in answer["instances"] if i["endpoint"] == "generate"]
    return components.count("prefill"), sum(map(components.count, DYNAMO_DECODERS))


def _router(answer: Any) -> tuple[int, int]:
    roles = [str(w["worker_type"]).lower() for w in answer["workers"] if w.get("is_healthy", True)]
    prefill = sum("prefill" in role for role in roles)
    return prefill, len(roles) - prefill


# Where each frontend lists its workers, and how to count prefill and decode in that list.
REGISTRIES: dict[str, tuple[str, Callable[[Any], tuple[int, int]]]] = {
    "dynamo": ("/health", _dynamo),
    "sglang-router": ("/workers", _router),
    "vllm-router": ("/workers", _router),
}


class Readiness:
    def __init__(self, plan: Plan, timeouts: Timeouts, nodes: Nodes, watch: Watch) -> None:
        self._plan, self._timeouts, self._nodes, self._watch = plan, timeouts, nodes, watch
        self._were_healthy: set[Listener] = set()
        self._have_started: set[Worker] = set()
        self._ready = 0  # the workers that answered at the last look
        self._http = direct_session()
        self._http.headers.update({"Connection": "close", **authorization(api_key())})

    def missing(self) -> Diagnosis | None:
        """Returns the first part of the deployment that is not there."""
        plan = self._plan
        with ThreadPoolExecutor(32) as pool:
            alive = list(pool.map(self._is_alive, (worker.health for worker in plan.workers)))
        self._ready, dead = sum(alive), []
        for worker, is_alive in zip(plan.workers, alive, strict=True):
            own = (p for p in plan.processes if p.role == worker.role)
            names = [process.name for process in own if process.worker_index == worker.index]
            if not is_alive:
                dead.append(Diagnosis(cause=f"{names[0]} does not answer", process=names[0]))
            elif worker.health and worker.health.health_path and worker not in self._have_started:
                # An error that it logged while it was starting was one that it caught.
                self._have_started.add(worker)
                for name in names:
                    self._watch.suspects.pop(name, None)
        if dead:
            return dead[0]
        for frontend in plan.readiness.frontends:
            if cause := self._unregistered(frontend):
                return Diagnosis(cause=cause)
        return None

    def missing_twice(self) -> Diagnosis | None:
        """One failed health check proves nothing: an engine may be slow to answer it."""
        if not self.missing():
            return None
        self._watch.pause(SECOND_LOOK_S)
        return self.missing()

    def wait_until_registered(self, show: Callable[..., None]) -> None:
        """`show` is given the ready and the planned workers whenever that count changes."""
        allowed_s = self._plan.readiness.timeout_s
        limits = HangLimits(idle_s=min(self._timeouts.start_s, allowed_s), busy_s=allowed_s)
        detector = HangDetector(self._nodes.activity, self._watch, limits)
        shown = None
        while True:
            missing = self.missing()
            if shown != (shown := self._ready):
                show(workers=(shown, len(self._plan.workers)))
            if not missing:
                return
            self._watch.pause(POLL_S)
            if why := detector.why_hung():
                raise self._watch.explain(
                    Diagnosis(
                        cause=f"The start made no progress: {missing.cause}, and {why}.",
                        process=missing.process,
                        advice="If it is only slow and silent, raise patience.start_s in the "
                        "config and health_check in the recipe.",
                    )
                )

    def wait_for_return(self, when: str) -> None:
        """A router drops a worker whose health checks were slow, and readmits it minutes later."""
        started = time.monotonic()
        while missing := self._watch.during(self.missing):
            timeout_s = self._timeouts.token_s
            if self._watch.logged_cause() and missing.process:
                timeout_s = min(timeout_s, SUSPECT_IDLE_S)
            if time.monotonic() - started > timeout_s:
                cause = f"{when}, {missing.cause}, even after {timeout_s:g} s."
                raise self._watch.explain(replace(missing, cause=cause))
            self._watch.pause(SECOND_LOOK_S)

    def _is_alive(self, health: Listener | None) -> bool:
        if health is None:
            return True
        # SGLang's /health generates a token and takes a second, so it is asked only until it is up.
        if health in self._were_healthy and health.health_path:
            return self._answers(replace(health, health_path="/v1/models"))
        if (is_up := self._answers(health)) and self._plan.deployment.engine == "sglang":
            self._were_healthy.add(health)
        return is_up

    def _unregistered(self, frontend: Listener) -> str | None:
        expected = self._plan.readiness
        where = f"the frontend on node {frontend.node_index}"
        if expected.protocol not in REGISTRIES:
            return None if self._answers(frontend) else f"{where} does not answer"
        path, count = REGISTRIES[expected.protocol]
        try:
            answer = self._http.get(self._nodes.url(frontend, path), timeout=TIMEOUT_S).json()
            prefill, decode = count(answer)
        except _NO_ANSWER:
            return f"{where} does not answer"
        if prefill < expected.prefill or decode < expected.decode:
            return (
                f"{where} knows {prefill} of {expected.prefill} prefill and "
                f"{decode} of {expected.decode} decode or aggregated workers"
            )
        return None

    def _answers(self, listener: Listener) -> bool:
        try:
            if listener.health_path:
                url = self._nodes.url(listener, listener.health_path)
                return self._http.get(url, timeout=TIMEOUT_S).ok
            # Such a port may speak gRPC.
            address = (self._nodes.address(listener.node_index), listener.port)
            with socket.create_connection(address, TIMEOUT_S):
                return True
        except OSError:
            return False
