"""Reads SGLang's flags and MoRI's sizes for one item from InferenceX's models.yaml."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from servemake.recipes.catalogs import mori
from servemake.recipes.catalogs.master_spec import Pool, Run
from servemake.recipes.catalogs.shell_text import calculate, read_flags, sequence
from servemake.recipes.schema.v2 import Positive, Section
from servemake.recipes.yaml.blocks import Block, find_place, located, merge

_V4_PRO = "DeepSeek-V4-Pro"
_PREFILL_DISPATCH, _DECODE_DISPATCH = 8192, 512


class Mode(Section, frozen=True, kw_only=True):
    max_running_requests: Positive | None = None
    chunked_prefill_size: int | str = 262144
    cuda_graph_bs: str | None = None
    cuda_graph_bs_range: Annotated[str, Meta(pattern=r"^\d{1,6}-\d{1,6}$")] | None = None
    context_length: Positive | None = None
    max_total_tokens: Positive | None = None
    enable_two_batch_overlap: bool = False


class Side(Section, frozen=True, kw_only=True):
    mem_fraction_static: float | None = None
    disable_radix_cache: bool = True
    disable_cuda_graph: bool = False
    prefill_round_robin_balance: bool = True
    disagg_decode_enable_radix_cache: bool = False
    dp: Mode = Mode()
    ep_only: Mode = Mode()
    no_dp: Mode = Mode()


class SGLangModel(Section, frozen=True, kw_only=True):
    base_flags: str = ""
    mtp_flags: str = ""
    dp_flags: str = ""
    ep_flags: str = ""
    prefill: Side = Side()
    decode: Side = Side()


def build(run: Run, written: Block, sizes: dict[str, int]) -> dict[str, Any]:
    model = run.entry.model.rpartition("/")[2]
    names = {
        "MORI_MAX_DISPATCH_TOKENS_PREFILL": _PREFILL_DISPATCH,
        "MORI_MAX_DISPATCH_TOKENS_DECODE": 64 if model == _V4_PRO else _DECODE_DISPATCH,
        **{f"{role.upper()}_TP_SIZE": size for role, size in sizes.items()},
    }
    own = {"prefill": _prefill(run, written, names), "decode": _decode(run, written, sizes)}
    buffers = _buffers(run, model, sizes["decode"])
    if own["prefill"]["enable-two-batch-overlap"]:
        buffers["prefill"]["MORI_ENABLE_SDMA"] = "true"
    roles = {
        role: {
            "args": merge(_common(run, written, role, size), _set(own[role], written, role)),
            "env": mori.SGLANG | mori.SGLANG_BY_MODEL.get(model, {}) | buffers[role],
        }
        for role, size in sizes.items()
    }
    policies = dict.fromkeys(("policy", "prefill-policy", "decode-policy"), "random")
    frontend = {"type": "sglang-router", "args": policies}
    return {"engine": "sglang", "frontend": frontend, "roles": roles}


def _buffers(run: Run, model: str, decode_size: int) -> dict[str, dict[str, object]]:
    """Returns MoRI's sizes for each role."""
    dispatch, threshold = _DECODE_DISPATCH, 4096 if model == _V4_PRO else 2 * _DECODE_DISPATCH
    if _is_wide(run.item.decode):
        dispatch = max(1, max(run.concurrencies) // decode_size)
        threshold = 2 * dispatch
    if model == _V4_PRO:
        sizes = {mori.DISPATCH_TOKENS: (16384, 128)}
    else:
        dispatch *= run.number("DECODE_MTP_SIZE", 0) + 1
        sizes = {mori.DISPATCH_TOKENS: (_PREFILL_DISPATCH, dispatch)}
        sizes["SGLANG_MORI_MOE_MAX_INPUT_TOKENS"] = (32768, 2703)
    sizes[mori.SWITCH_THRESHOLD] = (threshold, threshold)
    roles = enumerate(("prefill", "decode"))
    return {role: {name: pair[at] for name, pair in sizes.items()} for at, role in roles}


def _set(flags: dict[str, Any], written: Block, role: str) -> Any:
    return located({key: value for key, value in flags.items() if value}, find_place(written, role))


def _is_wide(pool: Pool) -> bool:
    """With both DP attention and EP, the launcher sizes a worker for the highest concurrency."""
    return pool.dp_attn and pool.ep > 1


def _common(run: Run, written: Block, role: str, size: int) -> Block:
    pool: Pool = getattr(run.item, role)
    steps = run.number("DECODE_MTP_SIZE", 0) if role == "decode" else 0
    texts = {"base": True, "ep": pool.ep > 1, "mtp": steps, "dp": pool.dp_attn}
    own: dict[str, Any] = {"tp-size": size, "disaggregation-ib-device": "{rdma_devices}"}
    own |= {"ep-size": size} if pool.ep > 1 else {}
    own |= {"dp-size": size} if pool.dp_attn else {}
    if steps:
        own |= {"speculative-num-steps": steps, "speculative-num-draft-tokens": steps + 1}
    flags = read_flags(written, *((f"{name}_flags",) for name, is_on in texts.items() if is_on))
    return merge(flags, located(own, run.place))


def _graph_sizes(mode: Mode, default: str, written: Block, *keys: str) -> list[Any]:
    if mode.cuda_graph_bs:
        return list(mode.cuda_graph_bs.split())
    first, last = map(int, (mode.cuda_graph_bs_range or default).split("-"))
    return sequence(first, last, find_place(written, *keys, "cuda_graph_bs_range"))


def _prefill(run: Run, written: Block, names: dict[str, int]) -> dict[str, Any]:
    side, pool = msgspec.convert(written, SGLangModel).prefill, run.item.prefill
    key, requests, graphs = ("dp", 24, "1-3") if pool.dp_attn else ("no_dp", 128, "1-128")
    mode: Mode = getattr(side, key)
    requests = max(run.concurrencies) if _is_wide(pool) else mode.max_running_requests or requests
    where = find_place(written, "prefill", key, "chunked_prefill_size")
    return {
        "mem-fraction-static": side.mem_fraction_static or 0.8,
        "max-running-requests": requests,
        "chunked-prefill-size": calculate(mode.chunked_prefill_size, names, where),
        "disable-cuda-graph": side.disable_cuda_graph,
        "cuda-graph-bs": (
            None if side.disable_cuda_graph else _graph_sizes(mode, graphs, written, "prefill", key)
        ),
        "disable-radix-cache": side.disable_radix_cache,
        "context-length": mode.context_length,
        "max-total-tokens": mode.max_total_tokens,
        "enable-two-batch-overlap": pool.dp_attn and mode.enable_two_batch_overlap,
    }


def _decode(run: Run, written: Block, sizes: dict[str, int]) -> dict[str, Any]:
    side, pool = msgspec.convert(written, SGLangModel).decode, run.item.decode
    key, most = ("dp", 160) if pool.dp_attn else ("ep_only", 256) if pool.ep > 1 else ("no_dp", 128)
    mode: Mode = getattr(side, key)
    graphs = _graph_sizes(mode, f"1-{most}", written, "decode", key)
    requests = mode.max_running_requests or most
    if pool.dp_attn:
        requests = max(run.concurrencies) if pool.ep > 1 else len(graphs) * sizes["decode"]
    return {
        "mem-fraction-static": side.mem_fraction_static or 0.85,
        "max-running-requests": requests,
        "cuda-graph-bs": graphs,
        "prefill-round-robin-balance": side.prefill_round_robin_balance,
        "disaggregation-decode-enable-radix-cache": side.disagg_decode_enable_radix_cache,
    }
