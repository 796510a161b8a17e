"""What a call would do about each selected recipe."""

from collections import defaultdict
from dataclasses import dataclass

from servemake.formats.keys import point_key
from servemake.formats.points import Point
from servemake.store.durations import durations_of, expected_seconds, overhead_of
from servemake.study.open_jobs import OpenJob
from servemake.study.reruns import Reruns
from servemake.study.selection import Selection
from servemake.study.staleness import Staleness
from servemake.study.study import Study


@dataclass(frozen=True)
class Item:
    staleness: Staleness
    wanted: list[Point]  # for a new job
    launches: bool
    live: list[OpenJob]
    reasons: list[str]

    @property
    def key(self) -> str:
        return self.staleness.variant.deployment.key

    @property
    def state(self) -> str:
        if self.live:
            return self.live[0].state
        if self.staleness.failure:
            return "failed"
        return "stale" if self.launches else "fresh"


@dataclass(frozen=True)
class Cost:
    gpu_hours: float
    from_earlier_runs: bool  # else it is all that the time limit allows

    def __str__(self) -> str:
        return f"{'about' if self.from_earlier_runs else 'at most'} {hours_text(self.gpu_hours)}"


def hours_text(gpu_hours: float) -> str:
    return f"{gpu_hours:,.0f} GPU-hours" if gpu_hours >= 100 else f"{gpu_hours:.3g} GPU-hours"


def make_agenda(
    study: Study, selection: Selection, reruns: Reruns, jobs: list[OpenJob]
) -> list[Item]:
    live = defaultdict(list)
    for job in jobs:
        if job.is_live:
            live[job.spec.key].append(job)
    items = []
    for variant in selection.variants:
        staleness, key = study.staleness(variant), variant.deployment.key
        wanted, reasons = staleness.missing, staleness.reasons
        if variant.selector in selection.rerun:
            again = {*reruns.ask(variant), *wanted}
            wanted = [point for point in dict.fromkeys(variant.points) if point in again]
            reasons = ["rerun was asked for", *reasons]
        taken = {task.key for job in live[key] for task in job.spec.measuring.tasks}
        wanted = [point for point in wanted if point_key(key, point) not in taken]
        is_manual = not variant.points and not live[key]
        if is_manual:
            reasons = ["it is started for manual use"]
        if staleness.failure and (diagnosis := staleness.failure.diagnosis):
            reasons = [diagnosis.cause.rstrip("."), *reasons]
        if set(staleness.hopeless) - set(wanted):
            reasons = [*reasons, f"this would recur; rerun={variant.name} tries it all the same"]
        items.append(Item(staleness, wanted, bool(wanted) or is_manual, live[key], reasons))
    return items


def cost_of(study: Study, items: list[Item]) -> Cost:
    """Of one launch, which these items share."""
    variant = items[0].staleness.variant
    gpus = variant.deployment.nodes * variant.deployment.gpus_per_node
    versions = [record.deployment.key for record in study.measured_versions(variant.selector)]
    for key in (variant.deployment.key, *reversed(versions)):
        jobs = study.ledger.histories[key].jobs
        known = durations_of(jobs)
        points = [expected_seconds(p, known) for p in {p for item in items for p in item.wanted}]
        if points and None not in points:
            return Cost(gpus * (overhead_of(jobs) + sum(filter(None, points))) / 3600, True)
    return Cost(gpus * max(i.staleness.variant.time_limit_minutes for i in items) / 60, False)
