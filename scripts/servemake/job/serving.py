"""Sends real requests, to learn whether a deployment whose workers are all there also serves."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from servemake.client.endpoint import Endpoint
from servemake.client.http.refusals import is_lasting, remedy_for
from servemake.client.http.single_request import ask
from servemake.client.http.target import Target
from servemake.cluster.job_spec import Timeouts
from servemake.errors import EndpointError
from servemake.formats.points import Point
from servemake.formats.results import Diagnosis
from servemake.job.diagnosis.hangs import HangDetector, HangLimits
from servemake.job.diagnosis.watch import Watch, in_background
from servemake.job.nodes.group import Nodes
from servemake.planning.plan import Listener, Plan

# For how many seconds a failed request is sent again:
ERRORS_S = 60  # routers list a worker some time before they route to it
SUSPECT_ERRORS_S = 10  # after a log line that usually means death
REFUSALS_S = 1  # if the server refuses the request itself
UNKNOWN_ROUTE_S = 10  # Dynamo answers 404 until it has read the model's tokenizer


@dataclass(frozen=True)
class ProbeStyle:
    """The probe asks for nothing that the job's points will not ask for."""

    chat: tuple[bool, ...] = (False, True)  # the endpoints to try; one answer is enough
    ignore_eos: bool = False

    @classmethod
    def of(cls, points: Sequence[Point]) -> "ProbeStyle":
        load = next((point.sent_load for point in points if point.sent_load), None)
        if points and all(point.uses_chat for point in points):
            return cls((True,), bool(load and load.ignore_eos))
        if not load:
            return cls()
        # A template that we lack, and a dataset of conversations, are left to the chat endpoint.
        may_chat = load.uses_chat or load.chat_template or load.dataset
        return cls((False, True) if may_chat else (False,), load.ignore_eos)


class ServingProbe:
    def __init__(
        self, plan: Plan, style: ProbeStyle, timeouts: Timeouts, nodes: Nodes, watch: Watch
    ) -> None:
        self._plan, self._style, self._timeouts = plan, style, timeouts
        self._nodes, self._watch = nodes, watch

    def wait_until_serving(self) -> None:
        """The first request may wait for kernels to compile, so it gets as long as a start."""
        idle_s = max(self._timeouts.token_s, self._timeouts.start_s)
        started = time.monotonic()
        while error := self.failure(idle_s, self._plan.readiness.longest_step_s):
            waited_s = time.monotonic() - started
            if waited_s > self._retry_s(error):
                remedy = remedy_for([error])
                cause = f"Every worker is up, but a request failed: {error}."
                advice = remedy.in_recipe if remedy else None
                raise self._watch.explain(Diagnosis(cause=cause, advice=advice))
            self._watch.pause(min(0.1 + waited_s / 4, 2))

    def failure(self, idle_s: float, busy_s: float) -> str | None:
        """Returns why a request gets no answer, through each frontend and a KV transfer."""
        limits = HangLimits(idle_s, busy_s, max(busy_s, self._plan.readiness.longest_step_s))
        detector = HangDetector(self._nodes.activity, self._watch, limits)

        def give_up() -> str | None:
            return (why := detector.why_hung()) and f"no token came, and {why}"

        return self._watch.during(self._ask_everywhere, give_up)

    def _retry_s(self, error: str) -> float:
        limit_s = min(self._timeouts.token_s, ERRORS_S)
        if error.startswith("HTTP 404"):
            return min(limit_s, UNKNOWN_ROUTE_S) if self._lists_a_model() else limit_s
        if is_lasting(error):
            return REFUSALS_S
        # Without a router there is nobody else to blame, even for an older line.
        is_direct = not self._plan.readiness.frontends
        is_suspect = self._watch.suspects or (is_direct and self._watch.logged_cause())
        return min(limit_s, SUSPECT_ERRORS_S) if is_suspect else limit_s

    def _lists_a_model(self) -> bool:
        """Behind a proxy, one frontend may know the model long before the others do."""
        with suppress(EndpointError):
            return all(Target(self._nodes.url(at)).models() for at in self._entry_points())
        return False

    def _entry_points(self) -> list[Listener]:
        listeners = (*self._plan.readiness.frontends, self._plan.endpoint)
        return list({(at.node_index, at.port): at for at in listeners}.values())

    def _ask_everywhere(self) -> str | None:
        asked = [in_background(partial(self._ask_each_endpoint, at)) for at in self._entry_points()]
        return next(filter(None, [one.result() for one in asked]), None)

    def _ask_each_endpoint(self, at: Listener) -> str | None:
        errors = []
        for error in map(partial(self._ask, at), self._style.chat):
            if not is_lasting(error):
                return error
            errors.append(str(error))
        # An endpoint that exists says more about its refusal than one that does not.
        return min(errors, key=lambda error: error.startswith(("HTTP 404", "HTTP 405")))

    def _ask(self, at: Listener, chat: bool) -> str | None:
        text = f"{time.time_ns()} is a number. Counting on from one: one, two, three,"
        endpoint = Endpoint(url=self._nodes.url(at), model=self._nodes.served_model_name)
        # The hang detector decides how long an answer may take.
        answer = ask(endpoint, text, 4, None, chat=chat, ignore_eos=self._style.ignore_eos)
        has_tokens = answer.text or answer.output_tokens
        return answer.error or (None if has_tokens else "there was no valid answer")
