"""Runs a short point unmeasured, until the server has stopped getting faster.

An engine captures a graph or compiles a kernel when it first meets a shape of batch. Which shapes
occur follows from the point's own lengths, so a shorter warm-up misses some of them. Their pauses
weigh heavily on a short point, and hardly at all on a long one.
"""

import time
from collections.abc import Callable

import numpy as np

from servemake.client.load.processes import PhaseResult
from servemake.formats.points import Load

TOLERANCE, TOLERANCE_S = 0.02, 0.005  # of the mean latency
MOST_RUNS = 4


def is_short(point: Load, warmup: PhaseResult, longest_s: float) -> bool:
    """Whether the whole point should take less than `longest_s`, to judge by its warm-up."""
    # Repeated prompts would all be cached by an earlier run, and a trace keeps its own time.
    if point.repeat_prompts or point.trace_speed or not _is_complete(warmup):
        return False
    rounds = point.requests / min(point.warmup, point.concurrency)
    arrivals_s = point.requests / point.rate if point.rate else 0
    return max(rounds * float(np.median(_latencies_s(warmup))), arrivals_s) < longest_s


def measure_when_steady(
    unmeasured: PhaseResult, measure: Callable[[int], PhaseResult], budget_s: float
) -> PhaseResult:
    """Returns the first run that is no faster than the one before it, or the last in the budget."""
    deadline, before = time.monotonic() + budget_s, unmeasured
    for number in range(1, MOST_RUNS):
        last = measure(number)
        if time.monotonic() > deadline or not (_is_complete(before) and _is_complete(last)):
            break
        old, new = _latencies_s(before).mean(), _latencies_s(last).mean()
        if old - new <= max(TOLERANCE * old, TOLERANCE_S):
            break
        before = last
    return last


def _is_complete(run: PhaseResult) -> bool:
    board = run.scoreboard
    return board.done.value == len(board.rows) and not board.failed.value


def _latencies_s(run: PhaseResult) -> np.ndarray:
    return np.asarray(run.scoreboard.rows["ended"] - run.scoreboard.rows["sent"])
