from typing import NamedTuple

from servemake.analysis.frontier import Group
from servemake.analysis.settings import ReportSettings
from servemake.analysis.tables import Series
from servemake.report.chart import Style


class Study(NamedTuple):
    series: list[Series]
    groups: list[Group]
    styles: dict[str, Style]
    settings: ReportSettings
    rehearsal: bool
