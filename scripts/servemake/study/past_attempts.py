"""Lists every attempt that was ever made in a study, the failed ones too."""

from collections.abc import Iterator

from servemake.formats.deployment import Deployment
from servemake.formats.points import Point
from servemake.formats.results import JobRecord
from servemake.store.inventory import Entry, PastAttempt
from servemake.study.curve import ended_at
from servemake.study.snapshot import Snapshot

UNKNOWN_RECIPE = "(its record is damaged)"
UNKNOWN_DEPLOYMENT = Deployment(
    settings={},
    topology="",
    model="",
    precision="",
    gpu_type="",
    engine="",
    frontend="",
    image="",
    nodes=0,
    gpus_per_node=0,
    roles=(),
    slots=(),
)


def past_attempts(
    snapshot: Snapshot, entries: list[Entry]
) -> tuple[list[PastAttempt], dict[str, Deployment]]:
    """Returns the attempts, oldest first, and their deployments by key."""
    records = {r.deployment.key: r for records in snapshot.records.values() for r in records}
    deployments = {key: record.deployment for key, record in records.items()}
    names = {key: record.name for key, record in records.items()}
    for entry in entries:
        for version in (*entry.history, entry.shown):
            names |= dict.fromkeys(
                (version.deployment.key, *(p.file for p in version.points)), entry.name
            )
            deployments[version.deployment.key] = version.deployment
    current = {p.file for entry in entries if not entry.outdated for p in entry.shown.points}
    crashing = {(crash.point, crash.at) for entry in entries for crash in entry.shown.crashes}
    attempts = []
    for key, history in list(snapshot.histories.items()):
        if not history.attempts and not history.jobs:
            continue
        names.setdefault(key, UNKNOWN_RECIPE)
        deployments.setdefault(key, UNKNOWN_DEPLOYMENT)
        conditions = {
            j.id: j.provenance.conditions | j.provenance.circumstances for j in history.jobs
        }
        for one in (one for one in map(snapshot.attempt, history.files) if one.job):
            attempts.append(
                PastAttempt(
                    recipe=names.get(one.file, names[key]),
                    deployment_key=key,
                    job=one.job or "",
                    at=one.at,
                    conditions=conditions.get(one.job or "", {}) | (one.conditions or {}),
                    file=one.file,
                    is_current=one.file in current,
                )
            )
        attempts += [
            PastAttempt(
                recipe=names[key],
                deployment_key=key,
                job=job.id,
                at=ended_at(job),
                conditions=conditions[job.id],
                point=point,
                failure=job.diagnosis.cause,
                is_current=(point, ended_at(job)) in crashing,
            )
            for job in history.jobs
            if job.state == "failed" and job.diagnosis
            for point in _failed_points(job)
        ]
    return sorted(attempts, key=lambda attempt: attempt.at), deployments


def _failed_points(job: JobRecord) -> Iterator[Point | None]:
    """A job that fails before its first point has failed at all of them."""
    if job.diagnosis and job.diagnosis.point:
        yield job.diagnosis.point
    elif not any(phase.point for phase in job.timeline):
        yield from job.asked or [None]
