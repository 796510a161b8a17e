"""Whether every planned worker is there, and whether they serve."""

import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import requests
from msgspec.structs import replace

from servemake.client.http.session import direct_session
from servemake.cluster.job_spec import Timeouts
from servemake.formats.results import Diagnosis
from servemake.job.diagnosis.watch import Watch
from servemake.job.nodes.group import Nodes
from servemake.planning.plan import Listener, Plan

POLL_S = 0.1
TIMEOUT_S = 10
LEAST_ACTIVITY_BYTES = 8 << 20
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
    def __init__(
        self, plan: Plan, timeouts: Timeouts, nodes: Nodes, watch: Watch, api_key: str | None
    ) -> None:
        self._plan, self._timeouts, self._nodes, self._watch = plan, timeouts, nodes, watch
        self._were_healthy: set[Listener] = set()
        self._http = direct_session()
        self._http.headers["Connection"] = "close"
        if api_key:
            self._http.headers["Authorization"] = f"Bearer {api_key}"

    def missing(self) -> Diagnosis | None:
        """The first part of the deployment that is not there."""
        plan = self._plan
        with ThreadPoolExecutor(32) as pool:
            alive = list(pool.map(self._is_alive, (worker.health for worker in plan.workers)))
        for worker, is_alive in zip(plan.workers, alive, strict=True):
            if not is_alive:
                leader = next(
                    p
                    for p in plan.processes
                    if (p.role, p.worker_index) == (worker.role, worker.index)
                )
                return Diagnosis(cause=f"{leader.name} does not answer", process=leader.name)
        for frontend in plan.readiness.frontends:
            if cause := self._unregistered(frontend):
                return Diagnosis(cause=cause)
        return None

    def refusal(self, timeout_s: float, at: Listener | None = None) -> str | None:
        """Why a real request gets no answer, through the frontend and a KV transfer."""
        body = {
            "model": self._plan.served_model_name,
            "prompt": f"{time.time_ns()} is a number. Counting on from one: one, two, three,",
            "max_tokens": 4,
            "temperature": 0,
            "ignore_eos": True,
        }
        url = self._nodes.url(at or self._plan.endpoint, "/v1/completions")
        try:
            response = self._http.post(url, json=body, timeout=(TIMEOUT_S, timeout_s))
            if not response.ok:
                return f"a request got HTTP {response.status_code}: {response.text[:300].strip()}"
            answer = response.json()
            if answer["choices"][0].get("text") or answer["usage"]["completion_tokens"]:
                return None
        except requests.Timeout:
            return f"a request got no token within {timeout_s:g} s"
        except _NO_ANSWER:
            pass
        return "a request got no valid answer"

    def wait_until_registered(self) -> None:
        timeout_s = min(self._timeouts.start_s, self._plan.readiness.timeout_s)
        watch, activity, asked = self._watch, 0, time.monotonic()
        while missing := self.missing():
            watch.pause(POLL_S)
            if time.monotonic() - max(asked, watch.last_progress) > timeout_s / 4:
                before, activity, asked = activity, self._nodes.activity(), time.monotonic()
                if abs(activity - before) > LEAST_ACTIVITY_BYTES:
                    watch.last_progress = asked
            if time.monotonic() - watch.last_progress > timeout_s:
                raise watch.explain(
                    Diagnosis(
                        cause=f"The start made no progress for {timeout_s:g} s: {missing.cause}.",
                        process=missing.process,
                        advice="If it is only slow and silent, raise patience.start_s in the "
                        "config and health_check in the recipe.",
                    )
                )

    def wait_until_serving(self) -> None:
        """Routers list a worker a moment before they route to it, and kernels compile on use."""
        timeouts = self._timeouts
        started = time.monotonic()
        while refusal := self._any_refusal(max(timeouts.token_s, timeouts.start_s)):
            waited_s = time.monotonic() - started
            if waited_s > min(timeouts.token_s, 60):
                cause = f"Every worker is up, but {refusal}."
                raise self._watch.explain(Diagnosis(cause=cause))
            self._watch.pause(min(POLL_S + waited_s / 4, 2))

    def _any_refusal(self, timeout_s: float) -> str | None:
        """Each frontend behind a proxy loads the model's tokenizer in its own time."""
        entrances = (*self._plan.readiness.frontends, self._plan.endpoint)
        distinct = {(at.node_index, at.port): at for at in entrances}.values()
        with ThreadPoolExecutor(len(distinct)) as pool:
            return next(filter(None, pool.map(partial(self.refusal, timeout_s), distinct)), None)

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
