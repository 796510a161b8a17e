"""Writes the tidy table as CSV, and reads another study's points.csv for a comparison."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from servemake.errors import InputError
from servemake.formats.imports import Setup
from servemake.metrics.collect import Collector
from servemake.metrics.columns import COLUMNS
from servemake.metrics.importers.fields import number
from servemake.metrics.optional import known
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import Row, SearchResult, Series
from servemake.metrics.tidy import ATTEMPT_COLUMNS, as_frame, attempt_records, records

if TYPE_CHECKING:
    import pandas as pd


def as_csv(study: Iterable[Series], settings: ReportSettings) -> bytes:
    return _encoded(as_frame(records(study, settings), settings))


def history_csv(collector: Collector, settings: ReportSettings) -> bytes:
    frame = as_frame(attempt_records(collector.attempts(), settings), settings, ATTEMPT_COLUMNS)
    # These describe a recipe as it is today, and not one attempt.
    of_today = ["stale", "attempts", "imported_from", "searched", "failure", "search_answer"]
    return _encoded(frame.drop(columns=of_today))


def _encoded(frame: "pd.DataFrame") -> bytes:
    words = frame.select_dtypes(exclude="number").map(_cell, na_action="ignore")
    cells = frame.assign(**{name: words[name] for name in words.columns})
    return cells.to_csv(index=False, lineterminator="\n").encode()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    # A spreadsheet would run such text as a formula.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value


def read_csv(path: Path) -> list[Series]:
    """Reads enough of each point to compare it, also after a spreadsheet has saved the file."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    text = re.sub(r"\Asep=.\n", "", text)  # Excel's hint
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    lines = csv.DictReader(
        io.StringIO(text), restval="", delimiter=delimiter, skipinitialspace=True
    )
    found: dict[tuple[str, str], Series] = {}
    try:
        lines.fieldnames = [name.strip().lower() for name in lines.fieldnames or ()]
        for line in lines:
            record = {name: str(cell).strip() for name, cell in line.items()}
            if any(record.values()):
                series, row = _series(record), _row(record, decimal_comma=delimiter == ";")
                series = found.setdefault((series.name, series.cluster), series)
                series.rows.append(row)
                if record.get("searched", "").lower() == "true":
                    series.searches.append(SearchResult(workload=row.workload))
    except (KeyError, ValueError, csv.Error, msgspec.ValidationError) as error:
        cause = f"its first line lacks the column {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"is not a points.csv of servemake: {cause}.", path, lines.line_num
        ) from error
    return list(found.values())


def _series(record: dict[str, str]) -> Series:
    labels, failure = record["labels"].split("; "), record.get("failure")
    simulated = record["simulated"].lower() == "true"
    return Series(
        name=record["recipe"],
        cluster=record.get("cluster", ""),
        setup=Setup(model=record["model"], topology=record["topology"], simulated=simulated),
        stale="stale" in labels,
        faked="faked work" in labels,
        disqualified="it failed an accuracy gate" if "disqualified" in labels else "",
        state="failed" if failure else "fresh",
        reasons=[failure] if failure else [],
    )


def _row(record: dict[str, str], decimal_comma: bool) -> Row:
    numbers = record
    if decimal_comma:
        numbers = {name: cell.replace(",", ".") for name, cell in record.items()}
    fields = {
        "workload": {"detail": record["workload"]},
        "rate": numbers["request_rate"] or None,
        **{name: record[name] or None for name in ("isl", "osl", "concurrency")},
        "status": record["status"].lower(),
        "reason": record["reason"],
        "values": known({key: number(numbers, key) for key in COLUMNS}),
        "slos": {
            name.removeprefix("meets "): cell.lower() == "true"
            for name, cell in record.items()
            if str(name).startswith("meets ") and cell
        },
        "margins": known({key: number(numbers, f"{key}_ci95") for key in COLUMNS}),
    }
    return msgspec.convert(fields, Row, strict=False)
