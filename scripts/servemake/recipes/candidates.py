"""Generates the candidates of `tune` from one working recipe."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from servemake.recipes.paths import with_home
from servemake.recipes.schema.site import Site
from servemake.recipes.schema.tune import Choices, Tune
from servemake.recipes.variants import MAX_VARIANTS
from servemake.recipes.yaml.blocks import Block, Place, error_at, find_value, located, merge

MOST_WORKERS = 8
_PARALLEL_FLAG = re.compile(
    r"(tensor|pipeline|data|expert|moe-(expert|tensor))-parallel(-size)?$|(tp|pp|dp|ep)(-size)?$"
    r"|enable-(expert-parallel|dp-attention|attention-dp)$"
)
_DATA_PARALLEL_FLAG = re.compile(r"data-parallel-|enable-dp-lm-head|moe-dense-tp-size")
_EXPERT_PARALLEL_FLAG = re.compile(r"all2all-backend|moe-a2a-backend|deepep-|enable-eplb|eplb-|ep-")
_TRANSFER_FLAG = re.compile(
    r"kv-transfer-config|disaggregation-|cache-transceiver-config|is-prefill"
)


class WorkerShape(NamedTuple):
    gpus: int
    kind: str  # tp, tep or dep; empty if the recipe's own parallelism is kept
    flags: dict[str, Any]

    @property
    def label(self) -> str:
        chosen = (re.sub(r"[^\w.-]+", "", f"{name}{value}") for name, value in self.flags.items())
        return "_".join([f"{self.kind or 'gpus'}{self.gpus}", *chosen])


def candidates(written: Block, tune: Tune, site: Site, place: Place | None) -> dict[str, Block]:
    """Returns each candidate's recipe by its label. `written` is in schema 2."""
    has_frontend = find_value(written, "frontend", "type") != "none"
    layouts = tune.layouts or ["aggregated", "disaggregated"][: 1 + has_frontend]
    per_node = find_value(written, "resources", "gpus_per_node") or site.gpus_per_node or 4
    decoders = _workers(written, tune, site, tune.flags)
    found: dict[str, Block] = {}

    def add(label: str, roles: dict[str, Block]) -> None:
        if len(found) == MAX_VARIANTS:
            cause = f"`tune` has more than the limit of {MAX_VARIANTS:,} candidates."
            raise error_at(f"{cause} Narrow worker_gpus, workers or parallelism.", place)
        # The recipe's list of concurrencies gives way to the loads that the tuner chooses.
        changes = {
            "name": f"{written['name']}_{label}",
            "roles": None,
            "benchmark": {"search": True},
        }
        if isinstance(find_value(written, "benchmark", "search"), dict):
            del changes["benchmark"]
        found[label] = merge(
            merge(written, located(changes, place)), located({"roles": roles}, place)
        )

    for worker in decoders if "aggregated" in layouts else ():
        # More replicas behind a router change nothing per GPU, so they only fill the node.
        filling = max(min(tune.gpus, per_node) // worker.gpus, 1) if has_frontend else 1
        for count in (n for n in tune.workers or [filling] if n * worker.gpus <= tune.gpus):
            role = _role(written, "agg", worker, count, _nodes(worker, count, per_node), place)
            add(f"agg-{f'{count}x' * (count > 1)}{worker.label}", {"agg": role})
    prefillers = _workers(written, tune, site, tune.prefill_flags)
    pairs = itertools.product(prefillers, decoders) if "disaggregated" in layouts else ()
    for first, second in pairs:
        for p, d in _ratios(tune, first, second):
            nodes: list[Any] = [_nodes(first, p, per_node), _nodes(second, d, per_node)]
            gpus = p * first.gpus + d * second.gpus
            if gpus <= per_node or sum(nodes) * per_node > tune.gpus:
                nodes = [math.ceil(gpus / per_node), "colocate"]
            roles = {
                "prefill": _role(written, "prefill", first, p, nodes[0], place),
                "decode": _role(written, "decode", second, d, nodes[1], place),
            }
            add(f"{p}p{d}d-{first.label}-{second.label}", roles)
    if not found:
        raise error_at(f"no candidate fits the {tune.gpus} GPUs of `tune.gpus`.", place)
    return found


def _workers(written: Block, tune: Tune, site: Site, choices: Choices) -> list[WorkerShape]:
    if math.prod(map(len, choices.values())) > MAX_VARIANTS:
        raise error_at(f"`tune` has more than the limit of {MAX_VARIANTS:,} candidates.", None)
    settings = [
        dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())
    ]
    if _engine(written) not in ("vllm", "sglang", "trtllm"):  # its parallel flags are unknown
        per_node = find_value(written, "resources", "gpus_per_node")
        sizes = tune.worker_gpus or [_own_role(written, "agg").get("gpus") or per_node or 1]
        return [WorkerShape(gpus, "", flags) for gpus in sizes for flags in settings]
    sizes = tune.worker_gpus or [2**power for power in range(tune.gpus.bit_length())]
    kinds = tune.parallelism or (["tp", "tep", "dep"] if _has_experts(written, site) else ["tp"])
    # On one GPU, all kinds are the same.
    shapes = dict.fromkeys((gpus, kind if gpus > 1 else "tp") for gpus in sizes for kind in kinds)
    return [WorkerShape(*shape, flags) for shape in shapes for flags in settings]


def _ratios(tune: Tune, prefill: WorkerShape, decode: WorkerShape) -> Iterator[tuple[int, int]]:
    """A ratio is measured at its smallest, unless the user lists the numbers of workers."""
    counts = tune.workers or range(1, MOST_WORKERS + 1)
    for p, d in itertools.product(counts, counts):
        fits = p * prefill.gpus + d * decode.gpus <= tune.gpus
        if fits and (tune.workers or math.gcd(p, d) == 1):
            yield p, d


def _nodes(worker: WorkerShape, count: int, per_node: int) -> int:
    if worker.gpus >= per_node:
        return count * math.ceil(worker.gpus / per_node)
    return math.ceil(count / (per_node // worker.gpus))


def _role(
    written: Block, name: str, worker: WorkerShape, count: int, nodes: Any, place: Place | None
) -> Block:
    own, chosen = _own_role(written, name), set(map(_dashed, worker.flags))

    def is_replaced(flag: str) -> bool:
        return bool(
            flag in chosen
            or (worker.kind and _PARALLEL_FLAG.match(flag))
            or (worker.kind in ("tp", "tep") and _DATA_PARALLEL_FLAG.match(flag))
            or (worker.kind == "tp" and _EXPERT_PARALLEL_FLAG.match(flag))
            or (name == "agg" and _TRANSFER_FLAG.match(flag))
        )

    dropped = {flag: None for flag in own.get("args", {}) if is_replaced(_dashed(flag))}
    sizes = {"nodes": nodes, "workers": count, "gpus": worker.gpus, "gpu_indices": None}
    flags = _parallel_flags(_engine(written), worker) | worker.flags
    return merge(merge(own, {"args": dropped}), located(sizes | {"args": flags}, place))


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


def _own_role(written: Block, name: str) -> Block:
    """A layout that the recipe lacks starts from the role that generates its tokens."""
    roles = [find_value(written, "roles", one) for one in (name, "decode", "agg")]
    return next((role for role in roles if role and role.get("workers")), Block())


def _has_experts(written: Block, site: Site) -> bool:
    """Goes by the recipe's own flags, and by the model's config if this machine has it."""
    roles = (role for role in written["roles"].values() if role)
    flags = (
        _dashed(name) for role in roles for name, value in role.get("args", {}).items() if value
    )
    if any(re.search(r"expert|^ep(-size)?$|moe|dp-attention|attention-dp", flag) for flag in flags):
        return True
    name = site.model_paths.get(written["model"]["path"], written["model"]["path"])
    folders = [
        with_home(name),
        *(with_home(f) / name.rpartition("/")[2] for f in site.model_folders),
    ]
    configs = (
        path
        for f in folders
        for path in (*f.glob("config.json"), *f.glob("snapshots/*/config.json"))
    )
    counts = r'"(num_local_experts|num_experts|n_routed_experts)":\s*([2-9]|\d\d)'
    return any(re.search(counts, config.read_text(errors="replace")) for config in configs)


def _engine(written: Block) -> str:
    return str(find_value(written, "engine", "type") or "sglang")


def _dashed(flag: object) -> str:
    return str(flag).lstrip("-").replace("_", "-")
