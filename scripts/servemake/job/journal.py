"""The journal stores a job's points, its timeline and its progress as the job goes."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from servemake.cluster.endings import CALL_ENDED, STOPPED
from servemake.cluster.job_spec import JobSpec
from servemake.formats.points import Point
from servemake.formats.records import Records, Telemetry
from servemake.formats.results import Diagnosis, JobRecord, Measurement, Phase, PhaseKind
from servemake.formats.version import FORMAT
from servemake.job.conditions import harness_conditions, with_present_data
from servemake.job.diagnosis.exceptions import disk_failure
from servemake.job.diagnosis.watch import Watch
from servemake.job.progress import say, say_evidence
from servemake.masking.logs import publishable
from servemake.store import history
from servemake.store.durations import durations_of, expected_seconds
from servemake.store.files import load, save
from servemake.store.job_state import JobState
from servemake.store.layout import Layout

BALLAST_BYTES = 16 << 20


def now() -> datetime:
    return datetime.now(UTC)


class Journal:
    def __init__(self, spec: JobSpec, layout: Layout, watch: Watch) -> None:
        self._spec, self._layout, self._watch = spec, layout, watch
        self._folder = layout.job(spec.id)
        self._path = layout.job_record(spec.key, spec.id)
        self.record = load(self._path, JobRecord)
        self.record.diagnosis, self.record.format = None, FORMAT
        self._is_cancelled = False
        self._state, self._shown_at = JobState(phase="queue"), 0.0
        self.private_words = {spec.launch.plan.allocation.account or "": "<account>"}
        timeline = self.record.timeline
        since = timeline[-1].end if timeline else self.record.submitted_at
        self._phase = Phase(kind="queue", start=since, end=since)
        # This file is deleted when the disk is full, to make room for a point and the diagnosis.
        self._ballast = self._folder.root / ".ballast"
        with suppress(OSError):
            self._ballast.write_bytes(os.urandom(1 << 20) * (BALLAST_BYTES >> 20))

    @property
    def starts(self) -> int:
        return sum(phase.kind == "queue" for phase in self.record.timeline)

    @property
    def is_simulated(self) -> bool:
        return self._spec.launch.plan.deployment.simulated or self.record.provenance.simulated

    def say(self, text: str) -> None:
        say(self._folder, text)

    def begin(self, kind: PhaseKind, label: str = "", *, ended: Point | None = None) -> None:
        self.record.timeline.append(replace(self._phase, end=now(), point=ended))
        start = self.record.timeline[-1].end
        self._phase = Phase(kind=kind, label=label, start=start, end=start)
        self.record.state = "running"
        self._write(lambda: save(self._path, self.record, durable=False))
        self._state = JobState(phase=kind, label=label, deadline=self._state.deadline)
        self.show(points=self._points_done(), expected_end=self._expected_end())

    def show(self, **fields: Any) -> None:
        """Updates the live view. A count that only grows is written once a second at most."""
        self._state, moment = replace(self._state, **fields), time.monotonic()
        if fields.keys() != {"requests"} or moment > self._shown_at + 1:
            self._shown_at = moment
            with suppress(OSError):
                save(self._folder.state, self._state, durable=False)

    def observe(self, **provenance: Any) -> None:
        self.record.provenance = replace(self.record.provenance, **provenance)

    def measurement(
        self, point: Point, records: Records, faults: list[str], telemetry: Telemetry | None = None
    ) -> Measurement:
        records.mask_errors(self._public)
        if with_present_data(point) != point:
            faults = [*faults, "its prompts or questions were edited while the job ran"]
        seen = self.record.provenance
        return Measurement(
            deployment_key=self._spec.key,
            point=point,
            job=self._spec.id,
            measured_at=now(),
            records=records,
            faults=[self._public(fault) for fault in faults],
            telemetry=telemetry,
            provenance=replace(seen, inputs=seen.inputs | harness_conditions(self._spec, point)),
        )

    def store(self, measurement: Measurement) -> None:
        self._write(lambda: history.append(self._layout, measurement))

    def end(self, diagnosis: Diagnosis) -> None:
        """A job that the user stopped is cancelled, and any other has failed."""
        if diagnosis.cause not in (STOPPED.cause, CALL_ENDED.cause):
            self.fail(diagnosis)
            return
        self.say("cancelled")
        self.record.diagnosis, self._is_cancelled = diagnosis, True

    def fail(self, diagnosis: Diagnosis) -> None:
        log = diagnosis.process and self._folder.process_log(diagnosis.process)
        self.say(f"FAILED: {diagnosis.cause}")
        say_evidence(self._folder, diagnosis, log or self._folder.logs)
        self.record.diagnosis = replace(
            diagnosis,
            cause=self._public(diagnosis.cause),
            log_lines=[self._public(line) for line in diagnosis.log_lines],
        )

    def close(self) -> None:
        self._ballast.unlink(missing_ok=True)
        self.record.timeline.append(replace(self._phase, end=now()))
        self.record.state = "failed" if self.record.diagnosis else "finished"
        if self._is_cancelled:
            self.record.state = "cancelled"
        save(self._path, self.record)

    def _points_done(self) -> tuple[int, int]:
        done = {point for point, _ in durations_of([self.record])}
        return sum(point in done for point in self.record.asked), len(self.record.asked)

    def _expected_end(self) -> float | None:
        ran = durations_of([self.record])
        known, done = [*self._spec.measuring.known_durations, *ran], {point for point, _ in ran}
        left = [expected_seconds(point, known) for point in self.record.asked if point not in done]
        is_known = self._phase.kind in ("point", "idle") and left and None not in left
        return time.time() + sum(filter(None, left)) if is_known else None

    def _public(self, text: str) -> str:
        return publishable(text, self.private_words)

    def _write(self, write: Callable[[], object]) -> None:
        try:
            write()
        except OSError as error:
            self._watch.end(disk_failure(error))
            self._ballast.unlink(missing_ok=True)
            with suppress(OSError):
                write()
