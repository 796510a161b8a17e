"""Reads the metrics of all workers of a deployment."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from servemake.client.telemetry.engine_metrics import Reading, read_engine
from servemake.planning.plan import Listener, Worker

Readings = list[Reading | None]  # one for each worker

SETTLE_S = 0.5  # lets a server without gauges drop the requests that their client has left
# Every request has ended by then, and some engines refresh their gauges only while they work.
LONGEST_DRAIN_S = 10


class EngineReader:
    def __init__(self, workers: Sequence[Worker], url: Callable[[Listener, str], str]) -> None:
        self._workers, self._url = workers, url
        self._absent: set[str] = set()

    def read(self) -> Readings:
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(self._read, self._workers))

    def drained(self, pause: Callable[[float], None], may_have_requests: bool) -> Readings:
        """Waits until no worker has a request, and returns the readings of that moment."""
        started = time.monotonic()
        while True:
            readings = self.read()
            in_flight = [reading.get("in_flight") if reading else None for reading in readings]
            is_unknown = may_have_requests and None in in_flight
            timeout_s = LONGEST_DRAIN_S if any(in_flight) else SETTLE_S if is_unknown else 0
            if time.monotonic() - started >= timeout_s:
                return readings
            pause(0.05)

    def _read(self, worker: Worker) -> Reading | None:
        def urls(ranks: Sequence[Listener]) -> list[str]:
            return [self._url(rank, "/metrics") for rank in ranks]

        return read_engine(urls(worker.metrics), urls(worker.follower_metrics), self._absent)
