"""Plans the commands and YAML files of TensorRT-LLM's workers."""

from msgspec.structs import replace

from servemake.formats.deployment import RoleShape
from servemake.planning import symbols
from servemake.planning.context import Invocation, PlanContext
from servemake.planning.engines.base import Engine, disaggregation_mode
from servemake.planning.flags import Flags, dump_yaml, is_on, json_flag, size
from servemake.planning.placement.ranks import Rank

TENSOR, PIPELINE = "tensor-parallel-size", "pipeline-parallel-size"
EXPERT, CONTEXT = "moe-expert-parallel-size", "context-parallel-size"
_GRACE_GPUS = ("gb200", "gb300", "vrnvl72")


class TensorRtLlm(Engine):
    options = (
        "served_model_name",
        "publish_metrics",
        "publish_events_and_metrics",
        "numa_cpu_bind",
        "numa_memory_bind",
        "sequential_node_start",
    )
    numeric_flags = (TENSOR, PIPELINE, EXPERT, CONTEXT, "port")
    uses_mpi = True

    def launch(self, context: PlanContext, rank: Rank) -> Invocation:
        worker = rank.worker
        config = f"{symbols.LOG_DIR}/{_config_name(worker.role)}"
        build = _dynamo_command if context.access == "dynamo" else _serve_command
        argv = [
            *_numa_binding(context, rank),
            "trtllm-llmapi-launch",
            *build(context, rank, config),
        ]
        unique = f"{symbols.RANDOM_HEX}{rank.position:04x}"
        env = {"TRTLLM_EPLB_SHM_NAME": f"moe_shared_{unique}"}
        if context.recipe.engine_of(worker.role).numa_cpu_bind:
            env["TLLM_NUMA_AWARE_WORKER_AFFINITY"] = "0"
        return Invocation(argv, env)

    def files(self, context: PlanContext) -> dict[str, str]:
        observed = ("enable_iter_perf_stats", "return_perf_metrics")
        defaults = dict.fromkeys(observed if context.spec.observability.enabled else (), True)
        roles = context.recipe.roles
        return {_config_name(name): dump_yaml(defaults | roles[name].args) for name in roles}

    def shape(self, held: RoleShape, flags: Flags) -> RoleShape:
        tensor = size(flags, TENSOR)
        dp_attention = is_on(flags, "enable-attention-dp") and tensor > 1
        return replace(
            held,
            tensor_parallel=tensor,
            pipeline_parallel=size(flags, PIPELINE),
            data_parallel=tensor if dp_attention else 1,
            expert_parallel=size(flags, EXPERT),
            dp_attention=dp_attention,
        )

    def gpu_factors(self, shape: RoleShape) -> tuple[tuple[str, ...], ...]:
        return (TENSOR,), (PIPELINE,), (CONTEXT,)

    def speculative(self, flags: Flags) -> str | None:
        if not (config := json_flag(flags, "speculative-config")):
            return None
        tokens = config.get("num_nextn_predict_layers") or config.get("max_draft_len")
        return f"{config.get('decoding_type', 'draft')}{f' x{tokens}' if tokens else ''}".lower()


def _config_name(role: str) -> str:
    return f"trtllm_config_{role}.yaml"


def _numa_binding(context: PlanContext, rank: Rank) -> list[str]:
    engine = context.recipe.engine_of(rank.worker.role)
    binds_memory = engine.numa_memory_bind
    if binds_memory is None:
        binds_memory = context.spec.resources.gpu_type.lower() in _GRACE_GPUS
    argv = ["bash", "/configs/numa_cpu_bind.sh"] if engine.numa_cpu_bind else []
    return [*argv, "numactl", "-m", "0,1"] if binds_memory and context.is_disaggregated else argv


def _dynamo_command(context: PlanContext, rank: Rank, config: str) -> list[str]:
    engine = context.recipe.engine_of(rank.worker.role)
    argv = ["python3", "-m", "dynamo.trtllm", "--model-path", context.model_argument]
    argv += ["--served-model-name", context.served_model_name, *disaggregation_mode(rank)]
    argv += ["--extra-engine-args", config, "--request-plane", context.spec.dynamo.request_plane]
    publishes = engine.publish_events_and_metrics
    if context.spec.observability.enabled if publishes is None else publishes:
        return [*argv, "--publish-events-and-metrics"]
    return [*argv, "--publish-metrics"] if engine.publish_metrics else argv


def _serve_command(context: PlanContext, rank: Rank, config: str) -> list[str]:
    flags = context.recipe.roles[rank.worker.role].args
    argv = ["trtllm-serve", context.model_argument]
    argv += ["--host", symbols.ANY_ADDRESS, "--port", str(context.http_port(rank))]
    for key in (name.replace("-", "_") for name in (TENSOR, EXPERT, PIPELINE)):
        argv += [f"--{key}", str(flags[key])] if flags.get(key) is not None else []
    if name := context.recipe.engine_of(rank.worker.role).served_model_name:
        argv += ["--served_model_name", name]
    return [*argv, "--config", config]
