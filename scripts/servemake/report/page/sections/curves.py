"""Gathers the charts and the advice for each model and workload."""

from typing import NamedTuple

from servemake.analysis import bottleneck
from servemake.analysis.ranking import Group
from servemake.metrics.tables import Series
from servemake.report.page.sections.context import PageContext
from servemake.report.plots.charts import Canvas
from servemake.report.plots.specs import LineChart


class Panel(NamedTuple):
    group: Group
    points: int
    leaders: list[Series]
    others: list[Series]  # drawn faintly, when there are many
    charts: list[LineChart]
    bottlenecks: list[bottleneck.Bottleneck]
    ratios: list[str]


def build(study: PageContext) -> list[Panel]:
    panels = []
    for group in (one for one in study.groups if not one.is_step_of_search):
        canvas = Canvas(group, study.styles, study.settings)
        series = sorted(group.series, key=lambda one: one.name)
        found = bottleneck.bottlenecks(group)
        panel = Panel(
            group,
            points=len(canvas.rows),
            leaders=[one for one in series if one.name not in canvas.faint],
            others=[one for one in series if one.name in canvas.faint],
            charts=canvas.charts(),
            bottlenecks=sorted(
                found, key=lambda one: (one.series.name in canvas.faint, one.series.name)
            ),
            ratios=list(bottleneck.matched_ratios(found)),
        )
        panels.append(panel)
    return sorted(panels, key=lambda panel: (panel.points == 1, not panel.group.contenders()))
