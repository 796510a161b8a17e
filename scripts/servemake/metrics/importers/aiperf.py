"""Reads profile_export_aiperf.json, in which every metric names its unit."""

from pathlib import PurePath

from servemake.formats.imports import ImportedPoint, Setup
from servemake.masking.published import model_name
from servemake.metrics.importers.fields import (
    Document,
    UnknownFormat,
    count,
    find,
    flag,
    moment,
    number,
    text,
)
from servemake.metrics.optional import added, known, scaled

# Its inter-token latency is a mean over each request, which is what TPOT means here.
LATENCIES = {"time_to_first_token": "ttft", "inter_token_latency": "tpot", "request_latency": "e2e"}
STATISTICS = {"avg": "mean", "std": "std", "p50": "p50", "p90": "p90", "p95": "p95", "p99": "p99"}
MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3, "sec": 1e3}


def tool_of(document: Document, path: PurePath) -> str | None:
    """The version alone proves nothing: aiperf's server metrics and summaries name it too."""
    has_metrics = isinstance(_flat(document).get("request_throughput"), dict)
    has_only_errors = {"aiperf_version", "error_summary"} <= document.keys()
    return "aiperf" if has_metrics or (has_only_errors and "metrics" not in document) else None


def points(document: Document, path: PurePath) -> list[ImportedPoint]:
    document = _flat(document)
    config = document.get("input_config")
    phase = _phase(find(config, "phases") or [], path)
    load = find(config, "loadgen") or find(config, "perf_analyzer", "stimulus") or phase
    dataset, totals = _dataset(document), _totals(document)
    asked = 0 if find(phase, "duration") else count(phase, "requests") or 0
    model = (
        text(config, "endpoint", "model_names", 0)
        or text(config, "model_names", 0)
        or text(config, "models", "items", 0, "name")
    )
    faults = {
        "the run was cancelled": flag(document, "was_cancelled"),
        "the run did not complete": document.get("is_complete") is False,
        f"it holds fewer than the {asked} requests asked for": (totals["requests"] or asked)
        < asked,
        "aiperf marked the run invalid": find(document, "metadata", "submission_valid") is False,
    }
    point = ImportedPoint(
        setup=Setup(model=model_name(model)),
        isl=None if dataset else _length(config, "input_tokens", "isl"),
        osl=None if dataset else _length(config, "output_tokens", "osl"),
        dataset=dataset and PurePath(dataset).name,
        concurrency=count(load, "concurrency"),
        rate=number(load, "request_rate") or number(load, "rate"),
        measured_at=moment(document.get("end_time")),
        values=known(totals | _latencies(document)),
        faults=[fault for fault, found in faults.items() if found],
    )
    return [point]


def _flat(document: Document) -> Document:
    """The first layout nests its metrics, and has another name for TTFT."""
    records = document.get("records")
    if not isinstance(records, dict):
        return document
    return {"time_to_first_token": records.get("ttft")} | records | document


def _phase(phases: list[Document], path: PurePath) -> Document | None:
    """Each phase has an export of its own, which only its folder under phases/ tells apart."""
    measured = [
        one
        for one in phases
        if "warmup" not in (one.get("name"), one.get("kind"))
        and not flag(one, "exclude_from_results")
    ]
    own = [one for one in phases if path.parts[-3:-1] == ("phases", one.get("name"))]
    if own and own[0] not in measured:
        raise UnknownFormat("holds only a warm-up.", path)
    if own and len(measured) == 1:
        raise UnknownFormat("repeats the export two folders up. Import that one.", path)
    if not own and len(measured) > 1:
        raise UnknownFormat("mixes several phases. Import the folder phases/ beside it.", path)
    return next(iter(own or measured), None)


def _dataset(document: Document) -> str | None:
    config = document.get("input_config")
    return (
        text(config, "input", "public_dataset")
        or text(config, "input", "file")
        or text(config, "datasets", 0, "dataset")
        or text(config, "datasets", 0, "path")
    )


def _length(config: object, old_name: str, name: str) -> int | None:
    stated = find(config, "datasets", 0, "prompts", name)
    if isinstance(stated, int | float):
        return count(config, "datasets", 0, "prompts", name)
    return count(stated, "mean") or count(config, "input", "prompt", old_name, "mean")


def _totals(document: Document) -> dict[str, float | None]:
    def mean(metric: str) -> float | None:
        return number(document, metric, "avg")

    completed = mean("request_count") or 0
    failed = mean("error_request_count")
    if failed is None and isinstance(errors := document.get("error_summary"), list):
        failed = sum(count(error, "count") or 1 for error in errors)
    output = mean("output_token_throughput")
    prompt = scaled(mean("request_throughput"), mean("input_sequence_length"))
    return {
        "requests": added(completed, failed),
        "failed": failed,
        "completed": completed if "request_count" in document or failed else None,
        "duration_s": scaled(_milliseconds(document, "benchmark_duration", "avg"), 1e-3),
        "requests_s": mean("request_throughput"),
        "output_tok_s": output,
        "total_tok_s": mean("total_token_throughput") or added(output, prompt),
        "isl_mean": mean("input_sequence_length"),
        "osl_mean": mean("output_sequence_length"),
    }


def _latencies(document: Document) -> dict[str, float | None]:
    return {
        f"{latency}_{ours}_ms": _milliseconds(document, metric, statistic)
        for metric, latency in LATENCIES.items()
        for statistic, ours in STATISTICS.items()
    }


def _milliseconds(document: Document, metric: str, statistic: str) -> float | None:
    value = number(document, metric, statistic)
    unit = text(document, metric, "unit") or ""
    if value is not None and unit not in MILLISECONDS:
        raise ValueError(f"{metric} has the unknown unit {unit!r}")
    return scaled(value, MILLISECONDS.get(unit))
