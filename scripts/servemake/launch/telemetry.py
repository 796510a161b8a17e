"""Samples engines and GPUs beside a point, without delaying it."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from servemake.analysis.telemetry import point_telemetry
from servemake.launch import proof
from servemake.launch.nodes import Nodes
from servemake.launch.order import Order
from servemake.launch.watch import Failure, Watch
from servemake.measure.power import PowerLog, power_command
from servemake.measure.sampling import sampled
from servemake.store.formats import Diagnosis
from servemake.store.records import LoadRecords, Telemetry

LONG_POINT_S = 60  # a shorter one may end before it has enough samples of power


class Sampler:
    def __init__(self, order: Order, nodes: Nodes, watch: Watch) -> None:
        self._order, self._nodes, self._watch = order, nodes, watch
        self._logs: dict[int, PowerLog] = {}
        self._gpus: dict[int, set[int]] = defaultdict(set)
        self._readings: list[proof.Readings] = []
        self._when_warm: proof.Readings | None = None
        for slot in order.plan.deployment.slots:
            self._gpus[slot.node_index].update(slot.gpus)

    @property
    def _needs_power(self) -> bool:
        return bool(self._logs) and self._order.telemetry.required

    def start(self) -> None:
        plan, asked = self._order.plan, self._order.telemetry
        if not plan.gpu_vendor or plan.deployment.simulated or not asked.enabled:
            return
        for index in self._gpus:
            command = self._nodes.command(index, power_command(plan.gpu_vendor))
            self._logs[index] = PowerLog(command)

    def wait_for_power(self) -> None:
        """A recipe that requires it fails now, and not after the model has loaded."""
        deadline = time.monotonic() + self._order.telemetry.startup_timeout_seconds
        while self._needs_power and (silent := self._silent()):
            if time.monotonic() > deadline:
                cause = f"The recipe requires telemetry, but node {silent[0]} tells no GPU power."
                advice = "Put nvidia-smi or amd-smi on its PATH, or unset telemetry.required."
                raise Failure(Diagnosis(cause=cause, advice=advice))
            self._watch.pause(0.1)

    @contextmanager
    def watching(self) -> Iterator[list[proof.Readings]]:
        self._when_warm = None
        if not self._order.telemetry.enabled:
            yield []
            return
        with sampled(self._read) as self._readings:
            yield self._readings

    def end_warmup(self) -> None:
        """The engines' figures count from here."""
        self._when_warm = self._read()
        self._readings.clear()

    def result(self, records: LoadRecords, readings: list[proof.Readings]) -> Telemetry:
        roles = [worker.role for worker in self._order.plan.workers]
        power = [(log, self._gpus[index]) for index, log in self._logs.items()]
        before, *later = readings
        return point_telemetry(records, roles, [self._when_warm or before, *later], power)

    def faults(self, records: LoadRecords, telemetry: Telemetry) -> list[str]:
        is_long = max(records.sent_s, default=0) > LONG_POINT_S
        lacks_power = self._needs_power and is_long and not telemetry.watts
        return ["GPU power is required, but was not sampled throughout"] if lacks_power else []

    def stop(self) -> None:
        for log in self._logs.values():
            log.close()

    def _read(self) -> proof.Readings:
        return proof.read_workers(self._order.plan.workers, self._nodes)

    def _silent(self) -> list[int]:
        return [index for index, log in self._logs.items() if not self._gpus[index] <= log.gpus]
