"""Holds the timings of one request in flight, and decides how long its socket may go unread."""

from servemake.client.http.connection import Connection
from servemake.client.http.reply import Reply
from servemake.client.prompts.requests import Request

_MAX_UNREAD_BYTES = 8192  # far below the receive window, so that the server never blocks
_MIN_UNREAD_EVENTS = 2
_FEWEST_CHARACTERS_PER_TOKEN = 2


class InFlight:
    __slots__ = (
        "connection",
        "delivered",
        "first",
        "first_text",
        "index",
        "last",
        "read_lag",
        "received_bytes",
        "reply",
        "request",
        "send_lag",
        "sent",
        "wake_at",
    )

    def __init__(
        self, index: int, request: Request, reply: Reply, sent: float, send_lag: float
    ) -> None:
        self.index = index
        self.request = request
        self.reply = reply
        self.sent = sent
        self.send_lag = send_lag
        self.connection: Connection | None = None
        self.delivered = self.first = self.first_text = self.last = 0.0
        self.read_lag = self.wake_at = 0.0
        self.received_bytes = 0  # since the first token

    def nap(self, tokens_per_event: float | None, longest_s: float) -> tuple[int, float]:
        """Returns how many bytes may gather unread, and for how long. (1, 0) means no nap.

        Only the first and the last token are timed, so the middle is read in batches. A nap
        covers part of what is surely still to come, and the end is read event by event.
        """
        reply = self.reply
        if reply.events - reply.blanks < 3 or reply.finish_reason or self.last <= self.first:
            return 1, 0.0
        if tokens_per_event is None:
            guess = reply.characters / _FEWEST_CHARACTERS_PER_TOKEN / reply.events
            tokens_per_event = max(1.0, guess)
        gap_s = (self.last - self.first) / (reply.events - 1)
        event_bytes = self.received_bytes / (reply.events - 1)
        to_come = reply.asked_tokens / tokens_per_event - reply.events
        events = min(0.7 * to_come, _MAX_UNREAD_BYTES / event_bytes, longest_s / gap_s)
        if events < _MIN_UNREAD_EVENTS:
            return 1, 0.0
        return int((events - 0.5) * event_bytes), 1.2 * events * gap_s

    def row(self, ended: float) -> tuple[float, ...]:
        reply = self.reply
        return (
            self.sent,
            self.delivered,
            self.first if reply.blanks_were_tokens else self.first_text or self.last,
            self.last,
            ended,
            self.send_lag,
            self.read_lag,
            _clamp(reply.prompt_tokens or 0),
            _clamp(reply.output_tokens),
            self.request.prompt_tokens,
            self.request.output_tokens,
            reply.events,
            _clamp(reply.first_event_tokens),
            -1 if reply.cached_tokens is None else _clamp(reply.cached_tokens),
        )


def _clamp(count: int) -> int:
    return min(max(count, 0), 1 << 31)
