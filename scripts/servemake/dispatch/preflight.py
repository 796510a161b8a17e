"""Refuses a job that is known to fail, before it is queued."""

import platform
from collections.abc import Callable, Iterable
from functools import partial
from threading import Event

from msgspec.structs import replace

from servemake.client.accuracy.evals import check_files
from servemake.client.http.target import Target
from servemake.client.load.limits import check_point
from servemake.cluster.assets.resolve import resolve_assets
from servemake.cluster.conditions.endpoints import url_of
from servemake.cluster.containers.runtimes import enter_container
from servemake.cluster.launch import Launch
from servemake.cluster.slurm import cluster, directives
from servemake.cluster.slurm.commands import SlurmBusy, retry_while_busy
from servemake.dispatch.new_jobs import NewJob
from servemake.errors import InputError, LaunchError, ServemakeError
from servemake.formats.points import Aiperf, Eval, Point
from servemake.recipes.site_folders import expand

Retry = Callable[[Callable[[], Launch]], Launch]


def once(step: Callable[[], Launch]) -> Launch:
    return step()


def until_slurm_answers(say: Callable[[str], None], interrupted: Event) -> Retry:
    def pause(seconds: float) -> None:
        if interrupted.wait(seconds):
            raise SlurmBusy("the call was interrupted")

    return partial(retry_while_busy, say=say, pause=pause)


def check_before_queue(job: NewJob, when_slurm_is_busy: Retry) -> None:
    """Resolves the job's assets, or sets its refusal. It changes no file."""
    if job.refusal:
        return
    launch = job.spec.launch
    try:
        _check_workload(task.point for task in job.spec.measuring.tasks)
        if launch.plan.remote:
            Target(url_of(launch.plan.remote))
            return
        _check_size(launch)
        launch = replace(launch, assets=resolve_assets(launch, launch.launcher.disk()))
        for process in launch.plan.processes:
            enter_container(launch, process)  # refuses what its runtime cannot mount
        if launch.launcher.has_scheduler:
            launch = when_slurm_is_busy(partial(_ask_slurm, launch, job.notes))
    except SlurmBusy as error:
        job.notes.append(f"Slurm did not answer, so it has not checked this job: {error}")
    except ServemakeError as error:
        job.refusal = str(error).strip()
    job.spec = replace(job.spec, launch=launch)


def _ask_slurm(launch: Launch, notes: list[str]) -> Launch:
    for name in sorted(directives.RESERVED_DIRECTIVES & launch.plan.allocation.directives.keys()):
        notes.append(f"sbatch's --{name} has no effect: the job's folder holds its output")
    launch = replace(launch, preparation=directives.preparation_options(launch))
    try:
        directives.check_submission(directives.directives(launch))
    except LaunchError as refusal:
        if not launch.plan.deployment.simulated or isinstance(refusal, SlurmBusy):
            raise
        launch = directives.without_hardware(launch)
        directives.check_submission(directives.directives(launch))
        notes.append(
            f"Slurm would refuse the real job, so the simulator asks for plain nodes: {refusal}"
        )
    _check_architecture(launch)
    return replace(launch, directives=directives.directives(launch))


def _check_architecture(launch: Launch) -> None:
    partition = launch.plan.allocation.partition
    theirs = cluster.partition(partition).architectures
    if cluster.foreign_architecture(partition) and not launch.site.compute_python:
        raise InputError(
            f"The compute nodes are {', '.join(sorted(theirs))} and this one is "
            f"{platform.machine()}, so its Python does not run there. Install servemake on a "
            "compute node, and name that Python as compute_python in the site file."
        )
    name = launch.preparation.get("partition")
    if name and theirs and (own := cluster.partition(name).architectures) and not own & theirs:
        raise InputError(
            f"The nodes of {name} are {', '.join(sorted(own))}, so they would import an image that "
            "the job's nodes cannot run. Set another preparation_partition in the site file."
        )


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
        if isinstance(point, Aiperf) and point.trace and not point.data_digest:
            raise InputError(f"The trace {point.trace} cannot be read.")
        if load := point.sent_load:
            if (file := load.dataset or load.trace) and not load.data_digest:
                raise InputError(f"The prompts in {expand(file)} cannot be read.")
            check_point(load)
