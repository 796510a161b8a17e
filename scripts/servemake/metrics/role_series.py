"""Condenses the readings that were taken during a point into a short series for each role."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from servemake.client.telemetry.power import PowerLog
from servemake.formats.deployment import RoleName
from servemake.formats.records import LoadRecords
from servemake.formats.results import RoleSeries
from servemake.metrics.course import STEPS, in_steps
from servemake.metrics.summary import Floats
from servemake.metrics.telemetry import Readings

_FEWEST_READINGS = 3


def role_series(
    records: LoadRecords,
    roles: Sequence[RoleName],
    readings: Sequence[tuple[float, Readings]],
    power: Mapping[RoleName, Sequence[tuple[PowerLog, set[int]]]],
) -> RoleSeries:
    """`roles` has each worker's role, `readings` their Unix times, and `power` each role's GPUs."""
    start, length_s = records.started_unix_s, max(filter(None, records.last_token_s), default=0)
    if start and records.stall:  # the silence after the last token is what there is to see
        length_s = max([length_s, *(at - start for at, _ in readings)])
    if not start or not length_s:
        return {}
    edges, found = np.linspace(start, start + length_s, STEPS + 1), RoleSeries()
    for role in dict.fromkeys(roles):
        workers = [place for place, own in enumerate(roles) if own == role]
        series = {
            "tok_s": _rate(
                _samples(readings, workers, "input" if role == "prefill" else "output"), edges
            ),
            "running": _level(_samples(readings, workers, "running"), edges, np.sum),
            "waiting": _level(_samples(readings, workers, "queued"), edges, np.sum),
            "kv_use": _level(_samples(readings, workers, "kv_use"), edges, np.max),
            "watts": _watts(power.get(role, ()), edges),
        }
        found[role] = {
            name: [float(f"{value:.3g}") for value in values]
            for name, values in series.items()
            if values is not None
        }
    return {role: series for role, series in found.items() if series}


def _samples(
    readings: Sequence[tuple[float, Readings]], workers: list[int], name: str
) -> Floats | None:
    """Returns a row of the time and each worker's value, for the moments when all reported."""
    rows = np.array(
        [[at, *((told[n] or {}).get(name, np.nan) for n in workers)] for at, told in readings]
    ).reshape(-1, len(workers) + 1)
    rows = rows[~np.isnan(rows).any(1)]
    return rows[rows[:, 0].argsort()] if len(rows) >= _FEWEST_READINGS else None


def _rate(samples: Floats | None, edges: Floats) -> Floats | None:
    if samples is None or (np.diff(samples[:, 1:], axis=0) < 0).any():  # a counter was reset
        return None
    times = np.clip(samples[:, 0], edges[0], edges[-1])  # nothing is sent before or after
    return np.asarray(np.diff(np.interp(edges, times, samples[:, 1:].sum(1))) / np.diff(edges))


def _level(
    samples: Floats | None, edges: Floats, of_workers: Callable[..., Floats]
) -> Floats | None:
    if samples is None:
        return None
    inside = samples[(samples[:, 0] > edges[0]) & (samples[:, 0] < edges[-1])]
    if not len(inside):
        return None
    moments = np.linspace(edges[0], edges[-1], 20 * STEPS)
    return in_steps(np.interp(moments, inside[:, 0], of_workers(inside[:, 1:], axis=1)))


def _watts(nodes: Sequence[tuple[PowerLog, set[int]]], edges: Floats) -> Floats | None:
    each = [log.watts(gpus, edges[0], edges[-1]) for log, gpus in nodes]
    told = [watts for watts in each if watts is not None]
    count = sum(len(gpus) for _, gpus in nodes)
    return in_steps(np.sum(told, axis=0)) / count if count and len(told) == len(each) else None
