"""Reads GuideLLM's reports, in the older and the current layout."""

import math
from pathlib import PurePath

from servemake.formats.imports import ImportedPoint, Setup
from servemake.masking.published import model_name
from servemake.metrics.importers.fields import Document, count, find, moment, number, text
from servemake.metrics.optional import added, known, scaled, share

# Its time_per_output_token includes the first token; its inter-token latency is TPOT.
LATENCIES = {
    "time_to_first_token_ms": ("ttft", 1),
    "inter_token_latency_ms": ("tpot", 1),
    "request_latency": ("e2e", 1000),
}
STATISTICS = {"mean": ("mean",), "std": ("std_dev",), "p50": ("median",)} | {
    rank: ("percentiles", rank) for rank in ("p90", "p95", "p99")
}


def tool_of(document: Document, path: PurePath) -> str | None:
    metrics = find(document, "benchmarks", 0, "metrics")
    return "guidellm" if find(metrics, "requests_per_second") else None


def points(document: Document, path: PurePath) -> list[ImportedPoint]:
    return [_point(benchmark, document) for benchmark in document["benchmarks"]]


def _point(benchmark: Document, document: Document) -> ImportedPoint:
    strategy = (
        find(benchmark, "config", "strategy")
        or find(benchmark, "args", "strategy")
        or find(benchmark, "scheduler", "strategy")
    )
    model = (
        text(benchmark, "config", "backend", "model")
        or text(benchmark, "worker", "backend_model")
        or text(benchmark, "benchmarker", "backend", "model")
        or text(document, "args", "model")
    )
    latencies = {
        f"{latency}_{ours}_ms": scaled(
            number(benchmark, "metrics", metric, "successful", *place) or None, factor
        )
        for metric, (latency, factor) in LATENCIES.items()
        for ours, place in STATISTICS.items()
    }
    return ImportedPoint(
        setup=Setup(model=model_name(model)),
        concurrency=1 if find(strategy, "type_") == "synchronous" else count(strategy, "streams"),
        rate=number(strategy, "rate"),
        measured_at=moment(benchmark.get("end_time")),
        values=known({**_totals(benchmark), **latencies}),
    )


def _totals(benchmark: Document) -> dict[str, float | None]:
    def of(metric: str, statistic: str = "mean") -> float | None:
        return number(benchmark, "metrics", metric, "successful", statistic)

    # Incomplete requests were cut off by the end of the run, and did not fail.
    totals = benchmark.get("request_totals") or find(benchmark, "metrics", "request_totals")
    completed, failed = count(totals, "successful"), count(totals, "errored")
    duration = number(benchmark, "duration")
    output = of("output_tokens_per_second")
    total = added(output, share(of("prompt_token_count", "total_sum"), duration))
    stated = of("tokens_per_second")
    # Older versions count each prompt twice in tokens_per_second.
    if stated and (total is None or math.isclose(stated, total, rel_tol=0.05)):
        total = stated
    return {
        "requests": added(completed, failed),
        "failed": failed,
        "completed": completed,
        "duration_s": duration,
        "requests_s": of("requests_per_second"),
        "output_tok_s": output,
        "total_tok_s": total,
        "isl_mean": of("prompt_token_count") or None,
        "osl_mean": of("output_token_count") if completed else None,
    }
