from servemake.planning import symbols
from servemake.planning.engines.trtllm import dump_yaml
from servemake.planning.environment import global_env, runtime_env
from servemake.planning.flags import frontend_arguments
from servemake.planning.frontends.base import Frontend, Protocol
from servemake.planning.job import Access, Job, Launch
from servemake.planning.plan import DynamoInstall
from servemake.recipes.recipe import Recipe

DEFAULT_VERSION = "0.8.0"
_POLICY_FILE = "router_policy.yaml"


class Dynamo(Frontend):
    engines = ("sglang", "vllm", "trtllm", "mocker")
    is_prepared = True
    options = ("worker_selection",)

    def access(self, recipe: Recipe) -> Access:
        return "dynamo"

    def launch(self, job: Job, port: int) -> Launch:
        frontend = job.spec.frontend
        argv = ["python3", "-m", "dynamo.frontend", f"--http-port={port}"]
        if frontend.worker_selection:
            argv += ["--router-policy-config", f"{symbols.LOG_DIR}/{_POLICY_FILE}"]
        env = runtime_env(job, "frontend") | global_env(job)
        if job.spec.observability.enabled:
            trace = f"{symbols.LOG_DIR}/dynamo-request-trace"
            env |= {"DYN_REQUEST_TRACE": "1", "DYN_REQUEST_TRACE_FILE_PATH": trace}
        return Launch([*argv, *frontend_arguments(frontend.args)], env)

    def protocol(self, job: Job) -> Protocol:
        return "dynamo"

    def needs_running_workers(self, job: Job) -> bool:
        return False

    def registrations(self, job: Job, role: str) -> int:
        return sum(rank.registers_with_dynamo for rank in job.ranks if rank.worker.role == role)

    def files(self, job: Job) -> dict[str, str]:
        policy = job.spec.frontend.worker_selection
        return {_POLICY_FILE: dump_yaml({"worker_selection": policy})} if policy else {}


def dynamo_install(job: Job) -> DynamoInstall | None:
    dynamo, source = job.spec.dynamo, job.spec.dynamo.source
    commit, newest = source.sha or source.rev, dynamo.top_of_tree or source.top_of_tree
    if sum(map(bool, (commit, newest, source.wheel))) > 1:
        cause = "Dynamo comes from one of a commit, a wheel and top_of_tree, not from several."
        raise job.recipe.error(cause, "dynamo")
    if (source.patches and not commit) or (source.git and not commit and not newest):
        raise job.recipe.error("building Dynamo needs a commit to build.", "dynamo", "source")
    if job.access != "dynamo" or not dynamo.install or job.image() is None:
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
