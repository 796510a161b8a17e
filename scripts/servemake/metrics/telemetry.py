"""Derives a point's figures from the engines' readings and the GPUs' power."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from servemake.client.telemetry.power import PowerLog
from servemake.formats.records import LoadRecords, Telemetry
from servemake.metrics.optional import known, share

Readings = Sequence[Mapping[str, float] | None]  # one for each worker


def point_telemetry(
    records: LoadRecords,
    roles: Sequence[str],
    readings: Sequence[Readings],
    power: Sequence[tuple[PowerLog, set[int]]],
) -> Telemetry:
    """`readings` span the measured requests. `power` has each node and its GPUs."""
    engine = _engine_figures(roles, readings)
    start, length_s = records.started_unix_s, max(filter(None, records.last_token_s), default=0)
    each = [log.watts(gpus, start, start + length_s) for log, gpus in power if start and gpus]
    told = [watts for watts in each if watts is not None]
    if not power or len(told) < len(power):
        return Telemetry(engine=engine)
    watts = np.sum(told, axis=0).round(1).tolist()
    return Telemetry(engine=engine, watts=watts, gpus=sum(len(gpus) for _, gpus in power))


def _engine_figures(roles: Sequence[str], readings: Sequence[Readings]) -> dict[str, float]:
    before, *during, after = readings

    def gain(name: str, skipped_role: str = "") -> float | None:
        gains = [
            new[name] - old.get(name, 0)
            for role, old, new in zip(roles, before, after, strict=True)
            if old is not None and new and name in new and role != skipped_role
        ]
        return sum(gains) if gains and min(gains) >= 0 else None  # a counter that fell was reset

    def told(name: str) -> list[list[float]]:
        samples = ([one[name] for one in sample if one and name in one] for sample in during)
        return [values for values in samples if values]

    accepted = share(gain("accepted_tokens"), gain("drafts"))
    lengths = [value for values in told("accept_length") for value in values if value]
    figures = {
        "kv_use_peak": max(map(max, told("kv_use")), default=None),
        "queue_peak": max(map(sum, told("queued")), default=None),
        "preemptions": gain("preemptions"),
        # A decode worker counts transferred KV as cached.
        "cache_hit_rate": share(gain("cache_hits", "decode"), gain("cache_queries", "decode")),
        "accept_length": 1 + accepted if accepted is not None else lengths and fmean(lengths),
    }
    return {name: round(value, 4) for name, value in figures.items() if isinstance(value, float)}


def telemetry_values(telemetry: Telemetry, values: Mapping[str, float]) -> dict[str, float]:
    watts = fmean(telemetry.watts) if telemetry.watts else None
    energy = {
        "gpu_power_w": share(watts, telemetry.gpus),
        "joules_per_output_token": share(watts, values.get("output_tok_s")),
        "joules_per_token": share(watts, values.get("total_tok_s")),
    }
    return telemetry.engine | known(energy)
