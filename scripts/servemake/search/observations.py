"""Reduces a point to what a search needs, which is only what any client sees of a server."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from servemake.formats.points import Load, Search
from servemake.formats.records import GIVEN_UP, LoadRecords
from servemake.metrics.summary import Floats, successes, summarize
from servemake.metrics.wording import figure


class Observation(NamedTuple):
    level: int  # a concurrency, or an input length
    is_full: bool  # else a probe
    ratios: tuple[float, ...] = ()  # each latency over its limit; none if the point is invalid
    throughput: float = 0  # 0 if it is invalid
    speed: float = 0  # of one request
    repeat: int = 0
    short_rounds: int = 0  # its requests a slot, if it is a probe or was given up

    @property
    def passes(self) -> bool:
        was_given_up = self.is_full and self.short_rounds
        return bool(self.throughput) and not was_given_up and max(self.ratios, default=0) <= 1

    @property
    def worst(self) -> float:
        return max(self.ratios, default=math.inf)


def by_level(seen: Sequence[Observation]) -> list[Observation]:
    """Returns what counts at each level, in rising order.

    A missed repeat counts before all else, then the latest full-length point, then a probe.
    """
    told = [one for one in seen if not one.repeat or (one.throughput and not one.passes)]
    ranked = sorted(told, key=lambda one: (one.repeat > 0, one.is_full))
    return sorted({one.level: one for one in ranked}.values())


def as_sent(point: Load, records: LoadRecords) -> Load:
    """A point that was given up is judged as the shorter one that it became."""
    return replace(point, requests=len(records.sent_s)) if records.stopped == GIVEN_UP else point


def observe(search: Search, point: Load, records: LoadRecords | None) -> Observation:
    """`point` is the one that was asked for. `records` is None if it is invalid."""
    level, sent = search.level_of(point), as_sent(point, records) if records else point
    rounds = 0 if search.covers(sent) else math.ceil(sent.requests / point.concurrency)
    seen = Observation(level, search.covers(point), repeat=point.repeat, short_rounds=rounds)
    if records is None:
        return seen
    good = successes(records)
    metrics = summarize(point, records, good)
    weights = _weights(point.concurrency, search.at(level).requests, records) if rounds else None
    return seen._replace(
        ratios=tuple(
            _percentile(getattr(good, f"{latency}_ms"), rank, weights) / limit
            for latency, rank, limit in search.limits
        ),
        throughput=metrics.total_tok_s or 0,
        speed=metrics.interactivity_tok_s or 1000 / (metrics.e2e_p50_ms or 1),
    )


def verdict(search: Search, seen: Observation) -> str:
    """Names the latency that came closest to its limit, or went farthest beyond it."""
    ratio, (latency, rank, limit) = max(zip(seen.ratios, search.limits, strict=True))
    about = "about " * bool(seen.short_rounds)  # it is an estimate for the full length
    figures = f"{latency.upper()} p{rank} {about}{figure(ratio * limit)} of {limit:,g} ms"
    return f"{'meets' if seen.passes else 'misses'} the SLO: {figures}"


def _weights(concurrency: int, full_length: int, records: LoadRecords) -> Floats:
    """The requests between the opening burst and the last round stand for those not sent."""
    sent = len(records.errors)
    weights = np.ones(sent)
    steady = weights[concurrency : max(sent - concurrency, 2 * concurrency)]
    steady += (full_length - sent) / max(len(steady), 1)
    return weights[[not error for error in records.errors]]


def _percentile(samples: Floats, rank: int, weights: Floats | None) -> float:
    told = ~np.isnan(samples)
    if not told.any():
        return 0.0  # such as the TPOT of one token
    if weights is None:
        return float(np.percentile(samples[told], rank))
    return float(np.percentile(samples[told], rank, weights=weights[told], method="inverted_cdf"))
