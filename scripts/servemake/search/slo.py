"""Chooses the next point of a search for the highest concurrency or length that meets an SLO.

This is tuning with one candidate, whose value is its load. Short probes locate the limit. The
search ends at a full-length pass with a miss just above it, once a higher pass is unlikely.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from servemake.formats.points import Load, Search
from servemake.search.observations import Observation, by_level
from servemake.search.trend import Trend
from servemake.tuning.choice import Worlds
from servemake.tuning.regression import Floats

PROBE_ROUNDS = 3  # the opening burst, one steady round, and the one in which the load drains
FIRST_PROBE = {"concurrency": 4, "isl": 1024}
MOST_GROWTH = 4  # from one load to the next, so that no step swamps the deployment
RISK = 0.03  # the chance that the limit lies beyond the tolerance, at which the search may end
WORTH_FULL_LENGTH = 0.45  # a load that is this likely to be the answer is not probed first
MOST_TRIES = 3  # of a load that misses far off the trend
MOST_STEPS = 4  # small steps that pass one after another; then the search takes a large one
MOST_ATTEMPTS = 28  # probes and misses; beyond them latency is too flat or noisy for a trend


def next_for_slo(search: Search, seen: Sequence[Observation]) -> Load | None:
    """`seen` is in the order of measuring. None ends the search."""
    if not seen:
        return _probe(search, min(max(FIRST_PROBE[search.axis], search.lowest), search.highest))
    prospects = Prospects(search, seen)
    is_drawn_out = sum(not (one.is_full and one.passes) for one in seen) >= MOST_ATTEMPTS
    if prospects.worlds.open_chance <= RISK or is_drawn_out:
        is_creeping = sum(one.is_full and one.passes for one in seen[-MOST_STEPS:]) == MOST_STEPS
        level = prospects.level_to_bound(bisects=is_drawn_out or is_creeping)
        return search.at(level) if level else None
    level, chance = prospects.likeliest_answer()
    if chance >= WORTH_FULL_LENGTH:
        return search.at(level)
    median = prospects.median_capacity()
    is_probed = any(is_close(search, *sorted((one.level, median))) for one in seen)
    return search.at(level) if is_probed else _probe(search, median)


def is_close(search: Search, low: float, high: float) -> bool:
    return high <= max(low + 1, low * (1 + search.tolerance))


class Prospects:
    """Tells what the points show, and what the trend leaves possible."""

    def __init__(self, search: Search, seen: Sequence[Observation]) -> None:
        self._search = search
        full = [one for one in by_level(seen) if one.is_full]
        self._best = max((one.level for one in full if one.passes), default=0)
        self._missed = [one.level for one in full if one.level > self._best]
        # A load that missed in a repeat is lost, however often it passed before.
        lost = {one.level for one in seen if one.repeat and one.ratios and not one.passes}
        seen = [one for one in seen if one.ratios or not one.repeat]
        seen = [one for one in seen if one.level not in lost or not one.passes]
        self._levels = _levels(search, seen)
        trend = Trend(seen, self._levels, search.load.concurrency if search.axis == "isl" else None)
        tries = Counter(one.level for one in seen if one.is_full)
        strays = {one.level for one in trend.off_trend if one.is_full}
        doubted = {level for level in strays if tries[level] < MOST_TRIES} - lost
        settled = [one.level for one in full if one.passes or one.level not in doubted]
        is_open = ~np.isin(self._levels, settled)
        self._worth = self._levels[:, None] * trend.meets_slo() * is_open[:, None]
        # A gain of one request is within any tolerance.
        held = max(self._best, (self._best + 1) * (1 - search.tolerance) * bool(self._best))
        self.worlds = Worlds(self._worth[None], np.array([held]), search.tolerance)
        reach = max((one.level for one in seen if one.worst < 1.2), default=0)
        self._reach = MOST_GROWTH * max(reach, min(one.level for one in seen))

    def likeliest_answer(self) -> tuple[int, float]:
        """Returns the load that is likeliest to settle an open world, and that chance."""
        chances = self.worlds.closing_chances(0)
        index = int(np.flatnonzero(chances == chances.max())[-1])  # the highest of equals
        if self._levels[index] > self._reach:
            return self._reach, 0
        return int(self._levels[index]), chances[index] / self.worlds.open_chance

    def median_capacity(self) -> int:
        capacities = self._worth.max(axis=0)
        return int(min(np.median(capacities[capacities > self._best]), self._reach))

    def level_to_bound(self, *, bisects: bool) -> int | None:
        """Returns the load whose miss would show the tolerance, or None if one has shown it."""
        search, best = self._search, self._best
        miss = self._missed[0] if self._missed else search.highest + 1
        if best == search.highest or miss == search.lowest:
            return None
        if best and self._missed and is_close(search, best, miss):
            return None
        level = int(best * (1 + search.tolerance))
        if bisects:
            level = max(level, min(round(math.sqrt((best or search.lowest) * miss)), self._reach))
        return min(max(level, best + 1, search.lowest), miss - 1)


def _levels(search: Search, seen: Sequence[Observation]) -> Floats:
    step = max(search.tolerance / 3, 0.005)
    spaced = np.exp(np.arange(math.log(search.lowest), math.log(search.highest), step)).round()
    return np.unique([*spaced, float(search.highest), *(one.level for one in seen)])


def _probe(search: Search, level: int) -> Load:
    full = search.at(level)
    if full.requests <= (PROBE_ROUNDS + 1) * full.concurrency:
        return full
    return replace(full, requests=PROBE_ROUNDS * full.concurrency, warmup=min(full.warmup, 1))
