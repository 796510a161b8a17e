"""Describes the charts of TTFT and throughput against input length."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from servemake.analysis.ranking import Group, rate_prefix
from servemake.metrics.columns import COLUMNS
from servemake.metrics.tables import THROUGHPUT, Row, Series
from servemake.report.plots.charts import line_of, marks_at
from servemake.report.plots.specs import Axis, LineChart, Style, file_name

Curve = list[tuple[Series, Row]]


def length_charts(groups: list[Group], styles: dict[str, Style]) -> Iterator[LineChart]:
    families: dict[object, list[Group]] = defaultdict(list)
    for group in (one for one in groups if one.workload.isl):
        rest = replace(group.workload, isl=1).label  # all of it but the input length
        families[group.series[0].model_key, group.simulated, group.faked, rest].append(group)
    for family in families.values():
        if len(family) > 1 and (curves := _curves(family)):
            prefix = rate_prefix(row for curve in curves for _, row in curve)
            for kind, column in ("ttft", "ttft_p50_ms"), ("throughput", prefix + THROUGHPUT):
                if (chart := _chart(family[0], curves, styles, kind, column)).lines:
                    yield chart


def _curves(family: list[Group]) -> list[Curve]:
    """Returns each deployment's points by length, at the load that has the most of them."""
    found: dict[tuple[object, object], Curve] = defaultdict(list)
    for series in (series for group in family for series in group.series):
        for row in series.rows:
            found[row.load, series.identity].append((series, row))
    curves = [c for c in found.values() if len({row.workload for _, row in c}) > 1]
    loads = Counter(row.load for curve in curves for _, row in curve)
    chosen = max(loads, key=lambda load: (loads[load], load), default=None)
    return [curve for curve in curves if curve[0][1].load == chosen]


def _chart(
    group: Group, curves: list[Curve], styles: dict[str, Style], kind: str, column: str
) -> LineChart:
    subject = group.title.replace(f"{group.workload.isl:,} in / ", "", 1)
    lines = []
    for curve in curves:
        marks = [mark for one, row in curve for mark in marks_at(one, row, row.isl, column)]
        lines += [line_of(curve[0][0], styles, marks)] if marks else []
    return LineChart(
        name=file_name(subject.rpartition("/")[2], f"length-{kind}", subject),
        title=f"{COLUMNS[column].title} against input length",
        subject=subject,
        caption=f"At {curves[0][0][1].load_label}.",
        simulated=group.simulated,
        columns=(column,),
        x=Axis("Input tokens", "doubling"),
        y=Axis(COLUMNS[column].label(""), "log" if kind == "ttft" else "linear"),
        lines=lines,
    )
