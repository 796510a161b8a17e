"""Describes the charts of one model and workload. A new one is a line in GROUP_CHARTS."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from servemake.analysis.ranking import Group, ranking
from servemake.metrics.columns import COLUMNS
from servemake.metrics.settings import LATENCY_NAMES, ReportSettings
from servemake.metrics.tables import INTERACTIVITY, QUANTILES, Row, Series
from servemake.metrics.wording import figure
from servemake.report.plots.specs import (
    CROWDED,
    Axis,
    Line,
    LineChart,
    Mark,
    Style,
    file_name,
    row_id,
    series_id,
)

MOST_NAMED = 4  # deployments in a caption


class Canvas:
    """A canvas holds what the charts of one group share."""

    def __init__(self, group: Group, styles: dict[str, Style], settings: ReportSettings) -> None:
        self.group = group
        self.styles = styles
        self.settings = settings
        self.rows = [row for series in group.series for row in series.rows]
        leaders = _leaders(group, settings)
        crowded = len(group.series) > CROWDED and leaders
        self.faint = {series.name for series in group.series if crowded} - leaders

    def charts(self) -> list[LineChart]:
        return [chart for make in GROUP_CHARTS if (chart := make(self)).lines]

    def axis(self, column: str) -> str:
        return COLUMNS[column].label(self.settings.currency)

    def lines(self, marks_of: Callable[[Series, Row], list[Mark]]) -> list[Line]:
        return [
            line_of(series, self.styles, marks, faint=series.name in self.faint)
            for series in self.group.series
            if (marks := [mark for row in series.rows for mark in marks_of(series, row)])
        ]

    def chart(self, kind: str, **fields: Any) -> LineChart:
        group = self.group
        name = file_name(
            f"{group.model.rpartition('/')[2]} {group.workload.label}", kind, group.title
        )
        return LineChart(name=name, subject=group.title, simulated=group.simulated, **fields)


def _leaders(group: Group, settings: ReportSettings) -> set[str]:
    """Names the best under each SLO, then those that hold most of the frontier."""
    winners = [series.name for slo in settings.slos for series, _ in ranking(group, slo)[:1]]
    return set(list(dict.fromkeys([*winners, *group.frontier_holders()]))[:CROWDED])


def line_of(
    series: Series, styles: dict[str, Style], marks: list[Mark], faint: bool = False
) -> Line:
    return Line(
        series=series_id(series),
        label=", ".join([series.name, *(tag for tag in series.tags if tag != "simulated")]),
        style=styles[series.name],
        marks=marks,
        dashed=series.stale or bool(series.disqualified),
        faint=faint,
    )


def marks_at(series: Series, row: Row, x: float | None, y: str, faint: bool = False) -> list[Mark]:
    if not x or not row.values.get(y):
        return []
    hollow, margin = row.status == "unverified", row.margins.get(y, 0.0)
    return [
        Mark(x, row.values[y], series_id(series), row_id(series, row), "", hollow, faint, margin)
    ]


def _pareto(canvas: Canvas, speed: str, sign: int) -> LineChart:
    group = canvas.group
    best = group.frontier(speed, sign)
    on_frontier = set(map(id, best))
    per_gpu = any(group.throughput in row.values for row in canvas.rows)
    y = group.throughput if per_gpu else f"{group.prefix}total_tok_s"
    device = " or ".join(sorted({series.device for series in canvas.group.series}))
    unit = 1 if sign > 0 else 0.001
    remarks = {
        "Hollow points are unverified.": any(row.status == "unverified" for row in canvas.rows),
        "Dashed lines are stale or disqualified.": any(
            series.stale or series.disqualified for series in canvas.group.series
        ),
    }

    def marks(series: Series, row: Row) -> list[Mark]:
        beaten = bool(best) and id(row) not in on_frontier and row.status == "valid"
        return marks_at(series, row, row.values.get(speed, 0) * unit, y, beaten)

    share = f"per {device}" if per_gpu else "of all GPUs"
    corner, against = ("right", "interactivity") if sign > 0 else ("left", "end-to-end latency")
    return canvas.chart(
        "frontier" if sign > 0 else "frontier-e2e",
        title=f"Throughput against {against}",
        caption=" ".join([f"Up and to the {corner} is better.", *filter(remarks.get, remarks)]),
        x=Axis(canvas.axis(speed)) if sign > 0 else Axis("End-to-end latency p50 (s)", "log"),
        y=Axis(f"{group.basis.capitalize()} tok/s {share}, in + out"),
        lines=canvas.lines(marks),
        columns=(speed, y),
        frontier=[(row.values[speed] * unit, row.values[y]) for row in best],
    )


def _latency(canvas: Canvas, latency: str) -> LineChart:
    name = LATENCY_NAMES[latency]
    limits = [one[1:] for slo in canvas.settings.slos for one in slo.limits if one[0] == latency]
    # The SLO's percentile, unless a source lacks it.
    ranks = [*(rank for rank, _ in limits), 99, 50]
    y = max(
        (f"{latency}_p{rank}_ms" for rank in ranks),
        key=lambda column: sum(column in row.values for row in canvas.rows),
    )
    by_rate = len({row.rate for row in canvas.rows}) > len({r.concurrency for r in canvas.rows})
    by_rate = by_rate or not any(row.concurrency for row in canvas.rows)
    return canvas.chart(
        latency,
        title=f"{name} against {'request rate' if by_rate else 'concurrency'}",
        caption="Lower is better.",
        x=Axis("Requests/s offered" if by_rate else "Concurrent requests", "doubling"),
        y=Axis(canvas.axis(y), "log"),
        lines=canvas.lines(lambda series, row: marks_at(series, row, row.load[by_rate], y)),
        columns=(y,),
        limits=[(f"Configured SLO: p{rank} ≤ {ms:,g} ms", ms) for rank, ms in sorted(set(limits))],
    )


def _distribution(canvas: Canvas, latency: str) -> LineChart:
    name = LATENCY_NAMES[latency]
    rows = [row for row in canvas.rows if latency in row.quantiles]
    loads = Counter(row.load for row in rows)
    # The highest load that most deployments share.
    chosen = max(rows, key=lambda row: (loads[row.load], row.load), default=None)

    def marks(series: Series, row: Row) -> list[Mark]:
        if chosen is None or row.load != chosen.load:
            return []
        return [
            Mark(
                ms, rank, series_id(series), row_id(series, row), f"{name} p{rank}: {figure(ms)} ms"
            )
            for rank, ms in zip(QUANTILES, row.quantiles.get(latency, []), strict=False)
            if ms > 0
        ]

    lines = canvas.lines(marks)
    return canvas.chart(
        f"{latency}-distribution",
        title=f"Distribution of {name} at {chosen and chosen.load_label}",
        caption="Left and steep is better." + _whose(lines, canvas.group),
        x=Axis(f"{name} (ms)", "log"),
        y=Axis("Requests at or below (%)"),
        lines=lines,
    )


def _whose(lines: list[Line], group: Group) -> str:
    """Names the deployments of a distribution that shows only some of its group."""
    if len(lines) == len(group.series):
        return ""
    shown = {line.series for line in lines}
    names = sorted(series.name for series in group.series if series_id(series) in shown)
    more = f" and {len(names) - MOST_NAMED} more" * (len(names) > MOST_NAMED)
    return (
        f" It shows {len(names)} of {len(group.series)} deployments:"
        f" {', '.join(names[:MOST_NAMED])}{more}. The rest have no distribution at this load."
    )


def against_interactivity(canvas: Canvas, column: str, kind: str, title: str) -> LineChart:
    column = steady if (steady := canvas.group.prefix + column) in COLUMNS else column
    return canvas.chart(
        kind,
        title=title,
        caption="Down and to the right is better.",
        columns=(column,),
        x=Axis(canvas.axis(INTERACTIVITY)),
        y=Axis(canvas.axis(column), "log"),
        lines=canvas.lines(
            lambda one, row: marks_at(one, row, row.values.get(INTERACTIVITY), column)
        ),
    )


GROUP_CHARTS: list[Callable[[Canvas], LineChart]] = [
    partial(_pareto, speed=INTERACTIVITY, sign=1),
    partial(_pareto, speed="e2e_p50_ms", sign=-1),
    partial(_latency, latency="ttft"),
    partial(_latency, latency="tpot"),
    partial(_distribution, latency="ttft"),
    partial(_distribution, latency="tpot"),
    partial(
        against_interactivity,
        column="cost_per_m_output",
        kind="cost",
        title="Cost per million output tokens",
    ),
    partial(
        against_interactivity,
        column="joules_per_output_token",
        kind="energy",
        title="GPU energy per output token",
    ),
]
