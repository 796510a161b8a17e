"""Chooses the deployments that a large study's page shows in full, so that it stays small."""

from collections.abc import Iterator
from itertools import chain, zip_longest

from servemake.analysis.ranking import Group, groups_of, ranking
from servemake.metrics.course import CLIENT
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import Series

_POINT_BYTES, _ROLE_BYTES = 4300, 650  # of the page
# A study of over MOST_POINTS shows only LEADING_POINTS, which leaves room for the CSV of all.
MOST_POINTS, LEADING_POINTS = 2000, 1000


def shown_in_full(study: list[Series], settings: ReportSettings) -> list[Series]:
    """Keeps every winner, and then the failures and the runners-up of each group by turns."""
    sizes = {series.name: _size(series) for series in study}
    if sum(sizes.values()) <= MOST_POINTS:
        return study
    queues = [queue for group in groups_of(study) for queue in _queues(group, settings)]
    kept = {queue[0] for queue in queues if queue}
    room = LEADING_POINTS - sum(map(sizes.__getitem__, kept))
    failed = [series.name for series in study if series.failure_text]
    for name in chain(*zip_longest(failed, *queues), sizes):
        if name and name not in kept and sizes[name] <= room:
            kept.add(name)
            room -= sizes[name]
    return [series for series in study if series.name in kept]


def _size(series: Series) -> float:
    """Returns its size in points. The page holds each recipe twice: to read and to download."""
    texts = (t for one in series.reproductions for t in (one.recipe * 2, *one.commands.values()))
    roles = sum(len(row.courses.keys() - {CLIENT}) for row in series.rows)
    return len(series.rows) + (sum(map(len, texts)) + roles * _ROLE_BYTES) / _POINT_BYTES


def _queues(group: Group, settings: ReportSettings) -> Iterator[list[str]]:
    for slo in (*settings.slos, None):
        yield [series.name for series, _ in ranking(group, slo)]
    yield group.frontier_holders()
