from typing import Any

from servemake.planning import symbols
from servemake.planning.engines.trtllm import dump_yaml
from servemake.planning.flags import frontend_arguments
from servemake.planning.frontends.base import Frontend
from servemake.planning.job import Access, Job, Launch
from servemake.planning.ranks import PUBLIC_PORT
from servemake.recipes.recipe import Recipe
from servemake.recipes.spec import RoleName

_CONFIG = "ser.yaml"


class TrtllmServe(Frontend):
    engines = ("trtllm",)
    options = ("ctx_router", "gen_router", "server_config_extra")

    def access(self, recipe: Recipe) -> Access:
        return "direct" if "agg" in recipe.roles else "routed"

    def launch(self, job: Job, port: int) -> Launch:
        argv = ["trtllm-serve", "disaggregated", "--config", f"{symbols.LOG_DIR}/{_CONFIG}"]
        return Launch([*argv, *frontend_arguments(job.spec.frontend.args)])

    def can_be_several(self, job: Job) -> bool:
        return False

    def files(self, job: Job) -> dict[str, str]:
        if not job.is_disaggregated:
            return {}
        frontend = job.spec.frontend
        config = {
            "context_servers": _servers(job, "prefill", frontend.ctx_router),
            "generation_servers": _servers(job, "decode", frontend.gen_router),
            "hostname": symbols.ANY_ADDRESS,
            "port": PUBLIC_PORT,
        }
        return {_CONFIG: dump_yaml(config | frontend.server_config_extra)}


def _servers(job: Job, role: RoleName, router: dict[str, Any]) -> dict[str, Any]:
    urls = [f"{symbols.address(rank.node)}:{job.http_port(rank)}" for rank in job.serving(role)]
    return {"num_instances": len(urls), "urls": urls} | ({"router": router} if router else {})
