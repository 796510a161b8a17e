"""Derives a candidate's role from the recipe's own, with the flags that suit its layout."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from servemake.recipes.arguments import flags_in, long_name
from servemake.recipes.yaml.blocks import Block, Place, find_value, located, merge

_PARALLEL_FLAG = re.compile(
    r"(tensor|pipeline|data|expert|moe-(expert|tensor))-parallel(-size)?$"
    r"|(no-)?enable-(expert-parallel|dp-attention|attention-dp)$"
)
# These name the ports, hosts and GPUs of the recipe's own layout. The planner sets a candidate's.
_PLACEMENT_FLAG = re.compile(
    r"((nccl|master|disaggregation-bootstrap|data-parallel-rpc)-)?port$|(master|dist-init)-addr$"
    r"|nnodes$|node-rank$|base-gpu-id$|gpu-id-step$|numa-(node|bind-nodes|bind-cpus)$"
    r"|data-parallel-(size-local|address|(start-)?rank)$|disaggregation-(decode-[td]p|prefill-pp)$"
)
_CONTEXT_PARALLEL_FLAG = re.compile(r"(decode-context-parallel|dcp|attn-cp)-size$")
_DATA_PARALLEL_FLAG = re.compile(
    r"data-parallel-|enable-dp-lm-head|moe-dense-tp-size|enable-lm-head-tp-in-adp"
)
_EXPERT_PARALLEL_FLAG = re.compile(r"all2all-backend|moe-a2a-backend|deepep-|enable-eplb|eplb-|ep-")
_TRANSFER_FLAG = re.compile(
    r"kv-transfer-config|disaggregation-|cache-transceiver-config|is-prefill"
)
_TOKEN_BUDGETS = ("max-num-tokens", "max-num-batched-tokens")


class WorkerShape(NamedTuple):
    gpus: int
    kind: str  # tp, tep or dep; empty if the recipe's own parallelism is kept
    flags: dict[str, Any]

    @property
    def label(self) -> str:
        chosen = (re.sub(r"[^\w.-]+", "", f"{name}{value}") for name, value in self.flags.items())
        return "_".join([f"{self.kind or 'gpus'}{self.gpus}", *chosen])


def candidate_role(
    written: Block, name: str, worker: WorkerShape, count: int, nodes: Any, place: Place | None
) -> Block:
    own, engine = own_role(written, name), engine_type(written)
    added = _flags_for_new_role(written, name) | _parallel_flags(engine, worker)
    by_name = {long_name(engine, flag): flag for flag in added | worker.flags}
    flags = {flag: (added | worker.flags)[flag] for flag in by_name.values()}

    def is_left_out(flag: object, value: object) -> bool:
        flag = long_name(engine, str(flag))
        return flag in by_name or _is_unsuited(flag, value, name, worker)

    dropped = {
        flag: None for flag, value in own.get("args", {}).items() if is_left_out(flag, value)
    }
    words = _without_flags(own.get("extra_args", []), is_left_out)
    kept = merge(own, {"args": dropped, "extra_args": words or None})
    sizes = {"nodes": nodes, "workers": count, "gpus": worker.gpus, "gpu_indices": None}
    return merge(kept, located(sizes | {"args": flags}, place))


def _is_unsuited(flag: str, value: object, role: str, worker: WorkerShape) -> bool:
    if worker.kind and _CONTEXT_PARALLEL_FLAG.match(flag) and str(value).isdecimal():
        return worker.kind == "dep" or worker.gpus % max(int(str(value)), 1) > 0
    return bool(
        (worker.kind and (_PARALLEL_FLAG.match(flag) or _PLACEMENT_FLAG.match(flag)))
        or (worker.kind in ("tp", "tep") and _DATA_PARALLEL_FLAG.match(flag))
        or (worker.kind == "tp" and _EXPERT_PARALLEL_FLAG.match(flag))
        or (role == "agg" and _TRANSFER_FLAG.match(flag))
    )


def _without_flags(words: list[str], is_left_out: Callable[[str, object], bool]) -> list[str]:
    kept, stop = list(words), len(words)
    for start, flag, value in reversed(list(flags_in(words))):
        if is_left_out(flag, value):
            del kept[start:stop]
        stop = start
    return words if kept == words else kept  # only the original knows its lines


def _flags_for_new_role(written: Block, name: str) -> dict[str, Any]:
    """Returns what a role that the recipe lacks needs, beyond the flags that it starts from."""
    if find_value(written, "roles", name, "workers"):
        return {}
    own = _by_long_name(own_role(written, name))
    if name == "agg":  # a decode worker's budget of tokens for a step has no room for prompts
        prefill = _by_long_name(own_role(written, "prefill"))
        return {
            own[flag][0]: max(own[flag][1], prefill[flag][1], key=int)
            for flag in _TOKEN_BUDGETS
            if all(flag in role and str(role[flag][1]).isdecimal() for role in (own, prefill))
        }
    if engine_type(written) == "trtllm" and "cache-transceiver-config" not in own:
        return {"cache_transceiver_config": {"backend": "DEFAULT"}}  # else no KV cache is sent
    return {}


def _by_long_name(role: Block) -> dict[str, tuple[str, Any]]:
    return {long_name("", key): (key, value) for key, value in role.get("args", {}).items()}


def _parallel_flags(engine: str, worker: WorkerShape) -> dict[str, Any]:
    size, has_ep, has_dp = worker.gpus, worker.kind in ("tep", "dep"), worker.kind == "dep"
    by_engine: dict[str, dict[str, Any]] = {
        "vllm": {
            "tensor-parallel-size": 1 if has_dp else size,
            "data-parallel-size": has_dp and size,
            "enable-expert-parallel": has_ep,
        },
        "sglang": {
            "tp-size": size,
            "dp-size": has_dp and size,
            "ep-size": has_ep and size,
            "enable-dp-attention": has_dp,
        },
        "trtllm": {
            "tensor_parallel_size": size,
            "moe_expert_parallel_size": has_ep and size,
            "enable_attention_dp": has_dp,
        },
    }
    return {flag: value for flag, value in by_engine.get(engine, {}).items() if value}


def own_role(written: Block, name: str) -> Block:
    """A layout that the recipe lacks starts from the role that generates its tokens."""
    roles = [find_value(written, "roles", one) for one in (name, "decode", "agg")]
    return next((role for role in roles if role and role.get("workers")), Block())


def engine_type(written: Block) -> str:
    return str(find_value(written, "engine", "type") or "sglang")
