"""The three steps from stored measurements to the report, one for each rule."""

import msgspec

from servemake.metrics.collect import collect, without_hidden
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import Tables
from servemake.report.export.points_csv import as_csv
from servemake.report.page.render import render
from servemake.report.plots.catalog import charts_of
from servemake.report.plots.files import bring_up_to_date, read_drawing
from servemake.store import files
from servemake.store.inventory import Inventory
from servemake.store.layout import Layout


def write_metrics(layout: Layout, inventory: Inventory, settings: ReportSettings) -> None:
    tables = without_hidden(collect(layout, inventory, settings), settings)
    files.save(layout.work / "tables.json", tables, durable=False)
    files.write_atomically(layout.points_csv, as_csv(tables.series, settings), durable=False)


def draw_plots(layout: Layout, settings: ReportSettings) -> None:
    layout.plots.mkdir(parents=True, exist_ok=True)
    keys = bring_up_to_date(layout, charts_of(_tables(layout), settings))
    files.save(layout.work / "plots.json", keys, durable=False)


def write_report(layout: Layout, settings: ReportSettings) -> None:
    names = files.load(layout.work / "plots.json", dict[str, str])
    drawings = {name: read_drawing(layout, name) for name in names}
    page = render(_tables(layout), settings, drawings, layout.points_csv.read_bytes())
    files.write_atomically(layout.report, page.encode(), durable=False)


def _tables(layout: Layout) -> Tables:
    return msgspec.json.decode((layout.work / "tables.json").read_bytes(), type=Tables)
