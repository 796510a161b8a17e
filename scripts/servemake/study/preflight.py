"""What can be known to fail before a job is queued."""

from msgspec.structs import replace

from servemake.errors import InputError, LaunchError, ServemakeError
from servemake.launch import slurm
from servemake.launch.assets import resolve_assets
from servemake.launch.disks import SshDisk
from servemake.launch.folders import expand
from servemake.launch.launchers import is_mpi_step
from servemake.launch.order import Order
from servemake.launch.runtimes import enter_container
from servemake.measure.evals import check_files
from servemake.measure.limits import check_point
from servemake.planning.points import Eval, Load, unwrapped
from servemake.study.launches import Launch


def check_before_queue(launch: Launch) -> None:
    order = launch.order
    if launch.refusal:
        return
    if order.launcher == "srun":
        reserved = sorted(slurm.RESERVED_DIRECTIVES & order.plan.allocation.directives.keys())
        launch.notes += [
            f"sbatch's --{name} has no effect: the executor sets it" for name in reserved
        ]
    try:
        _check_size(order)
        _check_workload(order)
        if order.launcher == "ssh":
            launch.disk = SshDisk(order.site)
        launch.order = order = replace(order, assets=resolve_assets(order, launch.disk))
        if order.launcher == "srun":
            launch.order = order = replace(order, preparation=slurm.preparation_options(order))
        for process in order.plan.processes:
            enter_container(order, process)  # refuses what its runtime cannot mount
        if order.launcher == "srun":
            _ask_slurm(launch)
    except ServemakeError as error:
        launch.refusal = str(error).strip()


def _ask_slurm(launch: Launch) -> None:
    try:
        slurm.test_submission(launch.order)
    except LaunchError as refusal:
        if not launch.order.plan.deployment.simulated:
            raise
        launch.order = slurm.without_hardware(launch.order)
        slurm.test_submission(launch.order)
        launch.notes.append(
            f"Slurm would refuse the real job, so the simulator asks for plain nodes: {refusal}"
        )
    launch.sbatch_arguments = slurm.executor_arguments(launch.order)


def _check_size(order: Order) -> None:
    deployment, site = order.plan.deployment, order.site
    needs = f"It needs {deployment.nodes} nodes"
    if order.launcher == "ssh" and deployment.nodes > len(set(site.hosts)):
        raise InputError(f"{needs}, but the site file lists {len(set(site.hosts))} hosts.")
    if order.launcher != "local" and deployment.nodes > (site.max_nodes or deployment.nodes):
        raise InputError(f"{needs}, but the site's max_nodes is {site.max_nodes}.")
    uses_gpus = order.plan.gpu_vendor and not deployment.simulated
    if order.launcher == "local" and uses_gpus and deployment.nodes > 1:
        raise InputError(f"{needs}. Use --profile slurm or ssh, or --config rehearse=true.")
    processes = order.plan.processes
    if any(len(p.mpi_nodes) > 1 and not is_mpi_step(order, p) for p in processes):
        raise InputError("TensorRT-LLM on several nodes needs Slurm, with pyxis or apptainer.")
    if order.launcher != "srun" and any(order.runtime_of(p) == "pyxis" for p in processes):
        raise InputError("pyxis needs --profile slurm. Set another runtime in the site file.")


def _check_workload(order: Order) -> None:
    for point in (task.point for task in order.tasks):
        if isinstance(point, Eval) and not point.rehearsed:
            check_files(point)
        if isinstance(load := unwrapped(point), Load):
            if (file := load.dataset or load.trace) and not load.data_digest:
                raise InputError(f"The prompts in {expand(file)} cannot be read.")
            check_point(load)
