"""For each model and workload, the best deployment under each SLO."""

from typing import NamedTuple

from servemake.analysis.ranking import Contender, Group, ranking
from servemake.metrics.columns import figure
from servemake.metrics.repeats import difference_margin
from servemake.metrics.settings import LATENCY_NAMES, Slo
from servemake.metrics.tables import THROUGHPUT
from servemake.report.page.sections.context import PageContext

_RANKS_SHOWN = 4


class Pick(NamedTuple):
    slo: Slo | None
    winner: Contender | None
    remark: str
    ranked: list[Contender]


def build(study: PageContext) -> list[tuple[Group, list[Pick]]]:
    groups = [group for group in study.groups if not group.simulated and group.contenders()]
    groups = groups or [group for group in study.groups if group.contenders()]
    return [(group, _picks(group, study)) for group in groups]


def _picks(group: Group, study: PageContext) -> list[Pick]:
    picks = [_pick(group, slo, study) for slo in study.settings.slos]
    return picks if any(pick.winner for pick in picks) else [*picks, _pick(group, None, study)]


def _pick(group: Group, slo: Slo | None, study: PageContext) -> Pick:
    ranked = ranking(group, slo)
    if slo is not None and not ranked:
        return Pick(slo, None, _closest(group, slo), [])
    winner = ranked[0]
    sentences = []
    if len(ranked) > 1:
        second = ranked[1]
        lead = winner.throughput - second.throughput
        margin = difference_margin(winner.row, second.row, THROUGHPUT)
        noise = second.throughput * study.settings.noise_percent / 100 if margin is None else margin
        close = ", which is within noise" if lead <= noise else ""
        name = second.series.name + " (faked work)" * second.series.faked
        sentences.append(f"{lead / second.throughput:.0%} ahead of {name}{close}.")
    elif slo and len({one.series.name for one in group.contenders()}) > 1:
        sentences.append("No other deployment is shown to meet it.")
    undecided = [one for one in group.contenders() if slo and slo.label not in one.row.slos]
    if any(one.throughput > winner.throughput for one in undecided):
        sentences.append("A point with more throughput lacks the percentiles to tell.")
    loads = [row.load for row in winner.series.rows if row.workload == group.workload]
    if winner.row.load == max(loads):
        sentences.append("No higher load was measured, so it may do more.")
    return Pick(slo, winner, " ".join(sentences), ranked[:_RANKS_SHOWN])


def _closest(group: Group, slo: Slo) -> str:
    misses = []
    for one in group.contenders():
        ratios = [
            (value / limit, f"{LATENCY_NAMES[latency]} p{rank} {figure(value)} ms")
            for latency, percentile, limit in slo.limits
            for rank in {50, min(90, percentile), percentile}
            if (value := one.row.values.get(f"{latency}_p{rank}_ms", 0)) > limit
        ]
        if ratios:
            ratio, what = max(ratios)
            misses.append((ratio, f"{one.series.name} at {one.row.load_label}, with {what}"))
    if any(slo.label not in one.row.slos for one in group.contenders()):
        return "No point is shown to meet it: some lack the percentiles that it names."
    return "No point meets it." + (f" The closest is {min(misses)[1]}." if misses else "")
