"""Decides where requests enter: at one frontend, at several behind nginx, or at the worker."""

from servemake.planning.context import PlanContext
from servemake.planning.frontends import FRONTENDS, nginx
from servemake.planning.placement.ranks import BEHIND_PROXY_PORT, PUBLIC_PORT
from servemake.planning.plan import Listener, Process, ReadinessPlan, Worker
from servemake.planning.supervision import step_timeout_s


def endpoint(context: PlanContext) -> Listener:
    if context.access == "direct":
        return Listener(node_index=context.ranks[0].node, port=PUBLIC_PORT)
    node = context.placement.head if _has_proxy(context) else context.placement.frontend
    return Listener(node_index=node, port=PUBLIC_PORT)


def frontend_listeners(context: PlanContext) -> tuple[Listener, ...]:
    if context.access == "direct":
        return ()
    nodes, port = [context.placement.frontend], PUBLIC_PORT
    if _has_proxy(context):
        others = [node for node in context.placement.worker_nodes if node != context.placement.head]
        nodes = others[: context.spec.frontend.num_additional_frontends + 1]
        port = BEHIND_PROXY_PORT
    return tuple(Listener(node_index=node, port=port, health_path="/health") for node in nodes)


def ingress_processes(
    context: PlanContext, gates: tuple[Listener, ...], workers: list[Worker]
) -> list[Process]:
    frontend, settings = FRONTENDS[context.spec.frontend.type], context.spec.frontend
    if frontend.needs_running_workers(context):
        gates = tuple(listener for worker in workers for listener in worker.metrics)
    processes = [nginx.nginx_process(context)] if _has_proxy(context) else []
    binding = ["numactl", "--cpunodebind=0", "--membind=0"] if settings.numa_bind else []
    for index, listener in enumerate(frontend_listeners(context)):
        launch = frontend.launch(context, listener.port)
        process = Process(
            name=f"frontend-{index}-node{listener.node_index}",
            kind="frontend",
            role="frontend",
            node_index=listener.node_index,
            argv=(*binding, *launch.argv),
            env=launch.env | settings.env,
            worker_index=index,
            image=context.image(settings.container_image),
            ports=(listener.port, *launch.ports),
            waits_for=gates,
            prepared=frontend.is_prepared,
            srun_options={"mpi": "pmix"} if context.access == "dynamo" and context.image() else {},
        )
        processes.append(process)
    return processes


def ingress_files(context: PlanContext) -> dict[str, str]:
    files = FRONTENDS[context.spec.frontend.type].files(context)
    if _has_proxy(context):
        files[nginx.CONFIG_NAME] = nginx.nginx_config(context, frontend_listeners(context))
    return files


def readiness(context: PlanContext) -> ReadinessPlan:
    frontend, health_check = FRONTENDS[context.spec.frontend.type], context.spec.health_check
    return ReadinessPlan(
        protocol=frontend.protocol(context),
        frontends=frontend_listeners(context),
        prefill=frontend.registrations(context, "prefill"),
        decode=frontend.registrations(context, "decode") + frontend.registrations(context, "agg"),
        timeout_s=health_check.max_attempts * health_check.interval_seconds,
        step_timeout_s=step_timeout_s(context),
    )


def _has_proxy(context: PlanContext) -> bool:
    return (
        context.access != "direct"
        and context.spec.frontend.enable_multiple_frontends
        and len(context.placement.worker_nodes) > 1
        and FRONTENDS[context.spec.frontend.type].can_be_several(context)
    )
