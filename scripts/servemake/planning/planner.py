"""Recipe and site to Plan. It reads no file and asks no cluster."""

from msgspec.structs import replace

from servemake.planning import entrance, symbols
from servemake.planning.allocation import allocation, mounts, slurm_options
from servemake.planning.engines import ENGINES
from servemake.planning.environment import discovery_env
from servemake.planning.frontends import FRONTENDS
from servemake.planning.frontends.dynamo import dynamo_install
from servemake.planning.job import Job
from servemake.planning.placeholders import EVERYWHERE, fill, fill_values
from servemake.planning.placement import place
from servemake.planning.plan import Plan, Process
from servemake.planning.profiling import check_profiling
from servemake.planning.ranks import assign_ranks
from servemake.planning.services import check_services, service_files, service_processes
from servemake.planning.shapes import check_parallel_sizes
from servemake.planning.summary import describe
from servemake.planning.support import check_support
from servemake.planning.workers import plan_workers
from servemake.planning.workloads import plan_workload
from servemake.recipes.recipe import Recipe
from servemake.recipes.site import Site

MAX_RANKS = 900  # beyond it, srt-slurm's port numbers run out


def plan(recipe: Recipe, site: Site) -> Plan:
    return plan_job(lay_out(recipe, site))


def lay_out(recipe: Recipe, site: Site) -> Job:
    check_support(recipe)
    engine = ENGINES[recipe.engine.type]
    access = FRONTENDS[recipe.spec.frontend.type].access(recipe)
    placement = place(recipe)
    check_parallel_sizes(recipe)
    ranks = assign_ranks(placement.workers, lambda worker: engine.spread(recipe, worker, access))
    if len(ranks) > MAX_RANKS:
        raise recipe.error(f"there are more than the limit of {MAX_RANKS} processes.", "roles")
    return Job(recipe, site, placement, ranks, access)


def plan_job(job: Job) -> Plan:
    check_profiling(job)
    check_services(job)
    spec, endpoint = job.spec, entrance.endpoint(job)
    services, gates = service_processes(job, discovery_env(job), endpoint)
    processes, workers = plan_workers(job, gates)
    processes = [*services, *processes, *entrance.entrance_processes(job, gates, workers)]
    _check_ports(job, processes)
    workload = plan_workload(job, endpoint, workers)
    files = ENGINES[job.recipe.engine.type].files(job)
    files |= entrance.entrance_files(job) | service_files(job)
    mounted, install = (*mounts(job), *workload.mounts), dynamo_install(job)
    return Plan(
        deployment=describe(job),
        processes=tuple(_finish(job, process) for process in processes),
        workers=tuple(workers),
        endpoint=endpoint,
        readiness=entrance.readiness(job),
        served_model_name=job.served_model_name,
        model_path=job.model_path,
        points=workload.points,
        client_node_index=job.placement.client,
        client=workload.client and _finish(job, workload.client),
        keep_alive=spec.benchmark.keep_alive or spec.benchmark.type == "manual",
        files=fill_values(files, {}),
        mounts=mounted,
        model_stage_dir=spec.model.stage_dir,
        setup_script=spec.setup_script,
        dynamo_install=install
        and replace(install, repository=fill(install.repository or "") or None),
        allocation=allocation(job),
        gpu_vendor=job.gpu_vendor,
    )


def _finish(job: Job, process: Process) -> Process:
    """What holds for every process, whoever planned it."""
    argv = [fill(word) if "{" in word else word for word in process.argv]
    for index in range(1, len(argv)):
        if argv[index] == "0.0.0.0" and argv[index - 1].endswith("host"):
            argv[index] = symbols.ANY_ADDRESS
    preamble = "\n".join(filter(None, (job.site.default_bash_preamble, fill(process.preamble))))
    return replace(
        process,
        argv=tuple(argv),
        env=fill_values(process.env, EVERYWHERE),
        preamble=preamble,
        srun_options=slurm_options(process.srun_options),
    )


def _check_ports(job: Job, processes: list[Process]) -> None:
    owners: dict[tuple[int, int], str] = {}
    for process in processes:
        for port in process.ports:
            owner = owners.setdefault((process.node_index, port), process.name)
            if owner != process.name:
                cause = f"{owner} and {process.name} would both listen on port {port}."
                raise job.recipe.error(cause, "roles", process.role, "args", "port")
