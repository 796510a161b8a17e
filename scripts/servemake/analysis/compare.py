"""Whether one deployment is better or worse than another, beyond noise."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from msgspec.structs import asdict

from servemake.analysis.ranking import Contender, by_workload, frontier
from servemake.errors import InputError, nearest
from servemake.metrics.repeats import difference_margin
from servemake.metrics.tables import INTERACTIVITY, THROUGHPUT, Row, Series

Verdict = Literal["better", "worse", "within noise"]

# TTFT scatters far more between runs than throughput does.
TTFT_NOISE_FACTOR = 5
_SAME_SPEED = 0.005


class Change(NamedTuple):
    before: float
    after: float
    noise_percent: float
    noise_measured: bool
    verdict: Verdict

    @property
    def percent(self) -> float:
        return 100 * (self.after / self.before - 1)


class Match(NamedTuple):
    row: Row  # of the later deployment
    changes: dict[str, Change]  # by column, the most telling first
    at_equal_interactivity: float | None  # the change in throughput per GPU, in percent

    @property
    def verdict(self) -> Verdict:
        moved = (one.verdict for one in self.changes.values() if one.verdict != "within noise")
        return next(moved, "within noise")


class Comparison(NamedTuple):
    before: Series
    after: Series
    differences: list[tuple[str, str, str]]
    matches: list[Match]
    remarks: list[str]
    broken: list[Row]  # valid before, invalid after

    @property
    def regressed(self) -> bool:
        lost_accuracy = self.after.disqualified and not self.before.disqualified
        return bool(self.broken or lost_accuracy) or any(
            match.verdict == "worse" for match in self.matches
        )

    @property
    def summary(self) -> str:
        verdicts = [match.verdict for match in self.matches]
        counts = [
            f"{verdict} at {verdicts.count(verdict)}"
            for verdict in ("better", "worse", "within noise")
            if verdict in verdicts
        ]
        total = f"{len(verdicts)} matched point{'s' * (len(verdicts) != 1)}"
        return f"{', '.join(counts)} of {total}" if counts else "no points match"


def find_series(study: Iterable[Series], reference: str) -> Series:
    """NAME~1 is the version before the one shown."""
    study = list(study)
    found = [one for one in study if one.name == reference]
    found = found or [one for one in study if one.matches(reference)]
    name, _, back = reference.rpartition("~")
    if not found and name and back.isdecimal():
        series = find_series(study, name)
        if int(back) > len(series.history):
            raise InputError(f"{series.name} has {len(series.history)} earlier version(s).")
        return [*series.history, series][-1 - int(back)]
    if len(found) > 1:
        raise InputError(f"{reference!r} matches {', '.join(one.name for one in found)}. Name one.")
    if not found:
        close = nearest(reference, [one.name for one in study], count=3, cutoff=0.3)
        hint = f" The nearest: {', '.join(close)}." if close else ""
        raise InputError(f"Nothing measured or imported is called {reference!r}.{hint}")
    return found[0]


def compare(before: Series, after: Series, noise_percent: float) -> Comparison:
    remarks = []
    matches: list[Match] = []
    earlier = by_workload(before)
    if before.setup.simulated != after.setup.simulated:
        earlier = {}
        remarks.append("Simulated points are never compared with real ones.")
    if before.model_key != after.model_key:
        remarks.append(f"The models differ: {before.model} and {after.model}.")
    remarks += [*_doubts(before), *_doubts(after)]
    for workload, rows in by_workload(after).items():
        matches += _matches(before, earlier.get(workload, []), rows, noise_percent)
    usable = {(row.workload, row.load) for rows in earlier.values() for row in rows}
    usable -= {(match.row.workload, match.row.load) for match in matches}
    broken = [
        row for row in after.rows if row.status == "invalid" and (row.workload, row.load) in usable
    ]
    remarks += [f"Now invalid at {row.load_label}: {row.reason}." for row in broken]
    if any(not one.noise_measured for match in matches for one in match.changes.values()):
        remarks.append(
            f"Noise was not measured: without repeats, changes up to {noise_percent:g}%"
            f" ({noise_percent * TTFT_NOISE_FACTOR:g}% for TTFT) count as noise."
        )
    if before.setup.simulated and after.setup.simulated:
        remarks.append("These numbers are simulated.")
    if any(row.status == "unverified" for row in (*before.rows, *after.rows)):
        remarks.append("Some points are unverified: their files give no failure count.")
    if any("output_tok_s" in match.changes for match in matches):
        remarks.append("A GPU count is not known, so throughput is compared in total.")
    return Comparison(before, after, _differences(before, after), matches, remarks, broken)


def _doubts(series: Series) -> Iterator[str]:
    if series.disqualified:
        yield f"{series.name} is disqualified: {series.disqualified}."
    if series.faked:
        yield f"{series.name} fakes work."
    if series.stale:
        yield f"{series.name} is stale: its recipe changed after it was measured."


def _settings(series: Series) -> dict[str, str]:
    if series.deployment:
        return series.deployment.settings
    return {name: str(value) for name, value in asdict(series.setup).items() if value}


def _differences(before: Series, after: Series) -> list[tuple[str, str, str]]:
    if bool(before.deployment) != bool(after.deployment):
        before, after = (Series(name="", setup=one.setup) for one in (before, after))
    old, new = _settings(before), _settings(after)
    names = sorted(name for name in old | new if old.get(name) != new.get(name))
    return [(name, old.get(name, "unset"), new.get(name, "unset")) for name in names]


def _matches(before: Series, old: list[Row], new: list[Row], noise: float) -> Iterable[Match]:
    by_load = {row.load: row for row in old}
    curve = frontier(
        [Contender(before, row) for row in old if row.values.get(THROUGHPUT)], INTERACTIVITY
    )
    for row in new:
        level = _throughput_at(curve, row.values.get(INTERACTIVITY))
        gain = (
            100 * (row.values[THROUGHPUT] / level - 1)
            if level and THROUGHPUT in row.values
            else None
        )
        if row.load in by_load and (changes := _changes(by_load[row.load], row, noise)):
            yield Match(row, changes, gain)
        elif gain is not None and level:
            change = _change(level, row.values[THROUGHPUT], 1, noise, None)
            yield Match(row, {"interpolated": change}, gain)


def _changes(before: Row, after: Row, noise: float) -> dict[str, Change]:
    per_gpu = THROUGHPUT in before.values and THROUGHPUT in after.values
    columns = (
        (THROUGHPUT if per_gpu else "output_tok_s", 1, noise),
        ("tpot_p50_ms", -1, noise),
        ("ttft_p50_ms", -1, noise * TTFT_NOISE_FACTOR),
    )
    return {
        name: _change(old, after.values[name], sign, limit, difference_margin(before, after, name))
        for name, sign, limit in columns
        if (old := before.values.get(name)) and name in after.values
    }


def _change(before: float, after: float, sign: int, noise: float, margin: float | None) -> Change:
    noise = noise if margin is None else 100 * margin / before
    gain = sign * 100 * (after / before - 1)
    beyond = abs(gain) > noise + 1e-9
    verdict: Verdict = "within noise" if not beyond else "better" if gain > 0 else "worse"
    return Change(before, after, noise, margin is not None, verdict)


def _throughput_at(curve: list[Contender], speed: float | None) -> float | None:
    """Interpolates on logarithmic axes, and never beyond the measured points."""
    for fast, slow in pairwise([*curve[:1], *curve]):
        high, low = fast.row.values[INTERACTIVITY], slow.row.values[INTERACTIVITY]
        if speed and (low <= speed <= high or math.isclose(speed, low, rel_tol=_SAME_SPEED)):
            weight = (
                math.log(max(1, speed / low)) / math.log(high / low) if speed < high > low else 1.0
            )
            return math.pow(fast.throughput, weight) * math.pow(slow.throughput, 1 - weight)
    return None
