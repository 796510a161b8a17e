"""Tells, while a point runs, that it can no longer meet an SLO."""

import math
from multiprocessing.sharedctypes import RawArray, RawValue

from servemake.formats.points import Limits


class SloCutoff:
    """Forked processes share its counts. They must hold one lock while they count."""

    def __init__(self, limits: Limits, requests: int, concurrency: int) -> None:
        self._limits_s = [(latency, limit_ms / 1000) for latency, _, limit_ms in limits]
        # So many requests may be late. With one more, both of those around the percentile are.
        allowed = [requests - 1 - math.floor(rank * (requests - 1) / 100) for _, rank, _ in limits]
        self._allowed = RawArray("q", allowed)
        # The opening burst alone would not tell the search by how much the load has missed.
        self._to_wait_for = RawValue("q", concurrency)

    @property
    def is_out_of_reach(self) -> bool:
        return self._to_wait_for.value <= 0 and any(left < 0 for left in self._allowed)

    def count(self, sent: float, first: float, last: float, output_tokens: float) -> None:
        self._to_wait_for.value -= 1
        tpot = (last - first) / (output_tokens - 1) if output_tokens > 1 else 0
        latencies = {"ttft": first - sent, "tpot": tpot, "e2e": last - sent}
        for index, (latency, limit_s) in enumerate(self._limits_s):
            self._allowed[index] -= latencies[latency] > limit_s
