"""Reads one stored attempt, and derives what it adds to the tables."""

from pathlib import Path

from msgspec.structs import replace

from servemake.formats.labels import label
from servemake.formats.records import CommandRecords, Telemetry
from servemake.formats.results import Measurement
from servemake.masking.published import mask
from servemake.metrics.course import with_telemetry
from servemake.metrics.importers.harness_files import with_results
from servemake.metrics.kinds import kind_of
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
    kind = kind_of(stored)
    reasons = as_stored = kind.reasons(settings.max_failed_fraction)
    if isinstance(stored.records, CommandRecords):
        kind.records = with_results(root, stored.records)
        reasons = kind.reasons(settings.max_failed_fraction)
    outcome = kind.outcome(reasons, settings)
    telemetry = stored.telemetry or Telemetry()
    # After a stall, the roles' series go on past the client's last token.
    outlasts_client = reasons and stored.role_series and stored.records.stall
    rows = [
        replace(
            row,
            measured_at=stored.measured_at.isoformat(timespec="seconds"),
            values=row.values | telemetry_values(telemetry, row.values),
            courses=with_telemetry(
                {} if outlasts_client else row.courses, stored.role_series, telemetry
            ),
            unchecked=(*row.unchecked, *map(mask, telemetry.unchecked)),
        )
        for row in outcome.rows
    ]
    words = {"label": mask(label(stored.point)), "reason": mask("; ".join(reasons))}
    return replace(outcome, rows=rows, **words), not as_stored
