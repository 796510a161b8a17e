"""Tells a change between two points from noise."""

import math
from typing import Literal, NamedTuple

from servemake.metrics.repeats import t_95
from servemake.metrics.tables import STEADY, Row

Verdict = Literal["better", "worse", "within noise"]


class Change(NamedTuple):
    before: float
    after: float
    noise_percent: float
    noise_measured: bool
    verdict: Verdict

    @property
    def percent(self) -> float:
        return 100 * (self.after / self.before - 1)

    @classmethod
    def of(cls, before: float, after: float, sign: int, noise: float, measured: bool) -> "Change":
        """`sign` is 1 where more is better, and -1 where less is."""
        gain = sign * 100 * (after / before - 1)
        if abs(gain) <= noise + 1e-9:
            return cls(before, after, noise, measured, "within noise")
        return cls(before, after, noise, measured, "better" if gain > 0 else "worse")


def change(before: Row, after: Row, column: str, floor_percent: float) -> Change:
    """Judges a column. `floor_percent` is the scatter between runs, which one run cannot see."""
    old, new = before.values[column], after.values[column]
    sign = -1 if column.endswith("_ms") else 1
    rows = [row for row in (before, after) if column in row.margins]
    if len(rows) == 2 and min(before.repeats, after.repeats) > 1:
        noise = 100 * _welch_margin(rows, column) / old
    else:
        noise = math.hypot(floor_percent, *_own_margins(rows, column))
    return Change.of(old, new, sign, noise, len(rows) == 2)


def _own_margins(rows: list[Row], column: str) -> list[float]:
    """Each is in percent of its own value, so that a side which is far slower hides nothing."""

    def percent(row: Row, key: str) -> float:
        return 100 * row.margins[key] / row.values[key] if row.values[key] else 0

    whole, own = column.removeprefix(STEADY), [percent(row, column) for row in rows]
    counts = {(row.load, row.values.get("requests")) for row in rows}
    if len(rows) < 2 or len(counts) > 1 or not all(whole in row.margins for row in rows):
        return own
    # Equal runs share the error of the steady rate's window, so only its difference is noise.
    scatter = [percent(row, whole) for row in rows]
    return [*scatter, (own[0] - scatter[0]) - (own[1] - scatter[1])]


def _welch_margin(rows: list[Row], column: str) -> float:
    """Returns the 95% margin of the difference between two means of repeats."""
    sides = [((row.margins[column] / t_95(row.repeats - 1)) ** 2, row.repeats - 1) for row in rows]
    if (variance := sum(part for part, _ in sides)) == 0:
        return 0.0
    freedom = variance**2 / sum(part**2 / own for part, own in sides)
    return t_95(freedom) * math.sqrt(variance)
