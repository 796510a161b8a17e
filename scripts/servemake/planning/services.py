"""Plans the processes beside workers and frontends: etcd, NATS, Mooncake and the recipe's own."""

import json
from collections.abc import Callable
from typing import NamedTuple

from servemake.errors import suggestion
from servemake.planning import symbols
from servemake.planning.context import PlanContext
from servemake.planning.flags import command_words
from servemake.planning.placeholders import fill, fill_values
from servemake.planning.plan import Listener, Process
from servemake.recipes.schema.v2 import Service

ETCD_PORT, ETCD_PEER_PORT, NATS_PORT = 2379, 2380, 4222
MOONCAKE_PORT, MOONCAKE_METADATA_PORT, MOONCAKE_METRICS_PORT = 8700, 8701, 8702


class _Kind(NamedTuple):
    command: Callable[[Service, int], list[str]] = lambda service, node: []
    ports: tuple[int, ...] = ()  # workers wait for the first
    scheme: str = ""
    location: str = "infra"
    is_essential: bool = True  # it starts before the workers, and its exit ends the job
    options: tuple[str, ...] = ()  # the keys of `options` that it reads


def _etcd(service: Service, node: int) -> list[str]:
    own, peer = f"http://{symbols.address(node)}", ETCD_PEER_PORT
    return [
        *("etcd", "--data-dir", f"{symbols.SCRATCH_DIR}/etcd"),
        *("--listen-client-urls", f"http://{symbols.ANY_ADDRESS}:{ETCD_PORT}"),
        *("--advertise-client-urls", f"{own}:{ETCD_PORT}"),
        *("--listen-peer-urls", f"http://{symbols.ANY_ADDRESS}:{peer}"),
        *("--initial-advertise-peer-urls", f"{own}:{peer}"),
        *("--initial-cluster", f"default={own}:{peer}"),
    ]


def _nats(service: Service, node: int) -> list[str]:
    argv = ["nats-server", "--jetstream", "--store_dir", f"{symbols.SCRATCH_DIR}/nats"]
    argv += ["--addr", symbols.ANY_ADDRESS, "--port", str(NATS_PORT)]
    has_config = service.options.max_payload_mb
    return [*argv, "--config", f"{symbols.LOG_DIR}/nats.conf"] if has_config else argv


def _mooncake_master(service: Service, node: int) -> list[str]:
    return [
        "mooncake_master",
        f"--port={MOONCAKE_PORT}",
        "--enable_http_metadata_server=true",
        f"--http_metadata_server_port={MOONCAKE_METADATA_PORT}",
        "--eviction_high_watermark_ratio=0.9",
        "--default_kv_lease_ttl=10000",
        "--rpc_thread_num=16",
        "--enable_metric_reporting=true",
        f"--metrics_port={MOONCAKE_METRICS_PORT}",
    ]


KINDS = {
    "generic": _Kind(location="head", is_essential=False),
    "etcd": _Kind(_etcd, (ETCD_PORT, ETCD_PEER_PORT), "http://"),
    "nats": _Kind(_nats, (NATS_PORT,), "nats://", options=("max_payload_mb",)),
    "mooncake-master": _Kind(
        _mooncake_master,
        (MOONCAKE_PORT, MOONCAKE_METADATA_PORT, MOONCAKE_METRICS_PORT),
        options=("store_config", "worker_env"),
    ),
    "mooncake-store": _Kind(
        lambda service, node: ["python", "-m", "mooncake.mooncake_store_service"],
        location="workers",
    ),
    "dcgm-exporter": _Kind(
        lambda service, node: ["dcgm-exporter", f"--address=:{service.options.port or 9401}"],
        location="workers",
        is_essential=False,
        options=("port",),
    ),
    "node-exporter": _Kind(
        lambda service, node: [
            "node_exporter",
            f"--web.listen-address=:{service.options.port or 9101}",
        ],
        location="workers",
        is_essential=False,
        options=("port",),
    ),
}


def declared(context: PlanContext, kind: str) -> Service | None:
    return next((service for service in context.spec.services if kind_of(service) == kind), None)


def address_of(context: PlanContext, kind: str) -> str | None:
    service = declared(context, kind) or Service(name=kind, type=kind)
    if not service.enabled or service.external:
        return service.external if service.enabled else None
    host = symbols.address(_nodes(context, service)[0])
    return f"{KINDS[kind].scheme}{host}:{KINDS[kind].ports[0]}"


def mooncake_master_env(context: PlanContext) -> dict[str, str]:
    if not (master := address_of(context, "mooncake-master")):
        return {}
    metadata = f"http://{master.partition(':')[0]}:{MOONCAKE_METADATA_PORT}/metadata"
    return {"MOONCAKE_MASTER": master, "MOONCAKE_TE_META_DATA_SERVER": metadata}


def service_processes(
    context: PlanContext, discovery_env: dict[str, str], endpoint: Listener
) -> tuple[list[Process], tuple[Listener, ...]]:
    """Returns the processes, and the ports that workers and frontends must wait for."""
    implied = ("etcd", "nats") if context.access == "dynamo" else ()
    wanted = [Service(name=kind, type=kind) for kind in implied if not declared(context, kind)]
    wanted += [service for service in context.spec.services if _is_launched(context, service)]
    processes: list[Process] = []
    gates: list[Listener] = []
    for service in sorted(wanted, key=lambda service: not KINDS[kind_of(service)].ports):
        kind = KINDS[kind_of(service)]
        is_early = service.start != "after_frontend" if service.start else kind.is_essential
        waits_for = () if kind.ports else tuple(gates) if is_early else (endpoint,)
        env = discovery_env if service.inherit_discovery_env and not kind.ports else {}
        for index, node in enumerate(_nodes(context, service)):
            processes.append(_process(context, service, index, node, env, waits_for))
            gates += _listeners(service, node) if is_early else ()
    return processes, tuple(gates)


def service_files(context: PlanContext) -> dict[str, str]:
    files = {}
    if (nats := declared(context, "nats")) and (size := nats.options.max_payload_mb):
        # NATS refuses a payload limit above that of the pending bytes.
        files["nats.conf"] = f"max_payload: {size}MB\nmax_pending: {max(size, 64)}MB\n"
    if (master := declared(context, "mooncake-master")) and context.recipe.engine.type == "vllm":
        address = {"master_server_address": address_of(context, "mooncake-master")}
        config = master.options.store_config | address
        files["mooncake_store_config.json"] = json.dumps(config, indent=2, ensure_ascii=False)
    return files


def kind_of(service: Service) -> str:
    """An entry without a command that is named after a kind changes that implied service."""
    is_implied = service.type == "generic" and not service.command and service.name in KINDS
    return service.name if is_implied else service.type


def _is_launched(context: PlanContext, service: Service) -> bool:
    is_needed = context.access == "dynamo" or kind_of(service) not in ("etcd", "nats")
    return service.enabled and not service.external and (is_needed or context.spec.schema == 2)


def check_services(context: PlanContext) -> None:
    names = set()
    for index, service in enumerate(context.spec.services):
        cause, key = None, "type"
        if kind_of(service) not in KINDS:
            cause = f"has the unknown type `{service.type}`. {suggestion(service.type, KINDS)}"
        elif service.name in names:
            cause, key = "is declared twice.", "name"
        elif service.enabled and kind_of(service) == "generic" and not _words(service):
            cause, key = "needs a `command`, with its quotes closed.", "name"
        elif not _nodes(context, service):
            cause, key = f"is placed on {service.placement.node}, which has no nodes.", "placement"
        if cause:
            raise context.recipe.error(
                f"the service {service.name} {cause}", "services", index, key
            )
        names.add(service.name)


def _words(service: Service) -> list[str]:
    try:
        return command_words(service.command)
    except ValueError:
        return []


def _nodes(context: PlanContext, service: Service) -> list[int]:
    placement = context.placement
    location = service.placement.node or KINDS[kind_of(service)].location
    if location in ("head", "infra", "dedicated"):
        return [placement.head if location == "head" else placement.infra]
    if location == "all":
        return list(range(placement.nodes))
    workers = (w for w in placement.workers if location in (w.role, "workers", "compute"))
    return sorted({node for worker in workers for node in worker.nodes})


def _listeners(service: Service, node: int) -> list[Listener]:
    probe = service.readiness
    if probe.http:
        path = probe.http.path if probe.http.status == 200 else None
        return [Listener(node_index=node, port=probe.http.port, health_path=path)]
    port = probe.tcp.port if probe.tcp else probe.port
    ports = (port,) if port else KINDS[kind_of(service)].ports[:1]
    return [Listener(node_index=node, port=port) for port in ports]


def _process(
    context: PlanContext,
    service: Service,
    index: int,
    node: int,
    inherited: dict[str, str],
    waits_for: tuple[Listener, ...],
) -> Process:
    kind = KINDS[kind_of(service)]
    values = {
        "node": symbols.hostname(node),
        "node_ip": symbols.address(node),
        "node_id": node,
        "index": index,
        "head_node": symbols.hostname(context.placement.head),
        "head_ip": symbols.address(context.placement.head),
        "infra_node": symbols.hostname(context.placement.infra),
        "infra_ip": symbols.address(context.placement.infra),
        "master_port": MOONCAKE_PORT,
        "metadata_port": MOONCAKE_METADATA_PORT,
    }
    if kind_of(service) == "mooncake-store" and (master := mooncake_master_env(context)):
        inherited = inherited | {"MOONCAKE_LOCAL_HOSTNAME": symbols.address(node)} | master
    argv = [*(_words(service) or kind.command(service, node)), *service.args]
    cpus = {"cpus-per-task": service.cpus_per_task, "cpu-bind": service.cpu_bind}
    return Process(
        name=f"{service.name}-node{node}",
        kind="service",
        role=service.name if kind_of(service) == "generic" else kind_of(service),
        node_index=node,
        argv=tuple(fill(word, values) for word in argv),
        env=inherited | fill_values(service.env, values),
        image=context.image(service.container),
        ports=kind.ports or tuple(listener.port for listener in _listeners(service, node)),
        waits_for=waits_for,
        preamble=fill(service.preamble, values),
        srun_options={k: str(v) for k, v in cpus.items() if v} | service.srun_options,
        critical=kind.is_essential if service.critical is None else service.critical,
    )
