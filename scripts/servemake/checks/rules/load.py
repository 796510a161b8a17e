"""These rules compare the load with the limits that the recipe sets for its engines."""

from collections import Counter
from collections.abc import Iterator

from servemake.checks.finding import Problem
from servemake.checks.subjects import Subject
from servemake.errors import InputError
from servemake.metrics.settings import MAX_FAILED_FRACTION
from servemake.planning.benchmark.workloads import load_points
from servemake.planning.flags import BATCH_LIMITS, is_on

CONTEXT_FLAGS = {"sglang": "context-length", "vllm": "max-model-len", "trtllm": "max-seq-len"}
_DRAFT_FLAGS = (
    *("speculative-num-steps", "speculative-eagle-topk"),
    *("speculative-num-draft-tokens", "speculative-draft-model-path"),
)
# Requests in prefill hold no decode slot, so sweeps go somewhat past decode's capacity on purpose.
OVERBOOKING = 1.5
SGLANG_MARGIN = 2  # tokens of the context that no request may use


def context_length(subject: Subject) -> Iterator[Problem]:
    if not subject.lengths or subject.engine not in CONTEXT_FLAGS:
        return
    isl, osl = subject.lengths
    for name in subject.recipe.roles:
        needed, told = (isl, "isl") if name == "prefill" else (isl + osl, "isl + osl")
        if subject.engine == "sglang" and name != "prefill":
            drafted = subject.flag(name, "speculative-num-draft-tokens").number or 0
            kept = SGLANG_MARGIN + drafted * (name in subject.speculative)
            context = subject.flag(name, CONTEXT_FLAGS["sglang"]).number or 0
            if _is_often_reached(subject, isl, osl, needed + kept - context):
                needed, told = needed + kept, f"{told} + the {kept} that SGLang keeps back"
        limits = [(subject.flag(name, CONTEXT_FLAGS[subject.engine]), needed, told)]
        is_chunked = is_on(subject.recipe.flags_of(name), "enable-chunked-prefill")
        if subject.engine == "trtllm" and name != "decode" and not is_chunked:
            limits.append((subject.flag(name, "max-num-tokens"), isl, "isl, in one piece"))
        for limit, length, why in limits:
            if limit.number and limit.number < length:
                message = (
                    f"{name} `{limit.key}` is {limit.number}, but requests reach {length} tokens "
                    f"({why}), and those would be refused or cut. Raise it, or shorten them."
                )
                yield Problem(limit.place, message)
                if length >= 1.4 * limit.number:  # too far apart for a forgotten margin
                    key = "isl" if isl > limit.number or isl >= osl else "osl"
                    yield Problem(subject.place("benchmark", key), message)


def prompts_file(subject: Subject) -> Iterator[Problem]:
    """A file that only the cluster has is read before the queue."""
    dataset = subject.recipe.dataset
    if not (subject.context and subject.is_planned and dataset and dataset.digest):
        return
    from servemake.client.load.limits import check_point

    try:
        check_point(load_points(subject.context, (1,))[0])
    except InputError as error:
        key = "dataset_path" if subject.spec.benchmark.dataset_name == "custom" else "trace_file"
        yield Problem(subject.place("benchmark", key), str(error))


def _is_often_reached(subject: Subject, isl: int, osl: int, excess: int) -> bool:
    """Whether enough requests come within `excess` tokens of the longest to void a point."""
    spread = 1 - subject.spec.benchmark.random_range_ratio
    pairs = (isl * spread + 1) * (osl * spread + 1)
    return excess * (excess + 1) / 2 / pairs > MAX_FAILED_FRACTION


def decode_capacity(subject: Subject) -> Iterator[Problem]:
    shape = subject.shapes.get("decode") or subject.shapes.get("agg")
    if not shape or subject.engine not in BATCH_LIMITS or not subject.recipe.concurrencies:
        return
    if subject.spec.tune:  # the tuner chooses loads that the candidate holds
        return
    batch = subject.flag(shape.name, BATCH_LIMITS[subject.engine])
    is_shared = subject.engine == "sglang" and shape.dp_attention  # SGLang divides it among ranks
    capacity = (batch.number or 0) * shape.workers * (1 if is_shared else shape.data_parallel)
    highest = max(subject.recipe.concurrencies)
    if capacity and highest > OVERBOOKING * capacity:
        yield Problem(
            subject.place("benchmark", "concurrencies"),
            f"concurrency {highest} is far above the {capacity} requests that {shape.name} runs "
            f"at once (`{batch.key}: {batch.number}`), so that point mostly measures a queue. "
            "Lower it, or raise the limit.",
        )


def repeated_concurrency(subject: Subject) -> Iterator[Problem]:
    for level, count in Counter(subject.recipe.concurrencies).items():
        if count > 1:
            yield Problem(
                subject.place("benchmark", "concurrencies"),
                f"concurrency {level} is listed {count} times and measured once. Correct the "
                "list, or set `benchmark.repeats`.",
            )


def chat_template(subject: Subject) -> Iterator[Problem]:
    load = subject.spec.benchmark
    if subject.is_load and not (load.use_chat_template or load.chat_endpoint):
        yield Problem(
            subject.place("benchmark", "use_chat_template"),
            "speculative decoding is measured without the chat template, where acceptance is not "
            "realistic. Set `use_chat_template: true`.",
        )


def speculation_off(subject: Subject) -> Iterator[Problem]:
    """Without any sign of it in the recipe, plain decoding is taken to be meant."""
    role = list(subject.recipe.roles)[-1]
    if role in subject.speculative:
        return
    draft = subject.flag(role, *_DRAFT_FLAGS)
    if subject.engine == "sglang" and draft.value:
        cause = f"`{draft.key}` does nothing without `speculative-algorithm`, such as EAGLE."
        yield Problem(draft.place, f"{cause} Add that, or remove this.")
    elif subject.speculative:
        cause = "only prefill is set up for speculative decoding, so no token is drafted."
        yield Problem(subject.speculative_place, f"{cause} Give decode the same flags.")


def unknown_benchmark(subject: Subject) -> Iterator[Problem]:
    if subject.spec.benchmark.type == "gsm8k-bench":
        yield Problem(
            subject.place("benchmark", "type"),
            "there is no benchmark `gsm8k-bench`. servemake runs `gsm8k` for it; srt-slurm fails "
            "after the model has loaded. Write `gsm8k`.",
        )


def eager_decode(subject: Subject) -> Iterator[Problem]:
    switch = subject.flag("decode", "disable-cuda-graph", "enforce-eager")
    if subject.is_load and str(switch.value).lower() == "true":
        yield Problem(
            switch.place,
            f"`{switch.key}` makes decode launch every kernel of every token from Python. Remove "
            "it, unless eager decoding is what is to be measured.",
        )
