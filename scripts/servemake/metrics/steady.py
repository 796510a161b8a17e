"""Derives the rate that a point sustained, without its ramp-up and its drain."""

import math
from typing import NamedTuple

import numpy as np

from servemake.formats.points import Load
from servemake.metrics.summary import Floats, Successes

TOO_SHORT = "steady rate: the run was too short, so the rate of the whole run stands in"


class SteadyRate(NamedTuple):
    output_tok_s: float
    doubt: float  # the relative error that the window and its edges may have caused


def is_paced(point: Load) -> bool:
    """Tells whether a clock sends the requests, and not the slots that become free."""
    return point.rate not in (None, math.inf) or bool(point.trace and point.trace_speed)


def steady_output_rate(point: Load, good: Successes) -> SteadyRate | None:
    """Returns the output tokens a second under full load, or None if the run had no such part."""
    if not len(good.last_s):
        return None
    ends = np.sort(good.last_s)
    if is_paced(point):
        # A schedule keeps up the load until its last request. One burst is no steady load.
        start, end = ends[0], good.sent_s.max()
        if np.count_nonzero(good.sent_s > start) < len(ends) / 2:
            return None
    else:
        # Requests of one length move in waves, so the window holds whole rounds of them.
        per_round = point.concurrency * point.turns
        start, end = ends[0], ends[max(len(ends) // per_round - 1, 0) * per_round]
    if end <= start:
        return None
    later, seconds = good.output_tokens - 1, good.last_s - good.first_s
    paces = later / np.where(seconds > 0, seconds, np.inf)
    # Requests speed up as the batch drains, so those that outlast the window get its mean pace.
    within = np.maximum(good.last_s - np.maximum(good.first_s, start), 0) * (good.last_s <= end)
    pace = (paces * within).sum() / within.sum() if within.any() else paces
    before = _tokens_by(good, start, paces)
    if (tokens := _tokens_by(good, end, pace) - before) <= 0:
        return None
    # The opening round may have kept the pace of its first request to end, and slowed only then.
    edge = abs(_tokens_by(good, start, paces[good.last_s.argmin()]) - before) / tokens
    doubt = 0.0 if is_paced(point) else max(edge, _skew(good, tokens, start, end))
    return SteadyRate(tokens / float(end - start), doubt)


def _skew(good: Successes, tokens: float, start: float, end: float) -> float:
    """A short window may hold more or fewer prefills for its tokens than the workload has.

    That matters as far as prefills and queues take up the requests' time, which is at most all the
    time that they would not have needed at the fastest pace of any.
    """
    prefills = np.count_nonzero((good.first_s > start) & (good.first_s <= end))
    skew = abs(prefills * good.output_tokens.mean() / tokens - 1)
    decoding_ms = good.ordered_ms.get("tpot", [0])[0] * good.output_tokens.sum()
    return float(min(skew, 1) * max(1 - decoding_ms / good.e2e_ms.sum(), 0))


def _tokens_by(good: Successes, moment: float, pace: Floats | float) -> float:
    """Counts the tokens that had arrived by a moment. Only first and last tokens have times."""
    partial = np.minimum(good.output_tokens, 1 + (moment - good.first_s) * pace)
    arrived = np.where(good.last_s <= moment, good.output_tokens, partial)
    return float(arrived[good.first_s <= moment].sum())
