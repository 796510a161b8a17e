"""A sender is one process of the load client. It keeps its share of the slots filled."""

import heapq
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
    due_s: list[float] | None  # when each conversation may start; None is at once
    timed_from_due: bool
    must_fill: bool  # an answer that is shorter than was asked has failed
    max_failures: float
    limits: Limits  # an SLO's; no more is sent once the phase has missed it
    secret: str | None  # is masked in errors


class Sender:
    def __init__(
        self, phase: LoadPhase, scoreboard: Scoreboard, sockets: Sockets, slots: int
    ) -> None:
        self._phase = phase
        self._scoreboard = scoreboard
        self._sockets = sockets
        with scoreboard.lock:  # held by the parent until all processes are there
            self._started: float = scoreboard.started.value
        self._free_since: deque[float | None] = deque([None] * slots)
        # Each waiting turn: when it is due, its index, and the request and answer before it.
        self._next_turns: list[tuple[float, int, Request | None, str]] = []
        self._unfinished: dict[int, list[int]] = {}  # a conversation's turns share one counter
        self._claimed: int | None = None
        self._exhausted = False
        sockets.attach(self._record)

    def run(self, orphaned: Callable[[], bool]) -> None:
        next_check = 0.0
        while not self._exhausted or self._sockets.open or self._next_turns:
            wait_s = self._start_what_is_due()
            if 0 < wait_s < _POLL_RESOLUTION_S:
                time.sleep(wait_s)
                continue
            self._sockets.poll(max(0.0, min(wait_s - _POLL_RESOLUTION_S, TICK_S)))
            if (now := time.monotonic()) > next_check:
                next_check = now + 5 * TICK_S
                if self._has_stalled(now) or orphaned():
                    seconds = self._phase.stall_timeout_s
                    self._sockets.abandon(f"stalled: {STALL} for {seconds:g} s")
                    return

    def _start_what_is_due(self) -> float:
        """Returns the seconds until the next request is due."""
        phase = self._phase
        for _ in range(_STARTS_PER_POLL):
            if (
                self._scoreboard.failed.value > phase.max_failures
                or self._scoreboard.is_out_of_reach
            ):
                self._exhausted = True
                self._next_turns.clear()
            turn_s = self._next_turns[0][0] - time.monotonic() if self._next_turns else 2 * TICK_S
            if turn_s <= 0:
                self._send_next_turn()
                continue
            if self._exhausted or not self._free_since:
                return turn_s
            if self._claimed is None:
                self._claimed = self._scoreboard.claim()
            if self._claimed >= len(phase.workload.starts):
                self._exhausted = True
            elif wait_s := self._open_conversation(self._claimed):
                return min(wait_s, turn_s)
        return 0.0

    def _open_conversation(self, number: int) -> float:
        phase = self._phase
        due = self._started + phase.due_s[number] if phase.due_s else None
        if due and (early_s := due - time.monotonic()) > 0:
            return early_s
        self._claimed, index = None, phase.workload.starts[number]
        possible = max(filter(None, (due, self._free_since.popleft())), default=None)
        if pause_s := phase.workload.pause_s(index):
            heapq.heappush(self._next_turns, (time.monotonic() + pause_s, index, None, ""))
            return 0.0
        self._send(
            index, phase.workload.request(index), possible, due if phase.timed_from_due else None
        )
        return 0.0

    def _send_next_turn(self) -> None:
        due, index, previous, answer = heapq.heappop(self._next_turns)
        workload = self._phase.workload
        request = (
            workload.follow_up(index, previous, answer) if previous else workload.request(index)
        )
        self._send(index, request, due)

    def _send(
        self, index: int, request: Request, possible: float | None, clock: float | None = None
    ) -> None:
        """It could have been sent at `possible`. It is timed from `clock`, or else from now."""
        workload = self._phase.workload
        route, body = workload.encode(request)
        reply = Reply(request.output_tokens, keep_text=workload.needs_answers)
        if not workload.needs_answers:
            request = Request("", request.prompt_tokens, request.output_tokens)  # frees the text
        now = time.monotonic()
        stream = InFlight(index, request, reply, clock or now, now - (possible or now))
        self._sockets.start(stream, route, body)

    def _record(self, stream: InFlight, ended: float) -> None:
        phase, workload = self._phase, self._phase.workload
        error = stream.reply.failure(must_fill=phase.must_fill)
        if error and phase.secret:
            error = error.replace(phase.secret, "***")
        self._scoreboard.record(stream.index, stream.row(ended), error)
        unfinished = self._unfinished.pop(stream.index, [1])
        unfinished[0] -= 1
        for index in workload.followers(stream.index):
            due = max(ended + workload.pause_s(index), self._started + workload.earliest_s(index))
            answer = "".join(stream.reply.texts or ())
            heapq.heappush(self._next_turns, (due, index, stream.request, answer))
            self._unfinished[index] = unfinished
            unfinished[0] += 1
        if not unfinished[0]:  # a conversation keeps its slot while its user thinks
            self._free_since.append(ended)

    def _has_stalled(self, now: float) -> bool:
        """Requests may queue for any time, as long as the server yields tokens to some."""
        scoreboard = self._scoreboard
        scoreboard.last_token.value = max(scoreboard.last_token.value, self._sockets.last_token)
        if oldest := next(iter(self._sockets.open.values()), None):
            quiet_since = max(scoreboard.last_token.value, oldest.delivered or oldest.sent)
            scoreboard.silent_s.value = now - quiet_since
            if now - quiet_since > self._phase.stall_timeout_s:
                scoreboard.stalled.value = True
        return bool(scoreboard.stalled.value)
