"""Makes the tables and the page from stored measurements. Each function serves one rule."""

import msgspec

from servemake.metrics.collect import Collector, without_hidden
from servemake.metrics.parallel import prepare_processes
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import Tables
from servemake.report.export.points_csv import as_csv, history_csv
from servemake.report.page.render import render
from servemake.report.plots.catalog import charts_of
from servemake.report.plots.files import import_matplotlib, read_drawing, remove_other_plots
from servemake.report.plots.specs import Chart
from servemake.store import files
from servemake.store.inventory import Inventory
from servemake.store.layout import Layout


def write_tables(layout: Layout, inventory: Inventory, settings: ReportSettings) -> list[Chart]:
    """Writes the tables, and returns the charts that they call for."""
    collector = Collector(layout, inventory, settings)
    prepare_processes(import_matplotlib)  # the plots come next
    tables = without_hidden(collector.tables(), settings)
    files.save(layout.tables, tables, durable=False)
    files.write_atomically(layout.points_csv, as_csv(tables.series, settings), durable=False)
    files.write_atomically(layout.history_csv, history_csv(collector, settings), durable=False)
    return charts_of(tables, settings)


def read_charts(layout: Layout, settings: ReportSettings) -> list[Chart]:
    return charts_of(read_tables(layout), settings)


def read_tables(layout: Layout) -> Tables:
    return msgspec.json.decode(layout.tables.read_bytes(), type=Tables)


def write_report(layout: Layout, settings: ReportSettings, plots: list[str]) -> None:
    drawings = {name: read_drawing(layout, name) for name in plots}
    page = render(read_tables(layout), settings, drawings, layout.points_csv.read_bytes())
    files.write_atomically(layout.report, page.encode(), durable=False)
    remove_other_plots(layout, plots)
