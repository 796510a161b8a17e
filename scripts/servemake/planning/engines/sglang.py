"""Plans the commands of SGLang's workers."""

from msgspec.structs import replace

from servemake.formats.deployment import RoleShape
from servemake.planning import symbols
from servemake.planning.context import Invocation, PlanContext
from servemake.planning.engines.base import Engine, config_dump, disaggregation_mode, kv_events
from servemake.planning.flags import Flags, engine_arguments, flag, is_on, size, without
from servemake.planning.placement.ranks import DIST_INIT_PORT, Rank

TENSOR = ("tensor-parallel-size", "tp-size", "tp")
PIPELINE = ("pipeline-parallel-size", "pp-size")
DATA = ("data-parallel-size", "dp-size", "dp")
EXPERT = ("expert-parallel-size", "ep-size", "ep")


class SGLang(Engine):
    options = ("served_model_name",)
    numeric_flags = (*TENSOR, *PIPELINE, *DATA, *EXPERT, "port")
    on_by_default = ("experts-shared-outer-loras",)

    def launch(self, context: PlanContext, rank: Rank) -> Invocation:
        flags, worker = context.recipe.roles[rank.worker.role].args, rank.worker
        is_dynamo = context.access == "dynamo"
        argv = ["python3", "-m", "dynamo.sglang" if is_dynamo else "sglang.launch_server"]
        argv += ["--model-path", context.model_argument]
        argv += ["--served-model-name", context.served_model_name]
        argv += ["--host", symbols.ANY_ADDRESS, "--port", str(context.http_port(rank))]
        argv += ["--nccl-port", str(17500 + rank.position), *disaggregation_mode(rank)]
        ports = []
        if worker.role == "prefill":
            argv += ["--disaggregation-bootstrap-port", str(rank.bootstrap_port)]
        if len(worker.nodes) > 1:
            argv += ["--dist-init-addr", f"{symbols.address(worker.leader)}:{DIST_INIT_PORT}"]
            argv += ["--nnodes", str(len(worker.nodes)), "--node-rank", str(rank.node_rank)]
            ports += [DIST_INIT_PORT] if rank.is_leader else []
        if is_dynamo:
            argv += ["--dump-config-to", config_dump(rank), *kv_events(context, rank)]
            argv += ["--request-plane", context.spec.dynamo.request_plane]
        else:
            argv += kv_events(context, rank)
        argv += engine_arguments(self.spelt_out(without(flags, self.replaced_flags(context, rank))))
        return Invocation(argv, ports=tuple(ports))

    def replaced_flags(self, context: PlanContext, rank: Rank) -> tuple[str, ...]:
        own = ("model-path", "served-model-name", "nccl-port")
        return (*own, "port") if context.access == "direct" else own

    def shape(self, held: RoleShape, flags: Flags) -> RoleShape:
        tensor = size(flags, *TENSOR)
        # An all-to-all backend spreads the experts over all ranks, whatever ep-size says.
        has_all_to_all = flag(flags, "moe-a2a-backend") not in (None, "none")
        return replace(
            held,
            tensor_parallel=tensor,
            pipeline_parallel=size(flags, *PIPELINE),
            data_parallel=size(flags, *DATA),
            expert_parallel=tensor if has_all_to_all else size(flags, *EXPERT),
            dp_attention=is_on(flags, "enable-dp-attention") and size(flags, *DATA) > 1,
        )

    def gpu_factors(self, shape: RoleShape) -> tuple[tuple[str, ...], ...]:
        return (TENSOR, PIPELINE) if shape.dp_attention else (TENSOR, PIPELINE, DATA)

    def speculative(self, flags: Flags) -> str | None:
        algorithm = flag(flags, "speculative-algorithm", "speculative-algo")
        steps = flag(flags, "speculative-num-steps")
        return f"{algorithm}{f' x{steps}' if steps else ''}".lower() if algorithm else None
