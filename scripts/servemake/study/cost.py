"""Estimates the GPU-hours of a launch."""

from collections.abc import Iterable
from dataclasses import dataclass

from servemake.formats.points import Point
from servemake.store.durations import durations_of, expected_seconds, overhead_of
from servemake.study.catalog import Variant
from servemake.study.snapshot import Snapshot


@dataclass(frozen=True)
class Cost:
    gpu_hours: float
    from_earlier_runs: bool  # else it is all that the time limit allows

    def __str__(self) -> str:
        return f"{'about' if self.from_earlier_runs else 'at most'} {hours_text(self.gpu_hours)}"


def hours_text(gpu_hours: float) -> str:
    return f"{gpu_hours:,.0f} GPU-hours" if gpu_hours >= 100 else f"{gpu_hours:.3g} GPU-hours"


def cost_of(
    variant: Variant, points: Iterable[Point], snapshot: Snapshot, minutes: int | None = None
) -> Cost:
    """Goes by the recipe's latest jobs that ran such points, or else by the time limit."""
    gpus, points = variant.deployment.held_gpus, set(points)
    versions = [record.deployment.key for record in snapshot.records.get(variant.selector, ())]
    for key in dict.fromkeys((variant.deployment.key, *reversed(versions))):
        jobs = snapshot.histories[key].jobs
        known = durations_of(jobs)
        seconds = [expected_seconds(point, known) for point in points] if known else []
        if seconds and None not in seconds:
            return Cost(gpus * (overhead_of(jobs) + sum(filter(None, seconds))) / 3600, True)
    return Cost(gpus * (minutes or variant.time_limit_minutes) / 60, False)
