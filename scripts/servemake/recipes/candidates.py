"""Generates the candidates of `tune` from one working recipe."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

from servemake.recipes.arguments import long_name
from servemake.recipes.candidate_roles import WorkerShape, candidate_role, engine_type, own_role
from servemake.recipes.paths import with_home
from servemake.recipes.schema.benchmark import LOAD_TYPES, Benchmark
from servemake.recipes.schema.site import Site
from servemake.recipes.schema.tune import Choices, Tune
from servemake.recipes.variants import MAX_VARIANTS
from servemake.recipes.yaml.blocks import (
    Block,
    Place,
    error_at,
    find_place,
    find_value,
    located,
    merge,
)
from servemake.recipes.yaml.structs import convert_struct

MOST_WORKERS = 8
_WITHOUT_ROUTER = ("none", "vllm")  # `sglang` becomes its router once there are several workers


def candidates(written: Block, tune: Tune, site: Site, place: Place | None) -> dict[str, Block]:
    """Returns each candidate's recipe by its label. `written` is in schema 2."""
    _check_load(written, place)
    frontend = find_value(written, "frontend", "type")
    is_spread = bool(find_value(written, "resources", "spread_workers"))
    has_router = frontend not in _WITHOUT_ROUTER
    # trtllm_serve routes only between prefill and decode.
    has_replicas = has_router and frontend != "trtllm_serve" and not is_spread
    layouts = tune.layouts or ["aggregated", "disaggregated"][: 1 + has_router]
    per_node = find_value(written, "resources", "gpus_per_node") or site.gpus_per_node or 4
    decoders = _workers(written, tune, site, tune.flags)
    found: dict[str, Block] = {}

    def add(label: str, roles: dict[str, Block]) -> None:
        if is_spread and sum(r["nodes"] for r in roles.values()) > max(tune.gpus // per_node, 1):
            return  # each worker holds whole nodes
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
        filling = max(min(tune.gpus, per_node) // worker.gpus, 1) if has_replicas else 1
        for count in (n for n in tune.workers or [filling] if n * worker.gpus <= tune.gpus):
            role = candidate_role(
                written, "agg", worker, count, _nodes(worker, count, per_node, is_spread), place
            )
            add(f"agg-{f'{count}x' * (count > 1)}{worker.label}", {"agg": role})
    prefillers = _workers(written, tune, site, tune.prefill_flags)
    pairs = itertools.product(prefillers, decoders) if "disaggregated" in layouts else ()
    for first, second in pairs:
        for p, d in _ratios(tune, first, second):
            nodes: list[Any] = [
                _nodes(*role, per_node, is_spread) for role in ((first, p), (second, d))
            ]
            gpus = p * first.gpus + d * second.gpus
            if not is_spread and (gpus <= per_node or sum(nodes) * per_node > tune.gpus):
                nodes = [math.ceil(gpus / per_node), "colocate"]
            roles = {
                "prefill": candidate_role(written, "prefill", first, p, nodes[0], place),
                "decode": candidate_role(written, "decode", second, d, nodes[1], place),
            }
            add(f"{p}p{d}d-{first.label}-{second.label}", roles)
    if not found:
        raise error_at(f"no candidate fits the {tune.gpus} GPUs of `tune.gpus`.", place)
    return found


def _check_load(written: Block, place: Place | None) -> None:
    """Refuses a recipe whose concurrency the tuner cannot choose, once for all its candidates."""
    if written.get("endpoint"):
        cause = "`tune` launches other deployments, which it cannot do for an `endpoint`."
        raise error_at(f"{cause} To find its capacity, use `benchmark.search`.", place)
    load = convert_struct(written.get("benchmark"), Benchmark, place and place.path)
    if load.type not in LOAD_TYPES:
        raise error_at(
            f"`tune` chooses each concurrency itself, which it cannot do for the benchmark "
            f"`{load.type}`. Use `type: sa-bench` with `isl` and `osl`, or remove `tune`.",
            find_place(written, "benchmark", "type") or place,
        )
    for key, rate in (("req_rate", float(load.req_rate)), ("trace_speed", load.trace_speed)):
        if rate and math.isfinite(rate):
            raise error_at(
                f"`tune` chooses a concurrency, and sends a request whenever one ends, so it "
                f"cannot keep `{key}: {rate:g}`. Remove `{key}` to tune, or `tune` to measure at "
                "that rate.",
                find_place(written, "benchmark", key),
            )


def _workers(written: Block, tune: Tune, site: Site, choices: Choices) -> list[WorkerShape]:
    if math.prod(map(len, choices.values())) > MAX_VARIANTS:
        raise error_at(f"`tune` has more than the limit of {MAX_VARIANTS:,} candidates.", None)
    settings = [
        dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())
    ]
    if engine_type(written) not in ("vllm", "sglang", "trtllm"):  # its parallel flags are unknown
        per_node = find_value(written, "resources", "gpus_per_node")
        sizes = tune.worker_gpus or [own_role(written, "agg").get("gpus") or per_node or 1]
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


def _nodes(worker: WorkerShape, count: int, per_node: int, is_spread: bool) -> int:
    if worker.gpus >= per_node or is_spread:
        return count * math.ceil(worker.gpus / per_node)
    return math.ceil(count / (per_node // worker.gpus))


def _has_experts(written: Block, site: Site) -> bool:
    """Goes by the recipe's own flags, and by the model's config if this machine has it."""
    roles = (role for role in written["roles"].values() if role)
    flags = (
        long_name("", name)
        for role in roles
        for name, value in role.get("args", {}).items()
        if value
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
