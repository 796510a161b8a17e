"""These rules check the sizes of SGLang's DP attention and of MoRI's expert dispatch."""

import re
from collections.abc import Iterator

from servemake.checks.finding import Problem
from servemake.checks.subjects import Setting, Subject
from servemake.formats.deployment import RoleShape
from servemake.planning.flags import is_on
from servemake.recipes.catalogs.mori import DISPATCH_TOKENS

DEFAULT_BUFFER = 4096
SMALLEST_CHUNK = 2048
EXPERTS_PER_TOKEN = 6
_DECODE_CAP = "MORI_MAX_DISPATCH_TOKENS_DECODE"
_ONE_KV_HEAD = re.compile(r"(?i)(deepseek.?|ds)v4.?flash")


def uses_mori(subject: Subject) -> bool:
    return any(_mori_roles(subject))


def has_one_kv_head(subject: Subject) -> bool:
    names = f"{subject.spec.model.path} {subject.spec.identity.model.repo}"
    return subject.engine == "sglang" and bool(_ONE_KV_HEAD.search(names))


def prefill_buffer(subject: Subject) -> Iterator[Problem]:
    for shape in _mori_roles(subject):
        chunk, per_rank = _chunk(subject, shape)
        buffer = subject.variable(shape.name, DISPATCH_TOKENS)
        size = buffer.number or DEFAULT_BUFFER
        if shape.name != "decode" and per_rank > size:
            message = (
                f"`{chunk.key}: {chunk.value}` gives each {shape.name} rank {per_rank} tokens, but "
                f"MoRI's buffer holds {size}. Set {DISPATCH_TOKENS} to at least {per_rank}."
            )
            for setting in (chunk, buffer) if buffer.number else (chunk,):
                yield Problem(setting.place, message, shape.dp_attention and bool(buffer.number))


def decode_buffer(subject: Subject) -> Iterator[Problem]:
    for shape in _mori_roles(subject):
        buffer = subject.variable(shape.name, DISPATCH_TOKENS)
        if shape.name != "decode" or not buffer.number:
            continue
        batch = _graph_batch(subject, shape)
        drafted = subject.flag("decode", "speculative-num-draft-tokens").number or 1
        is_low_latency = subject.flag("decode", "deepep-mode").value == "low_latency"
        needed = batch * max(drafted, EXPERTS_PER_TOKEN if is_low_latency else 1)
        cause = None
        if DISPATCH_TOKENS in subject.spec.environment:
            cause = "is set for all roles, though prefill and decode need different sizes"
        elif buffer.number < needed:
            cause = f"is {buffer.number}, but graph batches of {batch} need about {needed}"
        elif buffer.number == subject.variable("decode", _DECODE_CAP).number:
            cause = f"equals {_DECODE_CAP}, so lowering that cap starves the receive buffer"
        if cause:
            yield Problem(
                buffer.place,
                f'{DISPATCH_TOKENS} {cause}. Too small a buffer ends in "Total recv token '
                'overflow". Size it by itself, in the `env` of each role.',
            )


def small_chunk(subject: Subject) -> Iterator[Problem]:
    shape = subject.shapes.get("prefill")
    if not shape or not shape.dp_attention or not subject.lengths:
        return
    chunk, per_rank = _chunk(subject, shape)
    if 0 < per_rank < min(SMALLEST_CHUNK, subject.lengths[0]):
        yield Problem(
            chunk.place,
            f"DP attention divides `{chunk.key}: {chunk.value}` among {shape.data_parallel} ranks, "
            f"so prompts go through {per_rank} tokens at a time. Multiply it by the DP size.",
        )


def dp_attention(subject: Subject) -> Iterator[Problem]:
    for name, shape in subject.shapes.items():
        if shape.tensor_parallel > 1 and not shape.dp_attention:
            yield Problem(
                subject.flag(name, "enable-dp-attention", "moe-a2a-backend").place,
                f"this model has one KV head, so {name} cannot split attention over "
                f"{shape.tensor_parallel} GPUs. Set `enable-dp-attention` and `dp-size`.",
                is_certain=shape.expert_parallel > 1,
            )


def _mori_roles(subject: Subject) -> Iterator[RoleShape]:
    shapes = subject.shapes.values()
    return (s for s in shapes if subject.flag(s.name, "moe-a2a-backend").value == "mori")


def _chunk(subject: Subject, shape: RoleShape) -> tuple[Setting, int]:
    chunk = subject.flag(shape.name, "chunked-prefill-size")
    return chunk, (chunk.number or 0) // (shape.data_parallel if shape.dp_attention else 1)


def _graph_batch(subject: Subject, shape: RoleShape) -> int:
    """SGLang captures no batch larger than one rank may run."""
    if is_on(subject.recipe.flags_of(shape.name), "disable-cuda-graph"):
        return 0
    sizes = subject.flag(shape.name, "cuda-graph-bs", "cuda-graph-max-bs").value
    largest = max(map(int, re.findall(r"[0-9]{1,9}", str(sizes))), default=0)
    running = subject.flag(shape.name, "max-running-requests").number
    ranks = shape.data_parallel if shape.dp_attention else 1
    return min(largest, running // ranks) if running else largest
