"""Plans Dynamo's frontend, and how Dynamo is installed."""

from servemake.planning import symbols
from servemake.planning.context import Access, Invocation, PlanContext
from servemake.planning.environment import global_env, runtime_env
from servemake.planning.flags import dump_yaml, frontend_arguments
from servemake.planning.frontends.base import Frontend, Protocol
from servemake.planning.plan import DynamoInstall
from servemake.recipes.recipe import Recipe

DEFAULT_VERSION = "0.8.0"
_POLICY_FILE = "router_policy.yaml"


class DynamoFrontend(Frontend):
    engines = ("sglang", "vllm", "trtllm", "mocker")
    is_prepared = True
    options = ("worker_selection",)

    def access(self, recipe: Recipe) -> Access:
        return "dynamo"

    def launch(self, context: PlanContext, port: int) -> Invocation:
        frontend = context.spec.frontend
        argv = ["python3", "-m", "dynamo.frontend", f"--http-port={port}"]
        if frontend.worker_selection:
            argv += ["--router-policy-config", f"{symbols.LOG_DIR}/{_POLICY_FILE}"]
        env = runtime_env(context, "frontend") | global_env(context)
        if context.spec.observability.enabled:
            trace = f"{symbols.LOG_DIR}/dynamo-request-trace"
            env |= {"DYN_REQUEST_TRACE": "1", "DYN_REQUEST_TRACE_FILE_PATH": trace}
        return Invocation([*argv, *frontend_arguments(frontend.args)], env)

    def protocol(self, context: PlanContext) -> Protocol:
        return "dynamo"

    def needs_running_workers(self, context: PlanContext) -> bool:
        return False

    def registrations(self, context: PlanContext, role: str) -> int:
        return sum(rank.registers_with_dynamo for rank in context.ranks if rank.worker.role == role)

    def files(self, context: PlanContext) -> dict[str, str]:
        policy = context.spec.frontend.worker_selection
        return {_POLICY_FILE: dump_yaml({"worker_selection": policy})} if policy else {}


def dynamo_install(context: PlanContext) -> DynamoInstall | None:
    dynamo, source = context.spec.dynamo, context.spec.dynamo.source
    commit, newest = source.sha or source.rev, dynamo.top_of_tree or source.top_of_tree
    if sum(map(bool, (commit, newest, source.wheel))) > 1:
        cause = "Dynamo comes from one of a commit, a wheel and top_of_tree, not from several."
        raise context.recipe.error(cause, "dynamo")
    if (source.patches and not commit) or (source.git and not commit and not newest):
        raise context.recipe.error("building Dynamo needs a commit to build.", "dynamo", "source")
    if context.access != "dynamo" or not dynamo.install or context.image() is None:
        return None
    if commit or newest:
        return DynamoInstall(
            source="hash" if commit else "top_of_tree",
            reference=commit or "",
            repository=source.git,
            cargo_patches=tuple(source.patches),
        )
    if source.wheel:
        return DynamoInstall(source="wheel", reference=source.wheel)
    return DynamoInstall(source="version", reference=source.pypi or DEFAULT_VERSION)
