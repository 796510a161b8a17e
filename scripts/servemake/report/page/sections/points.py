"""Builds the table of all points, with the repeats of each in one row."""

from collections import defaultdict
from itertools import count
from typing import NamedTuple

from markupsafe import Markup

from servemake.analysis.ranking import rate_prefix
from servemake.metrics.columns import COLUMNS, COUNTS, Column
from servemake.metrics.course import CLIENT
from servemake.metrics.repeats import usable_points
from servemake.metrics.settings import Slo
from servemake.metrics.slos import missed_limits
from servemake.metrics.tables import THROUGHPUT, Row, Series
from servemake.metrics.wording import figure, margin
from servemake.report.page.sections.context import PageContext
from servemake.report.page.sections.inside import bars


class Table(NamedTuple):
    columns: list[Column]
    has_courses: bool
    rows: list[tuple[Series, Row, list[int]]]  # each with the numbers of its records in the CSV


def build(study: PageContext) -> Table | None:
    rows, numbers = [], count(1)
    for series in study.series:
        records = defaultdict(list)
        for row in series.rows:
            if row.is_usable:
                records[row.place, row.status].append(next(numbers))
            else:
                rows.append((series, row, [next(numbers)]))
        rows += [
            (series, row, records[row.place, row.status]) for row in usable_points(series.rows)
        ]
    rows.sort(key=lambda entry: _order(*entry[:2]))
    usable = [row for _, row, _ in rows if row.is_usable]
    shown = {column.key for column in COLUMNS.values() if column.shown}
    shown |= {f"{name}_p{rank}_ms" for slo in study.settings.slos for name, rank, _ in slo.limits}
    if rate_prefix(usable):
        shown -= {"output_tok_s", "cost_per_m_output"}  # their steady twins are shown
    if any(THROUGHPUT not in row.values for row in usable):
        shown.add("total_tok_s")
    if any("ttft_p95_ms" not in row.values for row in usable):
        shown |= {"ttft_p90_ms", "tpot_p90_ms"}
    shown &= {key for _, row, _ in rows for key in row.values}
    courses = any(row.courses for _, row, _ in rows)
    return Table([COLUMNS[key] for key in COLUMNS if key in shown], courses, rows) if rows else None


def _order(series: Series, row: Row) -> tuple[bool, str, str, str, tuple[int, float]]:
    return series.setup.simulated, series.model_key, series.name, row.workload.label, row.load


def figure_cells(row: Row, columns: list[Column]) -> Markup:
    """Writes a row's numbers, which a template is slow at. An invalid row shows only its counts."""
    cells = []
    for key, *_ in columns:
        value = row.values.get(key) if row.is_usable or key in ("requests", "failed") else None
        text = f"{value:,.0f}" if value is not None and key in COUNTS else figure(value)
        if text and key in row.margins:
            text += f" <small>±{margin(row.margins[key])}</small>"
        cells.append(f"<td>{text}")
    return Markup("".join(cells))


def output_bars(row: Row) -> str:
    return bars(row.courses.get(CLIENT, {}).get("tok_s"))


def slo_note(row: Row, slo: Slo) -> str:
    """Names the limits that a point missed, or says that another percentile proved its pass."""
    if (met := row.slos.get(slo.label)) is False:
        missed = [text.rsplit(" ", 2)[0] for _, text in missed_limits(slo, row.values)]
        return ", ".join(missed) or "in a repeat"
    lacking = (f"{name}_p{rank}_ms" not in row.values for name, rank, _ in slo.limits)
    return "by a higher percentile" if met and any(lacking) and row.osl != 1 else ""
