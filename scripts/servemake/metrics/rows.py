"""Makes rows from raw records and imports, and adds what follows from GPUs and prices."""

from collections.abc import Iterator
from datetime import datetime
from fnmatch import fnmatchcase

from msgspec.structs import asdict, replace

from servemake.formats.imports import ImportedPoint, Setup
from servemake.formats.labels import label
from servemake.formats.points import Load, Point
from servemake.formats.records import LoadRecords
from servemake.masking.published import mask
from servemake.metrics.course import request_courses
from servemake.metrics.intervals import relative_margins
from servemake.metrics.optional import known, scaled, share
from servemake.metrics.plausibility import (
    impossible_timing,
    too_many_failures,
    too_short,
    unreached,
)
from servemake.metrics.settings import ReportSettings
from servemake.metrics.slos import goodput, meets
from servemake.metrics.steady import TOO_SHORT, steady_output_rate
from servemake.metrics.summary import Successes, percentiles_of_sorted, summarize
from servemake.metrics.tables import (
    INTERACTIVITY,
    OWN_CLIENT,
    QUANTILES,
    STEADY,
    THROUGHPUT,
    Place,
    Row,
    Workload,
)

# These fields say how hard, how long and by which route a load is sent. The rest define its work.
_SAME_WORK = {
    *("isl", "osl", "range_ratio", "concurrency", "requests", "seed", "repeat", "rate"),
    *("warmup", "warmup_rate", "trace_speed", "reuse_connections"),
    *("chat_template", "chat_endpoint", "custom_tokenizer"),
}
_PLAIN = Load(isl=0, osl=0, concurrency=0, requests=0)
_MEASURED_MARGINS = {
    "output_tok_s": "rate",
    STEADY + "output_tok_s": "steady",
    "ttft_p50_ms": "ttft",
    "tpot_p50_ms": "tpot",
}
# Each of these columns is as uncertain, in percent, as the one that it is derived from.
_DERIVED_MARGINS = {
    THROUGHPUT: "output_tok_s",
    STEADY + THROUGHPUT: STEADY + "output_tok_s",
    INTERACTIVITY: "tpot_p50_ms",
}


def load_row(
    point: Load, records: LoadRecords, good: Successes, reasons: list[str], settings: ReportSettings
) -> Row:
    metrics = summarize(point, records, good)
    values = known(asdict(metrics))
    steady = steady_output_rate(point, good)
    # Input is counted in the workload's own ratio to output, which a window's edges would skew.
    if whole := values.get("output_tok_s"):
        rates = (name for name in ("output_tok_s", "total_tok_s") if name in values)
        gain = steady.output_tok_s / whole if steady else 1
        values |= {STEADY + name: round(values[name] * gain, 6) for name in rates}
    shares = {} if reasons else relative_margins(point, good)
    if "rate" in shares:
        shares["steady"] = shares["rate"] + (steady.doubt if steady else 0)
    quantiles = {}
    for latency, samples in good.ordered_ms.items():
        quantiles[latency] = [round(ms, 4) for ms in percentiles_of_sorted(samples, QUANTILES)]
        values[f"{latency}_std_ms"] = round(float(samples.std()), 6)
    duration = None if reasons else metrics.duration_s
    return Row(
        workload=workload_of(point),
        isl=metrics.isl,
        osl=metrics.osl,
        concurrency=point.concurrency,
        rate=_offered(point),
        status="invalid" if reasons else "valid",
        reason=mask("; ".join(reasons)),
        values={name: values[name] for name in values if name not in ("isl", "osl", "concurrency")},
        unchecked=() if steady or reasons else (TOO_SHORT,),
        margins={
            column: round(shares[kind] * values[column], 6)
            for column, kind in _MEASURED_MARGINS.items()
            if kind in shares and column in values
        },
        quantiles=quantiles,
        client=OWN_CLIENT,
        courses=request_courses(good),
        goodput={slo.label: goodput(slo, good, duration) for slo in settings.slos if duration},
        repeat=point.repeat,
    )


def failed_row(point: Point | None, reason: str, at: datetime | None = None) -> Row:
    """Returns the row of a point that has no records."""
    row = Row(
        workload=Workload(detail=mask(label(point)) if point else ""),
        status="failed",
        reason=reason,
        measured_at=at.isoformat(timespec="seconds") if at else None,
    )
    if not isinstance(point, Load):
        return row
    return replace(
        row,
        workload=workload_of(point),
        isl=point.isl or None,
        osl=point.osl or None,
        concurrency=point.concurrency,
        rate=_offered(point),
        repeat=point.repeat,
    )


def place_of(point: Load) -> Place:
    return workload_of(point), (point.concurrency, _offered(point) or 0.0)


def _offered(point: Load) -> float | None:
    return point.rate if point.rate != float("inf") else None


def workload_of(point: Load) -> Workload:
    details = [
        str(value).rpartition("/")[2]
        if name in ("dataset", "trace")
        else f"{name.replace('_', ' ')} {str(value)[:12].lower()}"
        for name, value in asdict(point).items()
        if name not in _SAME_WORK and value != getattr(_PLAIN, name)
    ]
    return Workload(
        isl=point.isl or None,
        osl=point.osl or None,
        range_ratio=point.range_ratio if point.isl else None,
        detail=mask(", ".join(details)),
    )


def imported_row(point: ImportedPoint, client: str, settings: ReportSettings) -> Row:
    values = point.values
    isl = point.isl or round(values.get("isl_mean", 0)) or None
    osl = point.osl or round(values.get("osl_mean", 0)) or None
    reasons = imported_faults(point, settings.max_failed_fraction)
    unverified = "" if "failed" in values else "unverified: its file gives no failure count"
    return Row(
        workload=Workload(isl=isl, osl=osl, detail=point.dataset or "", measured=not point.isl),
        isl=isl,
        osl=osl,
        concurrency=point.concurrency,
        rate=point.rate,
        status="invalid" if reasons else "unverified" if unverified else "valid",
        reason="; ".join(reasons) or unverified,
        values=values,
        repeat=point.repeat,
        client=client,
        measured_at=point.measured_at.isoformat() if point.measured_at else None,
    )


def imported_faults(point: ImportedPoint, max_failed_fraction: float) -> list[str]:
    """Returns the reasons why a point that another tool measured is invalid."""
    return list(dict.fromkeys([*point.faults, *_implausible(point, max_failed_fraction)]))


def _implausible(point: ImportedPoint, allowed: float) -> Iterator[str]:
    values = point.values
    sent, failed = values.get("requests"), values.get("failed", 0)
    if sent and (failures := too_many_failures(failed, sent, allowed)):
        yield failures
    elif values.get("completed") == 0:
        yield "no request completed"
    elif 0 in (values.get("osl_mean"), values.get("output_tok_s"), values.get(THROUGHPUT)):
        yield "the requests delivered no tokens"
    elif not values.keys() & {"output_tok_s", THROUGHPUT}:
        yield "its file gives no throughput"
    else:
        yield from too_short("replies", values.get("osl_mean"), point.osl, point.range_ratio)
        yield from too_short("prompts", values.get("isl_mean"), point.isl, point.range_ratio)
        yield from impossible_timing(values)
        if point.concurrency and sent and not point.rate:
            yield from unreached(point.concurrency, sent)


def with_derived_values(row: Row, setup: Setup, settings: ReportSettings) -> Row:
    """Adds the values that depend on the GPU count, the prices and the SLOs."""
    values = row.values
    output, total = values.get("output_tok_s"), values.get("total_tok_s")
    prompt = total - output if total is not None and output is not None else None
    # The price of all the GPUs for one second, times a million.
    spend = scaled(scaled(price_of(setup, settings), setup.gpus), 1e6 / 3600)
    derived = {
        INTERACTIVITY: share(1000, values.get("tpot_p50_ms")),
        THROUGHPUT: share(total, setup.gpus),
        "output_tok_s_per_gpu": share(output, setup.gpus),
        "output_tok_s_per_decode_gpu": share(output, setup.decode_gpus or setup.gpus),
        "input_tok_s_per_prefill_gpu": share(prompt, setup.prefill_gpus or setup.gpus),
        "cost_per_m_output": share(spend, output),
        "cost_per_m_total": share(spend, total),
        STEADY + THROUGHPUT: share(values.get(STEADY + "total_tok_s"), setup.gpus),
        STEADY + "cost_per_m_output": share(spend, values.get(STEADY + "output_tok_s")),
    }
    values = values | known(derived)
    margins = {
        column: values[column] * row.margins[source] / values[source]
        for column, source in _DERIVED_MARGINS.items()
        if column in values and source in row.margins and values[source]
    }
    verdicts = {slo.label: meets(slo, values) for slo in settings.slos if row.is_usable}
    slos = {label: verdict for label, verdict in verdicts.items() if verdict is not None}
    return replace(row, values=values, margins=row.margins | margins, slos=slos)


def price_of(setup: Setup, settings: ReportSettings) -> float | None:
    """Returns the price of a GPU-hour. The most specific glob wins."""
    gpu = (setup.gpu_type or "").lower()
    globs = [glob for glob in settings.prices if fnmatchcase(gpu, glob.lower())]
    return settings.prices[max(globs, key=lambda glob: len(glob.strip("*")))] if globs else None
