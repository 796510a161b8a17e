"""Reads an engine's /metrics, and gives each quantity one name for all engines."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from math import isfinite
from statistics import fmean

import requests
from prometheus_client.parser import text_string_to_metric_families

from servemake.client.http.session import direct_session

# Each engine's name for a quantity. Most are summed over their labels and ranks.
NAMES = {
    "in_flight": (
        "vllm:num_requests_running",
        "vllm:num_requests_waiting",
        "sglang:num_running_reqs",
        "sglang:num_queue_reqs",
        "dynamo_component_inflight_requests",
        "llamacpp:requests_processing",
    ),
    "work": (
        "vllm:request_success_total",
        "vllm:prompt_tokens_total",
        "sglang:num_requests_total",
        "sglang:prompt_tokens_total",
        "trtllm_request_success_total",
        "dynamo_component_requests_total",
        "llamacpp:prompt_tokens_total",
    ),
    "prompt_tokens_by_source": ("vllm:prompt_tokens_by_source_total",),
    "input": (
        "vllm:prompt_tokens_total",
        "sglang:prompt_tokens_total",
        "trtllm_prompt_tokens_total",
        "llamacpp:prompt_tokens_total",
    ),
    "output": (
        "vllm:generation_tokens_total",
        "sglang:generation_tokens_total",
        "trtllm_generation_tokens_total",
        "llamacpp:tokens_predicted_total",
    ),
    "running": (
        "vllm:num_requests_running",
        "sglang:num_running_reqs",
        "trtllm_num_requests_running",
        "llamacpp:requests_processing",
    ),
    "queued": (
        "vllm:num_requests_waiting",
        "sglang:num_queue_reqs",
        "sglang:num_prefill_bootstrap_queue_reqs",
        "sglang:num_prefill_inflight_queue_reqs",
        "sglang:num_decode_prealloc_queue_reqs",
        "sglang:num_decode_transfer_queue_reqs",
        "trtllm_num_requests_waiting",
        "llamacpp:requests_deferred",
    ),
    "kv_use": (
        "vllm:kv_cache_usage_perc",
        "vllm:gpu_cache_usage_perc",
        "sglang:token_usage",
        "trtllm_kv_cache_utilization",
        "llamacpp:kv_cache_usage_ratio",
    ),
    "preemptions": ("vllm:num_preemptions_total", "sglang:num_retracted_requests_total"),
    "cache_hits": ("vllm:prefix_cache_hits_total", "sglang:cached_tokens_total"),
    "cache_queries": ("vllm:prefix_cache_queries_total", "sglang:prompt_tokens_total"),
    "drafts": ("vllm:spec_decode_num_drafts_total", "sglang:spec_verify_calls_total"),
    "sglang_tokens": ("sglang:generation_tokens_total",),
    "sglang_requests": ("sglang:num_requests_total",),
    "accepted_tokens": ("vllm:spec_decode_num_accepted_tokens_total",),
    "accept_length": ("sglang:spec_accept_length",),
}
_SOURCES = {"external_kv_transfer": "transferred_tokens", "local_compute": "computed_tokens"}
_QUANTITIES_OF = {
    name: [quantity for quantity in NAMES if name in NAMES[quantity]]
    for names in NAMES.values()
    for name in names
}
# Where vLLM, TensorRT-LLM, SGLang and llama-server tell their version.
_VERSIONS = {
    "/version": "version",
    "/server_info": "version",
    "/get_server_info": "version",
    "/props": "build_info",
}
_TIMEOUT_S = 10

Samples = dict[str, list[float]]
Reading = dict[str, float]  # a quantity that the engine does not tell is absent


def read_engine(
    urls: Iterable[str], optional_urls: Iterable[str] = (), absent: set[str] | None = None
) -> Reading | None:
    """Combines the pages of a worker's ranks. Returns None if one of `urls` gives no metrics.

    An address that has no such page is added to `absent`, and is not asked again.
    """
    absent = set() if absent is None else absent
    pages = [_read_page(url, absent) for url in urls]
    if None in pages:
        return None
    samples: Samples = defaultdict(list)
    for page in filter(None, (*pages, *(_read_page(url, absent) for url in optional_urls))):
        for quantity, values in page.items():
            samples[quantity] += values
    return _combined(samples)


def read_version(url: str, headers: Mapping[str, str]) -> str | None:
    for path, key in _VERSIONS.items():
        with suppress(requests.RequestException, ValueError, LookupError, TypeError):
            return str(_get(url + path, headers).json()[key])[:100]
    return None


def _get(url: str, headers: Mapping[str, str] | None = None) -> requests.Response:
    with direct_session() as http:
        return http.get(url, headers=headers, timeout=_TIMEOUT_S)


def _read_page(url: str, absent: set[str]) -> Samples | None:
    if url in absent:
        return None
    try:
        response = _get(url)
        if response.text.startswith("["):  # trtllm-serve has its steps' statistics there
            response = _get("/prometheus/metrics".join(url.rsplit("/metrics", 1)))
        if response.status_code == requests.codes.not_found:
            absent.add(url)
        response.raise_for_status()
        return _parse(response.text)
    except (requests.RequestException, ValueError):
        return None


def _parse(text: str) -> Samples:
    samples: Samples = defaultdict(list)
    # Histograms make up most of a page, and parsing them would keep the GPUs waiting.
    wanted = "\n".join(line for line in text.splitlines() if line.startswith(tuple(_QUANTITIES_OF)))
    for family in text_string_to_metric_families(wanted):
        for sample in family.samples:
            for quantity in _QUANTITIES_OF.get(sample.name, ()) if isfinite(sample.value) else ():
                samples[quantity].append(float(sample.value))
                if source := _SOURCES.get(sample.labels.get("source", "")):
                    samples[source].append(float(sample.value))
    return samples


def _combined(samples: Samples) -> Reading:
    reading = {quantity: sum(values) for quantity, values in samples.items()}
    if "kv_use" in samples:
        reading["kv_use"] = max(samples["kv_use"])  # the fullest rank is the one that preempts
    if "accept_length" in samples:  # a rank that has not decoded reports 0
        reading["accept_length"] = fmean(list(filter(None, samples["accept_length"])) or [0])
    tokens, finished = reading.pop("sglang_tokens", None), reading.pop("sglang_requests", 0)
    if tokens is not None and "drafts" in reading:
        # Prefill writes a request's first token, and each verification one of its own.
        reading["accepted_tokens"] = tokens - finished - reading["drafts"]
    return reading
