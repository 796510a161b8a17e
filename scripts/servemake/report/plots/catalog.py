"""Lists every chart of a study."""

from servemake.analysis.ranking import groups_of
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import Tables
from servemake.report.leaders import shown_in_full
from servemake.report.plots.charts import Canvas
from servemake.report.plots.lengths import length_charts
from servemake.report.plots.specs import Chart, styles_of
from servemake.report.plots.timelines import timelines
from servemake.report.plots.trends import trends


def charts_of(tables: Tables, settings: ReportSettings) -> list[Chart]:
    shown = shown_in_full(tables.series, settings)
    styles, groups = styles_of(tables.series), groups_of(shown)
    curves = [group for group in groups if not group.is_step_of_search]
    return [
        *(chart for group in curves for chart in Canvas(group, styles, settings).charts()),
        *length_charts(groups, styles),
        *(chart for trend in trends(shown) for chart in trend.charts),
        *timelines(shown),
    ]
