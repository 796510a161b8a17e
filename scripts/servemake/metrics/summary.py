"""Derives the metrics of one point from its raw records, as docs/metrics.md defines them."""

import math
import struct
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from servemake.formats.points import Load
from servemake.formats.records import LoadRecords
from servemake.metrics.settings import PERCENTILES

Floats = NDArray[np.float64]


class LoadMetrics(Struct, frozen=True, kw_only=True):
    """Only successful requests count towards lengths, latencies and rates. None is unknown."""

    isl: int | None
    osl: int | None
    concurrency: int
    requests: int
    failed: int
    duration_s: float | None = None
    ttft_mean_ms: float | None = None
    ttft_p50_ms: float | None = None
    ttft_p90_ms: float | None = None
    ttft_p95_ms: float | None = None
    ttft_p99_ms: float | None = None
    tpot_mean_ms: float | None = None
    tpot_p50_ms: float | None = None
    tpot_p90_ms: float | None = None
    tpot_p95_ms: float | None = None
    tpot_p99_ms: float | None = None
    e2e_mean_ms: float | None = None
    e2e_p50_ms: float | None = None
    e2e_p90_ms: float | None = None
    e2e_p95_ms: float | None = None
    e2e_p99_ms: float | None = None
    itl_p50_ms: float | None = None
    itl_p99_ms: float | None = None
    requests_s: float | None = None
    input_tok_s: float | None = None
    output_tok_s: float | None = None
    total_tok_s: float | None = None
    interactivity_tok_s: float | None = None
    isl_mean: float | None = None
    osl_mean: float | None = None
    cache_hit_rate: float | None = None
    possible_cache_hit_rate: float | None = None


class Successes(Struct, frozen=True):
    """Holds an entry for each successful request. NaN is unknown, as is the TPOT of one token."""

    sent_s: Floats
    first_s: Floats
    last_s: Floats
    ttft_ms: Floats
    tpot_ms: Floats
    e2e_ms: Floats
    counted_prompt_tokens: Floats  # by the server
    asked_prompt_tokens: Floats  # 0 where the workload does not set the length
    output_tokens: Floats
    ordered_ms: dict[str, Floats]  # the known values of each latency that has any, sorted

    @property
    def prompt_tokens(self) -> Floats:
        counted, asked = self.counted_prompt_tokens, self.asked_prompt_tokens
        return np.where(np.isnan(counted) & (asked > 0), asked, counted)


def successes(records: LoadRecords) -> Successes:
    errors = records.errors
    is_whole = errors.count(None) == len(errors)
    good = slice(None) if is_whole else np.array([error is None for error in errors], bool)
    times = records.sent_s, records.first_token_s, records.last_token_s
    counts = records.prompt_tokens, records.asked_prompt_tokens, records.output_tokens
    sent, first, last = (_floats(column, "d")[good] for column in times)
    counted, asked, output = (_floats(column, "q")[good] for column in counts)
    firsts = records.first_event_tokens
    later = output - (_floats(firsts, "q")[good].clip(1) if firsts else 1)
    ttft, e2e = (first - sent) * 1000, (last - sent) * 1000
    tpot = (last - first) * 1000 / np.where(later > 0, later, np.nan)
    known = {"ttft": _known(ttft), "tpot": _known(tpot), "e2e": _known(e2e)}
    return Successes(
        sent_s=sent,
        first_s=first,
        last_s=last,
        ttft_ms=ttft,
        tpot_ms=tpot,
        e2e_ms=e2e,
        counted_prompt_tokens=counted,
        asked_prompt_tokens=asked,
        output_tokens=output,
        ordered_ms={name: values for name, values in known.items() if len(values)},
    )


def _known(samples: Floats) -> Floats:
    ordered = np.sort(samples)  # NaN comes last
    return ordered[: ordered.searchsorted(np.nan)]


def _floats(column: Sequence[float | None], c_type: str) -> Floats:
    """struct converts a list four times as fast as numpy does, but it refuses None."""
    try:
        packed = struct.Struct(f"{len(column)}{c_type}").pack(*column)
    except struct.error:
        return np.array(column, float)
    return np.frombuffer(packed, c_type).astype(float)


def summarize(point: Load, records: LoadRecords, good: Successes | None = None) -> LoadMetrics:
    good = good or successes(records)
    values = _gap_percentiles(records.event_gaps_us)
    for name, samples in good.ordered_ms.items():
        values |= _statistics(name, samples)
    if tpot_ms := values.get("tpot_p50_ms"):
        values["interactivity_tok_s"] = 1000 / tpot_ms
    values |= _cache_hit_rates(records)
    if (duration_s := _duration_s(records, good)) > 0:
        values["duration_s"] = duration_s
        if len(good.e2e_ms):
            values |= _rates(good, duration_s)
    return LoadMetrics(
        isl=point.isl or None,
        osl=point.osl or None,
        concurrency=point.concurrency,
        requests=len(records.errors),
        failed=len(records.errors) - len(good.e2e_ms),
        **{name: round(float(value), 6) for name, value in values.items() if math.isfinite(value)},
    )


def percentiles_of_sorted(ordered: Floats, ranks: Sequence[float]) -> list[float]:
    """Does what np.percentile does, without the overhead that outweighs a point's few samples."""
    found, last = [], len(ordered) - 1
    for rank in ranks:
        index, part = divmod(rank * (last / 100), 1)
        below, above = ordered.item(int(index)), ordered.item(min(int(index) + 1, last))
        found.append(below + part * (above - below) if part else below)
    return found


def _duration_s(records: LoadRecords, good: Successes) -> float:
    """Failed requests count too. Without any, the arrays give the answer far sooner."""
    if len(good.last_s) == len(records.errors) > 0:
        return float(good.last_s.max() - good.sent_s.min())
    ends = [end for end in records.last_token_s if end is not None]
    return max(ends) - min(records.sent_s) if ends else 0


def _statistics(name: str, samples: Floats) -> dict[str, float]:
    labels = ("mean", *(f"p{percentile}" for percentile in PERCENTILES))
    found = (samples.mean(), *percentiles_of_sorted(samples, PERCENTILES))
    return {f"{name}_{label}_ms": value for label, value in zip(labels, found, strict=True)}


def _rates(good: Successes, duration_s: float) -> dict[str, float]:
    inputs, outputs = good.prompt_tokens.sum(), good.output_tokens.sum()
    return {
        "requests_s": len(good.e2e_ms) / duration_s,
        "input_tok_s": inputs / duration_s,
        "output_tok_s": outputs / duration_s,
        "total_tok_s": (inputs + outputs) / duration_s,
        "isl_mean": inputs / len(good.e2e_ms),
        "osl_mean": outputs / len(good.e2e_ms),
    }


def _cache_hit_rates(records: LoadRecords) -> dict[str, float]:
    if records.cached_tokens is None and records.reusable_tokens is None:
        return {}
    pairs = zip(records.prompt_tokens, records.asked_prompt_tokens, strict=True)
    total = sum(counted or asked for counted, asked in pairs)
    hits = {
        "cache_hit_rate": records.cached_tokens,
        "possible_cache_hit_rate": records.reusable_tokens,
    }
    return {name: min(1, hit / total) for name, hit in hits.items() if total and hit is not None}


def _gap_percentiles(gaps_us: dict[int, int]) -> dict[str, float]:
    if not gaps_us:
        return {}
    median, tail = np.percentile(
        list(gaps_us), (50, 99), weights=list(gaps_us.values()), method="inverted_cdf"
    )
    return {"itl_p50_ms": median / 1000, "itl_p99_ms": tail / 1000}
