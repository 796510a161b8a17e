"""Measures a job's points, one after another, on a deployment that is up."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from servemake.cluster.job_spec import Task
from servemake.formats.keys import point_key
from servemake.formats.labels import label
from servemake.formats.points import Limits, Load, Point, Profile, Search
from servemake.formats.records import (
    GIVEN_UP,
    CommandRecords,
    EvalRecords,
    LoadRecords,
    NeedleRecords,
    Records,
    stall_in,
)
from servemake.formats.results import Diagnosis, Measurement
from servemake.job.diagnosis.watch import HEARING_S, Failure
from servemake.job.journal import Journal
from servemake.job.live_deployment import LiveDeployment
from servemake.job.measuring import worker_checks
from servemake.job.measuring.profiler import take_profile
from servemake.metrics.kinds import reasons_against
from servemake.search.concurrency import run_search
from servemake.search.observations import Observation, as_sent, observe
from servemake.store import history
from servemake.store.durations import durations_of, expected_seconds

TEARDOWN_S = 5
PROGRESS_EVERY_S = 60
RECOVERY_S = 30


class Sweep:
    def __init__(self, live: LiveDeployment, journal: Journal, deadline: float) -> None:
        self._live, self._journal, self._deadline = live, journal, deadline
        self._spec, self._watch = live.spec, live.watch
        self.current: Point | None = None

    def run(self, tasks: list[Task]) -> None:
        waiting = deque(tasks)
        late, valid = [], 0
        while waiting:
            task = waiting.popleft()
            if not self._can_finish(task.point):
                late.append(label(task.point))
            elif isinstance(task.point, Search):
                valid += self._search(task, task.point)
            elif isinstance(task.point, Profile):
                valid += self._profile(task.point)
            elif not self._judge(self._measure(task)):
                valid += 1
            elif task.may_retry:
                # The deployment is up now; in a later job it would have to queue and load again.
                waiting.append(replace(task, may_retry=False))
        if late:
            raise _too_late(late)
        if tasks and not valid:
            advice = "The report gives the reason for each point."
            raise self._watch.explain(Diagnosis(cause="No point was valid.", advice=advice))

    def _can_finish(self, point: Point) -> bool:
        known = [*self._spec.measuring.known_durations, *durations_of([self._journal.record])]
        needed_s = (expected_seconds(point, known) or 0) + TEARDOWN_S
        return time.monotonic() + needed_s < self._deadline

    def _judge(self, measurement: Measurement) -> list[str]:
        return reasons_against(measurement, self._spec.measuring.max_failed_fraction)

    def _search(self, task: Task, search: Search) -> bool:
        def seen(point: Load, measurement: Measurement) -> Observation:
            assert isinstance(measurement.records, LoadRecords)
            return observe(search, point, None if self._judge(measurement) else measurement.records)

        def take(point: Load, limits: Limits) -> Observation:
            if not self._can_finish(point):
                raise _too_late([f"the rest of the {label(search)}"])
            step = replace(task, point=point)
            measure = partial(self._measure, step, is_probe=not search.covers(point), limits=limits)
            first = seen(point, measure())
            return first if first.throughput else seen(point, measure())

        # Another task, or this job before a requeue, may have measured some since it was ordered.
        done = [point for point, _ in durations_of([self._journal.record]) if search.covers(point)]
        stored = dict.fromkeys(point for point in (*task.stored, *done) if isinstance(point, Load))
        key, layout = self._spec.key, self._live.layout
        latest = {point: history.latest(layout, key, point_key(key, point)) for point in stored}
        known = [seen(point, measurement) for point, measurement in latest.items() if measurement]
        records = run_search(search, [*known, Observation(task.fatal or 0, True)], take)
        self._journal.store(self._journal.measurement(search, records, []))
        found = ", ".join(map(str, records.found)) or "none"
        self._journal.say(f"{label(search)}: concurrency {found}")
        return bool(records.found) or records.ended_by != "invalid"

    def _profile(self, point: Profile) -> bool:
        self._journal.begin("point", label(point))
        records = take_profile(self._live, point, self._live.nodes.values["RANDOM_HEX"])
        self._journal.begin("idle", ended=point)
        if records.error:
            raise self._watch.explain(Diagnosis(cause=f"No profile was taken: {records.error}."))
        self._journal.store(self._journal.measurement(point, records, []))
        for file in records.files:
            self._journal.say(f"trace: {self._live.layout.root / file}")
        return True

    def _measure(self, task: Task, *, is_probe: bool = False, limits: Limits = ()) -> Measurement:
        """A probe, or a point that was given up, only steers a search and is not stored."""
        live, journal, point = self._live, self._journal, task.point
        name = f"probe of {label(point)}" if is_probe else label(point)
        workers, during = self._spec.launch.plan.workers, self._watch.during
        before = during(lambda: worker_checks.wait_until_drained(workers, live.nodes, self._watch))
        during(live.readiness.wait_until_registered)

        self.current = point
        journal.begin("point", name)
        salt = f"{live.nodes.values['RANDOM_HEX']}-{len(journal.record.timeline)}"
        with live.sampler.watching() as readings:
            records = live.take(task, salt, self._progress(point), limits)
        journal.begin("idle", ended=None if _was_cut_short(records) else point)
        if isinstance(point, Load) and isinstance(records, LoadRecords):
            point = as_sent(point, records)
        if _had_failures(records):
            self._watch.pause(HEARING_S)  # what a death cut short is no measurement

        missing = live.readiness.missing()
        faults = [f"after the point, {missing.cause}"] if missing else []
        telemetry = None
        if isinstance(point, Load) and isinstance(records, LoadRecords) and not records.stopped:
            after = worker_checks.read_workers(workers, live.nodes)
            if not _had_failures(records):
                faults += worker_checks.faults(workers, point.concurrency, before, after)
            telemetry = live.sampler.result(records, [before, *readings, after])
            faults += live.sampler.faults(records, telemetry)
        measurement = journal.measurement(point, records, faults, telemetry)
        if not is_probe and point == task.point:
            journal.store(measurement)
        reasons = self._judge(measurement)
        journal.say(f"{name}: {'INVALID: ' + '; '.join(reasons) if reasons else _result(records)}")
        self._watch.pause()
        if missing:
            cause = f"After {label(point)}, {missing.cause}."
            raise self._watch.explain(replace(missing, cause=cause))
        if reasons:
            self._check_still_serving(records)
        self.current = None
        return measurement

    def _check_still_serving(self, records: Records) -> None:
        symptom = stall_in(records) if isinstance(records, LoadRecords) else None
        if not symptom:
            timeout_s = min(RECOVERY_S, self._spec.measuring.timeouts.token_s)
            symptom = self._watch.during(lambda: self._live.readiness.refusal(timeout_s))
        if symptom:
            advice = "Read the workers' logs from the time of the last token."
            cause = f"The deployment stopped serving: {symptom}."
            raise self._watch.explain(Diagnosis(cause=cause, advice=advice))

    def _progress(self, point: Point) -> Callable[[int, int], None]:
        said = time.monotonic()

        def report(done: int, total: int) -> None:
            nonlocal said
            if time.monotonic() - said > PROGRESS_EVERY_S:
                said = time.monotonic()
                self._journal.say(f"{label(point)}: {done} of {total} requests")

        return report


def _too_late(labels: list[str]) -> Failure:
    return Failure(
        Diagnosis(
            cause=f"The time limit left no room for {'; '.join(labels)}.",
            advice="The next call measures what is missing. Raise the time limit if one "
            "point alone does not fit.",
        )
    )


def _result(records: Records) -> str:
    if isinstance(records, NeedleRecords):
        return "found" if records.found else "MISSED"
    if isinstance(records, EvalRecords) and records.scores:
        return "; ".join(f"{name} {value:.3f}" for name, (value, _) in records.scores.items())
    if isinstance(records, LoadRecords) and records.stopped:
        return f"stopped, as {records.stopped}"
    return "done"


def _had_failures(records: Records) -> bool:
    if isinstance(records, LoadRecords):
        return any(records.errors) or records.stopped not in (None, GIVEN_UP)
    if isinstance(records, CommandRecords):
        return bool(records.exit_status)
    return isinstance(records, NeedleRecords | EvalRecords) and bool(records.error)


def _was_cut_short(records: Records) -> bool:
    return isinstance(records, LoadRecords) and bool(records.stopped)
