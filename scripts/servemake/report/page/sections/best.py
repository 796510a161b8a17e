"""Names the best deployment under each SLO, for each model and workload."""

from collections.abc import Iterator
from typing import NamedTuple

from servemake.analysis.noise import change
from servemake.analysis.ranking import Group, ranking
from servemake.formats.tuning import Tuning
from servemake.metrics.settings import LATENCY_NAMES, Slo
from servemake.metrics.slos import missed_limits
from servemake.metrics.tables import Row, Series
from servemake.metrics.wording import figure
from servemake.report.page.sections.context import PageContext

_RANKS_SHOWN = 4


class Pick(NamedTuple):
    slo: Slo | None
    remark: str
    ranked: list[tuple[Series, Row]]  # the winner comes first


def build(study: PageContext) -> list[tuple[Group, list[Pick]]]:
    ranked = [group for group in study.groups if group.contenders() and not group.is_step_of_search]
    groups = [group for group in ranked if not group.simulated] or ranked
    return [(group, _picks(group, study)) for group in groups]


def _picks(group: Group, study: PageContext) -> list[Pick]:
    picks = [_pick(group, slo, study) for slo in study.settings.slos]
    return picks if any(pick.ranked for pick in picks) else [*picks, _pick(group, None, study)]


def _pick(group: Group, slo: Slo | None, study: PageContext) -> Pick:
    ranked = ranking(group, slo)
    if slo is not None and not ranked:
        return Pick(slo, _closest(group, slo), [])
    (series, row), noise = ranked[0], study.settings.noise_percent
    whole = next(one for one in study.series if one.name == series.name)
    sentences = [
        *_rivals(group, slo, ranked, noise),
        *_narrow_pass(slo, row, noise),
        *_higher_loads(whole, row, study.tunings),
    ]
    return Pick(slo, " ".join(sentences), ranked[:_RANKS_SHOWN])


def _rivals(
    group: Group, slo: Slo | None, ranked: list[tuple[Series, Row]], noise: float
) -> Iterator[str]:
    column, winner, contenders = group.throughput, ranked[0][1], group.contenders()
    if len(ranked) > 1:
        second, row = ranked[1]
        lead = change(row, winner, column, noise)
        is_close = lead.verdict == "within noise"
        close = f", which is within noise (±{lead.noise_percent:.0f}%)" * is_close
        yield f"{lead.percent:.0f}% ahead of {second.name}{close}."
    elif slo and len({series.name for series, _ in contenders}) > 1:
        yield "No other deployment is shown to meet it."
    undecided = (row for _, row in contenders if slo and slo.label not in row.slos)
    if any(row.values[column] > winner.values[column] for row in undecided):
        yield "A point with more throughput lacks the percentiles to tell."


def _narrow_pass(slo: Slo | None, row: Row, noise: float) -> Iterator[str]:
    for latency, rank, limit in slo.limits if slo and row.repeats == 1 else ():
        value = row.values.get(f"{latency}_p{rank}_ms", 0)
        if value * (1 + noise / 100) + row.margins.get(f"{latency}_p50_ms", 0) > limit:
            name = f"{LATENCY_NAMES[latency]} p{rank}"
            yield f"It passed once, and narrowly: {name} was {figure(value)} of {limit:,g} ms."


def _higher_loads(series: Series, winner: Row, tunings: list[Tuning]) -> Iterator[str]:
    higher = [r for r in series.rows if r.workload == winner.workload and r.load > winner.load]
    probed = [
        concurrency
        for search in series.searches
        for concurrency in search.probed
        if search.workload == winner.workload and concurrency > winner.load[0]
    ]
    # A tuning tells for itself how likely a better point is.
    tuned = {(one.deployment_key, one.last_measured_at) for t in tunings for one in t.winners}
    if higher and (next_up := min(higher, key=lambda row: row.load)).status == "failed":
        yield f"It crashed at {next_up.load_label}."
    elif probed and not higher:
        yield f"Its search tried concurrency {', '.join(map(str, probed))} too, and kept none."
    elif not higher and (series.key, winner.measured_at) not in tuned:
        yield "No higher load was measured, so it may do more."


def _closest(group: Group, slo: Slo) -> str:
    misses = []
    for series, row in group.contenders():
        if missed := missed_limits(slo, row.values):
            ratio, what = max(missed)
            misses.append((ratio, f"{series.name} at {row.load_label}, with {what}"))
    if any(slo.label not in row.slos for _, row in group.contenders()):
        return "No point is shown to meet it: some lack the percentiles that it names."
    return "No point meets it." + (f" The closest is {min(misses)[1]}." if misses else "")


def question(group: Group, columns: list[str]) -> list[tuple[str, list[list[object]]]]:
    """Gives the page's script each point's load, throughput and these columns, by deployment."""
    curves: dict[str, list[list[object]]] = {}
    for series, row in group.contenders():
        values = (row.values.get(key) for key in (group.throughput, *columns))
        rounded = [value and float(f"{value:.5g}") for value in values]
        curves.setdefault(series.name, []).append([row.rate or row.concurrency, *rounded])
    return list(curves.items())
