"""Chooses the concurrencies of a search. Probes may steer it; only full-length points decide."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np

from servemake.formats.points import Limits, Load, Search
from servemake.formats.records import SearchRecords
from servemake.search.capacity import MOST_GROWTH, corrected, is_close, next_for_slo
from servemake.search.observations import Observation


def run_search(
    search: Search, known: Iterable[Observation], take: Callable[[Load, Limits], Observation]
) -> SearchRecords:
    """`take` gives a point up once it cannot stay within the limits that it is given."""
    seen = [one for one in known if search.lowest <= one.concurrency <= search.highest]
    reused, probes = len(seen), []
    while point := _next_point(search, seen):
        started = time.monotonic()
        # A repeat that misses must be stored, or its point would be published as passing.
        seen.append(last := take(point, () if point.repeat else search.limits))
        if last.short_rounds:
            seconds = round(time.monotonic() - started, 3)
            probes.append((point.concurrency, last.short_rounds, seconds))
    found, ended_by = _conclusion(search, _by_level(seen))
    measured = len(seen) - reused - len(probes)
    return SearchRecords(
        found=found, ended_by=ended_by, probes=probes, measured=measured, reused=reused
    )


def is_answered(search: Search, stored: Sequence[Observation]) -> bool:
    """Whether stored points answer it. Doubt about a near miss is not worth a launch."""
    if search.goal == "frontier":
        return _next_point(search, stored) is None
    levels = _by_level(stored)
    found, ended_by = _conclusion(search, levels)
    above = [one.concurrency for one in levels if one.concurrency > max(found, default=0)]
    if not found:
        return search.lowest in above
    is_bounded = ended_by == "highest" or (bool(above) and is_close(search, found[0], above[0]))
    return is_bounded and _next_repeat(search, stored) is None


def _next_point(search: Search, seen: Sequence[Observation]) -> Load | None:
    if search.goal == "slo":
        return next_for_slo(search, _by_level(corrected(seen))) or _next_repeat(search, seen)
    level = _next_on_frontier(search, _by_level(seen))
    return search.at(level) if level else _next_repeat(search, seen)


def _by_level(seen: Sequence[Observation]) -> list[Observation]:
    """What counts at each concurrency: a full-length point before a probe, and a miss first."""
    told = (one for one in seen if one.throughput or not one.repeat)
    ranked = sorted(told, key=lambda one: (one.is_full, not one.passes, -one.repeat))
    return sorted({one.concurrency: one for one in ranked}.values())


def _next_repeat(search: Search, seen: Sequence[Observation]) -> Load | None:
    taken = {(one.concurrency, one.repeat) for one in seen}
    found, _ = _conclusion(search, _by_level(seen))
    wanted = ((level, repeat) for repeat in range(1, search.repeats) for level in found)
    return next((search.at(*pair) for pair in wanted if pair not in taken), None)


def _conclusion(
    search: Search, levels: list[Observation]
) -> tuple[list[int], Literal["tolerance", "highest", "lowest", "invalid"]]:
    found = [one.concurrency for one in levels if one.is_full and one.passes]
    found = found if search.goal == "frontier" else found[-1:]
    above = [one for one in levels if not one.passes and one.concurrency > max(found, default=0)]
    if above and not above[0].throughput:
        return found, "invalid"
    if not found:
        return found, "lowest"
    return found, "highest" if found[-1] == search.highest else "tolerance"


def _next_on_frontier(search: Search, seen: list[Observation]) -> int | None:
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
        if a.passes and not is_close(search, a.concurrency, b.concurrency)
        if not b.passes or _doubt(valid, a, b) > search.tolerance
    ]
    if not gaps:
        return None
    a, b = (one.concurrency for one in gaps[0])
    return min(max(round(math.sqrt(a * b)), a + 1), b - 1)


def _doubt(valid: list[Observation], a: Observation, b: Observation) -> float:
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
