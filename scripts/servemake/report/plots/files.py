"""Draws each chart into results/plots/, and keeps what the page needs of it."""

import importlib
import re
from pathlib import Path

from servemake.report.plots.specs import Chart, Drawing
from servemake.store import files
from servemake.store.layout import Layout

_OURS = re.compile(r".+-[0-9a-f]{6}\.(svg|png|json)")


def import_matplotlib() -> None:
    importlib.import_module("servemake.report.plots.png")


def draw_plot(layout: Layout, chart: Chart) -> None:
    from servemake.report.plots.draw import draw
    from servemake.report.plots.png import as_png
    from servemake.report.plots.svg import as_svg

    sheet = draw(chart)
    svg, inline = as_svg(sheet, chart)
    svg_path, png_path, record = layout.plot_files(chart.name)
    files.write_atomically(svg_path, svg.encode(), durable=False)
    files.write_atomically(png_path, as_png(sheet), durable=False)
    files.save(record, Drawing(inline, sheet.spots), durable=False)


def read_drawing(layout: Layout, name: str) -> Drawing:
    return files.load(layout.plot_files(name)[2], Drawing)


def remove_other_plots(layout: Layout, names: list[str]) -> None:
    current: set[Path] = {path for name in names for path in layout.plot_files(name)}
    for path in (*layout.plots.glob("*"), *layout.work.glob("drawings/*")):
        if path not in current and _OURS.fullmatch(path.name):
            path.unlink()
