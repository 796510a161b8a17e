"""Sets a point against another deployment's curve, at the same interactivity."""

import math
from typing import NamedTuple

import numpy as np

from servemake.analysis.noise import Change, change
from servemake.analysis.ranking import frontier
from servemake.metrics.tables import INTERACTIVITY, Row

_SAME_SPEED = 0.005
# Where 1% of interactivity is worth more percent of throughput than this, noise would decide.
_STEEPEST = 3


class AtEqualSpeed(NamedTuple):
    """Compares a point's throughput with that of a curve at the same interactivity."""

    change: Change
    is_sharp: bool  # if not, the change is the least that noise leaves possible


def at_equal_interactivity(
    old: list[Row], row: Row, column: str, noise: float
) -> AtEqualSpeed | None:
    """Interpolates along the frontier of `old` on logarithmic axes, and never beyond it."""
    curve, speed = frontier(old, column, INTERACTIVITY)[::-1], row.values.get(INTERACTIVITY)
    if not curve or not speed:
        return None
    speeds, rates = (np.log([one.values[key] for one in curve]) for key in (INTERACTIVITY, column))
    at = math.log(speed)
    if not speeds[0] - _SAME_SPEED <= at <= speeds[-1] + _SAME_SPEED:
        return None
    nearest = curve[int(np.abs(speeds - at).argmin())]
    own = change(nearest, row, column, noise)
    # Noise in the interactivity moves the point along the curve. Where TPOT is flat, it reaches
    # lighter loads, which are no part of the frontier.
    blur = max(change(nearest, row, INTERACTIVITY, noise).noise_percent / 100, _SAME_SPEED)
    low, level, high = np.exp(np.interp([at + blur, at, at - blur], speeds, rates)).tolist()
    as_fast = [
        one.values[column]
        for one in old
        if one.values.get(column) and abs(one.values.get(INTERACTIVITY, 0) / speed - 1) <= blur
    ]
    low, high = min([low, *as_fast]), max([high, *as_fast])
    spread = math.log(max(high / level, level / low))
    if is_sharp := spread <= _STEEPEST * blur:
        margin = math.hypot(own.noise_percent, 100 * spread)
    else:
        level, margin = min(max(own.after, low), high), own.noise_percent
    return AtEqualSpeed(Change.of(level, own.after, 1, margin, own.noise_measured), is_sharp)
