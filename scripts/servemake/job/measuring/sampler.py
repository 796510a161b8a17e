"""Samples engines and GPUs beside a point, without delaying it."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from servemake.client.telemetry.power import PowerLog, power_command
from servemake.client.telemetry.sampling import sampled
from servemake.formats.records import LoadRecords, Telemetry
from servemake.formats.results import Diagnosis
from servemake.job.diagnosis.watch import Failure, Watch
from servemake.job.measuring import worker_checks
from servemake.job.nodes.group import Nodes
from servemake.metrics.telemetry import point_telemetry
from servemake.planning.plan import Plan
from servemake.recipes.schema.benchmark import TelemetrySpec

LONG_POINT_S = 60  # a shorter one may end before it has enough samples of power


class Sampler:
    def __init__(self, plan: Plan, asked: TelemetrySpec, nodes: Nodes, watch: Watch) -> None:
        self._plan, self._asked, self._nodes, self._watch = plan, asked, nodes, watch
        self._logs: dict[int, PowerLog] = {}
        self._gpus: dict[int, set[int]] = defaultdict(set)
        self._readings: list[worker_checks.Readings] = []
        self._when_warm: worker_checks.Readings | None = None
        for slot in plan.deployment.slots:
            self._gpus[slot.node_index].update(slot.gpus)

    @property
    def _needs_power(self) -> bool:
        return bool(self._logs) and self._asked.required

    def start(self) -> None:
        plan, asked = self._plan, self._asked
        if not plan.gpu_vendor or plan.deployment.simulated or not asked.enabled:
            return
        for index in self._gpus:
            command = self._nodes.command(index, power_command(plan.gpu_vendor))
            self._logs[index] = PowerLog(command)

    def wait_for_power(self) -> None:
        """A recipe that requires it fails now, and not after the model has loaded."""
        deadline = time.monotonic() + self._asked.startup_timeout_seconds
        while self._needs_power and (silent := self._silent()):
            if time.monotonic() > deadline:
                cause = f"The recipe requires telemetry, but node {silent[0]} tells no GPU power."
                advice = "Put nvidia-smi or amd-smi on its PATH, or unset telemetry.required."
                raise Failure(Diagnosis(cause=cause, advice=advice))
            self._watch.pause(0.1)

    @contextmanager
    def watching(self) -> Iterator[list[worker_checks.Readings]]:
        self._when_warm = None
        if not self._asked.enabled:
            yield []
            return
        with sampled(self._read) as self._readings:
            yield self._readings

    def end_warmup(self) -> None:
        """The engines' figures count from here."""
        self._when_warm = self._read()
        self._readings.clear()

    def result(self, records: LoadRecords, readings: list[worker_checks.Readings]) -> Telemetry:
        roles = [worker.role for worker in self._plan.workers]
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

    def _read(self) -> worker_checks.Readings:
        return worker_checks.read_workers(self._plan.workers, self._nodes)

    def _silent(self) -> list[int]:
        return [index for index, log in self._logs.items() if not self._gpus[index] <= log.gpus]
