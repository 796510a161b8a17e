"""Plans the commands of vLLM's workers."""

import json
import math
from typing import Any

from msgspec.structs import replace

from servemake.errors import suggestion
from servemake.formats.deployment import RoleShape
from servemake.planning import symbols
from servemake.planning.context import Access, Invocation, PlanContext
from servemake.planning.engines import vllm_connectors as connectors
from servemake.planning.engines.base import Engine, config_dump, disaggregation_mode, kv_events
from servemake.planning.flags import (
    Flags,
    engine_arguments,
    find_key,
    flag,
    is_on,
    joined,
    json_flag,
    size,
    without,
)
from servemake.planning.placement.gpus import PlacedWorker
from servemake.planning.placement.ranks import Rank, Spread
from servemake.planning.plan import Fallback
from servemake.recipes.recipe import Recipe

TENSOR, PIPELINE, DATA = "tensor-parallel-size", "pipeline-parallel-size", "data-parallel-size"
RPC_PORT = "data-parallel-rpc-port"
CONTEXT = "prefill-context-parallel-size"
_REPLICA = (TENSOR, PIPELINE, CONTEXT)
_PER_NODE = ("data-parallel-size-local", "data-parallel-start-rank", "data-parallel-hybrid-lb")
_SERVER = ("headless", "host", "port", "master-addr", "nnodes", "node-rank")


class Vllm(Engine):
    options = (
        "served_model_name",
        "connector",
        "read_mode",
        "dp_launch_mode",
        "set_visible_devices",
        "set_cuda_visible_devices",
        "vllm_serve_binary",
        "allow_prefill_decode_colocation",
        "allow_prefill_decode_colocation_across_nodes",
    )
    numeric_flags = (*_REPLICA, DATA, RPC_PORT, "port")
    # Those of vLLM 0.32 that are on, or that it decides for each model.
    on_by_default = (
        *("enable-prefix-caching", "enable-chunked-prefill", "async-scheduling"),
        *("enable-flashinfer-autotune", "disable-hybrid-kv-cache-manager", "disable-cascade-attn"),
        *("disable-nccl-for-dp-synchronization", "scheduler-reserve-full-isl", "dcp-q-replicate"),
        *("enable-batch-sharded-sampling", "swa-bounded-replay", "mm-device-do-normalize"),
        *("enable-flash-late-interaction", "enable-log-deltas", "use-tqdm-on-load"),
        "cohere-is-reasoning-model",
    )

    def launch(self, context: PlanContext, rank: Rank) -> Invocation:
        engine = context.recipe.engine_of(rank.worker.role)
        masks_gpus = engine.set_visible_devices or engine.set_cuda_visible_devices
        devices = [] if masks_gpus else ["--device-ids", joined(rank.gpus)]
        flags = without(
            context.recipe.roles[rank.worker.role].args, self.replaced_flags(context, rank)
        )
        flags = self.spelt_out(without(flags, ["connector"])) | _profiler_flag(context, rank)
        build = _dynamo_command if context.access == "dynamo" else _serve_command
        env = {
            "DYN_VLLM_KV_EVENT_PORT": str(rank.kv_event_port),
            "VLLM_NIXL_SIDE_CHANNEL_PORT": str(rank.nixl_port),
            "VLLM_NIXL_SIDE_CHANNEL_HOST": symbols.address(rank.node),
        }
        finds_own_ports = len(rank.worker.nodes) > 1 or connectors.uses_discovery(context.recipe)
        env |= {} if finds_own_ports else {"VLLM_PORT": str(20000 + 50 * rank.position)}
        unset = ("VLLM_PORT",) if finds_own_ports else ()
        argv = build(context, rank, devices, flags)
        fallbacks = _fallbacks(context, rank, argv)
        return Invocation(argv, env, unset, masks_gpus=masks_gpus, fallbacks=fallbacks)

    def replaced_flags(self, context: PlanContext, rank: Rank) -> tuple[str, ...]:
        mode = rank.spread.mode
        replaced: tuple[str, ...] = () if mode == "nodes" else (RPC_PORT,)
        replaced += _PER_NODE if mode in ("local", "spanning") else ()
        if context.access != "dynamo":
            replaced += _SERVER if rank.http_port else (*_SERVER, "api-server-count")
        return (*replaced, "connector") if context.access == "direct" else replaced

    def spread(self, recipe: Recipe, worker: PlacedWorker, access: Access) -> Spread:
        flags, where = recipe.flags_of(worker.role), ("roles", worker.role, "args")
        _check_connector(recipe, worker)
        if (key := find_key(flags, DATA)) is None or access == "direct":
            return Spread()
        replicas, per_replica = size(flags, DATA), math.prod(size(flags, key) for key in _REPLICA)
        local, held = len(worker.gpus), len(worker.gpus) * len(worker.nodes)
        if recipe.engine_of(worker.role).dp_launch_mode == "per_gpu":
            if access != "dynamo":
                raise recipe.error("`per_gpu` needs Dynamo.", "engine", "dp_launch_mode")
            return Spread("per_gpu", replicas)
        if replicas * per_replica != held:
            raise recipe.error(
                f"a {worker.role} worker has {held} GPUs, but its parallel sizes ask for "
                f"{replicas} data-parallel replicas of {per_replica}.",
                *where,
                key,
            )
        if max(local, per_replica) % min(local, per_replica):
            cause = f"replicas of {per_replica} GPUs do not divide among nodes of {local}."
            raise recipe.error(cause, *where, key)
        if is_on(flags, "headless"):
            raise recipe.error("`headless` is set by the planner. Remove it.", *where, "headless")
        if per_replica > local:
            return Spread("spanning", replicas)
        return Spread("local", replicas, local // per_replica, access == "routed")

    def shape(self, held: RoleShape, flags: Flags) -> RoleShape:
        tensor, data = size(flags, TENSOR), size(flags, DATA)
        return replace(
            held,
            tensor_parallel=tensor,
            pipeline_parallel=size(flags, PIPELINE),
            data_parallel=data,
            expert_parallel=tensor * data if is_on(flags, "enable-expert-parallel") else 1,
        )

    def gpu_factors(self, shape: RoleShape) -> tuple[tuple[str, ...], ...]:
        return (TENSOR,), (PIPELINE,), (DATA,), (CONTEXT,)

    def speculative(self, flags: Flags) -> str | None:
        if flag(flags, "speculative-config") is None:
            return None
        config = json_flag(flags, "speculative-config")
        tokens = config.get("num_speculative_tokens")
        return f"{config.get('method', 'draft')}{f' x{tokens}' if tokens else ''}".lower()


def _fallbacks(context: PlanContext, rank: Rank, argv: list[str]) -> tuple[Fallback, ...]:
    """vLLM 0.23 has no --device-ids, and Dynamo 0.9 has no --disaggregation-mode."""
    found = []
    if "--device-ids" in argv:
        is_part = len(rank.gpus) < context.spec.resources.gpus_per_node
        mask = {context.mask_variable: joined(rank.gpus)} if is_part else {}
        found.append(Fallback(source="vllm/engine/arg_utils.py", flag="--device-ids", env=mask))
    if context.access == "dynamo":
        role = () if rank.worker.role == "agg" else (f"--is-{rank.worker.role}-worker",)
        # Such a Dynamo has a connector by default, and refuses another one beside it.
        words = (*role, "--connector", "none")
        found.append(Fallback(source="dynamo/vllm", flag="--disaggregation-mode", words=words))
    return tuple(found)


def _check_connector(recipe: Recipe, worker: PlacedWorker) -> None:
    name = connectors.connector_of(recipe, worker.role)
    if name and name not in connectors.CONNECTOR_NAMES and not name.lstrip().startswith("{"):
        hint = suggestion(name, connectors.CONNECTOR_NAMES)
        in_role = flag(recipe.roles[worker.role].args, "connector")
        where = ("roles", worker.role, "args") if in_role else ("engine",)
        raise recipe.error(f"the connector `{name}` is not known. {hint}", *where, "connector")
    needs_router = recipe.spec.frontend.type != "vllm-router" or worker.role == "agg"
    if name == "moriio" and needs_router:
        cause = "the connector moriio needs prefill and decode behind `frontend.type: vllm-router`."
        raise recipe.error(cause, "engine", "connector")


def _dynamo_command(
    context: PlanContext, rank: Rank, devices: list[str], flags: dict[str, Any]
) -> list[str]:
    return [
        *("python3", "-m", "dynamo.vllm", "--model", context.model_argument),
        *("--served-model-name", context.served_model_name, *disaggregation_mode(rank)),
        *connectors.transfer_arguments(context, rank),
        *devices,
        *_layout(context, rank),
        *("--request-plane", context.spec.dynamo.request_plane),
        *("--dump-config-to", config_dump(rank)),
        *kv_events(context, rank, enable_kv_cache_events=True),
        *engine_arguments(flags),
    ]


def _serve_command(
    context: PlanContext, rank: Rank, devices: list[str], flags: dict[str, Any]
) -> list[str]:
    program = context.recipe.engine_of(rank.worker.role).vllm_serve_binary
    argv = [program, "serve", context.model_argument]
    if rank.http_port:
        argv += ["--host", symbols.ANY_ADDRESS, "--port", str(context.http_port(rank))]
    own_connector = flag(context.recipe.flags_of(rank.worker.role), "kv-transfer-config")
    if context.is_disaggregated and own_connector is None:
        argv += connectors.transfer_arguments(context, rank)
    if len(rank.worker.nodes) > 1:
        argv += _layout(context, rank)
    elif rank.spread.mode == "local":
        argv += ["--data-parallel-rpc-port", str(rank.rpc_port)]
    if context.access == "routed":
        argv += kv_events(context, rank, enable_kv_cache_events=True)
    flags.setdefault("served-model-name", context.served_model_name)
    return [*argv, *devices, *engine_arguments(flags)]


def _layout(context: PlanContext, rank: Rank) -> list[str]:
    worker, mode, first = rank.worker, rank.spread.mode, str(rank.node_rank)
    leader = symbols.address(worker.leader)
    own_port = flag(context.recipe.flags_of(worker.role), RPC_PORT) if mode == "spanning" else None
    meeting = ["--data-parallel-address", leader, f"--{RPC_PORT}", str(own_port or rank.rpc_port)]
    if mode == "per_gpu":
        return ["--data-parallel-rank", first, *meeting]
    if mode == "local":
        argv = ["--data-parallel-size-local", str(rank.spread.replicas_per_node)]
        return [*argv, "--data-parallel-start-rank", first, *meeting, "--data-parallel-hybrid-lb"]
    if len(worker.nodes) == 1:
        return []
    argv = ["--master-addr", leader, "--nnodes", str(len(worker.nodes)), "--node-rank", first]
    argv += meeting if mode == "spanning" else []
    return argv if rank.is_leader else [*argv, "--headless"]


def _profiler_flag(context: PlanContext, rank: Rank) -> dict[str, str]:
    window = context.spec.profiling.window(rank.worker.role)
    if context.spec.profiling.type not in ("nsys", "torch") or not window:
        return {}
    start, stop = window.steps
    steps = {"delay_iterations": start, "max_iterations": stop - start}
    traces = f"{symbols.LOG_DIR}/profiles/{rank.worker.role}"
    torch = {"profiler": "torch", "torch_profiler_dir": traces}
    profiler = torch if context.spec.profiling.type == "torch" else {"profiler": "cuda"}
    return {"profiler-config": json.dumps({**profiler, **steps}, ensure_ascii=False)}
