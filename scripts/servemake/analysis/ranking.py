"""Groups the points that may be ranked together, and finds their frontier and their best."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from servemake.metrics.repeats import usable_points
from servemake.metrics.settings import Slo
from servemake.metrics.tables import INTERACTIVITY, STEADY, THROUGHPUT, Row, Series, Workload


class Group(NamedTuple):
    """A group is one model under one workload. Real, faked and simulated work never share one."""

    workload: Workload
    simulated: bool
    faked: tuple[str, ...]  # the switches that fake work, without their values
    prefix: str  # of the columns of its rates
    series: list[Series]  # each with only its points of this workload, by rising load

    @property
    def model(self) -> str:
        return self.series[0].model

    @property
    def title(self) -> str:
        faked = f" (faked work: {', '.join(self.faked)})" if self.faked else ""
        return f"{self.model}: {self.workload.label}{faked}" + " (simulated)" * self.simulated

    @property
    def throughput(self) -> str:
        """Names the column that its points are ranked by."""
        return self.prefix + THROUGHPUT

    @property
    def basis(self) -> str:
        return "steady" if self.prefix else "whole-run"

    @property
    def is_step_of_search(self) -> bool:
        """Tells whether only searches for the longest input chose this length."""
        return all(
            any(one.longest_input and one.covers(row) for one in series.searches)
            for series in self.series
            for row in series.rows
        )

    def contenders(self) -> list[tuple[Series, Row]]:
        """Lists the points that may be ranked. Stale ones count only where there are no others."""
        column = self.throughput
        found = [
            (series, row)
            for series in self.series
            for row in series.rows
            if row.status == "valid" and column in row.values and not series.disqualified
        ]
        return [(series, row) for series, row in found if not series.stale] or found

    def frontier(self, speed: str, sign: int = 1) -> list[Row]:
        return frontier((row for _, row in self.contenders()), self.throughput, speed, sign)

    def frontier_holders(self) -> list[str]:
        """Names the deployments on the frontier, those that hold most of it first."""
        owners = {id(row): series.name for series, row in self.contenders()}
        held = Counter(owners[id(row)] for row in self.frontier(INTERACTIVITY))
        return [name for name, _ in held.most_common()]


def rate_prefix(rows: Iterable[Row]) -> str:
    """Chooses the steady rates if every row has them, since all sides need one definition."""
    return STEADY if all(STEADY + "output_tok_s" in row.values for row in rows) else ""


def groups_of(study: Iterable[Series]) -> list[Group]:
    members: dict[tuple[bool, tuple[str, ...], str, Workload], list[Series]] = defaultdict(list)
    for series in study:
        switches = series.deployment.faked_work if series.deployment else ()
        faked = tuple(sorted({switch.partition("=")[0] for switch in switches}))
        for workload, rows in by_workload(series).items():
            key = series.setup.simulated, faked, series.model_key, workload
            members[key].append(replace(series, rows=rows))
    order = sorted(members, key=lambda key: (*key[:3], key[3].isl or 0, key[3].label))
    return [
        Group(
            workload=key[3],
            simulated=key[0],
            faked=key[1],
            prefix=rate_prefix(row for series in members[key] for row in series.rows),
            series=members[key],
        )
        for key in order
    ]


def by_workload(series: Series) -> dict[Workload, list[Row]]:
    rows: dict[Workload, list[Row]] = defaultdict(list)
    for row in usable_points(series.rows):
        rows[row.workload].append(row)
    return dict(rows)


def frontier(rows: Iterable[Row], throughput: str, speed: str, sign: int = 1) -> list[Row]:
    """Returns the rows that no other beats in both columns, fastest first."""
    ranked = sorted(
        (row for row in rows if row.values.get(speed) and row.values.get(throughput)),
        key=lambda row: (-sign * row.values[speed], -row.values[throughput]),
    )
    best: list[Row] = []
    for row in ranked:
        if not best or row.values[throughput] > best[-1].values[throughput]:
            best.append(row)
    return best


def ranking(group: Group, slo: Slo | None) -> list[tuple[Series, Row]]:
    """Returns each deployment with its best point that meets the SLO, best first."""
    passing = [pair for pair in group.contenders() if slo is None or pair[1].slos.get(slo.label)]
    best: dict[str, tuple[Series, Row]] = {}
    for series, row in sorted(passing, key=lambda pair: -pair[1].values[group.throughput]):
        best.setdefault(series.name, (series, row))
    return list(best.values())
