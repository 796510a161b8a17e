"""Decides whether a point meets an SLO, and counts the requests that do."""

from collections.abc import Mapping

import numpy as np

from servemake.metrics.settings import LATENCY_NAMES, PERCENTILES, Slo
from servemake.metrics.summary import Successes
from servemake.metrics.wording import figure


def meets(slo: Slo, values: Mapping[str, float]) -> bool | None:
    """Returns None if the percentiles that are known do not settle it."""
    verdicts = [_within(values, *limit) for limit in slo.limits]
    return False if False in verdicts else None if None in verdicts else True


def _within(
    values: Mapping[str, float], latency: str, percentile: int, limit: float
) -> bool | None:
    """Other tools give other percentiles. A p99 within the limit proves the p95 to be."""
    if latency == "tpot" and values.get("osl_mean") == 1:
        return True
    for rank in PERCENTILES:
        value = values.get(f"{latency}_p{rank}_ms")
        if value is not None and rank >= percentile and value <= limit:
            return True
        if value is not None and rank <= percentile and value > limit:
            return False
    return None


def missed_limits(slo: Slo, values: Mapping[str, float]) -> list[tuple[float, str]]:
    """Returns the ratio to each limit that is missed, with the percentile that proves it."""
    missed = []
    for latency, percentile, limit in slo.limits:
        known = [(rank, values.get(f"{latency}_p{rank}_ms", 0)) for rank in PERCENTILES]
        if over := [(rank, ms) for rank, ms in known if rank <= percentile and ms > limit]:
            rank, ms = over[-1]
            missed.append((ms / limit, f"{LATENCY_NAMES[latency]} p{rank} {figure(ms)} ms"))
    return missed


def goodput(slo: Slo, good: Successes, duration_s: float) -> float:
    """Returns the requests per second that are within every limit, each on its own."""
    late = np.zeros(len(good.e2e_ms), bool)
    for latency, _, limit in slo.limits:
        late |= getattr(good, f"{latency}_ms") > limit
    return round(float((~late).sum() / duration_s), 6)
