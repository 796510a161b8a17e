"""One record for each point: the rows of points.csv and the lines of `import --json`."""

import csv
import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from servemake.errors import InputError
from servemake.formats.imports import Setup
from servemake.metrics.columns import COLUMNS, COUNTS
from servemake.metrics.importers.fields import known, number
from servemake.metrics.repeats import usable_points
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import INTERACTIVITY, THROUGHPUT, Row, Series, Workload

_WITH_INTERVAL = (THROUGHPUT, INTERACTIVITY, "output_tok_s", "ttft_p50_ms", "tpot_p50_ms")


def records(study: Iterable[Series], settings: ReportSettings) -> Iterator[dict[str, object]]:
    for series in study:
        means = {(row.workload, row.load, row.status): row for row in usable_points(series.rows)}
        for row in series.rows:
            mean = means.get((row.workload, row.load, row.status), row)
            yield _record(series, row, mean, settings)


def as_csv(study: Iterable[Series], settings: ReportSettings) -> bytes:
    blank = Row(workload=Workload(), status="invalid")
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, _record(Series(name="", setup=Setup()), blank, blank, settings)))
    writer.writerows(map(_cell, record.values()) for record in records(study, settings))
    return text.getvalue().encode()


def read_csv(path: Path) -> list[Series]:
    """Another study's points.csv, with enough of each point to compare it."""
    found: dict[str, Series] = {}
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = csv.DictReader(file, restval="")
        try:
            for record in lines:
                if any(str(cell).strip() for cell in record.values()):
                    series = _series(record)
                    found.setdefault(series.name, series).rows.append(_row(record))
        except (KeyError, ValueError, csv.Error, msgspec.ValidationError) as error:
            lacking = f"its first line lacks the column {error} between commas"
            cause = lacking if isinstance(error, KeyError) else error
            raise InputError(
                f"is not a points.csv of servemake: {cause}.", path, lines.line_num
            ) from error
    return list(found.values())


def _series(record: dict[str, str]) -> Series:
    labels = record["labels"].split("; ")
    simulated = record["simulated"].lower() == "true"
    return Series(
        name=record["recipe"],
        setup=Setup(model=record["model"], topology=record["topology"], simulated=simulated),
        stale="stale" in labels,
        faked="faked work" in labels,
        disqualified="it failed an accuracy gate" if "disqualified" in labels else "",
    )


def _row(record: dict[str, str]) -> Row:
    fields = {
        "workload": {"detail": record["workload"]},
        "rate": record["request_rate"] or None,
        **{name: record[name] or None for name in ("isl", "osl", "concurrency")},
        **{name: record[name] for name in ("status", "reason")},
        "values": known({key: number(record, key) for key in COLUMNS}),
    }
    return msgspec.convert(fields, Row, strict=False)


def _record(series: Series, row: Row, mean: Row, settings: ReportSettings) -> dict[str, object]:
    setup = series.setup
    return {
        "recipe": series.name,
        "topology": setup.topology,
        "isl": row.isl,
        "osl": row.osl,
        "concurrency": row.concurrency,
        "gpus": setup.gpus,
        "valid": None if row.status == "unverified" else row.status == "valid",
        "reason": row.reason or None,
        "simulated": setup.simulated,
        **{key: _number(key, row.values.get(key)) for key in COLUMNS},
        **{f"meets {slo.label}": row.slos.get(slo.label) for slo in settings.slos},
        **{f"goodput {slo.label}": row.goodput.get(slo.label) for slo in settings.slos},
        "repeat": row.repeat,
        **{f"{key}_ci95": _number(key, mean.margins.get(key)) for key in _WITH_INTERVAL},
        "status": row.status,
        "stale": series.stale,
        "imported_from": series.imported_from or None,
        "labels": "; ".join(series.tags) or None,
        "model": setup.model,
        "gpu_type": setup.gpu_type,
        "workload": row.workload.label,
        "request_rate": row.rate,
        "attempts": row.attempts,
        "measured_at": row.measured_at,
    }


def _number(key: str, value: float | None) -> float | None:
    if value is None:
        return None
    return round(value) if key in COUNTS else float(f"{value:.10g}")


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    # A spreadsheet would run such text as a formula.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
