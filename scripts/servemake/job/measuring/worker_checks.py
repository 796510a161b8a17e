"""Evidence from the engines' metrics that a point ran on the deployment that its recipe names."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from servemake.client.telemetry.engine_metrics import Reading, read_engine
from servemake.job.diagnosis.watch import Watch
from servemake.job.nodes.group import Nodes
from servemake.planning.plan import Worker

Readings = list[Reading | None]  # one for each worker

SETTLE_S = 0.5
# Every request has ended by then, and some engines refresh their gauges only while they work.
LONGEST_DRAIN_S = 10
REQUESTS_PER_WORKER = 4  # with fewer in flight, a router may rightly leave a worker idle


def read_workers(workers: Sequence[Worker], nodes: Nodes) -> Readings:
    def read(worker: Worker) -> Reading | None:
        return read_engine(nodes.url(rank, "/metrics") for rank in worker.metrics)

    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(read, workers))


def wait_until_drained(workers: Sequence[Worker], nodes: Nodes, watch: Watch) -> Readings:
    started = time.monotonic()
    while True:
        readings = read_workers(workers, nodes)
        in_flight = [reading.get("in_flight") if reading else None for reading in readings]
        timeout_s = LONGEST_DRAIN_S if any(in_flight) else SETTLE_S if None in in_flight else 0
        if time.monotonic() - started >= timeout_s:
            return readings
        watch.pause(0.05)


def faults(
    workers: Sequence[Worker], concurrency: int, before: Readings, after: Readings
) -> Iterator[str]:
    gains = [
        (worker, {name: value - old.get(name, 0) for name, value in new.items()})
        for worker, old, new in zip(workers, before, after, strict=True)
        if old is not None and new is not None and worker.metrics
    ]
    for worker, gain in gains:
        peers = sum(other.role == worker.role for other in workers)
        # A counter with labels appears only once it has counted something.
        counted = any("work" in other for peer, other in gains if peer.role == worker.role)
        if counted and not gain.get("work") and concurrency >= REQUESTS_PER_WORKER * peers:
            yield f"{worker.role} worker {worker.index} sat idle"
        prompts = gain.get("prompt_tokens_by_source")
        if worker.role == "decode" and prompts and not gain.get("transferred_tokens"):
            yield f"decode worker {worker.index} computed its prompts itself: no KV was transferred"
