"""Describes each deployment's throughput from run to run, with its changes and crashes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from servemake.analysis.compare import version_differences, what_changed
from servemake.analysis.ranking import by_workload, rate_prefix
from servemake.metrics.columns import COLUMNS
from servemake.metrics.tables import THROUGHPUT, Row, Series, Workload
from servemake.metrics.wording import figure
from servemake.report.plots.specs import CROWDED, Axis, Line, LineChart, Mark, file_name, nth_style

MOST_RUNS = 30  # history.csv has them all


class Event(NamedTuple):
    run: int  # counted from 1
    date: str
    change: str
    crash: str


class Trend(NamedTuple):
    series: Series
    events: list[Event]
    charts: list[LineChart]  # one for each workload


def trends(study: list[Series]) -> Iterator[Trend]:
    for series in study:
        runs = [one for one in (*series.history, series) if one.rows][-MOST_RUNS:]
        if len(runs) > 1:
            dates, events = [one.date for one in runs], list(_events(runs))
            # A start that failed leaves the last numbers stale, and is a run without points.
            if series.stale and series.failure:
                dates.append(series.failure.submitted_at.date().isoformat())
                events.append(Event(len(dates), dates[-1], "", series.failure_text))
            points: dict[Workload, list[tuple[int, Row]]] = defaultdict(list)
            for number, run in enumerate(runs, 1):
                for workload, rows in by_workload(run).items():
                    points[workload] += [(number, row) for row in rows]
            charts = (_chart(series, found, dates, events) for found in points.values())
            yield Trend(series, events, [chart for chart in charts if chart.lines])


def _events(runs: list[Series]) -> Iterator[Event]:
    for index, run in enumerate(runs):
        change = what_changed(version_differences(runs[index - 1], run), 4) if index else ""
        if change or run.crashes:
            yield Event(index + 1, run.date, change, " ".join(run.crashes))


def _chart(
    series: Series, points: list[tuple[int, Row]], dates: list[str], events: list[Event]
) -> LineChart:
    column = COLUMNS[rate_prefix(row for _, row in points) + THROUGHPUT]
    marks: dict[str, list[Mark]] = defaultdict(list)
    for run, row in sorted(points, key=lambda point: (point[1].load, point[0])):
        if value := row.values.get(column.key):
            text = f"Run {run}, {dates[run - 1]}: {figure(value)} tok/s at {row.load_label}"
            margin = row.margins.get(column.key, 0)
            marks[row.load_label].append(Mark(run, value, text=text, margin=margin))
    # A search leaves many loads that were measured once, and those show no trend.
    labels = sorted(marks, key=lambda label: len(marks[label]))[-CROWDED:]
    simulated = series.setup.simulated
    subject = f"{series.name}: {points[0][1].workload.label}" + " (simulated)" * simulated
    return LineChart(
        name=file_name(subject, "trend", subject),
        title="Throughput from run to run",
        subject=subject,
        caption="Dotted lines mark the runs that are listed." if events else "",
        simulated=simulated,
        x=Axis("Date of the run", ticks=tuple(date[5:] for date in dates)),
        y=Axis(column.label("")),
        lines=[
            Line(series=f"load{index}", label=label, style=nth_style(index), marks=marks[label])
            for index, label in enumerate(one for one in marks if one in labels)
        ],
        events=[(f"{event.run}{' ✖' * bool(event.crash)}", event.run) for event in events],
    )
