"""Plans SGLang's router."""

from servemake.planning import symbols
from servemake.planning.context import Invocation, PlanContext
from servemake.planning.flags import frontend_arguments, is_on
from servemake.planning.frontends.base import Frontend, Protocol
from servemake.planning.placement.ranks import Rank


class SGLangRouter(Frontend):
    engines = ("sglang", "command")

    def launch(self, context: PlanContext, port: int) -> Invocation:
        argv = ["python", "-m", "sglang_router.launch_router"]
        if context.is_disaggregated:
            argv.append("--pd-disaggregation")
            for rank in context.serving("prefill"):
                argv += ["--prefill", _url(context, rank), str(rank.bootstrap_port)]
            for rank in context.serving("decode"):
                argv += ["--decode", _url(context, rank)]
        else:
            argv += ["--worker-urls", *(_url(context, rank) for rank in context.serving("agg"))]
        argv += ["--host", symbols.ANY_ADDRESS, "--port", str(port)]
        return Invocation([*argv, *frontend_arguments(context.spec.frontend.args)])

    def protocol(self, context: PlanContext) -> Protocol:
        return "sglang-router"


def _url(context: PlanContext, rank: Rank) -> str:
    is_grpc = is_on(context.recipe.flags_of(rank.worker.role), "grpc-mode")
    return context.url(rank, "grpc" if is_grpc else "http")
