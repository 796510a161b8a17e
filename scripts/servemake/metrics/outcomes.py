"""Reads one stored attempt, and derives what it adds to the tables."""

from pathlib import Path

from msgspec.structs import replace

from servemake.errors import InputError
from servemake.formats.records import CommandRecords, Telemetry
from servemake.formats.results import Measurement
from servemake.masking.published import mask
from servemake.metrics.course import power_course
from servemake.metrics.importers.result_files import read_result
from servemake.metrics.kinds import kind_of, reasons_against
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import Outcome, Row, Workload
from servemake.metrics.telemetry import telemetry_values
from servemake.store import files


def read_outcome(root: Path, settings: ReportSettings, file: str) -> Outcome:
    try:
        stored = files.load(root / file, Measurement)
    except files.DamagedFile:
        return damaged_outcome(file)
    return outcome_of(root, settings, stored)[0]


def damaged_outcome(file: str) -> Outcome:
    reason = f"its stored file {file} is damaged"
    return Outcome(rows=[Row(workload=Workload(), status="invalid", reason=reason)])


def outcome_of(root: Path, settings: ReportSettings, stored: Measurement) -> tuple[Outcome, bool]:
    """Also tells whether the attempt is valid."""
    reasons = as_stored = reasons_against(stored, settings.max_failed_fraction)
    if isinstance(stored.records, CommandRecords):
        stored.records = _with_results(root, stored.records)
        reasons = reasons_against(stored, settings.max_failed_fraction)
    outcome = kind_of(stored).outcome(reasons, settings)
    telemetry = stored.telemetry or Telemetry()
    rows = [
        replace(
            row,
            measured_at=stored.measured_at.isoformat(timespec="seconds"),
            values=row.values | telemetry_values(telemetry, row.values),
            courses=row.courses | power_course(telemetry.watts),
            unchecked=(*row.unchecked, *map(mask, telemetry.unchecked)),
        )
        for row in outcome.rows
    ]
    return replace(outcome, rows=rows), not as_stored


def _with_results(root: Path, records: CommandRecords) -> CommandRecords:
    """Version 0.1.0 stored only the names of a harness's files, so those are parsed here."""
    if records.points or records.scores:
        return records
    read = (read_result(root / n) for n in records.files if n.endswith((".json", ".jsonl")))
    results = [found for found in read if not isinstance(found, InputError)]
    # InferenceX leaves its aggregate beside the file that it was made from.
    raw = [p for found in results if found.tool != "InferenceX aggregate" for p in found.points]
    points = raw or [p for found in results for p in found.points]
    return replace(records, points=points, scores=[s for found in results for s in found.scores])
