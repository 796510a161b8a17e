"""Tells whether one deployment is better or worse than another, beyond noise."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import asdict

from servemake.analysis.equal_speed import at_equal_interactivity
from servemake.analysis.gate import MISSING, LengthChange, failures, length_changes
from servemake.analysis.noise import Change, Verdict, change
from servemake.analysis.ranking import by_workload, frontier, rate_prefix
from servemake.formats.differences import Difference, differences
from servemake.metrics.tables import INTERACTIVITY, THROUGHPUT, Row, Series
from servemake.metrics.wording import counted, listed

TTFT_NOISE_FACTOR = 5  # TTFT scatters far more between runs than throughput does
INTERPOLATED = "interpolated"
_WIDE_PERCENT = 10


class Match(NamedTuple):
    """A match is a point of B, set against A at the same load or the same interactivity."""

    row: Row
    changes: dict[str, Change]  # by column, the most telling first
    at_equal_speed: Change | None  # of throughput per GPU
    traded: bool = False  # TTFT and TPOT made up for each other, so neither decides

    @property
    def at_equal_interactivity(self) -> float | None:
        return self.at_equal_speed and self.at_equal_speed.percent

    @property
    def throughput(self) -> Change | None:
        return next((one for name, one in self.changes.items() if not name.endswith("_ms")), None)

    @property
    def deciding(self) -> tuple[str, Change]:
        """Returns the first column that moved beyond noise, or else the first of all."""
        judged = list(self.changes.items())[: 1 if self.traded else None]
        return next((item for item in judged if item[1].verdict != "within noise"), judged[0])

    @property
    def verdict(self) -> Verdict:
        return self.deciding[1].verdict


class Comparison(NamedTuple):
    before: Series
    after: Series
    differences: list[Difference]
    matches: list[Match]
    failures: list[str]  # regressions other than of speed, such as a crash
    remarks: list[str]
    column: str  # of the throughput that is compared

    @property
    def lengths(self) -> list[LengthChange]:
        return list(length_changes(self.before, self.after))

    @property
    def regressed(self) -> bool:
        return bool(self.failures) or any(match.verdict == "worse" for match in self.matches)

    @property
    def summary(self) -> str:
        verdicts = [match.verdict for match in self.matches]
        counts = [
            f"{verdict} at {verdicts.count(verdict)}"
            for verdict in ("better", "worse", "within noise")
            if verdict in verdicts
        ]
        speed = f"{', '.join(counts)} of {counted(len(verdicts), 'matched point')}"
        if self.failures:
            return f"regressed, with {counted(len(self.failures), 'failure')}" + (
                f"; {speed}" if counts else ""
            )
        if self.lengths and not counts:
            return "the longest input has held"
        return speed if counts else "no points match" if self.before.rows else "new"


def compare(before: Series, after: Series, noise_percent: float) -> Comparison:
    is_mixed = before.setup.simulated != after.setup.simulated
    old, new = {} if is_mixed else by_workload(before), by_workload(after)
    shared = [workload for workload in new if workload in old]
    rows = [row for workload in shared for row in (*old[workload], *new[workload])]
    prefix = rate_prefix(rows)
    per_gpu = all(prefix + THROUGHPUT in row.values for row in rows)
    column = prefix + (THROUGHPUT if per_gpu else "output_tok_s")
    # Stale numbers are not B's, so nothing is said of their speed.
    matches = [
        match
        for workload in ([] if after.stale else shared)
        for match in _matches(old[workload], new[workload], column, noise_percent)
    ]
    changes = [one for match in matches for one in match.changes.values()]
    widest = max((one.noise_percent for match in matches if (one := match.throughput)), default=0)
    remarks = {
        **{str(change): not change.fell for change in length_changes(before, after)},
        "Simulated points are never compared with real ones.": is_mixed,
        f"The models differ: {before.model} and {after.model}.": before.model_key
        != after.model_key,
        f"{before.name} is disqualified: {before.disqualified}.": before.disqualified,
        f"{before.name} is stale: its recipe changed after it was measured.": before.stale,
        **{f"{one.name} fakes work.": True for one in (before, after) if one.faked},
        f"Noise was not measured on both sides: changes up to {noise_percent:g}%"
        f" ({noise_percent * TTFT_NOISE_FACTOR:g}% for TTFT) count as noise.": not all(
            one.noise_measured for one in changes
        ),
        f"A change of throughput of up to {widest:.0f}% would not show here. More requests or"
        " repeats narrow that.": widest > max(_WIDE_PERCENT, 2 * noise_percent),
        "Throughput is that of the whole run on both sides, as InferenceX defines it, since a side"
        " has no steady rate.": matches and not prefix,
        "Where TTFT and TPOT made up for each other, throughput alone decides. Repeats tell such a"
        " trade from chance.": any(match.traded for match in matches),
        "A GPU count is not known, so throughput is compared in total.": matches and not per_gpu,
        "These numbers are simulated.": before.setup.simulated and after.setup.simulated,
        "Some points are unverified: their files give no failure count.": any(
            row.status == "unverified" for row in rows
        ),
    }
    return Comparison(
        before=before,
        after=after,
        differences=version_differences(before, after),
        matches=matches,
        failures=list(failures(before, after)),
        remarks=[text for text, applies in remarks.items() if applies],
        column=column,
    )


def version_differences(before: Series, after: Series) -> list[Difference]:
    """Lists the settings that differ, then the conditions that both sides have recorded."""
    if after.state == MISSING or not (before.rows or before.deployment):
        return []
    old, new = (
        one.deployment.settings
        if one.deployment and before.deployment and after.deployment
        else {name: str(value) for name, value in asdict(one.setup).items() if value}
        for one in (before, after)
    )
    was, now = ({"cluster": one.cluster} | one.conditions for one in (before, after))
    known = [one for one in differences(was, now, unset="") if one.before and one.after]
    return list(dict.fromkeys([*differences(old, new, unset="unset"), *known]))


def what_changed(found: list[Difference], most: int = 2) -> str:
    return listed([f"{name} {before} → {after}" for name, before, after in found], most)


def _matches(old: list[Row], new: list[Row], column: str, noise: float) -> Iterator[Match]:
    by_load = {row.load: row for row in old}
    # Nobody would run a point that another of its own deployment beats in both respects.
    best = {id(row) for rows in (old, new) for row in frontier(rows, column, INTERACTIVITY)}
    floors = {column: noise, "tpot_p50_ms": noise, "ttft_p50_ms": noise * TTFT_NOISE_FACTOR}
    for row in new:
        earlier = by_load.get(row.load)
        is_best = column.endswith(THROUGHPUT) and {id(row), id(earlier or row)} <= best
        level = at_equal_interactivity(old, row, column, noise) if is_best else None
        changes = {
            name: change(earlier, row, name, floor)
            for name, floor in floors.items()
            if earlier and earlier.values.get(name) and name in row.values
        }
        if earlier and changes:
            gain = level.change if level and level.is_sharp else None
            yield Match(row, changes, gain, column in changes and _is_traded(earlier, row, floors))
        elif level and (level.is_sharp or level.change.verdict != "within noise"):
            yield Match(row, {INTERPOLATED: level.change}, level.change)


def _is_traded(before: Row, after: Row, floors: dict[str, float]) -> bool:
    """Tells whether waiting only moved between a request's first token and its others.

    A wait for another request's prefill counts as TTFT or as TPOT, by how the slots happen to
    line up, and that differs from run to run. Repeats measure it, so they need no such allowance.
    """
    tokens = {"ttft_p50_ms": 1, "tpot_p50_ms": after.values.get("osl_mean", 1) - 1}
    if min(before.repeats, after.repeats) > 1 or not all(
        row.values.get(name) for row in (before, after) for name in tokens
    ):
        return False
    if any(met and after.slos.get(slo) is False for slo, met in before.slos.items()):
        return False
    moved = {name: after.values[name] - before.values[name] for name in tokens}
    both_moved = all(abs(moved[name]) > before.values[name] * floors[name] / 100 for name in tokens)
    shifts = [moved[name] * tokens[name] for name in tokens]
    return both_moved and abs(sum(shifts)) < max(map(abs, shifts)) / 2
