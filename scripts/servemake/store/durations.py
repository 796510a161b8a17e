"""Estimates how long a point will take, from those that have run."""

from collections.abc import Iterable, Sequence

from servemake.formats.points import Load, Point
from servemake.formats.results import JobRecord

Durations = Sequence[tuple[Point, float]]


def durations_of(jobs: Iterable[JobRecord]) -> list[tuple[Point, float]]:
    phases = (phase for job in jobs for phase in job.timeline)
    return [(p.point, (p.end - p.start).total_seconds()) for p in phases if p.point]


def overhead_of(jobs: Iterable[JobRecord]) -> float:
    """Returns the seconds of start-up and teardown in the last job that measured a point."""
    timelines = [job.timeline for job in jobs if durations_of([job])] or [[]]
    last = {p.kind: p for p in timelines[-1] if p.kind in ("start-up", "load", "teardown")}
    return sum((phase.end - phase.start).total_seconds() for phase in last.values())


def expected_seconds(point: Point, known: Durations) -> float | None:
    if same := [seconds for other, seconds in known if other == point]:
        return same[-1]
    loads = [(other, seconds) for other, seconds in known if isinstance(other, Load)]
    if not isinstance(point, Load) or not loads:
        return None
    alike = [pair for pair in loads if (pair[0].isl, pair[0].osl) == (point.isl, point.osl)]
    steps = {other.concurrency: seconds / _steps(other) for other, seconds in alike or loads}
    nearest, *others = sorted(steps, key=lambda known: abs(known - point.concurrency))
    # A decode step grows about linearly with the batch, and never gets shorter with a larger one.
    slope = (steps[others[0]] - steps[nearest]) / (others[0] - nearest) if others else 0
    step = steps[nearest] + max(slope, 0) * (point.concurrency - nearest)
    return max(step, min(steps.values()) / 2) * _steps(point)


def _steps(point: Load) -> float:
    """Counts the decode steps that one slot takes, one after another."""
    return max((point.requests + point.warmup) / point.concurrency, 1) * max(point.osl, 1)
