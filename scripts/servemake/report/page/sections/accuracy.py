"""Gathers the needle grids, and the scores with their thresholds."""

from typing import NamedTuple

from servemake.metrics.tables import Cell, Series
from servemake.report.page.sections.context import PageContext


class Grid(NamedTuple):
    series: Series
    lengths: list[int]
    depths: list[int]
    cells: dict[tuple[int, int], Cell]


class AccuracySection(NamedTuple):
    graded: list[Series]
    grids: list[Grid]


def build(study: PageContext) -> AccuracySection | None:
    ordered = sorted(study.series, key=lambda one: (one.model_key, one.name))
    # Recipes that differ only in workload share their deployment's checks.
    distinct: dict[object, Series] = {}
    for one in ordered:
        distinct.setdefault(one.identity, one)
    ordered = list(distinct.values())
    graded = [series for series in ordered if series.grades]
    grids = [
        Grid(
            series,
            sorted({cell.length for cell in series.cells}),
            sorted({cell.depth for cell in series.cells}),
            {(cell.length, cell.depth): cell for cell in series.cells},
        )
        for series in ordered
        if series.cells
    ]
    return AccuracySection(graded, grids) if graded or grids else None
