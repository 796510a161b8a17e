"""What each kind of stored point adds to the tables. A new kind is a function and a line here."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from servemake.analysis.privacy import mask
from servemake.analysis.rows import imported_row, load_row
from servemake.analysis.settings import ReportSettings
from servemake.analysis.tables import Outcome, Row, Workload
from servemake.analysis.validity import reasons_against
from servemake.errors import InputError
from servemake.planning.points import Command, Load
from servemake.report.result_files import read_result
from servemake.store import files
from servemake.store.formats import Measurement
from servemake.store.records import CommandRecords, LoadRecords


def _load(
    point: Load, records: LoadRecords, reasons: list[str], root: Path, settings: ReportSettings
) -> Outcome:
    return Outcome(rows=[load_row(point, records, reasons, settings)])


def _command(
    point: Command,
    records: CommandRecords,
    reasons: list[str],
    root: Path,
    settings: ReportSettings,
) -> Outcome:
    """An external harness counts with those of its files that an importer knows."""
    what = f"the {point.benchmark_type} benchmark"
    rows, scores = [], []
    for name in records.files:
        if name.endswith((".json", ".jsonl")):
            if isinstance(found := read_result(root / name), InputError):
                continue
            rows += [
                imported_row(replace(p, faults=reasons + p.faults), settings) for p in found.points
            ]
            scores += [] if reasons else found.scores
    if reasons and not rows:
        workload = Workload(detail=point.benchmark_type)
        rows = [Row(workload=workload, status="invalid", reason=mask("; ".join(reasons)))]
    unread = (
        f"{what} ran for {records.duration_s:,.0f} s, and left no result file of a known format"
    )
    return Outcome(rows=rows, scores=scores, remarks=[] if rows or scores else [unread])


KINDS: dict[type, Callable[[Any, Any, list[str], Path, ReportSettings], Outcome]] = {
    Load: _load,
    Command: _command,
}


def read_outcome(root: Path, settings: ReportSettings, file: str) -> Outcome:
    try:
        stored = files.load(root / file, Measurement)
    except files.DamagedFile:
        reason = f"its stored file {file} is damaged"
        return Outcome(rows=[Row(workload=Workload(), status="invalid", reason=reason)])
    reasons = reasons_against(stored, settings.max_failed_fraction)
    outcome = KINDS[type(stored.point)](stored.point, stored.records, reasons, root, settings)
    moment = stored.measured_at.isoformat(timespec="seconds")
    return replace(outcome, rows=[replace(row, measured_at=moment) for row in outcome.rows])
