"""The table of all points, with the repeats of each in one row."""

from typing import NamedTuple

from servemake.analysis.repeats import usable_points
from servemake.analysis.tables import Row, Series
from servemake.report.columns import COLUMNS, Column
from servemake.report.sections.context import Study


class Table(NamedTuple):
    columns: list[Column]
    rows: list[tuple[Series, Row]]


def build(study: Study) -> Table | None:
    rows = [
        (series, row)
        for series in sorted(study.series, key=lambda one: (one.model_key, one.name))
        for row in sorted(
            usable_points(series.rows) + [row for row in series.rows if row.status == "invalid"],
            key=lambda row: (row.workload.label, row.load),
        )
    ]
    filled = {key for _, row in rows for key in row.values}
    columns = [column for column in COLUMNS.values() if column.shown and column.key in filled]
    return Table(columns, rows) if rows else None
