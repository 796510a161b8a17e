"""Describes the charts of where each job's time went."""

from collections import defaultdict
from collections.abc import Iterator

from servemake.metrics.tables import Series
from servemake.metrics.wording import duration
from servemake.report.plots.specs import Bar, Timeline, file_name, series_id

JOBS_PER_TIMELINE = 20


def timelines(study: list[Series]) -> Iterator[Timeline]:
    families: dict[tuple[str, bool], list[tuple[str, list[Bar]]]] = defaultdict(list)
    drawn: set[tuple[str, str]] = set()  # recipes that differ only in workload share their jobs
    for series in study:
        own = (*series.jobs, *filter(None, [series.failure]))
        jobs = {job.id: job for job in own if (job.deployment_key, job.id) not in drawn}
        drawn |= {(job.deployment_key, job.id) for job in own}
        for number, job in enumerate(jobs.values(), 1):
            phases = [phase for phase in job.timeline if phase.kind != "queue"]
            bars = []
            for phase in phases:
                start, end = (
                    (at - phases[0].start).total_seconds() for at in (phase.start, phase.end)
                )
                text = f"{series.name}: {phase.kind} {phase.label}, {duration(end - start)}"
                text = text.replace(" ,", ",")
                bars.append(Bar(0, start, end, phase.kind, text, series_id(series)))
            suffix = f" #{number}" * (len(jobs) > 1) + " (failed)" * (job.state == "failed")
            if bars:
                families[series.model, series.setup.simulated].append((series.name + suffix, bars))
    for (model, simulated), lanes in families.items():
        for first in range(0, len(lanes), JOBS_PER_TIMELINE):
            yield _timeline(model, simulated, first, lanes[first : first + JOBS_PER_TIMELINE])


def _timeline(
    model: str, simulated: bool, first: int, lanes: list[tuple[str, list[Bar]]]
) -> Timeline:
    longest = max(bar.end for _, bars in lanes for bar in bars)
    unit, size = ("seconds", 1) if longest < 300 else ("minutes", 60)
    subject = model + " (simulated)" * simulated
    return Timeline(
        name=file_name(model.rpartition("/")[2], "timeline", f"{subject} {first}"),
        title=f"Jobs {first + 1} to {first + len(lanes)}" if len(lanes) > 1 else f"Job {first + 1}",
        subject=subject,
        caption="Where the time went while each job held its nodes.",
        simulated=simulated,
        unit=unit,
        lanes=[label for label, _ in lanes],
        bars=[
            Bar(lane, bar.start / size, bar.end / size, bar.kind, bar.text, bar.series)
            for lane, (_, bars) in enumerate(lanes)
            for bar in bars
        ],
    )
