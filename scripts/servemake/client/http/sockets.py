"""Sends the requests of one process, and reads and times their replies."""

import heapq
import time
from collections import Counter
from collections.abc import Callable
from itertools import cycle
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector

from servemake.client.http.connection import (
    Connection,
    TlsConnection,
    source_addresses,
    stamped_socket,
)
from servemake.client.http.in_flight import InFlight
from servemake.client.http.target import Target
from servemake.client.load.scoreboard import unix_offset

TICK_S = 0.01
# About so many streams at a time are read event by event, for the gaps between events.
_SAMPLED_STREAMS = 16
_SPARSEST_SAMPLE = 61
_MAX_IDLE_S = 1.0  # servers close idle connections after a few seconds
_AFTER_DONE_S = 0.5
_BACKLOG_BYTES = 32768  # so much unread may have held the server back


class Sockets:
    def __init__(
        self, target: Target, *, reuse: bool, longest_nap_s: float, streams: int = 1
    ) -> None:
        self.open: dict[int, InFlight] = {}  # oldest first
        self.last_token = 0.0
        self.tokens_per_event: float | None = None  # the most that a finished stream had
        self.gaps_us: Counter[int] = Counter()
        # An odd step does not meet the same place in each round of 2^n requests.
        self._sample_every = min(streams // _SAMPLED_STREAMS | 1, _SPARSEST_SAMPLE)
        self._target = target
        self._family, self._address = target.resolve()
        self._sources = cycle(source_addresses(self._address, streams))
        self._reuse = reuse
        self._longest_nap_s = longest_nap_s
        self._idle: list[tuple[Connection, float]] = []
        self._alarms: list[tuple[float, int]] = []
        self._unix_offset = unix_offset()

    def attach(self, on_end: Callable[[InFlight, float], None]) -> None:
        """Creates the parts that a process cannot share with the others."""
        self._on_end = on_end
        self._selector = DefaultSelector()
        # The kernel stamps packets only while some socket asks for it.
        self._keeps_stamps_on = stamped_socket(self._family)
        self._polled = self._watched_until = time.monotonic()
        self._woke_late_after = 0.0

    def start(self, stream: InFlight, route: str, body: bytes) -> None:
        self.open[stream.index] = stream
        try:
            connection = stream.connection = self._connect()
            self._selector.register(connection.socket, EVENT_READ, stream)
            connection.send(self._target.post(route, body, keep_alive=self._reuse))
            self._follow_sending(stream, connection)
        except OSError as error:
            self._on_hangup(stream, error)

    def poll(self, timeout_s: float) -> None:
        ready = self._selector.select(timeout_s)
        now = time.monotonic()
        self._watched_until = self._woke_late_after or self._polled + timeout_s
        # A process that was stopped wakes with no events, and finds them in the next poll.
        woke_late = not ready and now > self._polled + timeout_s + TICK_S
        self._woke_late_after = self._watched_until if woke_late else 0.0
        self._polled = now
        self._unix_offset = unix_offset(self._unix_offset)
        for key, mask in ready:
            stream = key.data
            connection = stream.connection
            try:
                if mask & EVENT_READ:
                    self._read(stream, connection)
                elif connection.unsent:
                    connection.flush()
                if not stream.delivered and not stream.reply.ended:
                    self._follow_sending(stream, connection)
            except BlockingIOError:
                pass
            except (OSError, EOFError) as error:
                self._on_hangup(stream, error)
        while self._alarms and self._alarms[0][0] <= now:
            self._on_alarm(*heapq.heappop(self._alarms))

    def abandon(self, cause: str) -> None:
        for stream in list(self.open.values()):
            stream.reply.fail(cause)
            self._end(stream, time.monotonic())

    def _connect(self) -> Connection:
        while self._idle:
            connection, since = self._idle.pop()
            if time.monotonic() - since < _MAX_IDLE_S:
                return connection
            connection.close()
        source, target = next(self._sources), self._target
        if target.tls:
            return TlsConnection(self._family, self._address, target.tls, target.host, source)
        return Connection(self._family, self._address, source)

    def _follow_sending(self, stream: InFlight, connection: Connection) -> None:
        wanted = EVENT_READ | EVENT_WRITE if connection.unsent else EVENT_READ
        self._selector.modify(connection.socket, wanted, stream)
        if connection.delivered:
            stream.delivered = time.monotonic()

    def _read(self, stream: InFlight, connection: Connection) -> None:
        data, stamp = connection.receive()
        arrived = time.monotonic() if stamp is None else stamp - self._unix_offset
        reply = stream.reply
        before, was_done = reply.events, reply.saw_done
        reply.feed(data)
        if before:
            stream.received_bytes += len(data)
        if reply.events > before:
            if stamp is None or len(data) > _BACKLOG_BYTES:
                self._note_read_lag(stream, time.monotonic())
            if not before:
                stream.first = arrived
                if reply.events > 1:  # a read has one stamp, that of its last event
                    self._note_read_lag(stream, arrived)
            elif reply.events == before + 1 and not stream.index % self._sample_every:
                self.gaps_us[int(float(f"{(arrived - stream.last) * 1e6:.3g}"))] += 1
            if not stream.first_text and reply.characters:
                stream.first_text = arrived
            stream.last = arrived
            self.last_token = self._polled
        if reply.ended:
            self._end(stream, arrived)
        elif reply.saw_done and not was_done:
            connection.wake_after(1)
            self._set_alarm(stream, _AFTER_DONE_S)
        elif not reply.saw_done and stamp is not None and stream.index % self._sample_every:
            count, seconds = stream.nap(self.tokens_per_event, self._longest_nap_s)
            connection.wake_after(count)
            if seconds:
                self._set_alarm(stream, seconds)

    def _note_read_lag(self, stream: InFlight, until: float) -> None:
        """A token's time may be late by as long as this process was not watching."""
        stream.read_lag = max(stream.read_lag, until - max(self._watched_until, stream.sent))

    def _set_alarm(self, stream: InFlight, seconds: float) -> None:
        stream.wake_at = self._polled + seconds
        heapq.heappush(self._alarms, (stream.wake_at, stream.index))

    def _on_alarm(self, when: float, index: int) -> None:
        stream = self.open.get(index)
        if stream and stream.connection and stream.wake_at == when:
            if stream.reply.saw_done:
                self._end(stream, self._polled)
            else:
                stream.connection.wake_after(1)

    def _on_hangup(self, stream: InFlight, error: OSError | EOFError) -> None:
        if isinstance(error, OSError) and not stream.delivered:
            stream.reply.fail(f"the request could not be sent: {error.strerror or error}")
        stream.reply.end()
        self._end(stream, time.monotonic())

    def _end(self, stream: InFlight, when: float) -> None:
        del self.open[stream.index]
        reply = stream.reply
        if connection := stream.connection:
            self._selector.unregister(connection.socket)
            if self._reuse and reply.reusable and connection.delivered:
                connection.wake_after(1)
                self._idle.append((connection, when))
            else:
                connection.close()
        if reply.events > 1 and not reply.error:
            seen = reply.output_tokens / reply.events
            self.tokens_per_event = max(self.tokens_per_event or 1.0, seen)
        self._on_end(stream, when)
