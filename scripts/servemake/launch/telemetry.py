"""Samples engines and GPUs beside a point, without delaying it."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from servemake.analysis.telemetry import engine_figures
from servemake.launch import proof
from servemake.launch.nodes import Nodes
from servemake.launch.order import Order
from servemake.launch.watch import Failure, Watch
from servemake.measure.power import PowerLog, power_command
from servemake.store.formats import Diagnosis
from servemake.store.records import LoadRecords, Telemetry

POWER_INTERVAL_S = 0.2
SHORTEST_ENGINE_INTERVAL_S, LONGEST_ENGINE_INTERVAL_S = 0.25, 5.0


class Sampler:
    def __init__(self, order: Order, nodes: Nodes, watch: Watch) -> None:
        self._order, self._nodes, self._watch = order, nodes, watch
        self._logs: dict[int, PowerLog] = {}
        self._gpus: dict[int, set[int]] = defaultdict(set)
        self._during: list[proof.Readings] = []
        for slot in order.plan.deployment.slots:
            self._gpus[slot.node_index].update(slot.gpus)

    @property
    def needs_power(self) -> bool:
        return bool(self._logs) and self._order.telemetry.required

    def start(self) -> None:
        plan, asked = self._order.plan, self._order.telemetry
        if not plan.gpu_vendor or plan.deployment.simulated or not asked.enabled:
            return
        interval_s = (asked.collect_interval_ms or 0) / 1000 or asked.default_frequency
        # AMD's tools start anew for each sample.
        interval_s = interval_s or (POWER_INTERVAL_S if plan.gpu_vendor == "nvidia" else 1.0)
        for index in self._gpus:
            command = self._nodes.command(index, power_command(plan.gpu_vendor, interval_s))
            self._logs[index] = PowerLog(command, interval_s)

    def wait_for_power(self) -> None:
        """A recipe that requires it fails now, and not after the model has loaded."""
        deadline = time.monotonic() + self._order.telemetry.startup_timeout_seconds
        while self.needs_power and (silent := self._silent()):
            if time.monotonic() > deadline:
                cause = f"The recipe requires telemetry, but node {silent[0]} tells no GPU power."
                advice = "Put nvidia-smi or amd-smi on its PATH, or unset telemetry.required."
                raise Failure(Diagnosis(cause=cause, advice=advice))
            self._watch.pause(0.1)

    @contextmanager
    def watching(self) -> Iterator[None]:
        done, started = threading.Event(), time.monotonic()
        self._during = samples = list[proof.Readings]()

        def sample() -> None:
            pause_s = SHORTEST_ENGINE_INTERVAL_S
            while not done.wait(pause_s):
                asked = time.monotonic()
                samples.append(proof.read_workers(self._order.plan.workers, self._nodes))
                # Engines answer from the loop that streams tokens, so they are asked sparingly.
                pause_s = min((asked - started) / 4, LONGEST_ENGINE_INTERVAL_S)
                pause_s = max(pause_s, SHORTEST_ENGINE_INTERVAL_S, 20 * (time.monotonic() - asked))

        if self._order.telemetry.enabled:
            threading.Thread(target=sample, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def result(
        self, records: LoadRecords, before: proof.Readings, after: proof.Readings
    ) -> Telemetry:
        roles = [worker.role for worker in self._order.plan.workers]
        engine = engine_figures(roles, before, self._during, after)
        start, length_s = records.started_unix_s, max(filter(None, records.last_token_s), default=0)
        if not (self._logs and start and length_s):
            return Telemetry(engine=engine)
        each = [log.watts(self._gpus[i], start, start + length_s) for i, log in self._logs.items()]
        if len(told := [watts for watts in each if watts is not None]) < len(each):
            return Telemetry(engine=engine)
        watts = np.sum(told, axis=0).round(1).tolist()
        return Telemetry(engine=engine, watts=watts, gpus=sum(map(len, self._gpus.values())))

    def stop(self) -> None:
        for log in self._logs.values():
            log.close()

    def _silent(self) -> list[int]:
        return [index for index, log in self._logs.items() if not self._gpus[index] <= log.gpus]
