"""Chooses the levels of a search. Probes may steer it; only full-length points decide."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from servemake.formats.points import Limits, Load, Search
from servemake.formats.records import SearchRecords
from servemake.search.frontier import next_on_frontier
from servemake.search.observations import Observation, by_level
from servemake.search.slo import Prospects, is_close, next_for_slo


def run_search(
    search: Search, known: Iterable[Observation], take: Callable[[Load, Limits], Observation]
) -> SearchRecords:
    """`take` gives a point up once it cannot stay within the limits that it is given."""
    seen = [one for one in known if search.lowest <= one.level <= search.highest]
    reused, probes = len(seen), []
    while point := _next_point(search, seen):
        started = time.monotonic()
        # A repeat that misses must be stored, or its point would be published as passing.
        seen.append(last := take(point, () if point.repeat else search.limits))
        if last.short_rounds:
            seconds = round(time.monotonic() - started, 3)
            probes.append((last.level, last.short_rounds, seconds))
    found, ended_by = _conclusion(search, by_level(seen))
    measured = len(seen) - reused - len(probes)
    return SearchRecords(
        found=found, ended_by=ended_by, probes=probes, measured=measured, reused=reused
    )


def is_answered(search: Search, stored: Sequence[Observation]) -> bool:
    """Tells whether stored points answer it. Only a likely gain is worth another launch."""
    if search.goal == "frontier":
        return _next_point(search, stored) is None
    levels = by_level(stored)
    found, ended_by = _conclusion(search, levels)
    above = [one.level for one in levels if one.level > max(found, default=0)]
    if not found:
        return search.lowest in above
    is_bounded = ended_by == "highest" or (bool(above) and is_close(search, found[0], above[0]))
    if not is_bounded or _next_repeat(search, stored):
        return False
    return Prospects(search, stored).worlds.open_chance < 0.5


def _next_point(search: Search, seen: Sequence[Observation]) -> Load | None:
    if search.goal != "frontier":
        return next_for_slo(search, seen) or _next_repeat(search, seen)
    level = next_on_frontier(search, by_level(seen))
    return search.at(level) if level else _next_repeat(search, seen)


def _next_repeat(search: Search, seen: Sequence[Observation]) -> Load | None:
    taken = {(one.level, one.repeat) for one in seen}
    found, _ = _conclusion(search, by_level(seen))
    wanted = ((level, repeat) for repeat in range(1, search.repeats) for level in found)
    return next((search.at(*pair) for pair in wanted if pair not in taken), None)


def _conclusion(
    search: Search, levels: list[Observation]
) -> tuple[list[int], Literal["tolerance", "highest", "lowest", "invalid"]]:
    found = [one.level for one in levels if one.is_full and one.passes]
    found = found if search.goal == "frontier" else found[-1:]
    above = [one for one in levels if not one.passes and one.level > max(found, default=0)]
    if above and not above[0].throughput:
        return found, "invalid"
    if not found:
        return found, "lowest"
    return found, "highest" if found[-1] == search.highest else "tolerance"
