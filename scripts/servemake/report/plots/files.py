"""Keeps results/plots/ in step with the tables, drawing only the charts that changed."""

import re
from functools import partial
from pathlib import Path

from servemake.formats.keys import content_key
from servemake.metrics.cache import recall, source_key
from servemake.metrics.parallel import spread
from servemake.report.plots.specs import Chart, Drawing
from servemake.store import files
from servemake.store.layout import Layout

_OURS = re.compile(r".+-[0-9a-f]{6}\.(svg|png|json)")
_CHARTS_PER_PROCESS = 6  # fewer do not repay the import of matplotlib


def bring_up_to_date(layout: Layout, charts: list[Chart]) -> dict[str, str]:
    """The key of each chart, by its name."""
    code = source_key("report/plots/*.py")
    tasks = [(chart, content_key((code, chart))) for chart in charts]
    missing = [(chart, key) for chart, key in tasks if not _is_drawn(layout, chart, key)]
    spread(partial(_draw, layout), missing, least_each=_CHARTS_PER_PROCESS)
    current = {path for chart in charts for path in _paths(layout, chart.name)}
    for path in (*layout.plots.glob("*"), *layout.work.glob("drawings/*")):
        if path not in current and _OURS.fullmatch(path.name):
            path.unlink()
    return {chart.name: key for chart, key in tasks}


def read_drawing(layout: Layout, name: str) -> Drawing:
    return files.load(_paths(layout, name)[2], Drawing)


def _paths(layout: Layout, name: str) -> tuple[Path, Path, Path]:
    record = layout.work / "drawings" / f"{name}.json"
    return layout.plots / f"{name}.svg", layout.plots / f"{name}.png", record


def _is_drawn(layout: Layout, chart: Chart, key: str) -> bool:
    svg, png, record = _paths(layout, chart.name)
    kept = recall(record, Drawing)
    return kept is not None and kept.key == key and svg.exists() and png.exists()


def _draw(layout: Layout, task: tuple[Chart, str]) -> None:
    from servemake.report.plots.draw import draw

    chart, key = task
    svg, png, inline, spots = draw(chart)
    svg_path, png_path, record = _paths(layout, chart.name)
    files.write_atomically(svg_path, svg, durable=False)
    files.write_atomically(png_path, png, durable=False)
    files.save(record, Drawing(key, inline, spots), durable=False)
