"""What an engine's /metrics says about its work."""

from collections import defaultdict
from collections.abc import Iterable

import requests
from prometheus_client.parser import text_string_to_metric_families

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
}
_QUANTITY_OF = {name: quantity for quantity, names in NAMES.items() for name in names}
_TIMEOUT_S = 10

Reading = dict[str, float]  # a quantity that the engine does not tell is absent


def read_engine(urls: Iterable[str]) -> Reading | None:
    """The sum over a worker's ranks, or None if one of them gives no metrics."""
    reading: Reading = defaultdict(float)
    for url in urls:
        try:
            response = requests.get(url, timeout=_TIMEOUT_S, proxies={"no_proxy": "*"})
            response.raise_for_status()
            _add(reading, response.text)
        except (requests.RequestException, ValueError):
            return None
    return dict(reading)


def _add(reading: Reading, text: str) -> None:
    # Histograms make up most of a page, and parsing them would keep the GPUs waiting.
    wanted = "\n".join(line for line in text.splitlines() if line.startswith(tuple(_QUANTITY_OF)))
    for family in text_string_to_metric_families(wanted):
        for sample in family.samples:
            if quantity := _QUANTITY_OF.get(sample.name):
                reading[quantity] += sample.value
                if sample.labels.get("source") == "external_kv_transfer":
                    reading["transferred_tokens"] += sample.value
