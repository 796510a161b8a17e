"""Chooses the concurrencies of a search. It sees only what any client sees of a server.

Short probes find where an SLO is crossed. Only full-length points decide.
"""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from statistics import geometric_mean
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from servemake.analysis.metrics import Floats, successes, summarize
from servemake.planning.points import Load, Search
from servemake.store.records import LoadRecords, SearchRecords

PROBE_ROUNDS = 3  # the opening burst, one steady round, and the one in which the load drains
FIRST_PROBE = 4
MOST_GROWTH = 4
NEAR = 0.1  # a latency this close to its limit tells where the limit is crossed
AIM = 0.5  # of the tolerance; the rest is left for noise
NOISE = 0.02  # of a latency, between two runs of one point
MOST_NEAR_MISSES = 4
RETRY_STEP = 0.3  # of the tolerance, from one near miss to the next try
MOST_BIAS = 1.4  # of probes, against a full-length point beside them


class Seen(NamedTuple):
    concurrency: int
    is_full: bool
    ratios: tuple[float, ...] = ()  # each latency over its limit; none if the point is invalid
    throughput: float = 0  # 0 if it is invalid
    speed: float = 0  # of one request

    @property
    def passes(self) -> bool:
        return bool(self.throughput) and all(ratio <= 1 for ratio in self.ratios)

    @property
    def worst(self) -> float:
        return max(self.ratios, default=math.inf)


def observe(search: Search, point: Load, records: LoadRecords | None) -> Seen:
    """`records` is None if the point is invalid."""
    is_full = search.covers(point)
    if records is None:
        return Seen(point.concurrency, is_full)
    good, metrics = successes(records), summarize(point, records)
    # A probe's middle round stands for all the middle rounds of a full-length point.
    rounds = np.flatnonzero([not error for error in records.errors]) // point.concurrency
    middle = search.at(point.concurrency).requests / point.concurrency - 2
    weights = None if is_full else np.where(rounds == 1, middle, 1.0)
    ratios = tuple(
        _percentile(getattr(good, f"{latency}_ms"), rank, weights) / limit
        for latency, rank, limit in search.limits
    )
    speed = metrics.interactivity_tok_s or 1000 / (metrics.e2e_p50_ms or 1)
    return Seen(point.concurrency, is_full, ratios, metrics.total_tok_s or 0, speed)


def run_search(
    search: Search, known: Iterable[Seen], take: Callable[[Load], Seen]
) -> SearchRecords:
    seen = [one for one in known if search.lowest <= one.concurrency <= search.highest]
    reused, probes = len(seen), []
    while point := next_point(search, seen):
        started = time.monotonic()
        seen.append(take(point))
        if not seen[-1].is_full:
            probes.append((point.concurrency, PROBE_ROUNDS, round(time.monotonic() - started, 3)))
    found, ended_by = conclusion(search, seen)
    measured = len(seen) - reused - len(probes)
    return SearchRecords(
        found=found, ended_by=ended_by, probes=probes, measured=measured, reused=reused
    )


def next_point(search: Search, seen: Sequence[Seen]) -> Load | None:
    """None when the search is over."""
    if search.goal == "frontier":
        level = _next_on_frontier(search, sorted(seen))
        return search.at(level) if level else None
    return _next_for_slo(search, seen)


def conclusion(
    search: Search, seen: Sequence[Seen]
) -> tuple[list[int], Literal["tolerance", "highest", "lowest", "invalid"]]:
    found = sorted(one.concurrency for one in seen if one.is_full and one.passes)
    found = found if search.goal == "frontier" else found[-1:]
    above = [one for one in seen if not one.passes and one.concurrency > max(found, default=0)]
    if above and not min(above).throughput:
        return found, "invalid"
    if not found:
        return found, "lowest"
    return found, "highest" if found[-1] == search.highest else "tolerance"


def _next_for_slo(search: Search, seen: Sequence[Seen]) -> Load | None:
    full = [one for one in seen if one.is_full]
    best = max((one.concurrency for one in full if one.passes), default=search.lowest - 1)
    missed = [one.concurrency for one in full if not one.passes and one.concurrency > best]
    bound = min(missed, default=search.highest + 1)
    if bound == best + 1 and best < search.lowest:
        return None
    curve = sorted(
        [one for one in full if one.concurrency in (best, bound)]
        + [one for one in _calibrated(seen) if best < one.concurrency < bound]
    )
    low = max((one for one in curve if one.passes), default=None)
    high = min((one for one in curve if not low or one.concurrency > low.concurrency), default=None)
    crossing, is_known = _crossing(search, low, high, sorted(seen))
    closest = min(bound - 1, crossing if is_known else math.inf)
    if best >= search.lowest and closest < max(best + 1, best * (1 + AIM * search.tolerance)):
        return _confirmation(search, best, seen)
    if not is_known:
        return _probe(search, int(crossing))
    # A point just below the crossing ends the search. Each miss shows that it must be lower.
    aim = crossing * (1 - AIM / 3 * search.tolerance) ** (1 + len(missed))
    aim = max(crossing if crossing >= search.highest else aim, best * (1 + AIM * search.tolerance))
    return search.at(min(max(round(aim), best + 1), bound - 1))


def _confirmation(search: Search, best: int, seen: Sequence[Seen]) -> Load | None:
    """Shows that the load just past the tolerance misses. A miss within noise does not show it."""
    full = {one.concurrency: one.worst for one in seen if one.is_full and one.concurrency >= best}
    curve = {one.concurrency: one.worst for one in _calibrated(seen) if one.concurrency > best}
    levels, ratios = zip(*sorted((curve | full).items()), strict=True)
    level = int(best * (1 + search.tolerance)) + 1
    # Probes can tell only from a point at the limit: one far below it may lie beside a cliff.
    expected = np.interp(level, levels, np.minimum(ratios, 1 + 2 * NEAR))
    if full[best] > 1 - 2 * NOISE and expected > 1 + 2 * NOISE:
        return None
    clear = min((c for c in full if full[c] > 1 + NOISE), default=search.highest + 1)
    while level in full:
        level = max(level + 1, round(level * (1 + RETRY_STEP * search.tolerance)))
    is_settled = level >= clear or sum(best < c < clear for c in full) >= MOST_NEAR_MISSES
    return None if is_settled else search.at(level)


def _crossing(
    search: Search, low: Seen | None, high: Seen | None, seen: list[Seen]
) -> tuple[float, bool]:
    """Where the SLO is crossed; or, if that is not known, where to look next."""
    if high is None:
        if low is None:
            return min(max(FIRST_PROBE, search.lowest), search.highest), False
        if low.concurrency == search.highest:
            return search.highest, True
        below = [one for one in seen if one.passes and one.concurrency < low.concurrency / 1.2]
        guess = _line(below[-1], low)[0] * (1 + search.tolerance) if below else math.inf
        step = max(guess, low.concurrency * (1 + 2 * search.tolerance), low.concurrency + 1)
        growth = min(MOST_GROWTH, (1 + NEAR) / max(*low.ratios, NEAR) ** 2)
        return min(step, math.ceil(low.concurrency * growth), search.highest), False
    if low is None:
        shrink = min(high.worst * 1.2, MOST_GROWTH)
        return max(high.concurrency / shrink, search.lowest), high.concurrency == search.lowest
    a, b = low.concurrency, high.concurrency
    guess, before, after = _line(low, high) if high.ratios else (a, 0.0, math.inf)
    is_cliff = after > before * (b / a) ** 2 * (1 + NEAR)
    reach = 1 + 2 * search.tolerance
    near_low = before > 1 - NEAR and guess <= a * reach and not is_cliff
    near_high = after < 1 + NEAR and b <= guess * reach
    if _is_close(search, a, b) or near_low or near_high:
        return (a if is_cliff and not near_high else guess), True
    margin = (b / a) ** 0.05
    guess = math.sqrt(a * b) if is_cliff else min(max(guess, a * margin), b / margin)
    return min(max(round(guess), a + 1), b - 1), False


def _line(low: Seen, high: Seen) -> tuple[float, float, float]:
    """Where the first latency reaches its limit if all grow linearly, and its two ratios."""
    width = high.concurrency - low.concurrency
    crossings = [
        (low.concurrency + width * (1 - before) / (after - before), before, after)
        for before, after in zip(low.ratios, high.ratios, strict=True)
        if after > before
    ]
    return min(crossings, default=(math.inf, 0.0, 0.0))


def _calibrated(seen: Sequence[Seen]) -> list[Seen]:
    """The probes, corrected by how far they were off beside full-length points."""
    probes = sorted(one for one in seen if not one.is_full)
    valid = [one for one in probes if one.ratios]
    levels, curves = [one.concurrency for one in valid], np.array([one.ratios for one in valid]).T
    errors = [
        [
            min(
                max(ratio / (np.interp(one.concurrency, levels, curve) or 1), 1 / MOST_BIAS),
                MOST_BIAS,
            )
            for ratio, curve in zip(one.ratios, curves, strict=True)
        ]
        for one in seen
        if one.is_full and one.ratios and any(abs(c / one.concurrency - 1) < NEAR for c in levels)
    ]
    if not errors:
        return probes
    bias = [geometric_mean(column) for column in zip(*errors, strict=True)]
    return [
        one._replace(ratios=tuple(map(float, np.multiply(one.ratios, bias)))) if one.ratios else one
        for one in probes
    ]


def _probe(search: Search, level: int) -> Load:
    full = search.at(level)
    if full.requests <= (PROBE_ROUNDS + 1) * level:
        return full
    return replace(full, requests=PROBE_ROUNDS * level, warmup=min(full.warmup, 1))


def _is_close(search: Search, low: float, high: float) -> bool:
    return high <= max(low + 1, low * (1 + search.tolerance))


def _next_on_frontier(search: Search, seen: list[Seen]) -> int | None:
    """Climbs until throughput stops growing, then adds points where the curve bends."""
    if not seen or seen[0].concurrency > search.lowest:
        return search.lowest
    valid = [one for one in seen if one.passes]
    top = seen[-1]
    is_flat = len(valid) > 1 and (
        math.log(top.throughput / valid[-2].throughput if top.passes else 1)
        < search.tolerance * math.log2(top.concurrency / valid[-2].concurrency)
    )
    if top.passes and not is_flat and top.concurrency < search.highest:
        return min(top.concurrency * MOST_GROWTH, search.highest)
    gaps = [
        (a, b)
        for a, b in pairwise(seen)
        if a.passes and not _is_close(search, a.concurrency, b.concurrency)
        if not b.passes or _doubt(valid, a, b) > search.tolerance
    ]
    if not gaps:
        return None
    a, b = (one.concurrency for one in gaps[0])
    return min(max(round(math.sqrt(a * b)), a + 1), b - 1)


def _doubt(valid: list[Seen], a: Seen, b: Seen) -> float:
    """How far a point between two neighbours may lie from the line that joins them."""
    index = valid.index(a)
    around = valid[max(index - 1, 0) : index + 3]
    levels = np.log([one.concurrency for one in around])
    slopes = np.diff(np.log([(one.throughput, one.speed) for one in around]), axis=0).T
    slopes /= np.diff(levels)
    width = math.log(b.concurrency / a.concurrency)
    # A corner between them lies at most a quarter of the bend times the width from their line.
    bend = np.abs(np.diff(slopes)).max() if len(around) > 2 else 1.0
    gain = abs(math.log(b.throughput / a.throughput))
    return min(float(bend) * width / 4, gain)


def _percentile(samples: Floats, rank: int, weights: Floats | None) -> float:
    told = ~np.isnan(samples)
    if not told.any():
        return 0.0  # such as the TPOT of one token
    if weights is None:
        return float(np.percentile(samples[told], rank))
    return float(np.percentile(samples[told], rank, weights=weights[told], method="inverted_cdf"))
