"""Builds the table of all points, with the repeats of each in one row."""

from typing import NamedTuple

from servemake.analysis.ranking import rate_prefix
from servemake.metrics.columns import COLUMNS, Column
from servemake.metrics.repeats import usable_points
from servemake.metrics.tables import Row, Series
from servemake.report.page.sections.context import PageContext


class Table(NamedTuple):
    columns: list[Column]
    rows: list[tuple[Series, Row]]


def build(study: PageContext) -> Table | None:
    rows = [
        (series, row)
        for series in sorted(study.series, key=lambda one: (one.model_key, one.name))
        for row in sorted(
            usable_points(series.rows) + [row for row in series.rows if not row.is_usable],
            key=lambda row: (row.workload.label, row.load),
        )
    ]
    filled = {key for _, row in rows for key in row.values}
    if rate_prefix(row for _, row in rows if row.is_usable):
        filled -= {"output_tok_s", "cost_per_m_output"}  # their steady twins are shown
    columns = [column for column in COLUMNS.values() if column.shown and column.key in filled]
    return Table(columns, rows) if rows else None
