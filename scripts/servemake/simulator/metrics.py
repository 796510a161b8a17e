"""Publishes a worker's counts under the names that the real engines give them."""

import json
from collections.abc import Mapping

# name, further labels, the worker's count
SERIES = {
    "vllm": (
        ("num_requests_running", "", "running"),
        ("num_requests_waiting", "", "waiting"),
        ("kv_cache_usage_perc", "", "kv_use"),
        ("request_success_total", ',finished_reason="length"', "finished"),
        ("prompt_tokens_total", "", "prompt"),
        ("generation_tokens_total", "", "generated"),
        ("prompt_tokens_by_source_total", ',source="local_compute"', "computed"),
        ("prompt_tokens_by_source_total", ',source="external_kv_transfer"', "transferred"),
        ("nixl_num_failed_transfers_total", "", "failed_transfers"),
        ("prefix_cache_queries_total", "", "prompt"),
        ("prefix_cache_hits_total", "", "cached"),
        ("num_preemptions_total", "", "preempted"),
        ("spec_decode_num_drafts_total", "", "drafts"),
        ("spec_decode_num_accepted_tokens_total", "", "accepted"),
    ),
    "sglang": (
        ("num_running_reqs", "", "running"),
        ("num_queue_reqs", "", "waiting"),
        ("token_usage", "", "kv_use"),
        ("num_requests_total", "", "finished"),
        ("prompt_tokens_total", "", "prompt"),
        ("generation_tokens_total", "", "generated"),
        ("cached_tokens_total", "", "cached"),
        ("num_retracted_requests_total", "", "preempted"),
        ("spec_accept_length", "", "accept_length"),
        ("num_transfer_failed_reqs_total", "", "failed_transfers"),
    ),
}


def exposition(engine: str, model: str, values: Mapping[str, float]) -> str:
    lines = []
    for name, labels, count in SERIES[engine]:
        lines.append(f"# TYPE {engine}:{name} {'counter' if name.endswith('_total') else 'gauge'}")
        model_label = f"model_name={json.dumps(model, ensure_ascii=False)}"
        lines.append(f"{engine}:{name}{{{model_label}{labels}}} {float(values.get(count, 0))}")
    return "\n".join(dict.fromkeys(lines)) + "\n"
