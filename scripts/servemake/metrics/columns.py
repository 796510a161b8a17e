"""Defines each metric for tables, axes, tooltips and CSV. A new one is a line in COLUMNS."""

from typing import NamedTuple

from servemake.metrics.settings import LATENCY_NAMES, PERCENTILES
from servemake.metrics.tables import INTERACTIVITY, STEADY, THROUGHPUT


class Column(NamedTuple):
    key: str
    title: str
    unit: str = ""  # ¤ is the currency
    shown: bool = False  # in the page's table; points.csv has them all
    meaning: str = ""

    def label(self, currency: str) -> str:
        return f"{self.title} ({self.unit.replace('¤', currency)})" if self.unit else self.title


_MEANINGS = {
    "ttft": "Time to first token: from sending a request until its first token arrives.",
    "tpot": "Time per output token: a request's time after its first token, over its other tokens.",
    "e2e": "End-to-end latency: from sending a request until its last token arrives.",
}
_SHOWN_LATENCIES = {"ttft": (50, 95, 99), "tpot": (50, 95, 99), "e2e": (50,)}

COLUMNS = {
    column.key: column
    for column in (
        Column(
            STEADY + THROUGHPUT,
            "Steady throughput per GPU",
            "tok/s",
            True,
            "Input and output tokens per second under full load, over all prefill and decode GPUs."
            " It leaves out the run's ramp-up and drain.",
        ),
        Column(
            THROUGHPUT,
            "Whole-run throughput per GPU",
            "tok/s",
            True,
            "The same tokens over the whole run, as InferenceX defines it. It falls when a run has"
            " few requests, and is the one that is ranked where another tool's results take part.",
        ),
        Column(
            INTERACTIVITY,
            "Interactivity",
            "tok/s/user",
            True,
            "The output tokens per second that one user sees: 1000 / TPOT p50 in ms.",
        ),
        Column(STEADY + "output_tok_s", "Steady output", "tok/s", True),
        Column("output_tok_s", "Output", "tok/s", True, "Output tokens per second, in total."),
        Column(STEADY + "cost_per_m_output", "Steady cost", "¤/M output tok", True),
        Column(
            "cost_per_m_output",
            "Cost",
            "¤/M output tok",
            True,
            "The price of all the GPUs for the time in which they make a million output tokens.",
        ),
        *(
            Column(
                f"{latency}_p{rank}_ms",
                f"{name} p{rank}",
                "ms",
                rank in _SHOWN_LATENCIES[latency],
                _MEANINGS[latency] if rank == 50 else "",
            )
            for latency, name in LATENCY_NAMES.items()
            for rank in PERCENTILES
        ),
        Column("requests", "Requests", shown=True),
        Column("failed", "Failed", "", True, "Requests that did not deliver what was asked."),
        Column("duration_s", "Duration", "s"),
        Column("isl_mean", "Mean input", "tok", True),
        Column("osl_mean", "Mean output", "tok", True),
        Column("requests_s", "Request rate", "1/s"),
        Column(STEADY + "total_tok_s", "Steady throughput of all GPUs", "tok/s"),
        Column("total_tok_s", "Throughput of all GPUs", "tok/s"),
        Column("output_tok_s_per_gpu", "Output per GPU", "tok/s"),
        Column("output_tok_s_per_decode_gpu", "Output per decode GPU", "tok/s"),
        Column("input_tok_s_per_prefill_gpu", "Input per prefill GPU", "tok/s"),
        Column("cost_per_m_total", "Cost", "¤/M tok"),
        *(Column(f"{key}_mean_ms", f"Mean {name}", "ms") for key, name in LATENCY_NAMES.items()),
        Column("itl_p50_ms", "ITL p50", "ms"),
        Column("itl_p99_ms", "ITL p99", "ms"),
        Column("gpu_power_w", "Power per GPU", "W", True, "The mean over the measured time."),
        Column(
            "joules_per_output_token",
            "Energy",
            "J/output tok",
            True,
            "The energy of all prefill and decode GPUs, over the output tokens.",
        ),
        Column("joules_per_token", "Energy", "J/tok"),
        Column("kv_use_peak", "KV use", "", True, "The share of the fullest cache, at its peak."),
        Column("queue_peak", "Queue", "", True, "The most requests that waited in the engines."),
        Column("preemptions", "Preemptions", shown=True),
        Column("cache_hit_rate", "Cache hits", "", True, "The share of prompt tokens in a cache."),
        Column(
            "possible_cache_hit_rate",
            "Possible hits",
            "",
            True,
            "The share of prompt tokens that one cache without a limit would have held.",
        ),
        Column(
            "accept_length",
            "Accepted",
            "tok/step",
            True,
            "The tokens that one speculative step yields.",
        ),
        Column(
            "decode_computed_share",
            "Prefilled by decode",
            meaning="The share of prompt tokens that decode computed itself, and did not receive.",
        ),
    )
}
COUNTS = ("requests", "failed", "queue_peak", "preemptions")
