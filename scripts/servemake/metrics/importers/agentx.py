"""Reads InferenceX's aggregates of a trace replay. They hold seconds, and count the warm-up."""

from pathlib import PurePath

from servemake.formats.imports import ImportedPoint
from servemake.metrics.importers.fields import STATISTICS, Document, count, find, number, text
from servemake.metrics.importers.inferencex import setup_of
from servemake.metrics.optional import known, scaled, share

LATENCIES = {"ttft": "ttft", "tpot": "tpot", "e2el": "e2e"}


def tool_of(document: Document, path: PurePath) -> str | None:
    return "InferenceX aggregate" if {"request_metrics", "conc"} <= document.keys() else None


def points(document: Document, path: PurePath) -> list[ImportedPoint]:
    latency = find(document, "request_metrics", "latency")
    latencies = {
        f"{ours}_{rank}_ms": scaled(number(latency, theirs, statistic), 1000)
        for theirs, ours in LATENCIES.items()
        for statistic, rank in STATISTICS.items()
        if statistic != "median"
    }
    point = ImportedPoint(
        setup=setup_of(document),
        dataset=text(document, "dataset", "loader") or text(document, "scenario_type"),
        concurrency=count(document, "conc") or None,
        values=known(_totals(document) | latencies),
    )
    return [point]


def _totals(document: Document) -> dict[str, float | None]:
    rates, tokens = (find(document, "request_metrics", key) for key in ("throughput", "tokens"))
    completed = count(document, "num_requests_successful")
    recorded = count(document, "request_accounting", "records_total")
    warmup = count(document, "request_accounting", "records_warmup_dropped")
    sent = failed = None
    if completed is not None and recorded is not None and warmup is not None:
        sent = max(recorded - warmup, completed)
        failed = sent - completed
    return {
        "requests": sent,
        "failed": failed,
        "completed": completed,
        "duration_s": number(rates, "duration_seconds"),
        "requests_s": share(completed, number(rates, "duration_seconds")),
        "output_tok_s": number(rates, "output", "tokens_per_second"),
        "total_tok_s": number(rates, "total", "tokens_per_second"),
        "isl_mean": number(tokens, "input", "mean"),
        "osl_mean": number(tokens, "output_actual", "mean"),
    }
