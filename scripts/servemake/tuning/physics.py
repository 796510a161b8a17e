"""Computes the latencies of a closed loop from a roofline of its prefill and decode workers.

Each term of the roofline has a factor, which the model learns. Times are in milliseconds.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from servemake.formats.deployment import RoleShape
from servemake.planning.fit.checkpoint import Checkpoint, describe_checkpoint
from servemake.planning.fit.gpus import GPUS, find_gpu
from servemake.tuning.inputs import Candidate
from servemake.tuning.regression import Floats

DECODE_FACTORS = (
    *("step", "layer", "sync", "dispatch", "dense_read", "expert_read", "expert_spread"),
    *("cache_read", "decode_compute", "decode_exchange", "interference", "capacity"),
)
PREFILL_FACTORS = ("wait", "prefill_compute", "prefill_exchange", "handover", "burst")
FACTORS = ("speed", *DECODE_FACTORS, *PREFILL_FACTORS)

LINK_BYTES_PER_MS = 450e6
UNKNOWN_CAPACITY = 512  # requests for each data-parallel rank
# This stands in for an unknown model. The first measurements correct it.
_TYPICAL_MODEL = describe_checkpoint(
    {"model_type": "qwen3_moe", "num_hidden_layers": 56, "hidden_size": 4096, "vocab_size": 150_000}
    | {"num_attention_heads": 64, "num_key_value_heads": 4, "head_dim": 128}
    | {"num_experts": 128, "num_experts_per_tok": 6, "moe_intermediate_size": 2048}
)


class Roofline(NamedTuple):
    """The times of one worker if its GPUs ran at their limits."""

    layer: float  # these four are for each decode step
    sync: float
    dispatch: float
    dense_read: float
    expert_read: float  # for a step that uses every expert
    expert_spread: float  # the share of the experts that one request uses
    cache_read: float  # these three are for each request in a decode step
    decode_compute: float
    decode_exchange: float
    prefill_compute: float  # these two are for each prompt
    prefill_exchange: float


class Latencies(NamedTuple):
    ttft_ms: Floats
    tpot_ms: Floats
    gap: Floats  # the throughput, over that of a closed loop with these two latencies
    batch: Floats  # the requests that each decoding worker runs


def describe(candidates: Sequence[Candidate]) -> dict[str, Floats]:
    """Returns the terms that `closed_loop` needs, each with one value for each candidate."""
    rows = [_terms(candidate) for candidate in candidates]
    return {name: np.array([row[name] for row in rows], dtype=float) for name in rows[0]}


def closed_loop(
    terms: Mapping[str, Floats], factors: Mapping[str, Floats], load: Floats, sharpness: int = 16
) -> Latencies:
    """All arrays broadcast together. `sharpness` is how suddenly a queue forms at a limit."""
    time, prefill = partial(_time, terms, factors), prefill_ms(terms, factors)
    fixed = time("layer", "sync", "dispatch", "dense_read")
    per_request = time("cache_read", "decode_compute", "decode_exchange")
    # An aggregated worker also prefills each of its requests, once in every `osl` steps.
    per_request += terms["is_aggregated"] * factors["interference"] * prefill / terms["osl"]
    all_experts, spread = time("expert_read"), terms["expert_spread"] * factors["expert_spread"]
    # Requests start together and tend to stay together, so each waits for a part of the others.
    ahead = terms["prefill_ranks"] + factors["burst"] * load / terms["prefill_workers"]
    wait = factors["wait"] * (prefill * ahead + factors["speed"] * factors["handover"] * fixed)
    prefill_rate = terms["prefill_workers"] / prefill / terms["decode_workers"]
    offered, capacity = load / terms["decode_workers"], terms["capacity"] * factors["capacity"]

    def step(batch: Floats) -> Floats:
        used = batch * spread / (1 + batch * spread)
        return factors["step"] * (fixed + all_experts * used + per_request * batch)

    batch = np.minimum(offered, capacity)
    for _ in range(5):  # Little's law gives the batch, on which the step depends in turn
        decode = step(batch) * terms["osl"]
        free = offered * decode / (decode + wait)
        fed = (1 - terms["is_aggregated"]) * free / (prefill_rate * decode)
        crowding = (1 + fed**sharpness + (free / capacity) ** sharpness) ** (1 / sharpness)
        batch = free / crowding
    mean_ttft = wait + (crowding - 1) * (decode + wait)
    in_burst = terms["burst_place"] * factors["wait"] * prefill * load / terms["prefill_workers"]
    ttft = np.hypot(mean_ttft, in_burst)
    return Latencies(ttft, decode / terms["osl"], (ttft + decode) / (mean_ttft + decode), batch)


def prefill_ms(terms: Mapping[str, Floats], factors: Mapping[str, Floats]) -> Floats:
    return _time(terms, factors, "prefill_compute", "prefill_exchange")


def _time(terms: Mapping[str, Floats], factors: Mapping[str, Floats], *names: str) -> Floats:
    return factors["speed"] * sum(terms[name] * factors[name] for name in names)


def _terms(candidate: Candidate) -> dict[str, float]:
    first, last = candidate.roles[0], candidate.roles[-1]
    prefill, decode = (_roofline(candidate, role) for role in (first, last))
    capacity = candidate.most_requests or UNKNOWN_CAPACITY * last.workers * last.data_parallel
    # A point opens with all its slots at once, and those requests are the slowest to start.
    slower = (1 - (candidate.ttft_percentile or 0) / 100) * candidate.rounds
    return decode._asdict() | {
        "burst_place": max(1 - slower, 0),
        "prefill_compute": prefill.prefill_compute,
        "prefill_exchange": prefill.prefill_exchange,
        "prefill_ranks": math.sqrt(first.data_parallel * first.pipeline_parallel),
        "prefill_workers": first.workers,
        "decode_workers": last.workers,
        "capacity": capacity / last.workers,
        "is_aggregated": len(candidate.roles) == 1,
        "osl": candidate.osl,
    }


def _roofline(candidate: Candidate, role: RoleShape) -> Roofline:
    checkpoint: Checkpoint | None = candidate.checkpoint or _TYPICAL_MODEL
    assert checkpoint
    model, bits = checkpoint.architecture, checkpoint.bits(candidate.precision)
    gpu = find_gpu(candidate.gpu_type) or GPUS["h100"]
    bytes_per_ms, flops_per_ms = gpu.bandwidth_tb_s * 1e9, gpu.bf16_tflops * 1e9
    # A pipeline's stages work on different requests, so they do not shorten a step.
    stage_gpus = max(role.gpus_per_worker / role.pipeline_parallel, 1)
    ranks = max(int(stage_gpus / role.data_parallel), 1)
    streams = role.data_parallel * role.pipeline_parallel
    dense = model.attention_parameters + model.dense_parameters
    spread = model.experts_per_token / max(model.experts, 1)
    flops = 2 * (dense + spread * model.expert_parameters) * max(bits.experts, 6) / 16
    compute = flops / flops_per_ms / role.gpus_per_worker
    attention = 2 * candidate.isl * model.hidden_size * model.layers / flops_per_ms
    exchanged = 4 * model.layers * model.hidden_size * (1 - 1 / stage_gpus) / streams
    cache = model.cache_bytes(candidate.isl + candidate.osl / 2, ranks, 1)
    return Roofline(
        layer=model.layers,
        sync=model.layers * math.log2(stage_gpus),
        dispatch=model.layers * (role.data_parallel > 1),
        dense_read=dense * bits.others / 8 / ranks / bytes_per_ms,
        expert_read=model.expert_parameters * bits.experts / 8 / stage_gpus / bytes_per_ms,
        expert_spread=spread / role.pipeline_parallel,
        cache_read=cache / streams / bytes_per_ms,
        decode_compute=compute,
        decode_exchange=exchanged / LINK_BYTES_PER_MS,
        prefill_compute=candidate.isl * (compute + attention / role.gpus_per_worker),
        prefill_exchange=candidate.isl * exchanged / LINK_BYTES_PER_MS,
    )
