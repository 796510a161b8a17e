"""Defines the data that every section of the page is built from."""

from typing import NamedTuple

from servemake.analysis.ranking import Group
from servemake.formats.tuning import Tuning
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import Series
from servemake.report.plots.specs import Style


class PageContext(NamedTuple):
    everything: list[Series]  # all that are not hidden
    series: list[Series]  # those that the page shows in full
    groups: list[Group]
    styles: dict[str, Style]
    settings: ReportSettings
    rehearsal: bool
    tunings: list[Tuning]
