"""Ranks the measured points: which of them pass, and which are the best."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from statistics import fmean

from servemake.tuning.inputs import Goal, Measured
from servemake.tuning.options import divisor


def value_of(point: Measured, goal: Goal) -> float:
    return point.requests_per_s / divisor(point.candidate, goal)


def merge_runs(runs: Iterable[Measured], strays: Container[Measured]) -> list[Measured]:
    """Returns one point for each load that its runs have settled. It passes if all of them do.

    One miss far off the trend proves nothing, so it is set aside. Any other miss stands.
    """
    by_place = defaultdict(list)
    for run in runs:
        by_place[run.place].append(run)
    merged = []
    for counted in by_place.values():
        stray = next((run for run in counted if not run.passes and run in strays), None)
        if stray:
            counted.remove(stray)
        if counted:
            merged.append(_mean(counted)._replace(strays=int(bool(stray))))
    return merged


def winners_of(passed: Sequence[Measured], goal: Goal) -> list[Measured]:
    """Returns the best point, or the frontier from its fastest point on."""
    frontier: list[Measured] = []
    for point in sorted(passed, key=lambda point: (point.tpot_ms, -value_of(point, goal))):
        if not frontier or value_of(point, goal) > value_of(frontier[-1], goal):
            frontier.append(point)
    if goal.kind == "frontier" or not frontier:
        return frontier
    # Repeats tend to lower a winner. Confirming each of its equals in turn would buy nothing.
    least = value_of(frontier[-1], goal) / (1 + goal.tolerance)
    equals = [point for point in passed if value_of(point, goal) >= least]
    return [max(equals, key=lambda point: (point.runs, value_of(point, goal), -point.tpot_ms))]


def runner_up_of(
    winners: Sequence[Measured], passed: Sequence[Measured], goal: Goal
) -> Measured | None:
    """Returns the best point of another candidate, if there is a single winner."""
    if len(winners) != 1:
        return None
    others = (point for point in passed if point.candidate.name != winners[0].candidate.name)
    return max(others, key=lambda point: value_of(point, goal), default=None)


def best_within(winners: Sequence[Measured], tpot_ms: float, goal: Goal) -> float:
    within = [point for point in winners if point.tpot_ms <= tpot_ms or tpot_ms == goal.tpot_ms]
    return max((value_of(point, goal) for point in within), default=0.0)


def _mean(runs: Sequence[Measured]) -> Measured:
    return runs[-1]._replace(
        ttft_ms=fmean(run.ttft_ms for run in runs),
        tpot_ms=fmean(run.tpot_ms for run in runs),
        requests_per_s=fmean(run.requests_per_s for run in runs),
        passes=all(run.passes for run in runs),
        runs=len(runs),
    )
