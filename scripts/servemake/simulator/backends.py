"""Stands in for the engines' processes, and for the services around them."""

import asyncio
import os
from urllib.parse import urlsplit

from servemake.simulator import etcd, kv
from servemake.simulator.command import EngineCommand, log
from servemake.simulator.faults import Fault, chosen_fault
from servemake.simulator.server import answer, listen
from servemake.simulator.worker import SimulatedWorker

ALIVE = answer(lambda: {"status": "ready"})


async def plain_server(command: EngineCommand) -> None:
    await _start_worker(command, "vllm", next(iter(command.planned_ports), command.port(8000)))


async def vllm(command: EngineCommand) -> None:
    port = command.port(8000)
    if command.has("headless"):
        return
    await _start_worker(command, "vllm", port)
    connector = command.json("kv-transfer-config").get("kv_connector_extra_config") or {}
    if "proxy_ping_port" in connector and _fault().name != "unregistered":
        from servemake.simulator.moriio import announce

        await announce(connector, command.role, command.address, port)


async def sglang(command: EngineCommand) -> None:
    port = command.port(30000)
    if not command.number("node-rank"):
        await _start_worker(command, "sglang", port)
    elif port:
        await listen(command.address, port, {"/health": ALIVE, "/health_generate": ALIVE})


async def trtllm(command: EngineCommand) -> None:
    if _is_first_mpi_task():
        await _start_worker(command, "vllm", command.port(8000))


async def dynamo_vllm(command: EngineCommand) -> None:
    await _dynamo_worker(command, "vllm", "backend", leads=not command.has("headless"))


async def dynamo_sglang(command: EngineCommand) -> None:
    await _dynamo_worker(command, "sglang", "backend", leads=not command.number("node-rank"))


async def dynamo_trtllm(command: EngineCommand) -> None:
    if _is_first_mpi_task():
        await _dynamo_worker(command, "vllm", "tensorrt_llm", leads=True)


async def dynamo_mocker(command: EngineCommand) -> None:
    await _dynamo_worker(command, "vllm", "backend", leads=_is_first_mpi_task())


async def etcd_server(command: EngineCommand) -> None:
    urls = command.text("listen-client-urls") or "http://localhost:2379"
    port = urlsplit(urls.split(",")[0]).port or 2379
    await listen(command.address, port, etcd.Registry().routes())


async def nats_server(command: EngineCommand) -> None:
    await service(command, command.number("port", "p", default=4222))


async def service(command: EngineCommand, *default_ports: int) -> None:
    for port in command.planned_ports or default_ports:
        await listen(command.address, port, {"*": ALIVE})


async def _start_worker(command: EngineCommand, engine: str, port: int) -> None:
    worker = SimulatedWorker(command, _fault(), engine, port)
    if engine == "sglang" and worker.role == "prefill":
        rooms = command.number("disaggregation-bootstrap-port", default=kv.DEFAULT_BOOTSTRAP_PORT)
        await listen(command.address, rooms, {kv.PATH: worker.shelf.hand_over, "/health": ALIVE})
    await listen(command.address, port, worker.routes())
    log("The server is fired up and ready to roll!")


async def _dynamo_worker(command: EngineCommand, engine: str, component: str, leads: bool) -> None:
    """Takes its requests on the system port, in place of Dynamo's request plane."""
    port = int(os.environ.get("DYN_SYSTEM_PORT") or command.port(8081))
    if not leads:
        await listen(command.address, port, {"/health": ALIVE, "/metrics": answer(lambda: "")})
        return
    await listen(command.address, port, SimulatedWorker(command, _fault(), engine, port).routes())
    if _fault().name == "unregistered":
        return
    instance = {
        "namespace": "dynamo",
        "component": "prefill" if command.role == "prefill" else component,
        "endpoint": "generate",
        "transport": {"http": f"http://{command.address}:{port}"},
        "role": command.role,
        "model": command.model,
    }
    ids = [int.from_bytes(os.urandom(6)) for _ in range(command.number("num-workers", default=1))]
    await asyncio.gather(*(etcd.stay_registered({**instance, "instance_id": one}) for one in ids))


def _is_first_mpi_task() -> bool:
    return all(os.environ.get(name, "0") == "0" for name in ("SERVEMAKE_NODE_RANK", "SLURM_PROCID"))


def _fault() -> Fault:
    return chosen_fault(is_worker=True)
