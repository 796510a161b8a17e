"""Where requests enter: one frontend, several behind nginx, or the worker itself."""

from servemake.planning import nginx
from servemake.planning.frontends import FRONTENDS
from servemake.planning.job import Job
from servemake.planning.plan import Listener, Process, Readiness, Worker
from servemake.planning.ranks import BEHIND_PROXY_PORT, PUBLIC_PORT


def endpoint(job: Job) -> Listener:
    if job.access == "direct":
        return Listener(node_index=job.ranks[0].node, port=PUBLIC_PORT)
    node = job.placement.head if _has_proxy(job) else job.placement.frontend
    return Listener(node_index=node, port=PUBLIC_PORT)


def frontend_listeners(job: Job) -> tuple[Listener, ...]:
    if job.access == "direct":
        return ()
    nodes, port = [job.placement.frontend], PUBLIC_PORT
    if _has_proxy(job):
        others = [node for node in job.placement.worker_nodes if node != job.placement.head]
        nodes, port = others[: job.spec.frontend.num_additional_frontends + 1], BEHIND_PROXY_PORT
    return tuple(Listener(node_index=node, port=port, health_path="/health") for node in nodes)


def entrance_processes(
    job: Job, gates: tuple[Listener, ...], workers: list[Worker]
) -> list[Process]:
    frontend, settings = FRONTENDS[job.spec.frontend.type], job.spec.frontend
    if frontend.needs_running_workers(job):
        gates = tuple(listener for worker in workers for listener in worker.metrics)
    processes = [nginx.nginx_process(job)] if _has_proxy(job) else []
    binding = ["numactl", "--cpunodebind=0", "--membind=0"] if settings.numa_bind else []
    for index, listener in enumerate(frontend_listeners(job)):
        launch = frontend.launch(job, listener.port)
        process = Process(
            name=f"frontend-{index}-node{listener.node_index}",
            kind="frontend",
            role="frontend",
            node_index=listener.node_index,
            argv=(*binding, *launch.argv),
            env=launch.env | settings.env,
            worker_index=index,
            image=job.image(settings.container_image),
            ports=(listener.port, *launch.ports),
            waits_for=gates,
            prepared=frontend.is_prepared,
            srun_options={"mpi": "pmix"} if job.access == "dynamo" and job.image() else {},
        )
        processes.append(process)
    return processes


def entrance_files(job: Job) -> dict[str, str]:
    files = FRONTENDS[job.spec.frontend.type].files(job)
    if _has_proxy(job):
        files[nginx.CONFIG_NAME] = nginx.nginx_config(job, frontend_listeners(job))
    return files


def readiness(job: Job) -> Readiness:
    frontend, patience = FRONTENDS[job.spec.frontend.type], job.spec.health_check
    return Readiness(
        protocol=frontend.protocol(job),
        frontends=frontend_listeners(job),
        prefill=frontend.registrations(job, "prefill"),
        decode=frontend.registrations(job, "decode") + frontend.registrations(job, "agg"),
        timeout_s=patience.max_attempts * patience.interval_seconds,
    )


def _has_proxy(job: Job) -> bool:
    return (
        job.access != "direct"
        and job.spec.frontend.enable_multiple_frontends
        and len(job.placement.worker_nodes) > 1
        and FRONTENDS[job.spec.frontend.type].can_be_several(job)
    )
