"""Plans TensorRT-LLM's server for disaggregated workers."""

from typing import Any

from servemake.formats.deployment import RoleName
from servemake.planning import symbols
from servemake.planning.context import Access, Invocation, PlanContext
from servemake.planning.flags import dump_yaml, frontend_arguments
from servemake.planning.frontends.base import Frontend
from servemake.planning.placement.ranks import PUBLIC_PORT
from servemake.recipes.recipe import Recipe

_CONFIG = "ser.yaml"


class TrtllmServe(Frontend):
    engines = ("trtllm",)
    options = ("ctx_router", "gen_router", "server_config_extra")

    def access(self, recipe: Recipe) -> Access:
        return "direct" if "agg" in recipe.roles else "routed"

    def launch(self, context: PlanContext, port: int) -> Invocation:
        argv = ["trtllm-serve", "disaggregated", "--config", f"{symbols.LOG_DIR}/{_CONFIG}"]
        return Invocation([*argv, *frontend_arguments(context.spec.frontend.args)])

    def can_be_several(self, context: PlanContext) -> bool:
        return False

    def files(self, context: PlanContext) -> dict[str, str]:
        if not context.is_disaggregated:
            return {}
        frontend = context.spec.frontend
        config = {
            "context_servers": _servers(context, "prefill", frontend.ctx_router),
            "generation_servers": _servers(context, "decode", frontend.gen_router),
            "hostname": symbols.ANY_ADDRESS,
            "port": PUBLIC_PORT,
        }
        return {_CONFIG: dump_yaml(config | frontend.server_config_extra)}


def _servers(context: PlanContext, role: RoleName, router: dict[str, Any]) -> dict[str, Any]:
    urls = [
        f"{symbols.address(rank.node)}:{context.http_port(rank)}" for rank in context.serving(role)
    ]
    return {"num_instances": len(urls), "urls": urls} | ({"router": router} if router else {})
