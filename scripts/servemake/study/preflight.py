"""What can be known to fail before a job is queued."""

from msgspec.structs import replace

from servemake.client.accuracy.evals import check_files
from servemake.client.load.limits import check_point
from servemake.cluster.assets.disks import SshDisk
from servemake.cluster.assets.resolve import resolve_assets
from servemake.cluster.assets.site_folders import expand
from servemake.cluster.containers.runtimes import enter_container
from servemake.cluster.job_spec import JobSpec
from servemake.cluster.launchers.commands import is_mpi_step
from servemake.cluster.slurm import directives
from servemake.errors import InputError, LaunchError, ServemakeError
from servemake.formats.points import Eval, Load, unwrapped
from servemake.study.launches import Launch


def check_before_queue(launch: Launch) -> None:
    spec = launch.spec
    if launch.refusal:
        return
    if spec.launcher == "srun":
        reserved = sorted(directives.RESERVED_DIRECTIVES & spec.plan.allocation.directives.keys())
        launch.notes += [
            f"sbatch's --{name} has no effect: the executor sets it" for name in reserved
        ]
    try:
        _check_size(spec)
        _check_workload(spec)
        if spec.launcher == "ssh":
            launch.disk = SshDisk(spec.site)
        launch.spec = spec = replace(spec, assets=resolve_assets(spec, launch.disk))
        if spec.launcher == "srun":
            launch.spec = spec = replace(spec, preparation=directives.preparation_options(spec))
        for process in spec.plan.processes:
            enter_container(spec, process)  # refuses what its runtime cannot mount
        if spec.launcher == "srun":
            _ask_slurm(launch)
    except ServemakeError as error:
        launch.refusal = str(error).strip()


def _ask_slurm(launch: Launch) -> None:
    try:
        directives.test_submission(launch.spec)
    except LaunchError as refusal:
        if not launch.spec.plan.deployment.simulated:
            raise
        launch.spec = directives.without_hardware(launch.spec)
        directives.test_submission(launch.spec)
        launch.notes.append(
            f"Slurm would refuse the real job, so the simulator asks for plain nodes: {refusal}"
        )
    launch.sbatch_arguments = directives.executor_arguments(launch.spec)


def _check_size(spec: JobSpec) -> None:
    deployment, site = spec.plan.deployment, spec.site
    needs = f"It needs {deployment.nodes} nodes"
    if spec.launcher == "ssh" and deployment.nodes > len(set(site.hosts)):
        raise InputError(f"{needs}, but the site file lists {len(set(site.hosts))} hosts.")
    if spec.launcher != "local" and deployment.nodes > (site.max_nodes or deployment.nodes):
        raise InputError(f"{needs}, but the site's max_nodes is {site.max_nodes}.")
    uses_gpus = spec.plan.gpu_vendor and not deployment.simulated
    if spec.launcher == "local" and uses_gpus and deployment.nodes > 1:
        raise InputError(f"{needs}. Use --profile slurm or ssh, or --config rehearse=true.")
    processes = spec.plan.processes
    if any(len(p.mpi_nodes) > 1 and not is_mpi_step(spec, p) for p in processes):
        raise InputError("TensorRT-LLM on several nodes needs Slurm, with pyxis or apptainer.")
    if spec.launcher != "srun" and any(spec.runtime_of(p) == "pyxis" for p in processes):
        raise InputError("pyxis needs --profile slurm. Set another runtime in the site file.")


def _check_workload(spec: JobSpec) -> None:
    for point in (task.point for task in spec.tasks):
        if isinstance(point, Eval) and not point.rehearsed:
            check_files(point)
        if isinstance(load := unwrapped(point), Load):
            if (file := load.dataset or load.trace) and not load.data_digest:
                raise InputError(f"The prompts in {expand(file)} cannot be read.")
            check_point(load)
