"""What each kind of stored point adds to the tables. A new kind is a function and a line here."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from servemake.errors import InputError
from servemake.formats.labels import label
from servemake.formats.points import Command, Eval, Load, Needle, Profile, Search
from servemake.formats.records import (
    CommandRecords,
    EvalRecords,
    LoadRecords,
    NeedleRecords,
    ProfileRecords,
    SearchRecords,
)
from servemake.formats.results import Measurement
from servemake.masking.published import mask
from servemake.metrics.accuracy import as_runs
from servemake.metrics.importers.result_files import read_result
from servemake.metrics.rows import imported_row, load_row
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import Cell, Grade, Outcome, Row, Workload
from servemake.metrics.telemetry import telemetry_values
from servemake.metrics.verdict import reasons_against
from servemake.store import files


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
    read = (read_result(root / n) for n in records.files if n.endswith((".json", ".jsonl")))
    results = [found for found in read if not isinstance(found, InputError)]
    # InferenceX leaves its aggregate beside the file that it was made from.
    raw = [p for found in results if found.tool != "InferenceX aggregate" for p in found.points]
    points = raw or [p for found in results for p in found.points]
    rows = [imported_row(replace(p, faults=reasons + p.faults), settings) for p in points]
    scores = [] if reasons else [score for found in results for score in found.scores]
    if reasons and not rows:
        workload = Workload(detail=point.benchmark_type)
        rows = [Row(workload=workload, status="invalid", reason=mask("; ".join(reasons)))]
    unread = (
        f"{what} ran for {records.duration_s:,.0f} s, and left no result file of a known format"
    )
    return Outcome(
        rows=rows, grades=as_runs(scores, what), remarks=[] if rows or scores else [unread]
    )


def _needle(point: Needle, records: NeedleRecords, reasons: list[str], *_: object) -> Outcome:
    cell = Cell(
        length=point.length,
        depth=point.depth,
        state="failed" if reasons else "found" if records.found else "missed",
        detail=mask("; ".join(reasons) or f"{records.needle}, answered {records.answer[:60]!r}"),
    )
    return Outcome(cells=[cell])


def _eval(point: Eval, records: EvalRecords, reasons: list[str], *_: object) -> Outcome:
    facts = {
        f"{point.shots}-shot": point.shots is not None,
        f"first {point.limit}": point.limit,
        f"temperature {point.temperature:g}": point.temperature,
        f"up to {point.max_tokens:,} tokens": True,
    }
    grade = Grade(task=Path(point.task).name, setting=", ".join(f for f in facts if facts[f]))
    if reasons:
        return Outcome(grades=[replace(grade, remark=mask(f"invalid: {'; '.join(reasons)}"))])
    if point.rehearsed:
        return Outcome(grades=[replace(grade, remark="not applicable: rehearsed without lm-eval")])
    empty = f"{records.empty_answers} answers were empty" if records.empty_answers else ""
    grade = replace(grade, samples=records.samples, remark=empty)
    return Outcome(
        grades=[
            replace(grade, metric=metric, value=value, stderr=stderr)
            for metric, (value, stderr) in records.scores.items()
        ]
    )


def _search(point: Search, records: SearchRecords, *_: object) -> Outcome:
    ending = {
        "tolerance": f"to within {point.tolerance * 100:g}%",
        "highest": "where max_concurrency ended it",
        "lowest": f"as even concurrency {point.lowest} misses it",
        "invalid": "as the points above were invalid or crashed",
    }[records.ended_by]
    found = f"concurrency {', '.join(map(str, records.found))}" if records.found else "nothing"
    text = (
        f"The {label(point)} found {found}, {ending}. Full-length points: {records.measured} "
        f"measured, {records.reused} reused. Probes, and points given up early: "
        f"{len(records.probes)}."
    )
    return Outcome(findings=[text])


def _profile(point: Profile, records: ProfileRecords, *_: object) -> Outcome:
    folder = "/".join(Path(records.files[0]).parts[:4])
    return Outcome(remarks=[f"The {label(point)} is no measurement. Its traces are in {folder}."])


KINDS: dict[type, Callable[[Any, Any, list[str], Path, ReportSettings], Outcome]] = {
    Load: _load,
    Command: _command,
    Needle: _needle,
    Eval: _eval,
    Search: _search,
    Profile: _profile,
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
    rows = [replace(row, measured_at=moment) for row in outcome.rows]
    if told := stored.telemetry:
        rows = [
            replace(row, values=row.values | telemetry_values(told, row.values)) for row in rows
        ]
    return replace(outcome, rows=rows)
