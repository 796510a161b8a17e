"""Builds the config's comparisons, then the history of each recipe that has one."""

from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from servemake.analysis.compare import Comparison, compare
from servemake.analysis.references import find_series
from servemake.errors import InputError
from servemake.metrics.tables import Series
from servemake.report.page.sections.context import PageContext

_VERSIONS_SHOWN = 4  # the trends reach further back


class Steps(NamedTuple):
    title: str
    note: str
    comparisons: list[Comparison]
    missing: list[str]  # a recipe may not have been measured yet


def build(study: PageContext) -> list[Steps]:
    def steps(series: list[Series]) -> list[Comparison]:
        return [compare(*pair, study.settings.noise_percent) for pair in pairwise(series)]

    ladders = []
    for ladder in study.settings.comparisons:
        found, missing = [], []
        for reference in ladder.recipes:
            try:
                found.append(find_series(study.everything, reference))
            except InputError as error:
                missing.append(str(error))
        whole = steps([found[0], found[-1]]) if len(found) > 2 else []
        title = ladder.title or " → ".join(ladder.recipes)
        ladders.append(Steps(title, ladder.note, steps(found) + whole, missing))
    histories = [
        Steps(f"History of {series.name}", "", steps(versions[-_VERSIONS_SHOWN:]), [])
        for series in study.series
        if len(versions := [one for one in (*series.history, _as_measured(series)) if one.rows]) > 1
    ]
    return ladders + histories


def _as_measured(series: Series) -> Series:
    """In a history, the last measured version keeps its numbers when the recipe moves on."""
    return replace(series, stale=False, state="fresh", failure=None) if series.stale else series
