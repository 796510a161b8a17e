"""Refuses a job that is known to fail, before it is queued."""

from collections.abc import Iterable

from msgspec.structs import replace

from servemake.client.accuracy.evals import check_files
from servemake.client.load.limits import check_point
from servemake.cluster.assets.resolve import resolve_assets
from servemake.cluster.assets.site_folders import expand
from servemake.cluster.containers.runtimes import enter_container
from servemake.cluster.launch import Launch
from servemake.cluster.slurm import directives
from servemake.errors import InputError, LaunchError, ServemakeError
from servemake.formats.points import Eval, Load, Point, unwrapped
from servemake.study.launches import NewJob


def check_before_queue(job: NewJob) -> None:
    """Resolves the job's assets, or sets its refusal. It changes no file."""
    if job.refusal:
        return
    launch = job.spec.launch
    try:
        _check_size(launch)
        _check_workload(task.point for task in job.spec.measuring.tasks)
        job.disk = launch.launcher.disk()
        launch = replace(launch, assets=resolve_assets(launch, job.disk))
        if launch.launcher.has_scheduler:
            launch = replace(launch, preparation=directives.preparation_options(launch))
        for process in launch.plan.processes:
            enter_container(launch, process)  # refuses what its runtime cannot mount
        if launch.launcher.has_scheduler:
            launch = _ask_slurm(launch, job.notes)
            job.sbatch_arguments = directives.executor_arguments(launch)
        job.spec = replace(job.spec, launch=launch)
    except ServemakeError as error:
        job.refusal = str(error).strip()


def _ask_slurm(launch: Launch, notes: list[str]) -> Launch:
    reserved = sorted(directives.RESERVED_DIRECTIVES & launch.plan.allocation.directives.keys())
    notes += [f"sbatch's --{name} has no effect: the executor sets it" for name in reserved]
    try:
        directives.test_submission(launch)
    except LaunchError as refusal:
        if not launch.plan.deployment.simulated:
            raise
        launch = directives.without_hardware(launch)
        directives.test_submission(launch)
        notes.append(
            f"Slurm would refuse the real job, so the simulator asks for plain nodes: {refusal}"
        )
    return launch


def _check_size(launch: Launch) -> None:
    plan, launcher, most = launch.plan, launch.launcher, launch.site.max_nodes
    deployment = plan.deployment
    launcher.check_size(deployment, uses_gpus=bool(plan.gpu_vendor) and not deployment.simulated)
    if most and deployment.nodes > most and not launcher.is_local:
        raise InputError(f"It needs {deployment.nodes} nodes, but the site's max_nodes is {most}.")
    if any(len(p.mpi_nodes) > 1 and not launch.is_mpi_step(p) for p in plan.processes):
        raise InputError("TensorRT-LLM on several nodes needs Slurm, with pyxis or apptainer.")
    if not launcher.has_scheduler and any(launch.runtime_of(p) == "pyxis" for p in plan.processes):
        raise InputError("pyxis needs --profile slurm. Set another runtime in the site file.")


def _check_workload(points: Iterable[Point]) -> None:
    for point in points:
        if isinstance(point, Eval) and not point.rehearsed:
            check_files(point)
        if isinstance(load := unwrapped(point), Load):
            if (file := load.dataset or load.trace) and not load.data_digest:
                raise InputError(f"The prompts in {expand(file)} cannot be read.")
            check_point(load)
