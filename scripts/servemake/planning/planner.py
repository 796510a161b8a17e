"""Makes the plan of a recipe on a site. It reads no file and asks no cluster."""

from msgspec.structs import replace

from servemake.planning import supervision, symbols
from servemake.planning.benchmark.profiling import check_profiling
from servemake.planning.benchmark.workloads import plan_workload
from servemake.planning.context import PlanContext
from servemake.planning.endpoints import plan_endpoint
from servemake.planning.engines import ENGINES
from servemake.planning.environment import discovery_env
from servemake.planning.frontends import FRONTENDS, ingress
from servemake.planning.frontends.dynamo import dynamo_install
from servemake.planning.identity.description import describe
from servemake.planning.placeholders import EVERYWHERE, fill, fill_values
from servemake.planning.placement.allocation import allocation, mounts, slurm_options
from servemake.planning.placement.gpus import place
from servemake.planning.placement.parallelism import check_parallel_sizes
from servemake.planning.placement.ranks import assign_ranks
from servemake.planning.plan import Plan, Process
from servemake.planning.services import check_services, service_files, service_processes
from servemake.planning.unsupported import check_support
from servemake.planning.workers import plan_workers
from servemake.recipes.recipe import Recipe
from servemake.recipes.schema.site import Site

MAX_RANKS = 900  # beyond it, srt-slurm's port numbers run out


def plan(recipe: Recipe, site: Site) -> Plan:
    return plan_in_context(lay_out(recipe, site))


def lay_out(recipe: Recipe, site: Site) -> PlanContext:
    """Gives each worker its nodes, GPUs and ports. This is the first half of planning."""
    check_support(recipe)
    engine = ENGINES[recipe.engine.type]
    access = FRONTENDS[recipe.spec.frontend.type].access(recipe)
    placement = place(recipe)
    check_parallel_sizes(recipe)
    ranks = assign_ranks(placement.workers, lambda worker: engine.spread(recipe, worker, access))
    if len(ranks) > MAX_RANKS:
        raise recipe.error(f"there are more than the limit of {MAX_RANKS} processes.", "roles")
    return PlanContext(recipe, site, placement, ranks, access)


def plan_in_context(context: PlanContext) -> Plan:
    if context.spec.endpoint:
        return plan_endpoint(context, context.spec.endpoint)
    check_profiling(context)
    check_services(context)
    spec, endpoint = context.spec, ingress.endpoint(context)
    services, gates = service_processes(context, discovery_env(context), endpoint)
    processes, workers = plan_workers(context, gates)
    trusts_remote_code = supervision.trusts_remote_code(context, processes)
    processes = [*services, *processes, *ingress.ingress_processes(context, gates, workers)]
    _check_ports(context, processes)
    workload = plan_workload(context, endpoint, workers, processes)
    files = ENGINES[context.recipe.engine.type].files(context)
    files |= ingress.ingress_files(context) | service_files(context)
    mounted, install = (*mounts(context), *workload.mounts), dynamo_install(context)
    return Plan(
        deployment=describe(context),
        processes=tuple(_finish(context, process) for process in processes),
        workers=tuple(workers),
        endpoint=endpoint,
        readiness=ingress.readiness(context),
        served_model_name=context.served_model_name,
        model_path=context.model_path,
        points=workload.points,
        client_node_index=context.placement.client,
        client=workload.client and _finish(context, workload.client),
        client_serves=bool(workload.client and workload.client.gpus),
        keep_alive=spec.benchmark.keep_alive or spec.benchmark.type == "manual",
        log_rules=supervision.log_rules(context),
        trusts_remote_code=trusts_remote_code,
        files=fill_values(files, {}),
        mounts=mounted,
        model_stage_dir=spec.model.stage_dir,
        setup_script=spec.setup_script,
        dynamo_install=install
        and replace(install, repository=fill(install.repository or "") or None),
        allocation=allocation(context),
        gpu_vendor=context.gpu_vendor,
    )


def _finish(context: PlanContext, process: Process) -> Process:
    """Applies the rules that hold for every process, whichever module planned it."""
    argv = [fill(word) if "{" in word else word for word in process.argv]
    for index in range(1, len(argv)):
        if argv[index] == "0.0.0.0" and argv[index - 1].endswith("host"):
            argv[index] = symbols.ANY_ADDRESS
    preamble = "\n".join(filter(None, (context.site.default_bash_preamble, fill(process.preamble))))
    return replace(
        process,
        argv=tuple(argv),
        env=fill_values(process.env, EVERYWHERE),
        preamble=preamble,
        srun_options=slurm_options(process.srun_options),
    )


def _check_ports(context: PlanContext, processes: list[Process]) -> None:
    owners: dict[tuple[int, int], str] = {}
    for process in processes:
        for port in process.ports:
            owner = owners.setdefault((process.node_index, port), process.name)
            if owner != process.name:
                cause = f"{owner} and {process.name} would both listen on port {port}."
                raise context.recipe.error(cause, "roles", process.role, "args", "port")
