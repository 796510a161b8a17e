"""Gives a point 95% intervals from its own requests, by the method of batch means.

Requests that run together share their luck, so they are no independent samples. Batches of
consecutive requests nearly are, and the scatter between the batches gives the interval.
"""

import math

import numpy as np
from numpy.typing import NDArray

from servemake.formats.points import Load
from servemake.metrics.repeats import t_95
from servemake.metrics.steady import is_paced
from servemake.metrics.summary import Floats, Successes

_FEWEST_BATCHES, _MOST_BATCHES = 4, 10
_FEWEST_ROUNDS = 5  # a shorter run cannot spare its first and last rounds


def relative_margins(point: Load, good: Successes) -> dict[str, float]:
    """Returns half of each interval as a share of its value, for "rate", "ttft" and "tpot"."""
    if len(good.sent_s) < 2:
        return {}
    batches = _batches(point, np.argsort(good.sent_s, kind="stable"))
    estimates = {
        "rate": good.output_tokens[batches].sum(1) / _seconds(point, good, batches),
        "ttft": _medians(good.ttft_ms[batches]),
        "tpot": _medians(good.tpot_ms[batches]),
    }
    margins = {name: _relative_margin(values) for name, values in estimates.items()}
    return {name: margin for name, margin in margins.items() if margin is not None}


def _batches(point: Load, order: NDArray[np.intp]) -> NDArray[np.intp]:
    """Returns the numbers of the requests, with a row for each batch."""
    per_round, count = point.concurrency * point.turns, min(_MOST_BATCHES, len(order))
    if is_paced(point):
        return order[: len(order) // count * count].reshape(count, -1)
    if (rounds := len(order) // per_round) >= _FEWEST_ROUNDS:
        count = min(_MOST_BATCHES, rounds - 2)
        return order[per_round:][: (rounds - 2) // count * count * per_round].reshape(count, -1)
    # The opening burst and the drain are no noise, so a short run deals them out to all batches.
    count = min(count, max(per_round, _FEWEST_BATCHES))
    return order[: len(order) // count * count].reshape(-1, count).T


def _seconds(point: Load, good: Successes, batches: NDArray[np.intp]) -> Floats:
    if is_paced(point):
        ends = np.sort(good.last_s)
        seconds = np.diff(ends[batches.shape[1] - 1 :: batches.shape[1]], prepend=ends[0])
        seconds = seconds[: len(batches)]
    else:
        # By Little's law, a closed loop's rate is in proportion to tokens over time in flight.
        seconds = good.e2e_ms[batches].sum(1)
    return np.where(seconds > 0, seconds, np.nan)


def _medians(batches: Floats) -> Floats:
    """Does what np.nanmedian does for each row, without its overhead."""
    ordered, known = np.sort(batches), (~np.isnan(batches)).sum(1)
    rows = np.arange(len(batches))
    return np.asarray((ordered[rows, (known - 1) // 2] + ordered[rows, known // 2]) / 2)


def _relative_margin(estimates: Floats) -> float | None:
    values: list[float] = estimates[np.isfinite(estimates)].tolist()
    if (count := len(values)) < 2 or (mean := sum(values) / count) <= 0:
        return None
    variance = sum((value - mean) ** 2 for value in values) / (count - 1)
    return t_95(count - 1) * math.sqrt(variance / count) / mean
