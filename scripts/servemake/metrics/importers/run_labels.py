"""Finds the fields that tell the runs of a benchmark_serving file apart, such as its metadata."""

import re

from servemake.masking.published import mask, mask_value
from servemake.metrics.importers.fields import Document, find, number

# These are results, or are read into a point's own fields, or differ between any two runs.
_NO_LABEL = re.compile(
    r"(mean|median|std|min|max|p[\d.]+)_(ttft|tpot|itl|e2el?|e2e_latency)(_m?s)?|total_.*"
    r"|.*(throughput|goodput:?|_per_s|_unix|completed)|spec_decode_.*|accept_length|rtfx"
    r"|duration|failed|(max_)?concurrency|max_concurrent_requests|request_rate|num_prompts"
    r"|model_id|tokenizer_id|dataset_name|random_(input_len|output_len|range_ratio)"
    r"|date|time(stamp)?|seed|(run|repeat|iteration|trial|job)(_?(number|id|index))?"
    r"|endpoint_type|best_of|burstiness|result_(dir|filename)|(base_)?url|host(name)?|port"
)
_SERVER_SETTINGS = (
    *("tp_size", "dp_size", "ep_size", "pp_size", "quantization", "kv_cache_dtype"),
    *("speculative_algorithm", "attention_backend", "disable_radix_cache", "version"),
)


def run_labels(document: Document) -> dict[str, str]:
    """A number that is not known counts as a result, unless a sweep wrote its settings here."""
    kinds = (str, bool, int, float) if "run_number" in document else (str, bool)
    labels = {
        name: value
        for name, value in document.items()
        if isinstance(value, kinds)
        and not _NO_LABEL.fullmatch(name.lower().replace("-", "_"))
        and not _repeats_the_load(name, value, document)
    }
    if isinstance(metadata := document.get("metadata"), dict):
        labels |= run_labels(metadata | {"run_number": 0})
    labels |= {
        name: find(document, "server_info", name) for name in _SERVER_SETTINGS if name not in labels
    }
    if number(document, "request_rate") and number(document, "burstiness") not in (None, 1):
        labels["burstiness"] = document["burstiness"]
    return {
        mask(name)[:60]: mask_value(name, value).removesuffix(".0" * isinstance(value, float))[:60]
        for name, value in labels.items()
        if value not in (None, "")
    }


def _repeats_the_load(name: str, value: object, document: Document) -> bool:
    """Metadata such as conc=8 must not cut a curve into single points."""
    is_about_load = re.search(r"conc|users|qps|rate|rps|^c$", name.lower())
    loads = (
        str(document.get(key)).removesuffix(".0") for key in ("max_concurrency", "request_rate")
    )
    return bool(is_about_load) and str(value).removesuffix(".0") in loads
