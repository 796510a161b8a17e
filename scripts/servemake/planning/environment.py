"""Decides the variables that the planner gives to workers and frontends."""

from servemake.planning import symbols
from servemake.planning.context import Invocation, PlanContext
from servemake.planning.flags import joined
from servemake.planning.placement.ranks import FIRST_KV_EVENT_PORT, Rank
from servemake.planning.services import address_of, declared, mooncake_master_env

_LOG_FILTER = "info,dynamo_runtime::pipeline::network::ingress::push_handler=warn"
_OBSERVED = {"DYN_LOGGING_SPAN_EVENTS": "true", "DYN_LOGGING_JSONL": "true", "DYN_LOG": "debug"}


def discovery_env(context: PlanContext) -> dict[str, str]:
    urls = {
        "ETCD_ENDPOINTS": address_of(context, "etcd"),
        "NATS_SERVER": address_of(context, "nats"),
    }
    return {name: url for name, url in urls.items() if url}


def runtime_env(context: PlanContext, component: str) -> dict[str, str]:
    """Returns Dynamo's variables. Recipes may rely on them behind any frontend."""
    dynamo, observability = context.spec.dynamo, context.spec.observability
    env = discovery_env(context)
    env |= {"DYN_REQUEST_PLANE": dynamo.request_plane, "DYN_SKIP_SGLANG_LOG_FORMATTING": "1"}
    env |= {"DYN_EVENT_PLANE": dynamo.event_plane} if dynamo.event_plane else {}
    env |= {} if component == "frontend" else {"DYN_LOG": _LOG_FILTER}
    if observability.enable_otel and observability.otel_endpoint:
        env |= {
            "DYN_LOGGING_JSONL": "1",
            "OTEL_EXPORT_ENABLED": "1",
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": observability.otel_endpoint,
            "OTEL_SERVICE_NAME": f"dynamo-{component}",
        }
    return env | _OBSERVED if observability.enabled else env


def global_env(context: PlanContext) -> dict[str, str]:
    if not (wheel := context.spec.dynamo.source.wheel):
        return context.spec.environment
    pinned = {"DYNAMO_WHEEL_NAME": f"ai_dynamo-{wheel}-py3-none-any.whl", "DYNAMO_VERSION": wheel}
    return pinned | context.spec.environment


def gpu_mask(context: PlanContext, rank: Rank, launch: Invocation) -> dict[str, str]:
    is_masked = launch.masks_gpus and len(rank.gpus) < context.spec.resources.gpus_per_node
    return {context.mask_variable: joined(rank.gpus)} if is_masked else {}


def mooncake_env(context: PlanContext, rank: Rank) -> dict[str, str]:
    service = declared(context, "mooncake-master")
    if service is None or not (master := mooncake_master_env(context)):
        return {}
    env = {"MOONCAKE_LOCAL_HOSTNAME": symbols.address(rank.node), **service.options.worker_env}
    env |= master
    if context.recipe.engine.type == "vllm":
        env["MOONCAKE_CONFIG_PATH"] = f"{symbols.LOG_DIR}/mooncake_store_config.json"
    return env


def kvbm_env(leader: Rank) -> dict[str, str]:
    port = 5600 + 2 * (leader.kv_event_port - FIRST_KV_EVENT_PORT)
    env = {"DYN_KVBM_LEADER_ZMQ_PUB_PORT": str(port), "DYN_KVBM_LEADER_ZMQ_ACK_PORT": str(port + 1)}
    if len(leader.worker.nodes) > 1:
        env["DYN_KVBM_LEADER_ZMQ_HOST"] = symbols.address(leader.node)
    return env
