"""Merges the repeats of a point into their mean and its confidence interval."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, stdev

from msgspec.structs import replace

from servemake.metrics.tables import Row, Workload

_T_975 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)


def t_95(freedom: float) -> float:
    """Returns Student's two-sided critical value, to 0.1%. scipy takes a second to import."""
    whole = max(1, math.floor(freedom + 1e-9))
    return _T_975[whole - 1] if whole <= len(_T_975) else 1.96 + 2.372 / whole + 3 / whole**2


def margin_95(values: Sequence[float]) -> float:
    """Returns half the confidence interval of their mean."""
    return t_95(len(values) - 1) * stdev(values) / math.sqrt(len(values))


def usable_points(rows: Iterable[Row]) -> list[Row]:
    """Returns one row for each point, by rising load. Invalid repeats are left out."""
    repeats: dict[tuple[tuple[int, float], Workload, str], list[Row]] = defaultdict(list)
    for row in rows:
        if row.is_usable:
            repeats[row.load, row.workload, row.status].append(row)
    return sorted(map(_merged, repeats.values()), key=lambda row: row.load)


def _merged(rows: list[Row]) -> Row:
    if len(rows) == 1:
        return rows[0]
    samples = _shared([row.values for row in rows])
    totals = {name: sum(samples.pop(name)) for name in ("requests", "failed") if name in samples}
    return replace(
        max(rows, key=lambda row: row.measured_at or ""),
        values={name: fmean(values) for name, values in samples.items()} | totals,
        margins={name: margin_95(values) for name, values in samples.items()},
        goodput={name: fmean(all_) for name, all_ in _shared([r.goodput for r in rows]).items()},
        slos={name: all(met) for name, met in _shared([row.slos for row in rows]).items()},
        unchecked=tuple(dict.fromkeys(text for row in rows for text in row.unchecked)),
        repeats=len(rows),
    )


def _shared(mappings: Sequence[Mapping[str, float]]) -> dict[str, list[float]]:
    names = [name for name in mappings[0] if all(name in mapping for mapping in mappings)]
    return {name: [mapping[name] for mapping in mappings] for name in names}
