"""These rules check that the model fits the GPUs. They apply only where its folder is found."""

import math
from collections.abc import Iterator

from servemake.checks.finding import Problem
from servemake.checks.fitting import request_tokens
from servemake.checks.rules.load import CONTEXT_FLAGS
from servemake.checks.subjects import Subject
from servemake.planning.fit.gpus import GIB
from servemake.planning.fit.memory import ENGINE_MEMORY, RoleFit
from servemake.planning.flags import is_on
from servemake.recipes.yaml.blocks import Place

KV_MARGIN = 1.1  # for the error of the estimate
_ALLOWS_LONGER_CONTEXT = {
    "vllm": "VLLM_ALLOW_LONG_MAX_MODEL_LEN",
    "sglang": "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN",
    "trtllm": "TLLM_ALLOW_LONG_MAX_MODEL_LEN",
}


def weights_memory(subject: Subject) -> Iterator[Problem]:
    for name, fit in subject.fits.items():
        if fit.most_memory is None or fit.least_weights < fit.most_memory:
            continue
        share = subject.flag(name, ENGINE_MEMORY[subject.engine].share_flag)
        limit = f" (`{share.key}: {share.value}`)" if share.value else ""
        yield Problem(
            _size_place(subject, fit),
            f"the weights take at least {fit.least_weights / GIB:.0f} GiB on each {name} GPU, "
            f"with {fit.shape.gpus_per_worker} to a worker, but the engine may use only "
            f"{fit.most_memory / GIB:.0f} GiB of each {subject.spec.resources.gpu_type}{limit}. "
            f"Split the model over {math.ceil(fit.weights / fit.most_memory)} times as many GPUs "
            "or more, or use quantised weights.",
        )


def request_memory(subject: Subject) -> Iterator[Problem]:
    for name, fit in subject.fits.items():
        room = (fit.most_memory or 0) - fit.least_weights
        tokens, why = request_tokens(subject.recipe, name), "the longest request"
        limit = subject.flag(name, CONTEXT_FLAGS[subject.engine])
        if subject.engine == "vllm" and limit.number:  # vLLM checks this when it starts
            tokens, why = limit.number, f"`{limit.key}`"
        if tokens and 0 < room < fit.request_bytes(tokens) / KV_MARGIN:
            yield Problem(
                limit.place,
                f"{tokens} tokens ({why}) need {fit.request_bytes(tokens) / GIB:.1f} GiB of KV "
                f"cache on each {name} GPU, but the weights leave at most {room / GIB:.1f} GiB. "
                "Give each worker more GPUs, or shorten the context.",
            )


def indivisible_heads(subject: Subject) -> Iterator[Problem]:
    for name, fit in subject.fits.items():
        ranks, heads, kv_heads = fit.attention_ranks, fit.model.heads, fit.model.kv_heads
        splits_kv_heads = kv_heads % ranks == 0 or ranks % kv_heads == 0
        if heads % ranks == 0 and splits_kv_heads:
            continue
        sizes = [
            n for n in (1, 2, 4, 8, 16) if heads % n == 0 and not (kv_heads % n and n % kv_heads)
        ]
        what = f"{heads} attention heads" if heads % ranks else f"{kv_heads} KV heads"
        yield Problem(
            _size_place(subject, fit),
            f"the model's {what} cannot be split evenly over the {ranks} tensor-parallel GPUs of "
            f"{name}. Use a size such as {', '.join(map(str, sizes))}, or pipeline parallelism.",
            is_certain=bool(heads % ranks) or subject.engine != "trtllm",
        )


def indivisible_experts(subject: Subject) -> Iterator[Problem]:
    """vLLM spreads experts unevenly unless it balances them, and TensorRT-LLM may."""
    for name, fit in subject.fits.items():
        flags, ranks = subject.recipe.flags_of(name), fit.shape.expert_parallel
        extra = subject.flag(
            name,
            *("ep-num-redundant-experts", "num-redundant-experts"),
            "eplb-config.num_redundant_experts",
        )
        is_uneven_allowed = subject.engine == "vllm" and not is_on(flags, "enable-eplb")
        has_own_slots = subject.flag(name, "moe-config.load_balancer").value
        experts = fit.model.experts + (extra.number or 0)
        if fit.model.experts and experts % ranks and not (is_uneven_allowed or has_own_slots):
            yield Problem(
                _size_place(subject, fit),
                f"{experts} experts cannot be split evenly over the {ranks} expert-parallel GPUs "
                f"of {name}. Use a divisor, or add {-experts % ranks} redundant experts.",
                is_certain=subject.engine == "sglang",
            )


def model_context(subject: Subject) -> Iterator[Problem]:
    for name, fit in subject.fits.items():
        context = fit.model.context
        variable = _ALLOWS_LONGER_CONTEXT[subject.engine]
        is_extended = (
            subject.variable(name, variable).value or subject.flag(name, "rope-scaling").value
        )
        if not context or is_extended:
            continue
        limit = subject.flag(name, CONTEXT_FLAGS[subject.engine])
        if (tokens := request_tokens(subject.recipe, name) or 0) > context:
            yield Problem(
                subject.place("benchmark", "isl"),
                f"requests reach {tokens} tokens, but the model's context is {context}. Shorten "
                "them, or extend the context with an override of the model's RoPE scaling.",
            )
        elif (limit.number or 0) > context and subject.engine != "trtllm":
            yield Problem(
                limit.place,
                f"{name} `{limit.key}` is {limit.number}, but the model's context is {context}, "
                f"so the engine refuses to start. Lower it, or set {variable}=1.",
            )


def kv_capacity(subject: Subject) -> Iterator[Problem]:
    fit = subject.fits.get("decode") or subject.fits.get("agg")
    tokens = fit and request_tokens(subject.recipe, fit.shape.name)
    if not fit or not tokens or fit.least_weights >= (fit.most_memory or math.inf):
        return
    capacity, highest = fit.most_requests(tokens), max(subject.recipe.concurrencies, default=0)
    if capacity is not None and highest > KV_MARGIN * capacity:
        yield Problem(
            subject.place("benchmark", "concurrencies"),
            f"concurrency {highest} is beyond the KV cache: {fit.shape.name} holds about "
            f"{capacity} requests of {tokens} tokens, and the others would wait or be preempted. "
            "Lower it, add GPUs, or use an 8-bit KV cache.",
        )


def _size_place(subject: Subject, fit: RoleFit) -> Place | None:
    return subject.flag(fit.shape.name, "tensor-parallel-size", "tp-size", "tp").place
