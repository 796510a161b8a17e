"""Points that may be ranked against each other, their frontier, and the best under an SLO."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from servemake.metrics.repeats import usable_points
from servemake.metrics.settings import Slo
from servemake.metrics.tables import THROUGHPUT, Row, Series, Workload


class Curve(NamedTuple):
    series: Series
    rows: list[Row]  # by rising load


class Contender(NamedTuple):
    series: Series
    row: Row

    @property
    def throughput(self) -> float:
        return self.row.values[THROUGHPUT]


class Group(NamedTuple):
    """One model under one workload. Simulated and real points never share a group."""

    workload: Workload
    simulated: bool
    curves: list[Curve]

    @property
    def model(self) -> str:
        return self.curves[0].series.model

    @property
    def title(self) -> str:
        return f"{self.model}: {self.workload.label}" + (" (simulated)" if self.simulated else "")

    def contenders(self) -> list[Contender]:
        """Stale points take part only where there are no others."""
        found = [
            Contender(series, row)
            for series, rows in self.curves
            for row in rows
            if row.status == "valid" and THROUGHPUT in row.values and not series.disqualified
        ]
        return [one for one in found if not one.series.stale] or found


def groups_of(study: Iterable[Series]) -> list[Group]:
    curves: dict[tuple[bool, str, Workload], list[Curve]] = defaultdict(list)
    for series in study:
        for workload, rows in by_workload(series).items():
            curves[series.setup.simulated, series.model_key, workload].append(Curve(series, rows))
    order = sorted(curves, key=lambda key: (*key[:2], key[2].isl or 0, key[2].label))
    return [Group(key[2], key[0], curves[key]) for key in order]


def by_workload(series: Series) -> dict[Workload, list[Row]]:
    rows: dict[Workload, list[Row]] = defaultdict(list)
    for row in usable_points(series.rows):
        rows[row.workload].append(row)
    return dict(rows)


def frontier(contenders: Iterable[Contender], speed: str, sign: int = 1) -> list[Contender]:
    """Those that no other beats in both throughput and speed, fastest first."""
    ranked = sorted(
        (one for one in contenders if speed in one.row.values),
        key=lambda one: (-sign * one.row.values[speed], -one.throughput),
    )
    best: list[Contender] = []
    for one in ranked:
        if not best or one.throughput > best[-1].throughput:
            best.append(one)
    return best


def ranking(group: Group, slo: Slo | None) -> list[Contender]:
    """Each deployment's best point that meets the SLO, best first."""
    passing = [one for one in group.contenders() if slo is None or one.row.slos.get(slo.label)]
    best: dict[str, Contender] = {}
    for one in sorted(passing, key=lambda one: -one.throughput):
        best.setdefault(one.series.name, one)
    return list(best.values())
