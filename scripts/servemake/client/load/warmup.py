"""Repeats a short warm-up until the server has stopped getting faster.

Engines capture graphs and compile kernels when they first meet a shape of batch. A fixed warm-up
misses some shapes, and the pauses that they cause later weigh heavily on a short point.
"""

import time
from collections.abc import Callable

from servemake.client.load.scoreboard import Scoreboard

TOLERANCE, TOLERANCE_S = 0.02, 0.005
MOST_PASSES = 6


def warm_until_steady(
    first: Scoreboard, run_pass: Callable[[int], Scoreboard], budget_s: float
) -> None:
    """`first` is the warm-up that was asked for. `run_pass` sends it again as the point will."""
    deadline, last = time.monotonic() + budget_s, first
    for number in range(2, MOST_PASSES + 1):
        # Where passes are long, so is the point, and a pause hardly moves its figures.
        has_time = time.monotonic() + 2 * _duration_s(last) < deadline
        if not has_time or last.failed.value or last.stalled.value:
            return
        before, last = last, run_pass(number)
        old, new = _mean_latency_s(before), _mean_latency_s(last)
        if abs(new - old) <= max(TOLERANCE * old, TOLERANCE_S):
            return


def _duration_s(one: Scoreboard) -> float:
    return float(one.rows["ended"].max() - one.started.value)


def _mean_latency_s(one: Scoreboard) -> float:
    return float((one.rows["ended"] - one.rows["sent"]).mean())
