"""Where a search for the highest concurrency within an SLO looks next.

Probes find where the SLO is clearly missed. Full-length points then step down from there until one
passes. That order is the cheap one, because a point is given up as soon as it cannot pass.
"""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from servemake.formats.points import Load, Search
from servemake.search.observations import Observation

PROBE_ROUNDS = 3  # the opening burst, one steady round, and the one in which the load drains
FIRST_PROBE = 4
LEAST_GROWTH, MOST_GROWTH = 1.5, 4  # of a climb that sees no limit ahead
NOISE = 0.06  # after a miss by less than this, a higher load may still pass
MARGIN = 0.03  # over a limit, where the first point is tried; over noise, where a climb aims
MOST_BIAS = 1.4  # of a probe's latency, against a full-length point's
MOST_MISSES = 20  # then the latency is flat at its limit, and only bisecting ends soon
# These are multiples of the tolerance.
WIDEST_BRACKET = 3
STEP = 0.3
STEP_AFTER_REPEAT = 0.5


def next_for_slo(search: Search, seen: Sequence[Observation]) -> Load | None:
    """`seen` has one entry for each concurrency, in rising order. None ends the search."""
    full = [one for one in seen if one.is_full]
    best = max((one.concurrency for one in full if one.passes), default=0)
    missed = [one for one in full if one.concurrency > best]
    if len(missed) >= MOST_MISSES:
        return _bisect(search, best, missed[0].concurrency)
    # Probes have no warm-up and may be slow. Once a full point comes near, only its like bound it.
    trusts_probes = all(one.worst > _clear_miss(one) for one in full)
    low, high = _bracket([one for one in seen if one.concurrency >= best], trusts_probes)
    if low is None and high is None:
        return _probe(search, min(max(FIRST_PROBE, search.lowest), search.highest))
    if low and high is None and low.concurrency < search.highest:
        level, should_miss = _climb(search, low, seen)
        if not trusts_probes:
            return search.at(level)
    elif high and low is None and high.concurrency > search.lowest:
        shrink = min(high.worst * 1.2, MOST_GROWTH)
        level, should_miss = max(int(high.concurrency / shrink), search.lowest), False
    elif high and low and (level := _narrow(search, low, high)):
        should_miss = not _is_cliff(low, high) and level >= _crossing(low, high, 1 + MARGIN)
    else:
        level = _descend(search, best, _highest_hope(search, low, high), missed)
        return search.at(level) if level else None
    # A full-length point that misses costs no more than a probe, and proves it.
    is_probed = any(one.concurrency == level for one in seen)
    return search.at(level) if should_miss or is_probed else _probe(search, level)


def corrected(seen: Sequence[Observation]) -> list[Observation]:
    """Probes are scaled up if full points twice did clearly worse at no higher a load.

    A greater difference than the most bias is a cliff.
    """
    probes = [one for one in seen if not one.is_full and one.ratios]
    factors = (
        one.worst / min(above)
        for one in seen
        if one.is_full and one.ratios and not one.passes
        if (above := [p.worst or 1 for p in probes if p.concurrency >= one.concurrency])
    )
    biases = [factor for factor in factors if 1 + 2 * NOISE < factor < MOST_BIAS]
    bias = sorted(biases)[-2] if len(biases) > 1 else 1
    return [
        one if one.is_full else one._replace(ratios=tuple(bias * ratio for ratio in one.ratios))
        for one in seen
    ]


def is_close(search: Search, low: float, high: float) -> bool:
    return high <= max(low + 1, low * (1 + search.tolerance))


def _clear_miss(one: Observation) -> float:
    """The ratio that noise does not explain. A percentile of few requests has more of it."""
    return 1 + NOISE + 0.1 / math.sqrt(one.concurrency)


def _bracket(
    seen: list[Observation], trusts_probes: bool
) -> tuple[Observation | None, Observation | None]:
    """The lowest clear miss comes second, and the nearest below it that is none comes first."""
    low = None
    for one in seen:
        if one.worst <= _clear_miss(one):
            low = one
        elif one.is_full or trusts_probes or one.worst > MOST_BIAS:
            return low, one
    return low, None


def _climb(search: Search, low: Observation, seen: Sequence[Observation]) -> tuple[int, bool]:
    """The next level, and whether it is expected to miss."""
    target = _clear_miss(low) + MARGIN
    earlier = [one for one in seen if one.ratios and one.concurrency < low.concurrency / 1.2]
    guess = _crossing(earlier[-1], low, target) if earlier else math.inf
    growth = min(max((target / max(low.worst, 0.1)) ** 2, LEAST_GROWTH), MOST_GROWTH)
    level = max(min(guess, low.concurrency * growth), low.concurrency * (1 + search.tolerance))
    level = min(math.ceil(level), search.highest)
    return level, level >= guess


def _narrow(search: Search, low: Observation, high: Observation) -> int:
    """0 if they are close enough to step down from the higher one."""
    a, b = low.concurrency, high.concurrency
    widest, is_cliff = 1 + WIDEST_BRACKET * search.tolerance, _is_cliff(low, high)
    if is_close(search, a, b) or (b <= a * widest and not is_cliff):
        return 0
    guess = math.sqrt(a * b)
    if not is_cliff:
        # A guess close to either end would leave the bracket nearly as wide as it is.
        margin = min(max(widest**0.9, (b / a) ** 0.15), math.sqrt(b / a))
        guess = min(max(_crossing(low, high, _clear_miss(high)), a * margin), b / margin)
    return min(max(round(guess), a + 1), b - 1)


def _highest_hope(search: Search, low: Observation | None, high: Observation | None) -> int:
    if high is None:
        return search.highest
    if low is None or _is_cliff(low, high):
        return high.concurrency
    return round(min(max(_crossing(low, high, 1 + MARGIN), low.concurrency), high.concurrency))


def _descend(search: Search, best: int, level: int, missed: list[Observation]) -> int:
    """The highest level that no miss stands for. 0 if it could not better the best by enough."""
    for one in reversed(missed):
        step = 1 + search.tolerance * (STEP_AFTER_REPEAT if one.repeat else STEP)
        if level < one.concurrency * step:
            level = min(level, one.concurrency - 1, round(one.concurrency / step))
    if not best:
        is_lost = bool(missed) and missed[0].concurrency == search.lowest
        return 0 if is_lost else max(level, search.lowest)
    beyond = min(int(best * (1 + search.tolerance)) + 1, search.highest)
    if level >= beyond > best:
        return level
    is_proven = beyond == best or any(one.concurrency <= beyond for one in missed)
    return 0 if is_proven else beyond


def _bisect(search: Search, best: int, miss: int) -> Load | None:
    if miss == search.lowest or (best and is_close(search, best, miss)):
        return None
    level = round(math.sqrt((best or search.lowest) * miss))
    return search.at(min(max(level, best + 1), miss - 1))


def _is_cliff(low: Observation, high: Observation) -> bool:
    """As where requests begin to queue. Nothing tells where between the two it lies."""
    if not high.ratios:
        return True
    before, after = max(zip(low.ratios, high.ratios, strict=True), key=lambda pair: pair[1])
    return after > 1.1 * before * (high.concurrency / low.concurrency) ** 2


def _crossing(low: Observation, high: Observation, ratio: float) -> float:
    """Where the first latency reaches this multiple of its limit, if all grow linearly."""
    width = high.concurrency - low.concurrency
    return min(
        (
            low.concurrency + width * (ratio - before) / (after - before)
            for before, after in zip(low.ratios, high.ratios, strict=True)
            if after > before
        ),
        default=math.inf,
    )


def _probe(search: Search, level: int) -> Load:
    full = search.at(level)
    if full.requests <= (PROBE_ROUNDS + 1) * level:
        return full
    return replace(full, requests=PROBE_ROUNDS * level, warmup=min(full.warmup, 1))
