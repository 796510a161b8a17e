"""What an engine's /metrics says about its work."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from math import isfinite

import requests
from prometheus_client.parser import text_string_to_metric_families

from servemake.client.http.session import direct_session

# Each engine's name for a quantity. Samples are summed over their labels.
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
    "queued": (
        "vllm:num_requests_waiting",
        "sglang:num_queue_reqs",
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
    "drafts": ("vllm:spec_decode_num_drafts_total",),
    "accepted_tokens": ("vllm:spec_decode_num_accepted_tokens_total",),
    "accept_length": ("sglang:spec_accept_length",),
}
_NOT_SUMMED = ("kv_use", "accept_length")  # the highest of a worker's ranks counts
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

Reading = dict[str, float]  # a quantity that the engine does not tell is absent


def read_engine(urls: Iterable[str]) -> Reading | None:
    """The sum over a worker's ranks, or None if one of them gives no metrics."""
    reading: Reading = defaultdict(float)
    for url in urls:
        try:
            response = _get(url)
            if response.text.startswith("["):  # trtllm-serve has its steps' statistics there
                response = _get("/prometheus/metrics".join(url.rsplit("/metrics", 1)))
            response.raise_for_status()
            _add(reading, response.text)
        except (requests.RequestException, ValueError):
            return None
    return dict(reading)


def read_version(url: str, headers: Mapping[str, str]) -> str | None:
    for path, key in _VERSIONS.items():
        with suppress(requests.RequestException, ValueError, LookupError, TypeError):
            return str(_get(url + path, headers).json()[key])[:100]
    return None


def _get(url: str, headers: Mapping[str, str] | None = None) -> requests.Response:
    with direct_session() as http:
        return http.get(url, headers=headers, timeout=_TIMEOUT_S)


def _add(reading: Reading, text: str) -> None:
    # Histograms make up most of a page, and parsing them would keep the GPUs waiting.
    wanted = "\n".join(line for line in text.splitlines() if line.startswith(tuple(_QUANTITIES_OF)))
    for family in text_string_to_metric_families(wanted):
        for sample in family.samples:
            for quantity in _QUANTITIES_OF.get(sample.name, ()) if isfinite(sample.value) else ():
                old = reading[quantity]
                is_peak = quantity in _NOT_SUMMED
                reading[quantity] = max(old, sample.value) if is_peak else old + sample.value
                if sample.labels.get("source") == "external_kv_transfer":
                    reading["transferred_tokens"] += sample.value
