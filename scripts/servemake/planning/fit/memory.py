"""Divides the memory of a role's GPUs between weights and KV cache, as its engine does."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from servemake.formats.deployment import RoleShape
from servemake.planning.fit.architecture import Architecture
from servemake.planning.fit.checkpoint import Bits, Checkpoint, bits_in_name, read_checkpoint
from servemake.planning.fit.gpus import GIB, Gpu, find_gpu
from servemake.planning.flags import Flags, flag, json_flag, size
from servemake.recipes.recipe import Recipe


class EngineMemory(NamedTuple):
    share_flag: str
    default_share: float
    overhead_gib: float  # taken from the share: the CUDA context, activations and graphs
    shares_free_memory: bool = False  # the share is of what the weights leave, not of the GPU


ENGINE_MEMORY = {
    "vllm": EngineMemory("gpu-memory-utilization", 0.9, 3),
    "sglang": EngineMemory("mem-fraction-static", 0.85, 1),
    "trtllm": EngineMemory("kv-cache-config.free-gpu-memory-fraction", 0.9, 5, True),
}
OVERRIDE_FLAGS = ("hf-overrides", "json-model-override-args", "model-kwargs")
# With one of these, a GPU need not hold its whole part of the weights.
_OFFLOADS = re.compile(r"^(--)?(cpu.offload|offload.(group|mode|backend)|kt.|dwdp)")
_SUFFIXES = {"k": 1e3, "m": 1e6, "g": 1e9, "K": 2**10, "M": 2**20, "G": GIB}


@dataclass(frozen=True)
class RoleFit:
    """Sizes are in bytes, for one GPU. They are estimates, except the two bounds."""

    shape: RoleShape
    model: Architecture
    attention_ranks: int  # the GPUs that split the heads of one request
    cache_ranks: int  # the GPUs that split its layers or its tokens
    kv_bits: float
    weights: float
    least_weights: float
    most_memory: float | None = None  # that weights and cache can have; None if unknown
    kv_cache: float | None = None

    @property
    def replicas(self) -> int:
        """The role's KV caches. Each request lives in one of them."""
        return self.shape.workers * self.shape.data_parallel

    def request_bytes(self, tokens: float) -> float:
        cache = self.model.cache_bytes(tokens, self.attention_ranks, self.kv_bits / 8)
        return max(cache / self.cache_ranks, 1)

    def most_requests(self, tokens: float) -> int | None:
        """How many requests of this length all the role's workers hold at once."""
        if self.kv_cache is None:
            return None
        return int(self.kv_cache / self.request_bytes(tokens)) * self.replicas


def fit_role(recipe: Recipe, shape: RoleShape, folder: Path) -> RoleFit | None:
    """Returns None if the engine, or the architecture of the model in `folder`, is unknown."""
    flags, engine = recipe.flags_of(shape.name), recipe.engine.type
    checkpoint = read_checkpoint(folder, json.dumps(json_flag(flags, *OVERRIDE_FLAGS)))
    if not checkpoint or engine not in ENGINE_MEMORY:
        return None
    environment = recipe.roles[shape.name].env | recipe.spec.environment
    if recipe.spec.resources.gpu_type.lower() == "cpu":
        cache_gib = _number(environment.get("VLLM_CPU_KVCACHE_SPACE"))
        flags = {"kv-cache-memory-bytes": cache_gib and cache_gib * GIB, **flags}
    gpu = find_gpu(recipe.spec.resources.gpu_type)
    return fit_shape(checkpoint, recipe.spec.model.precision, gpu, engine, shape, flags)


def fit_shape(
    checkpoint: Checkpoint,
    precision: str,
    gpu: Gpu | None,
    engine: str,
    shape: RoleShape,
    flags: Flags,
) -> RoleFit:
    model = checkpoint.architecture
    is_float32 = flag(flags, "dtype") in ("float32", "float")
    method = flag(flags, "quantization") or flag(flags, "torchao-config")
    bits = checkpoint.bits(precision, 32 if is_float32 and not method else bits_in_name(method))
    ranks = shape.tensor_parallel // (shape.data_parallel if shape.dp_attention else 1)
    kv_dtype = setting(flags, "kv-cache-dtype") or setting(flags, "kv-cache-config.dtype")
    default_kv_bits = 32 if is_float32 else checkpoint.kv_bits
    attention_cp = int(_number(flag(flags, "attn-cp-size")) or 1)
    token_ranks = _number(flag(flags, "decode-context-parallel-size", "dcp-size")) or 1
    token_ranks *= size(flags, "context-parallel-size") if engine == "trtllm" else 1
    # vLLM's data-parallel ranks split the experts, even without expert parallelism.
    are_copies = engine == "sglang" and not shape.dp_attention
    expert_gpus = shape.gpus_per_worker / (shape.data_parallel if are_copies else 1)
    other_gpus = shape.gpus_per_worker / shape.data_parallel
    least = Bits(bits.least, bits.least, bits.least)
    weights = _weight_bytes(model, bits, expert_gpus, other_gpus)
    if any(_OFFLOADS.match(key) and value for key, value in flags.items()):
        gpu = None
    most_memory, kv_cache = _divide(gpu, ENGINE_MEMORY[engine], flags, weights)
    fit = RoleFit(
        shape=shape,
        model=model,
        attention_ranks=max(ranks // attention_cp, 1),
        cache_ranks=max(int(shape.pipeline_parallel * token_ranks), 1),
        kv_bits=default_kv_bits if kv_dtype in (None, "auto") else bits_in_name(kv_dtype),
        weights=weights,
        # Engines differ in which small parts they copy to each data-parallel rank.
        least_weights=_weight_bytes(
            model, least, expert_gpus, expert_gpus if model.experts else other_gpus
        ),
        most_memory=most_memory,
        kv_cache=kv_cache,
    )
    most_tokens = flag(flags, "max-total-tokens") or setting(flags, "kv-cache-config.max-tokens")
    if kv_cache and (tokens := _number(most_tokens)):
        per_token = fit.request_bytes(1024) / 1024
        return replace(fit, kv_cache=min(kv_cache, tokens * per_token))
    return fit


def setting(flags: Flags, name: str) -> Any:
    """A dot in the name leads into a mapping."""
    outer, _, inner = name.partition(".")
    return flag(json_flag(flags, outer), inner) if inner else flag(flags, outer)


def _weight_bytes(model: Architecture, bits: Bits, expert_gpus: float, other_gpus: float) -> float:
    others = (model.parameters - model.expert_parameters) * bits.others / max(other_gpus, 1)
    return (others + model.expert_parameters * bits.experts / max(expert_gpus, 1)) / 8


def _divide(
    gpu: Gpu | None, engine: EngineMemory, flags: Flags, weights: float
) -> tuple[float | None, float | None]:
    """Returns the most that weights and cache can have together, and the likely cache."""
    fixed = _number(flag(flags, "kv-cache-memory-bytes", "kv-cache-memory"))
    if gpu is None:
        return None, fixed
    given = _number(setting(flags, engine.share_flag))
    share = min(given or engine.default_share, 1)
    if engine.shares_free_memory:
        cache = ((gpu.memory_gib - engine.overhead_gib) * GIB - weights) * share
    else:
        cache = (gpu.memory_gib * share - engine.overhead_gib) * GIB - weights
    # Defaults differ between versions, so only a share that the recipe sets is a certain bound.
    is_bound = given and not fixed and not engine.shares_free_memory
    return gpu.most_memory_gib * GIB * (share if is_bound else 1), fixed or max(cache, 0)


def _number(value: object) -> float | None:
    """Reads a positive number, which may have one of vLLM's suffixes, such as 40G."""
    match = re.fullmatch(r"(\d{1,15}\.?\d*|\.\d+)([kmgKMG]?)", str(value).strip())
    return float(match[1]) * _SUFFIXES.get(match[2], 1) or None if match else None
