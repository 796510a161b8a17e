"""Renders the report's page. A new section is a module, a template and a line in SECTIONS."""

import base64
import gzip
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from servemake.analysis.ranking import groups_of
from servemake.metrics.columns import COLUMNS, Column
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import Series, Tables
from servemake.metrics.wording import counted, figure, margin
from servemake.report.export.comparison import headline
from servemake.report.leaders import shown_in_full
from servemake.report.markdown import escaped
from servemake.report.page.sections import (
    accuracy,
    attention,
    best,
    comparisons,
    curves,
    deployments,
    inside,
    points,
    tunings,
)
from servemake.report.page.sections.context import PageContext
from servemake.report.plots.lengths import length_charts
from servemake.report.plots.specs import CROWDED, PHASES, Drawing, row_id, series_id, styles_of
from servemake.report.plots.timelines import timelines
from servemake.report.plots.trends import trends


class PageSection(NamedTuple):
    name: str  # its anchor and its template
    title: str
    build: Callable[[PageContext], object]  # the section is left out if this gives nothing


def _defined_columns(study: PageContext) -> list[Column]:
    present = {key for series in study.series for row in series.rows for key in row.values}
    return [one for one in COLUMNS.values() if one.meaning and one.key in present]


SECTIONS = (
    PageSection("best", "What to run", best.build),
    PageSection("tunings", "Tuning", tunings.build),
    PageSection("attention", "Needs attention", attention.build),
    PageSection("notes", "Notes", lambda study: study.settings.notes),
    PageSection("curves", "Charts", curves.build),
    PageSection(
        "lengths", "Input length", lambda study: list(length_charts(study.groups, study.styles))
    ),
    PageSection("trends", "Trends", lambda study: list(trends(study.series))),
    PageSection(
        "searches", "Searches", lambda study: [one for one in study.series if one.searches]
    ),
    PageSection("accuracy", "Accuracy", accuracy.build),
    PageSection("comparisons", "Comparisons", comparisons.build),
    PageSection("points", "Points", points.build),
    PageSection("inside", "Inside a point", inside.build),
    PageSection("deployments", "Deployments", deployments.build),
    PageSection("timelines", "Timelines", lambda study: list(timelines(study.series))),
    PageSection("definitions", "Definitions", _defined_columns),
)


def render(
    tables: Tables, settings: ReportSettings, drawings: dict[str, Drawing], csv: bytes
) -> str:
    study = _context(tables, shown_in_full(tables.series, settings), settings)
    built = [(section, data) for section in SECTIONS if (data := section.build(study))]
    if left_out := len(study.everything) - len(study.series):
        csv = gzip.compress(csv, compresslevel=4, mtime=0)
    environment = _environment(study, autoescape=True)
    environment.globals |= {
        "drawings": drawings,
        "csv_base64": base64.b64encode(csv).decode(),
        "left_out": left_out,
        "carded": {series.name for series in study.series},
    }
    return environment.get_template("page.html").render(sections=built, overview=_overview(tables))


def render_summary(tables: Tables, settings: ReportSettings) -> str:
    """Renders the first screen and the comparisons, as Markdown."""
    study = _context(tables, tables.series, settings)
    return (
        _environment(study, autoescape=False)
        .get_template("summary.md")
        .render(
            overview=_overview(tables),
            best=best.build(study),
            problems=attention.build(study),
            ladders=comparisons.build(study),
        )
    )


def _context(tables: Tables, shown: list[Series], settings: ReportSettings) -> PageContext:
    styles = styles_of(tables.series)
    return PageContext(
        tables.series, shown, groups_of(shown), styles, settings, tables.rehearsal, tables.tunings
    )


def _overview(tables: Tables) -> str:
    rows = [row for series in tables.series for row in series.rows]
    is_mixed = len({series.setup.simulated for series in tables.series if series.rows}) > 1
    statuses = Counter(
        "simulated" if is_mixed and series.setup.simulated else row.status
        for series in tables.series
        for row in {(row.place, row.status): row for row in series.rows}.values()  # not repeats
    )
    distinct = {series.identity for series in tables.series}
    dates = sorted({row.measured_at[:10] for row in rows if row.measured_at})
    parts = [
        counted(len(distinct), "deployment"),
        *(counted(statuses[kind], f"{kind} point") for kind in sorted(statuses)[::-1]),
        dates and f"measured {' to '.join(dict.fromkeys([dates[0], dates[-1]]))}",
        tables.hidden and f"{counted(tables.hidden, 'deployment')} hidden by the config",
    ]
    return " · ".join(str(part) for part in parts if part)


def _environment(study: PageContext, autoescape: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=autoescape,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    # Raw HTML stays text, and an image would need the network.
    markdown = MarkdownIt("js-default").disable("image")
    environment.filters.update(
        figure=figure,
        margin=margin,
        base64=lambda text: base64.b64encode(text.encode()).decode(),
        counted=counted,
        markdown=lambda text: Markup(markdown.render(text)),
        spots=_spots,
        figure_cells=points.figure_cells,
        slo_note=points.slo_note,
        output_bars=points.output_bars,
        plain=lambda text: escaped(text, longest=2000),
    )
    environment.globals.update(
        study=study,
        settings=study.settings,
        columns=COLUMNS,
        headline=headline,
        question=best.question,
        series_id=series_id,
        row_id=row_id,
        phases=PHASES,
        crowded=CROWDED,
    )
    return environment


def _spots(drawing: Drawing) -> list[tuple[float, float, str, str, str]]:
    return [(mark.x, mark.y, mark.series, mark.row, mark.text) for mark in drawing.spots]
