"""Chooses the next point of a search for one deployment's whole curve."""

import math
from itertools import pairwise

import numpy as np

from servemake.formats.points import Search
from servemake.search.observations import Observation
from servemake.search.slo import MOST_GROWTH, is_close


def next_on_frontier(search: Search, seen: list[Observation]) -> int | None:
    """Climbs until throughput stops growing, then adds points where the curve bends."""
    if not seen or seen[0].level > search.lowest:
        return search.lowest
    valid = [one for one in seen if one.passes]
    top = seen[-1]
    is_flat = len(valid) > 1 and (
        math.log(top.throughput / valid[-2].throughput if top.passes else 1)
        < search.tolerance * math.log2(top.level / valid[-2].level)
    )
    if top.passes and not is_flat and top.level < search.highest:
        return min(top.level * MOST_GROWTH, search.highest)
    gaps = [
        (a, b)
        for a, b in pairwise(seen)
        if a.passes and not is_close(search, a.level, b.level)
        if not b.passes or _doubt(valid, a, b) > search.tolerance
    ]
    if not gaps:
        return None
    a, b = (one.level for one in gaps[0])
    return min(max(round(math.sqrt(a * b)), a + 1), b - 1)


def _doubt(valid: list[Observation], a: Observation, b: Observation) -> float:
    """How far a point between two neighbours may lie from the line that joins them."""
    index = valid.index(a)
    around = valid[max(index - 1, 0) : index + 3]
    levels = np.log([one.level for one in around])
    slopes = np.diff(np.log([(one.throughput, one.speed) for one in around]), axis=0).T
    slopes /= np.diff(levels)
    width = math.log(b.level / a.level)
    # A corner between them lies at most a quarter of the bend times the width from their line.
    bend = np.abs(np.diff(slopes)).max() if len(around) > 2 else 1.0
    gain = abs(math.log(b.throughput / a.throughput))
    return min(float(bend) * width / 4, gain)
