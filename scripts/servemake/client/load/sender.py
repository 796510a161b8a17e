"""A sender is one process of the load client. It keeps its share of the slots filled."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from servemake.client.http.in_flight import InFlight
from servemake.client.http.reply import Reply
from servemake.client.http.sockets import TICK_S, Sockets
from servemake.client.load.scoreboard import Scoreboard
from servemake.client.prompts.requests import RandomRequests, Request
from servemake.formats.points import Limits
from servemake.formats.records import STALL

_STARTS_PER_POLL = 16  # a burst of new requests must not keep first tokens waiting
_POLL_RESOLUTION_S = 0.001


@dataclass(frozen=True, kw_only=True)
class LoadPhase:
    """A phase is one run of requests: the probes, the warm-up or the measurement."""

    workload: RandomRequests
    requests: int
    concurrency: int
    stall_timeout_s: float
    due_s: list[float] | None = None  # when each conversation may start; None is at once
    timed_from_due: bool = False
    must_fill: bool = True
    max_failures: float = float("inf")
    limits: Limits = ()  # no more is sent once the phase cannot stay within them
    secret: str | None = None


class Sender:
    def __init__(
        self, phase: LoadPhase, scoreboard: Scoreboard, streams: Sockets, slots: int
    ) -> None:
        self._phase = phase
        self._scoreboard = scoreboard
        self._streams = streams
        self._turns = phase.workload.turns
        with scoreboard.lock:  # held by the parent until all processes are there
            self._started: float = scoreboard.started.value
        self._free_since: deque[float | None] = deque([None] * slots)
        self._next_turns: deque[tuple[int, Request, float]] = deque()
        self._claimed: int | None = None
        self._exhausted = False
        streams.attach(self._record)

    def run(self, orphaned: Callable[[], bool]) -> None:
        next_check = 0.0
        while not self._exhausted or self._streams.open or self._next_turns:
            wait_s = self._start_what_is_due()
            if 0 < wait_s < _POLL_RESOLUTION_S:
                time.sleep(wait_s)
                continue
            self._streams.poll(max(0.0, min(wait_s - _POLL_RESOLUTION_S, TICK_S)))
            if (now := time.monotonic()) > next_check:
                next_check = now + 5 * TICK_S
                if self._has_stalled(now) or orphaned():
                    seconds = self._phase.stall_timeout_s
                    self._streams.abandon(f"stalled: {STALL} for {seconds:g} s")
                    return

    def _start_what_is_due(self) -> float:
        """Returns how long nothing more will be."""
        phase = self._phase
        for _ in range(_STARTS_PER_POLL):
            if (
                self._scoreboard.failed.value > phase.max_failures
                or self._scoreboard.is_out_of_reach
            ):
                self._exhausted = True
                self._next_turns.clear()
            if self._next_turns:
                self._send(*self._next_turns.popleft())
                continue
            if self._exhausted or not self._free_since:
                return 2 * TICK_S
            if self._claimed is None:
                self._claimed = self._scoreboard.claim(self._turns)
            if self._claimed >= phase.requests:
                self._exhausted = True
            elif wait_s := self._open_conversation(self._claimed):
                return wait_s
        return 0.0

    def _open_conversation(self, index: int) -> float:
        phase = self._phase
        due = self._started + phase.due_s[index // self._turns] if phase.due_s else None
        if due and (early_s := due - time.monotonic()) > 0:
            return early_s
        self._claimed = None
        possible = max(filter(None, (due, self._free_since.popleft())), default=None)
        self._send(
            index, phase.workload.request(index), possible, due if phase.timed_from_due else None
        )
        return 0.0

    def _send(
        self, index: int, request: Request, possible: float | None, clock: float | None = None
    ) -> None:
        route, body = self._phase.workload.encode(request)
        reply = Reply(request.output_tokens, keep_text=self._turns > 1)
        if self._turns == 1:
            request = Request("", request.prompt_tokens, request.output_tokens)  # frees the text
        now = time.monotonic()
        stream = InFlight(index, request, reply, clock or now, now - (possible or now))
        self._streams.start(stream, route, body)

    def _record(self, stream: InFlight, ended: float) -> None:
        phase = self._phase
        error = stream.reply.failure(must_fill=phase.must_fill)
        if error and phase.secret:
            error = error.replace(phase.secret, "***")
        self._scoreboard.record(stream.index, stream.row(ended), error)
        following = stream.index + 1
        if following % self._turns and following < phase.requests:
            answer = "".join(stream.reply.texts or ())
            request = phase.workload.follow_up(following, stream.request, answer)
            self._next_turns.append((following, request, ended))
        else:
            self._free_since.append(ended)

    def _has_stalled(self, now: float) -> bool:
        """Requests may queue for any time, as long as the server yields tokens to some."""
        scoreboard = self._scoreboard
        scoreboard.last_token.value = max(scoreboard.last_token.value, self._streams.last_token)
        if oldest := next(iter(self._streams.open.values()), None):
            quiet_since = max(scoreboard.last_token.value, oldest.delivered or oldest.sent)
            scoreboard.silent_s.value = now - quiet_since
            if now - quiet_since > self._phase.stall_timeout_s:
                scoreboard.stalled.value = True
        return bool(scoreboard.stalled.value)
