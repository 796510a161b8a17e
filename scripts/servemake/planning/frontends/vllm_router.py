"""Plans vLLM's router."""

from servemake.planning import symbols
from servemake.planning.context import Invocation, PlanContext
from servemake.planning.engines.vllm_connectors import DISCOVERY_PORT, connector_of, uses_discovery
from servemake.planning.flags import flag, frontend_arguments
from servemake.planning.frontends.base import Frontend, Protocol

_EXPANSION = "intra-node-data-parallel-size"


class VllmRouter(Frontend):
    engines = ("vllm", "command")
    is_prepared = True

    def launch(self, context: PlanContext, port: int) -> Invocation:
        flags, discovers = context.spec.frontend.args, uses_discovery(context.recipe)
        argv = ["vllm-router", *(_discovery() if discovers else _known_workers(context))]
        if (expansion := _expansion(context)) > 1 and flag(flags, _EXPANSION) is None:
            argv += [f"--{_EXPANSION}", str(expansion)]
        argv += ["--host", symbols.ANY_ADDRESS, "--port", str(port), *frontend_arguments(flags)]
        return Invocation(argv, ports=(DISCOVERY_PORT,) if discovers else ())

    def protocol(self, context: PlanContext) -> Protocol:
        # Workers that register themselves are missing from /workers.
        return "workers" if uses_discovery(context.recipe) else "vllm-router"

    def can_be_several(self, context: PlanContext) -> bool:
        return not uses_discovery(context.recipe)

    def needs_running_workers(self, context: PlanContext) -> bool:
        return not uses_discovery(context.recipe)

    def registrations(self, context: PlanContext, role: str) -> int:
        return super().registrations(context, role) * _expansion(context)


def _discovery() -> list[str]:
    argv = ["--vllm-pd-disaggregation", "--kv-connector", "moriio"]
    return [*argv, "--vllm-discovery-address", f"{symbols.ANY_ADDRESS}:{DISCOVERY_PORT}"]


def _known_workers(context: PlanContext) -> list[str]:
    if not context.is_disaggregated:
        return ["--worker-urls", *map(context.url, context.serving("agg"))]
    argv = ["--vllm-pd-disaggregation"]
    if "mooncake" in (connector_of(context.recipe, role) for role in context.recipe.roles):
        argv += ["--kv-connector", "mooncake"]
    for rank in context.serving("prefill"):
        argv += ["--prefill", context.url(rank), str(rank.nixl_port)]
    for rank in context.serving("decode"):
        argv += ["--decode", context.url(rank)]
    return argv


def _expansion(context: PlanContext) -> int:
    """The router can address data-parallel ranks only if every URL has the same ones, from 0."""
    sizes = {rank.spread.replicas_per_node for rank in context.ranks}
    has_pools = any(rank.http_port and not rank.is_leader for rank in context.ranks)
    return 1 if has_pools or len(sizes) > 1 or uses_discovery(context.recipe) else sizes.pop()
