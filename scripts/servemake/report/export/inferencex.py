"""Writes points in InferenceX's aggregated format: seconds, and rates over each role's GPUs."""

import re
from collections.abc import Iterable, Iterator

from servemake.formats.deployment import RoleShape
from servemake.formats.keys import content_key
from servemake.metrics.repeats import usable_points
from servemake.metrics.tables import THROUGHPUT, Row, Series

_RATES = {
    "tput_per_gpu": THROUGHPUT,
    "output_tput_per_gpu": "output_tok_s_per_decode_gpu",
    "input_tput_per_gpu": "input_tok_s_per_prefill_gpu",
}
_LATENCIES = {"ttft": "ttft", "tpot": "tpot", "itl": "itl", "e2e": "e2el"}
_STATISTICS = {"mean": "mean", "p50": "median", "std": "std"} | {
    p: p for p in ("p90", "p95", "p99")
}


def aggregates(study: Iterable[Series]) -> Iterator[tuple[str, dict[str, object]]]:
    """Yields a file name and content for each valid point. The format has no field for a doubt."""
    points = [
        (series, row)
        for series in study
        if series.deployment and not series.stale and not series.disqualified
        for row in usable_points(series.rows)
        if row.status == "valid" and row.values.keys() >= set(_RATES.values())
    ]
    for series, row in [point for point in points if not point[0].setup.simulated] or points:
        name = re.sub(r"[^\w.-]+", "-", series.name)[:120]
        unique = content_key((series.name, row.workload, row.load))[:6]
        content = _labels(series, row) | _shape(series) | _metrics(row)
        yield f"agg_{name}_{row.isl}_{row.osl}_conc{row.concurrency}_{unique}.json", content


def _labels(series: Series, row: Row) -> dict[str, object]:
    setup, deployment = series.setup, series.deployment
    prefix = "dynamo-" if deployment and deployment.frontend == "dynamo" else ""
    speculative = (setup.speculative or "none").lower()
    is_draft = "draft" in speculative
    return {
        "hw": setup.gpu_type,
        "conc": row.concurrency,
        "image": setup.image,
        "model": setup.model,
        "infmax_model_prefix": series.model_key,
        "framework": f"{prefix}{setup.engine}",
        "precision": setup.precision,
        "spec_decoding": "none" if speculative == "none" else "draft_model" if is_draft else "mtp",
        "disagg": bool(setup.decode_gpus),
        "recipe_fingerprint": content_key(deployment),
        "isl": row.isl,
        "osl": row.osl,
        **({"request_rate": row.rate} if row.rate else {}),
        **({"workload": row.workload.detail} if row.workload.detail else {}),
        **({"simulated": True} if setup.simulated else {}),
        **({"faked_work": deployment.faked_work} if deployment and deployment.faked_work else {}),
    }


def _shape(series: Series) -> dict[str, object]:
    assert series.deployment is not None
    roles = {role.name: role for role in series.deployment.roles}
    # An endpoint tells only its GPUs, so each of its pools stands as one worker.
    for pool, gpus in series.deployment.stated_gpus.items():
        roles[pool] = RoleShape(name=pool, workers=1, gpus_per_worker=gpus)
    if (only := roles.get("agg")) and only.workers == 1 and series.deployment.nodes <= 1:
        return {"is_multinode": False, **_layout(only, "")}
    # Aggregated workers on several nodes count as prefill workers there.
    pools = {"prefill": roles.get("prefill") or only, "decode": roles.get("decode")}
    shape: dict[str, object] = {"is_multinode": True}
    for name, role in pools.items():
        shape |= _layout(role, f"{name}_")
        shape[f"{name}_num_workers"] = role.workers if role else 0
        shape[f"num_{name}_gpu"] = role.gpus if role else 0
    return shape


def _layout(role: RoleShape | None, prefix: str) -> dict[str, object]:
    """In InferenceX, tp x pp is all the GPUs of a worker, data-parallel ranks included."""
    attention = role is not None and (role.dp_attention or role.data_parallel > 1)
    layout = {
        "tp": role.gpus_per_worker // role.pipeline_parallel if role else 0,
        "pp": role.pipeline_parallel if role else 1,
        "dcp_size": 1,
        "pcp_size": 1,
        "ep": role.expert_parallel if role else 0,
        "dp_attention": str(attention).lower(),
    }
    return {prefix + name: value for name, value in layout.items()}


def _metrics(row: Row) -> dict[str, object]:
    metrics: dict[str, object] = {theirs: row.values[ours] for theirs, ours in _RATES.items()}
    for latency, theirs in _LATENCIES.items():
        for ours, statistic in _STATISTICS.items():
            if (milliseconds := row.values.get(f"{latency}_{ours}_ms")) is not None:
                metrics[f"{statistic}_{theirs}"] = milliseconds / 1000
                if latency == "tpot" and milliseconds:
                    metrics[f"{statistic}_intvty"] = 1000 / milliseconds
    return metrics
