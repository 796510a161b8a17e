from servemake.planning import symbols
from servemake.planning.engines.vllm_connectors import DISCOVERY_PORT, connector_of, uses_discovery
from servemake.planning.flags import flag, frontend_arguments
from servemake.planning.frontends.base import Frontend, Protocol
from servemake.planning.job import Job, Launch

_EXPANSION = "intra-node-data-parallel-size"


class VllmRouter(Frontend):
    engines = ("vllm", "command")
    is_prepared = True

    def launch(self, job: Job, port: int) -> Launch:
        flags, discovers = job.spec.frontend.args, uses_discovery(job.recipe)
        argv = ["vllm-router", *(_discovery() if discovers else _known_workers(job))]
        if (expansion := _expansion(job)) > 1 and flag(flags, _EXPANSION) is None:
            argv += [f"--{_EXPANSION}", str(expansion)]
        argv += ["--host", symbols.ANY_ADDRESS, "--port", str(port), *frontend_arguments(flags)]
        return Launch(argv, ports=(DISCOVERY_PORT,) if discovers else ())

    def protocol(self, job: Job) -> Protocol:
        # Workers that register themselves are missing from /workers.
        return "workers" if uses_discovery(job.recipe) else "vllm-router"

    def can_be_several(self, job: Job) -> bool:
        return not uses_discovery(job.recipe)

    def needs_running_workers(self, job: Job) -> bool:
        return not uses_discovery(job.recipe)

    def registrations(self, job: Job, role: str) -> int:
        return super().registrations(job, role) * _expansion(job)


def _discovery() -> list[str]:
    argv = ["--vllm-pd-disaggregation", "--kv-connector", "moriio"]
    return [*argv, "--vllm-discovery-address", f"{symbols.ANY_ADDRESS}:{DISCOVERY_PORT}"]


def _known_workers(job: Job) -> list[str]:
    if not job.is_disaggregated:
        return ["--worker-urls", *map(job.url, job.serving("agg"))]
    argv = ["--vllm-pd-disaggregation"]
    if "mooncake" in (connector_of(job.recipe, role) for role in job.recipe.roles):
        argv += ["--kv-connector", "mooncake"]
    for rank in job.serving("prefill"):
        argv += ["--prefill", job.url(rank), str(rank.nixl_port)]
    for rank in job.serving("decode"):
        argv += ["--decode", job.url(rank)]
    return argv


def _expansion(job: Job) -> int:
    """The router can address data-parallel ranks only if every URL has the same ones, from 0."""
    sizes = {rank.spread.replicas_per_node for rank in job.ranks}
    has_pools = any(rank.http_port and not rank.is_leader for rank in job.ranks)
    return 1 if has_pools or len(sizes) > 1 or uses_discovery(job.recipe) else sizes.pop()
