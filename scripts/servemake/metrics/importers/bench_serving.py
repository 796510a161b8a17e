"""Reads the forks of vLLM's benchmark_serving: vLLM's, SGLang's, InferenceX's and sa-bench."""

import math
import re
from pathlib import PurePath

import numpy as np

from servemake.formats.imports import ImportedPoint, Setup
from servemake.masking.published import model_name
from servemake.metrics.importers.fields import STATISTICS, Document, count, moment, number, text
from servemake.metrics.importers.run_labels import run_labels
from servemake.metrics.optional import added, known, share
from servemake.metrics.settings import PERCENTILES
from servemake.metrics.summary import percentiles_of_sorted

LATENCIES = {"ttft": "ttft", "tpot": "tpot", "itl": "itl", "e2el": "e2e", "e2e_latency": "e2e"}
# InferenceX and srt-slurm state GPUs and lengths only in the names of their files.
POOLS = re.compile(r"_gpus_(\d+)(?:_ctx_(\d+)_gen_(\d+))?(?!\d)")
SINGLE_NODE = re.compile(
    r"_(?P<precision>[^_]+)_(?P<engine>[^_]+)_(?P<layout>tp\d+(?:-(?:pp|dcp|pcp|ep)\d+)+)"
    r"-dpa(?:true|false)_disagg-false_spec-(?P<speculative>.+?)_conc"
)


def tool_of(document: Document, path: PurePath) -> str | None:
    if not {"completed", "duration", "output_throughput"} <= document.keys():
        return None
    if "input_throughput" in document:
        is_sglang = document.keys() & {"total_output_tokens_retokenized", "mean_e2e_latency_ms"}
        return "SGLang bench_serving" if is_sglang else "benchmark_serving"
    if "peak_output_tokens_per_s" in document or path.name.startswith("results_concurrency_"):
        return "sa-bench"
    return "InferenceX" if "p99.9_ttft_ms" in document else "vllm bench serve"


def points(document: Document, path: PurePath) -> list[ImportedPoint]:
    in_folder = re.fullmatch(r"sa-bench_custom_(.+)", path.parent.name)
    dataset = text(document, "dataset_name") or (in_folder[1] if in_folder else None)
    is_random = dataset is None or dataset.startswith("random")
    isl, osl = _asked_lengths(document, path) if is_random else (None, None)
    point = ImportedPoint(
        setup=_setup(document, path.name),
        isl=isl,
        osl=osl,
        range_ratio=number(document, "random_range_ratio"),
        dataset=None if is_random else dataset,
        concurrency=count(document, "max_concurrency") or None,
        rate=number(document, "request_rate"),
        measured_at=moment(document.get("benchmark_end_time_unix") or document.get("date")),
        values=known({**_totals(document), **_latencies(document)}),
        faults=["the request rate rose during the run"] if document.get("ramp_up_strategy") else [],
        labels=run_labels(document),
        repeat=count(document, "run_number") or 0,
    )
    return [point]


def _totals(document: Document) -> dict[str, float | None]:
    completed = count(document, "completed")
    if completed is None:
        raise ValueError("completed has no value")
    lengths = document.get("output_lens") or []
    failed = count(document, "failed")
    sent = count(document, "num_prompts") or added(completed, failed) or len(lengths) or None
    if sent is not None:
        if completed > sent:
            raise ValueError(f"{completed} requests completed, but only {sent:g} were sent")
        # These clients count a reply without tokens as completed.
        failed = max(round(sent) - completed, failed or 0, lengths.count(0))
    output = number(document, "output_throughput")
    total = number(document, "total_token_throughput") or number(document, "total_throughput")
    prompt_tokens = number(document, "total_input_tokens")
    duration = number(document, "duration")
    return {
        "requests": sent,
        "failed": failed,
        "completed": completed,
        "duration_s": duration,
        "requests_s": number(document, "request_throughput"),
        "output_tok_s": output,
        "total_tok_s": total or added(output, share(prompt_tokens, duration)),
        "isl_mean": share(prompt_tokens, completed),
        "osl_mean": share(number(document, "total_output_tokens"), completed),
        "accept_length": number(document, "accept_length")
        or number(document, "spec_decode_acceptance_length"),
    }


def _latencies(document: Document) -> dict[str, float | None]:
    stated = _stated_latencies(document)
    values: dict[str, float | None] = {}
    for latency, seconds in _each_request(document).items():
        if not seconds:
            continue
        names = (f"{latency}_p{rank}_ms" for rank in PERCENTILES)
        found = dict(
            zip(names, percentiles_of_sorted(np.sort(seconds) * 1000, PERCENTILES), strict=True)
        )
        # The tools' formulas differ a little, so ours must give the percentiles that are stated.
        if all(math.isclose(ms, stated.get(name, ms), rel_tol=0.01) for name, ms in found.items()):
            values |= {name: ms for name, ms in found.items() if 0 < ms < math.inf}
    return values | stated


def _stated_latencies(document: Document) -> dict[str, float]:
    """A name without a unit counts seconds, as in InferenceX's aggregates."""
    stated = {
        f"{latency}_{ours}_ms": value * factor
        for unit, factor in (("", 1000), ("_s", 1000), ("_ms", 1))
        for theirs, latency in LATENCIES.items()
        for statistic, ours in STATISTICS.items()
        if (value := number(document, f"{statistic}_{theirs}{unit}")) is not None
    }
    unread = [name for name in document if re.search("ttft(?!s)|tpot", name) and document[name]]
    if unread and not stated:
        raise ValueError(f"the field {unread[0]} is not known, and no other gives a latency")
    osl = share(number(document, "total_output_tokens"), number(document, "completed")) or 0
    decode_s = (number(document, "median_tpot") or number(document, "mean_tpot") or 0) * osl
    if decode_s > 2 * (number(document, "duration") or math.inf):
        raise ValueError("median_tpot or mean_tpot has no unit, and is too large to be seconds")
    # They write 0 for what they did not measure. Beside a TTFT, a TPOT of 0 was measured.
    has_ttft = any(value for name, value in stated.items() if name.startswith("ttft"))
    return {
        name: value
        for name, value in stated.items()
        if value or (has_ttft and osl > 1 and name in ("tpot_p50_ms", "tpot_mean_ms"))
    }


def _each_request(document: Document) -> dict[str, list[float]]:
    """Returns each request's latencies in seconds, for the percentiles that a file omits."""
    columns = (document.get(name) or [] for name in ("ttfts", "itls", "output_lens"))
    replies = [
        (float(first), sum(map(float, gaps)), float(tokens))
        for first, gaps, tokens in zip(*columns, strict=False)
        if float(tokens or 0)
    ]
    whole = [float(seconds or 0) for seconds in document.get("latencies") or ()]
    return {
        "ttft": [first for first, _, _ in replies],
        "tpot": [rest / (tokens - 1) for _, rest, tokens in replies if tokens > 1],
        "e2e": whole if whole and all(whole) else [first + rest for first, rest, _ in replies],
    }


def _asked_lengths(document: Document, path: PurePath) -> tuple[int | None, int | None]:
    if "random_input_len" in document:
        return count(document, "random_input_len"), count(document, "random_output_len")
    if stated := re.search(r"isl_?(\d+)_osl_?(\d+)", f"{path.parent.name}/{path.name}"):
        return int(stated[1]), int(stated[2])
    if stated := re.search(r"_(\d+)k(\d+)k_", path.name):
        return int(stated[1]) * 1024, int(stated[2]) * 1024
    return None, None


def _setup(document: Document, name: str) -> Setup:
    model = model_name(text(document, "model_id") or text(document, "server_info", "model_path"))
    if pools := POOLS.search(name):
        total, prefill, decode = (int(group or 0) for group in pools.groups())
        if not (prefill and decode):
            return Setup(model=model, gpus=total or None)
        topology = f"{prefill}+{decode}gpus"
        return Setup(
            model=model, gpus=total, prefill_gpus=prefill, decode_gpus=decode, topology=topology
        )
    if single := SINGLE_NODE.search(name):
        size = {
            kind: int(digits) for kind, digits in re.findall(r"([a-z]+)(\d+)", single["layout"])
        }
        return Setup(
            model=model,
            gpus=size["tp"] * size.get("pp", 1) * size.get("pcp", 1),
            topology=parallel_label(size["tp"], size.get("ep", 1), "-dpatrue" in name),
            engine=single["engine"],
            precision=single["precision"],
            speculative=None if single["speculative"] == "none" else single["speculative"],
        )
    return Setup(model=model)


def parallel_label(tensor: int, expert: int, dp_attention: bool) -> str:
    return f"{'dep' if dp_attention else 'tep' if expert > 1 else 'tp'}{tensor}"
