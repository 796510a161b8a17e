"""Assigns each worker its processes and their ports. The numbers are srt-slurm's."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from servemake.planning.placement.gpus import PlacedWorker

PUBLIC_PORT = 8000
BEHIND_PROXY_PORT = 8180
DIST_INIT_PORT = 8300
FIRST_HTTP_PORT = 6100
FIRST_KV_EVENT_PORT = 5200
FIRST_RPC_PORT = 8400


@dataclass(frozen=True)
class Spread:
    """A spread cuts a worker into processes. All modes but "nodes" are vLLM's data parallelism."""

    mode: Literal["nodes", "local", "spanning", "per_gpu"] = "nodes"
    replicas: int = 1
    replicas_per_node: int = 1
    every_node_serves: bool = False  # each process has an HTTP server, not only the first


@dataclass(frozen=True, kw_only=True)
class Rank:
    worker: PlacedWorker
    spread: Spread
    position: int  # among all ranks of the job
    node: int
    node_rank: int
    gpus: tuple[int, ...]
    http_port: int  # 0: it serves no requests
    bootstrap_port: int
    kv_event_port: int
    nixl_port: int
    rpc_port: int

    @property
    def system_port(self) -> int:
        return 7500 + self.position

    @property
    def is_leader(self) -> bool:
        return self.node_rank == 0

    @property
    def registers_with_dynamo(self) -> bool:
        return self.is_leader or self.spread.mode in ("local", "per_gpu")


def assign_ranks(
    workers: Iterable[PlacedWorker], spread_of: Callable[[PlacedWorker], Spread]
) -> tuple[Rank, ...]:
    taken = Counter[object]()

    def take(counter: object, count: int = 1) -> int:
        taken[counter] += count
        return taken[counter] - count

    ranks: list[Rank] = []
    for worker in workers:
        spread = spread_of(worker)
        shares_ports = spread.mode in ("local", "per_gpu")
        bootstrap = 7200 + take(("bootstrap", worker.leader)) if worker.role == "prefill" else 0
        rpc = take(("rpc", worker.leader)) if shares_ports else 0
        shared_nixl = take("nixl", spread.replicas) if shares_ports else 0
        for node, node_rank, gpus in _processes(worker, spread):
            serves = node_rank == 0 or spread.every_node_serves
            rank = Rank(
                worker=worker,
                spread=spread,
                position=len(ranks),
                node=node,
                node_rank=node_rank,
                gpus=gpus,
                http_port=FIRST_HTTP_PORT + 32 * take(("http", node)) if serves else 0,
                bootstrap_port=bootstrap,
                kv_event_port=FIRST_KV_EVENT_PORT + take("events", spread.replicas_per_node),
                nixl_port=5400 + (shared_nixl if shares_ports else take("nixl")),
                rpc_port=FIRST_RPC_PORT + rpc,
            )
            ranks.append(rank)
    return tuple(ranks)


def _processes(worker: PlacedWorker, spread: Spread) -> Iterator[tuple[int, int, tuple[int, ...]]]:
    for index, node in enumerate(worker.nodes):
        if spread.mode == "per_gpu":
            for offset, gpu in enumerate(worker.gpus):
                yield node, index * len(worker.gpus) + offset, (gpu,)
        else:
            yield node, index * spread.replicas_per_node, worker.gpus
