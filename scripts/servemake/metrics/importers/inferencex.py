"""Reads InferenceX's aggregates. They hold seconds and rates per GPU, and no failure count."""

import math
from pathlib import PurePath

from servemake.formats.imports import ImportedPoint, Setup
from servemake.masking.published import model_name
from servemake.metrics.importers.bench_serving import LATENCIES, parallel_label
from servemake.metrics.importers.fields import (
    STATISTICS,
    Document,
    count,
    flag,
    moment,
    number,
    text,
)
from servemake.metrics.optional import added, known, scaled


def tool_of(document: Document, path: PurePath) -> str | None:
    return "InferenceX aggregate" if {"tput_per_gpu", "conc"} <= _flat(document).keys() else None


def points(document: Document, path: PurePath) -> list[ImportedPoint]:
    document = _flat(document)
    setup = setup_of(document)
    values: dict[str, float | None] = {
        f"{latency}_{ours}_ms": seconds * 1000
        for theirs, latency in LATENCIES.items()
        for statistic, ours in STATISTICS.items()
        if (seconds := number(document, f"{statistic}_{theirs}"))
    }
    per_gpu = values["total_tok_s_per_gpu"] = number(document, "tput_per_gpu")
    values["total_tok_s"] = scaled(per_gpu, setup.gpus)
    values["output_tok_s"] = _output_rate(document, setup)
    is_offline = text(document, "engine_mode") == "offline"
    point = ImportedPoint(
        setup=setup,
        isl=count(document, "isl") or None,
        osl=count(document, "osl") or None,
        concurrency=count(document, "conc"),
        measured_at=moment(document.get("date")),
        values=known(values),
        faults=["an offline run counts decode steps, not served requests"] if is_offline else [],
    )
    return [point]


def _flat(document: Document) -> Document:
    """The dashboard's rows nest their figures."""
    metrics = document.get("metrics")
    return document | metrics if isinstance(metrics, dict) else document


def _output_rate(document: Document, setup: Setup) -> float | None:
    """Most writers divide by the decode GPUs. Where they divide by all, the rates add up."""
    output = number(document, "output_tput_per_gpu")
    both = added(output, number(document, "input_tput_per_gpu"))
    is_over_all = both and math.isclose(both, number(document, "tput_per_gpu") or 0, rel_tol=0.01)
    return scaled(output, setup.gpus if is_over_all else setup.decode_gpus or setup.gpus)


def setup_of(document: Document) -> Setup:
    def size(name: str) -> int:
        return count(document, name) or 1

    def layout(prefix: str) -> str:
        attention = flag(document, f"{prefix}dp_attention")
        return parallel_label(size(f"{prefix}tp"), size(f"{prefix}ep"), attention)

    prefill = count(document, "num_prefill_gpu") or 0
    decode = count(document, "num_decode_gpu") or 0
    if prefill == decode and "disagg" in document and not flag(document, "disagg"):
        decode = 0  # both fields name the same GPUs
    single = (count(document, "tp") or 0) * size("pp") * size("pcp_size")
    topology = layout("") if single else None
    if prefill and decode:
        workers = f"{size('prefill_num_workers')}p{size('decode_num_workers')}d"
        topology = f"{workers}-{layout('prefill_')}-{layout('decode_')}"
    elif prefill:
        topology = f"{size('prefill_num_workers')}x{layout('prefill_')}".removeprefix("1x")
    speculative = text(document, "spec_decoding")
    return Setup(
        model=model_name(text(document, "model")),
        gpus=prefill + decode or single or None,
        prefill_gpus=prefill if prefill and decode else None,
        decode_gpus=decode if prefill and decode else None,
        topology=topology,
        gpu_type=text(document, "hw") or text(document, "hardware"),
        engine=text(document, "framework"),
        precision=text(document, "precision"),
        speculative=None if speculative == "none" else speculative,
        image=text(document, "image"),
        simulated=flag(document, "simulated"),
    )
