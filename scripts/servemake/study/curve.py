"""Decides which attempts of a deployment count: the latest, under one set of conditions."""

from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from servemake.formats.differences import Difference, changes
from servemake.formats.labels import label
from servemake.formats.points import Command, Load, Point, Search
from servemake.formats.results import Conditions, Diagnosis, JobRecord, known_at
from servemake.store.attempts import NEVER, Attempt
from servemake.store.durations import durations_of
from servemake.store.history import job_number
from servemake.store.inventory import Crash
from servemake.study.snapshot import Snapshot


class Curve:
    def __init__(
        self,
        snapshot: Snapshot,
        key: str,
        jobs: list[JobRecord],
        known: Conditions,
        harness: Conditions | None = None,
    ) -> None:
        """`known` is what the login node sees. The latest jobs that agree with it tell the rest."""
        self._snapshot, self._key, self._harness = snapshot, key, harness or {}
        self._all_jobs = {job.id: job for job in jobs}
        self._last_damaged_job = snapshot.histories[key].last_damaged_job
        self.conditions = dict(known)
        self.jobs: list[JobRecord] = []
        for job in reversed(jobs):
            if not changes(found := job.provenance.conditions, self.conditions):
                self.conditions = found | self.conditions
                self.jobs.insert(0, job)
        self.lasting_failures = _lasting_failures(self.jobs)
        # A job that has started owes each point that it was asked for a new attempt.
        self._last_asked: dict[Point, JobRecord] = {}
        self._rerun_at: dict[Point, datetime] = {}
        for job in (job for job in self.jobs if job.timeline):
            crashed = job.diagnosis.point if job.diagnosis and job.state == "failed" else None
            self._last_asked |= dict.fromkeys((*job.asked, *filter(None, [crashed])), job)
            self._rerun_at |= dict.fromkeys(job.asked, job.rerun_at) if job.rerun_at else {}

    def attempts(self, point: Point, since: datetime = NEVER) -> list[Attempt]:
        """Returns the attempts that count, oldest first. The last one is the point's result."""
        attempts = self._snapshot.attempts(self._key, point)
        if not attempts or not attempts[-1].job:
            return []
        fitting = [one for one in attempts if not self._objections(point, one) and one.at >= since]
        return fitting if fitting and not self._retiring_job(point, fitting[-1]) else []

    def why_missing(self, point: Point) -> list[str]:
        attempts = self._snapshot.attempts(self._key, point)
        if attempts and not attempts[-1].job:
            return [f"{attempts[-1].file} is damaged"]
        if self.attempts(point):
            return [f"{label(point)} was invalid once"]
        if any(not self._objections(point, one) for one in attempts):
            return [f"{label(point)} was to be measured again, and has not been"]
        return self._objections(point, attempts[-1]) if attempts else [_unmeasured(point)]

    def has_other_conditions(self) -> bool:
        return len(self.jobs) < len(self._all_jobs)

    def would_fail(self, point: Point) -> bool:
        return any(_recurs_at(job.diagnosis, point) for job in self.lasting_failures)

    def crashes(self, points: Iterable[Point]) -> list[Crash]:
        """Lists the points that have no result because a job failed at them."""
        found = []
        for point in points:
            jobs = [j for j in self.lasting_failures if _recurs_at(j.diagnosis, point)]
            if (last := self._last_asked.get(point)) and last.state == "failed" and last.diagnosis:
                jobs += [last] if last.diagnosis.point in (None, point) else []
            if jobs and (diagnosis := jobs[-1].diagnosis) and not self.attempts(point):
                found.append(Crash(point=point, diagnosis=diagnosis, at=ended_at(jobs[-1])))
        return found

    def searched(self, searches: Iterable[Search]) -> dict[Load, list[Attempt]]:
        """Returns the loads that searches cover, whoever asked for them.

        A search that has run again need not repeat its earlier points, yet it replaces them.
        """
        found: dict[Load, list[Attempt]] = {}
        for search in searches:
            runs = self.attempts(search)
            since = self._rerun_at.get(search, NEVER)
            if len(runs) > 1 and (job := self._all_jobs.get(runs[-1].job or "")):
                since = since if job.rerun_at else job.submitted_at
            for load in dict.fromkeys(point for point, _ in durations_of(self.jobs)):
                if isinstance(load, Load) and search.covers(load):
                    found |= {load: tried} if (tried := self.attempts(load, since)) else {}
        return found

    def further_repeats(self, point: Load) -> dict[Point, list[Attempt]]:
        """Returns the stored repeats that follow this one, though no call asks for them now."""
        found: dict[Point, list[Attempt]] = {}
        since = self._rerun_at.get(point, NEVER)
        while tried := self.attempts(point := replace(point, repeat=point.repeat + 1), since):
            found[point] = tried
        return found

    def unfinished_rerun(self, points: Iterable[Point]) -> datetime | None:
        """Returns when a rerun was asked for, if it was interrupted before its last point."""
        last = self.jobs[-1] if self.jobs else None
        if not last or not last.rerun_at or last in self.lasting_failures:
            return None
        owed = (point for point in points if point in last.asked)
        return last.rerun_at if any(not self.attempts(p, last.rerun_at) for p in owed) else None

    def _objections(self, point: Point, attempt: Attempt) -> list[str]:
        job = self._all_jobs.get(attempt.job or "")
        if self._last_damaged_job and job_number(attempt.job or "") <= self._last_damaged_job:
            return [f"the record of a job in measurements/{self._key} is damaged"]
        if not job:
            return [_unmeasured(point)]
        then = job.provenance.conditions if attempt.conditions is None else attempt.conditions
        now = self.conditions | self._harness if isinstance(point, Command) else self.conditions
        return [in_words(change) for change in changes(known_at(point, then), now)]

    def _retiring_job(self, point: Point, attempt: Attempt) -> JobRecord | None:
        """Finds a later job that was to measure the point again, or that shows it would crash."""
        jobs = [job for job in self.lasting_failures if _recurs_at(job.diagnosis, point)]
        jobs += [self._last_asked[point]] if point in self._last_asked else []
        made_by = self._all_jobs[attempt.job or ""]
        later = (job for job in jobs if job.timeline and job.submitted_at > made_by.submitted_at)
        return next((job for job in later if ended_at(job) > attempt.at), None)


def ended_at(job: JobRecord) -> datetime:
    return job.timeline[-1].end if job.timeline else job.submitted_at


def in_words(change: Difference) -> str:
    """A digest tells a reader only that something differs."""
    if any(value.startswith(("#", "files:")) for value in change[1:]):
        return f"{'model files' if change.name == 'model' else change.name} changed"
    return str(change)


def _unmeasured(point: Point) -> str:
    return f"{label(point)} has not been measured"


def _lasting_failures(jobs: list[JobRecord]) -> list[JobRecord]:
    """Returns the jobs whose failure is known to recur, and that no later job has got past."""
    lasting: list[JobRecord] = []
    for job in jobs:
        passed = [phase.point for phase in job.timeline if phase.point] if lasting else []
        lasting = [old for old in lasting if not any(_recurs_at(old.diagnosis, p) for p in passed)]
        if job.diagnosis and job.diagnosis.outlook == "recurs":
            lasting.append(job)
    return lasting


def _recurs_at(failure: Diagnosis | None, point: Point) -> bool:
    """A failure at the start recurs for every point, and one under load for every heavier load."""
    fatal = failure.point if failure else None
    if isinstance(fatal, Load) and isinstance(point, Load):
        return point.is_as_heavy_as(fatal) and point.data_digest == fatal.data_digest
    return fatal is None or fatal == point
