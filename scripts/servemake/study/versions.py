"""Splits a recipe's past into versions. An edit, a changed condition or a rerun starts one."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from servemake.formats.deployment import Deployment
from servemake.formats.differences import changes
from servemake.formats.points import Load, Point, Search
from servemake.formats.results import JobRecord, RecipeRecord
from servemake.store.attempts import Attempt
from servemake.store.durations import durations_of
from servemake.store.inventory import StoredPoint, Version
from servemake.study.additions import kind_of_addition
from servemake.study.curve import Curve, ended_at
from servemake.study.snapshot import Snapshot


def version_of(
    snapshot: Snapshot,
    deployment: Deployment,
    asked: tuple[Point, ...],
    curve: Curve,
    records: Sequence[RecipeRecord],
) -> Version:
    """Also shows what an earlier call added to the recipe: repeats, a search, accuracy checks."""
    key, is_candidate = deployment.key, bool(records) and records[-1].is_candidate
    earlier = [record for record in records if record.points != asked]
    earlier = [record for record in earlier if record.deployment.settings == deployment.settings]
    points = dict.fromkeys((*asked, *_added_earlier(asked, earlier)))
    shown: dict[Point, list[Attempt]] = dict(
        curve.searched(p for p in points if isinstance(p, Search)).items()
    )
    shown |= {point: tried for point in points if (tried := curve.attempts(point))}
    if len(snapshot.histories[key].attempts) > len(shown):
        for point in [point for point in shown if isinstance(point, Load)]:
            shown |= curve.further_repeats(point)
    # The simulator is known by its answer, whatever the recipe says.
    makers = {tried[-1].job for tried in shown.values()}
    if any(job.provenance.simulated for job in curve.jobs if job.id in makers):
        deployment = replace(deployment, simulated=True)
    same = (one for one in records if one.deployment.settings == deployment.settings)
    reproductions = tuple(one.reproduction for one in same if one.reproduction)
    return Version(
        deployment=deployment,
        asked=tuple(shown) if is_candidate else asked,
        points=_stored(snapshot, key, shown),
        jobs=curve.jobs,
        reproductions=reproductions[-1:],
        conditions=curve.conditions,
        crashes=curve.crashes(
            dict.fromkeys(p for job in curve.jobs for p in job.asked) if is_candidate else asked
        ),
    )


def past_versions(snapshot: Snapshot, selector: str, records: list[RecipeRecord]) -> list[Version]:
    """Returns each version that has points, oldest first, as it was when the next one began."""
    latest = {record.deployment.key: record for record in records}
    jobs = [
        job for key, r in latest.items() for job in snapshot.jobs_of(selector, key, r.partition)
    ]
    jobs.sort(key=lambda job: job.submitted_at)
    versions = []
    for last in _last_jobs(snapshot, jobs):
        key = last.deployment_key
        own = [record for record in records if record.deployment.key == key]
        then = [record for record in own if record.recorded_at <= ended_at(last)] or own[:1]
        so_far = [
            j for j in jobs if j.deployment_key == key and j.submitted_at <= last.submitted_at
        ]
        curve = Curve(snapshot, key, so_far, {})
        versions.append(version_of(snapshot, then[-1].deployment, then[-1].points, curve, then))
    return [version for version in versions if version.points]


def _last_jobs(snapshot: Snapshot, jobs: list[JobRecord]) -> Iterator[JobRecord]:
    """Yields the last job of each version."""
    run: list[JobRecord] = []
    for job in jobs:
        if run and _starts_a_version(snapshot, job, run):
            yield run[-1]
            run = []
        run.append(job)
    yield from run[-1:]


def _starts_a_version(snapshot: Snapshot, job: JobRecord, run: list[JobRecord]) -> bool:
    if job.deployment_key != run[-1].deployment_key:
        return True
    if any(changes(old.provenance.conditions, job.provenance.conditions) for old in run):
        return True
    if job.rerun_at:
        return all(old.rerun_at != job.rerun_at for old in run)
    # Format 1 does not mark a rerun, and two clones may each have measured the same points.
    ids = {old.id for old in run}
    attempts = (a for p, _ in durations_of([job]) for a in snapshot.attempts(job.deployment_key, p))
    return any(attempt.valid and attempt.job in ids for attempt in attempts)


def _added_earlier(asked: tuple[Point, ...], records: list[RecipeRecord]) -> Iterator[Point]:
    """Yields the checks and searches of the latest record that had any of their kind."""
    kinds = {None, *map(kind_of_addition, asked)}
    for record in reversed(records):
        new = [point for point in record.points if kind_of_addition(point) not in kinds]
        kinds |= set(map(kind_of_addition, new))
        yield from (p for p in new if not isinstance(p, Search) or _has_workload(asked, p))


def _has_workload(points: tuple[Point, ...], search: Search) -> bool:
    def workload(one: Load) -> Load:
        return replace(one, concurrency=1, requests=1, warmup=0, repeat=0)

    loads = (point for point in points if isinstance(point, Load))
    return any(workload(load) == workload(search.at(search.level_of(load))) for load in loads)


def _stored(
    snapshot: Snapshot, key: str, shown: Mapping[Point, list[Attempt]]
) -> list[StoredPoint]:
    return [
        StoredPoint(key=snapshot.point_key(key, point), file=tried[-1].file, attempts=len(tried))
        for point, tried in shown.items()
    ]
