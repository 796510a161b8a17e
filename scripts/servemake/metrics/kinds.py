"""Judges and tabulates each kind of point. A new kind is a class here and a line in KINDS."""

from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from servemake.formats.imports import ImportedPoint
from servemake.formats.labels import answer, ending, goal, label
from servemake.formats.points import Aiperf, Command, Eval, Load, Needle, Profile, Search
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
from servemake.metrics.rows import imported_faults, imported_row, load_row, place_of, workload_of
from servemake.metrics.settings import ReportSettings
from servemake.metrics.summary import Successes, successes
from servemake.metrics.tables import Cell, Grade, LongestInput, Outcome, Row, SearchResult, Workload
from servemake.metrics.verdict import judge, needle_faults

P = TypeVar("P")
R = TypeVar("R")


class Kind(Generic[P, R]):
    """Holds one stored attempt: the point that was asked for, and its raw records."""

    def __init__(self, point: P, records: R, deployment_faults: list[str]) -> None:
        self.point = point
        self.records = records
        self._deployment_faults = deployment_faults

    def reasons(self, max_failed_fraction: float) -> list[str]:
        """Returns the reasons why the attempt is invalid. A valid attempt has none."""
        return [*self._deployment_faults, *self.faults(max_failed_fraction)]

    def faults(self, max_failed_fraction: float) -> list[str]:
        """Returns the reasons why the records do not count."""
        raise NotImplementedError

    def outcome(self, reasons: list[str], settings: ReportSettings) -> Outcome:
        """Returns the rows, scores and remarks that the attempt adds to the tables."""
        raise NotImplementedError


class _Load(Kind[Load, LoadRecords]):
    @cached_property
    def good(self) -> Successes:
        return successes(self.records)

    def faults(self, max_failed_fraction: float) -> list[str]:
        return judge(self.point, self.records, self.good, max_failed_fraction=max_failed_fraction)

    def outcome(self, reasons: list[str], settings: ReportSettings) -> Outcome:
        return Outcome(rows=[load_row(self.point, self.records, self.good, reasons, settings)])


class _Command(Kind[Command, CommandRecords]):
    """An external harness counts with the results that were parsed from its files."""

    def faults(self, max_failed_fraction: float) -> list[str]:
        if self.records.failures:
            return self.records.failures
        if self.point.level and not self.records.points:
            return ["it left no result file"]
        each = [imported_faults(point, max_failed_fraction) for point in self.records.points]
        return list(dict.fromkeys(reasons[0] for reasons in each)) if all(each) else []

    def outcome(self, reasons: list[str], settings: ReportSettings) -> Outcome:
        what, seconds = f"the {self.point.benchmark_type} benchmark", self.records.duration_s
        rows = [self._row(point, reasons, settings) for point in self.records.points]
        scores = [] if reasons else self.records.scores
        if reasons and not rows:
            workload, reason = Workload(detail=self.point.benchmark_type), mask("; ".join(reasons))
            rows = [
                Row(
                    workload=workload, concurrency=self.point.level, status="invalid", reason=reason
                )
            ]
        unread = f"{what} ran for {seconds:,.0f} s, and left no result file of a known format"
        return Outcome(
            rows=rows, grades=as_runs(scores, what), remarks=[] if rows or scores else [unread]
        )

    def _row(self, point: ImportedPoint, reasons: list[str], settings: ReportSettings) -> Row:
        point = replace(point, faults=reasons + point.faults)
        row = imported_row(point, self.records.client, settings)
        # The result file does not tell the range of lengths, without which it is other work.
        ratio = self.point.settings.get("env RANDOM_RANGE_RATIO", "") if self.point.level else ""
        if point.isl and ratio.replace(".", "", 1).isdecimal():
            return replace(row, workload=replace(row.workload, range_ratio=float(ratio)))
        return row


class _Needle(Kind[Needle, NeedleRecords]):
    def faults(self, max_failed_fraction: float) -> list[str]:
        return needle_faults(self.point, self.records)

    def outcome(self, reasons: list[str], settings: ReportSettings) -> Outcome:
        answer = f"{self.records.needle}, answered {self.records.answer[:60]!r}"
        cell = Cell(
            length=self.point.length,
            depth=self.point.depth,
            state="failed" if reasons else "found" if self.records.found else "missed",
            detail=mask("; ".join(reasons) or answer),
        )
        return Outcome(cells=[cell])


class _Eval(Kind[Eval, EvalRecords]):
    def faults(self, max_failed_fraction: float) -> list[str]:
        return self.records.failures

    def outcome(self, reasons: list[str], settings: ReportSettings) -> Outcome:
        point, records = self.point, self.records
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
            remark = "not applicable: rehearsed without lm-eval"
            return Outcome(grades=[replace(grade, remark=remark)])
        empty = f"{records.empty_answers} answers were empty" if records.empty_answers else ""
        grade = replace(grade, samples=records.samples, remark=empty)
        return Outcome(
            grades=[
                replace(grade, metric=metric, value=value, stderr=stderr)
                for metric, (value, stderr) in records.scores.items()
            ]
        )


class _Search(Kind[Search, SearchRecords]):
    def faults(self, max_failed_fraction: float) -> list[str]:
        is_empty = self.records.ended_by == "invalid" and not self.records.found
        return ["none of its points was valid"] if is_empty else []

    def outcome(self, reasons: list[str], settings: ReportSettings) -> Outcome:
        point, records = self.point, self.records
        found = f"{answer(point, records.found)}, {ending(point, records.ended_by)}"
        text = (
            f"The {label(point)} found {found}. Full-length points: {records.measured} "
            f"measured, {records.reused} reused. Probes, and points given up early: "
            f"{len(records.probes)}."
        )
        search = SearchResult(
            workload=workload_of(point.load),
            text=text,
            goal=goal(point),
            answers=[place_of(point.at(level)) for level in records.found],
        )
        if point.axis == "isl":
            longest = LongestInput(
                concurrency=point.load.concurrency,
                slo=goal(point),
                isl=max(records.found, default=0),
                tolerance=point.tolerance,
            )
            search = replace(search, longest_input=longest)
        else:
            search = replace(search, probed=sorted({level for level, *_ in records.probes}))
        return Outcome(searches=[search])


class _Profile(Kind[Profile, ProfileRecords]):
    def faults(self, max_failed_fraction: float) -> list[str]:
        return self.records.failures

    def outcome(self, reasons: list[str], settings: ReportSettings) -> Outcome:
        folders = ["/".join(Path(file).parts[:4]) for file in self.records.files[:1]]
        traces = f"Its traces are in {folders[0]}." if folders else "It left no traces."
        return Outcome(remarks=[f"The {label(self.point)} is no measurement. {traces}"])


KINDS: dict[type, type[Kind[Any, Any]]] = {
    Load: _Load,
    Command: _Command,
    Aiperf: _Command,
    Needle: _Needle,
    Eval: _Eval,
    Search: _Search,
    Profile: _Profile,
}


def kind_of(measurement: Measurement) -> Kind[Any, Any]:
    kind = KINDS[type(measurement.point)]
    return kind(measurement.point, measurement.records, measurement.faults)


def reasons_against(measurement: Measurement, max_failed_fraction: float) -> list[str]:
    return kind_of(measurement).reasons(max_failed_fraction)
