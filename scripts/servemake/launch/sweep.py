"""Measures a job's points, one after another, on a deployment that is up."""

import time
from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from servemake.analysis.validity import reasons_against
from servemake.launch import proof
from servemake.launch.deployment import LiveDeployment
from servemake.launch.estimates import durations_of, expected_seconds
from servemake.launch.journal import Journal
from servemake.launch.order import Task
from servemake.launch.watch import HEARING_S, Failure
from servemake.planning.labels import label
from servemake.planning.points import Load, Point
from servemake.store.formats import Diagnosis
from servemake.store.records import LoadRecords, Records

TEARDOWN_S = 5
PROGRESS_EVERY_S = 60
RECOVERY_S = 30


class Sweep:
    def __init__(self, live: LiveDeployment, journal: Journal, deadline: float) -> None:
        self._live, self._journal, self._deadline = live, journal, deadline
        self._order, self._watch = live.order, live.watch
        self.current: Point | None = None

    def run(self, tasks: list[Task]) -> None:
        waiting = deque(tasks)
        late, valid = [], 0
        while waiting:
            task = waiting.popleft()
            if not self._can_finish(task.point):
                late.append(label(task.point))
            elif self._measure(task):
                valid += 1
            elif task.may_retry:
                # The deployment is up now; in a later job it would have to queue and load again.
                waiting.append(replace(task, may_retry=False))
        if late:
            raise Failure(
                Diagnosis(
                    cause=f"The time limit left no room for {'; '.join(late)}.",
                    advice="The next call measures what is missing. Raise the time limit if one "
                    "point alone does not fit.",
                )
            )
        if tasks and not valid:
            advice = "The report gives the reason for each point."
            raise self._watch.explain(Diagnosis(cause="No point was valid.", advice=advice))

    def _can_finish(self, point: Point) -> bool:
        known = [*self._order.known_durations, *durations_of([self._journal.record])]
        needed_s = (expected_seconds(point, known) or 0) + TEARDOWN_S
        return time.monotonic() + needed_s < self._deadline

    def _measure(self, task: Task) -> bool:
        live, journal, point = self._live, self._journal, task.point
        workers, during = self._order.plan.workers, self._watch.during
        before = during(lambda: proof.wait_until_drained(workers, live.nodes, self._watch))
        during(live.readiness.wait_until_registered)

        self.current = point
        journal.begin("point", label(point))
        salt = f"{live.nodes.values['RANDOM_HEX']}-{len(journal.record.timeline)}"
        records = live.take(task, salt, self._progress(point))
        journal.begin("idle", ended=None if _was_cut_short(records) else point)
        if _had_failures(records):
            self._watch.pause(HEARING_S)  # what a death cut short is no measurement

        missing = live.readiness.missing()
        faults = [f"after the point, {missing.cause}"] if missing else []
        if isinstance(point, Load) and not _had_failures(records):
            after = proof.read_workers(workers, live.nodes)
            faults += proof.faults(workers, point.concurrency, before, after)
        measurement = journal.store(point, records, faults)
        reasons = reasons_against(measurement, self._order.max_failed_fraction)
        journal.say(f"{label(point)}: {'INVALID: ' + '; '.join(reasons) if reasons else 'done'}")
        self._watch.pause()
        if missing:
            cause = f"After {label(point)}, {missing.cause}."
            raise self._watch.explain(replace(missing, cause=cause))
        if reasons:
            self._check_still_serving(records)
        self.current = None
        return not reasons

    def _check_still_serving(self, records: Records) -> None:
        told = [records.stopped, *records.errors] if isinstance(records, LoadRecords) else []
        symptom = next((text for text in told if text and "no token on any stream" in text), None)
        if not symptom:
            timeout_s = min(RECOVERY_S, self._order.patience.token_s)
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


def _had_failures(records: Records) -> bool:
    if isinstance(records, LoadRecords):
        return any(records.errors) or bool(records.stopped)
    return bool(records.exit_status)


def _was_cut_short(records: Records) -> bool:
    return isinstance(records, LoadRecords) and bool(records.stopped)
