"""Samples engines and GPUs beside a point, without delaying it."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from servemake.client.telemetry.power import PowerLog, power_command
from servemake.client.telemetry.sampling import sampled
from servemake.formats.deployment import Slot
from servemake.formats.points import Command, Load, Point
from servemake.formats.records import LoadRecords, Records, Telemetry
from servemake.formats.results import Diagnosis, RoleSeries
from servemake.job.diagnosis.watch import Failure, Watch
from servemake.job.measuring.engine_readings import EngineReader, Readings
from servemake.job.measuring.worker_checks import check_workers
from servemake.job.nodes.checks import OCCUPIED_ADVICE
from servemake.job.nodes.gpu_users import GpuUserLog
from servemake.job.nodes.group import Nodes
from servemake.metrics.role_series import role_series
from servemake.metrics.telemetry import point_telemetry
from servemake.planning.plan import Plan
from servemake.recipes.schema.benchmark import TelemetrySpec

LONG_POINT_S = 60  # a shorter one may end before it has enough samples of power


class Sampler:
    def __init__(self, plan: Plan, asked: TelemetrySpec, nodes: Nodes, watch: Watch) -> None:
        self._plan, self._asked, self._nodes, self._watch = plan, asked, nodes, watch
        self._engines = EngineReader(plan.workers, nodes.url)
        self._power: dict[int, PowerLog] = {}
        self._users: dict[int, GpuUserLog] = {}
        self._gpus: dict[int, set[int]] = defaultdict(set)
        for slot in plan.deployment.slots:
            self._gpus[slot.node_index].update(slot.gpus)
        # These belong to the point in hand.
        self._before: Readings = []
        self._when_warm: Readings | None = None
        self._during: list[tuple[float, Readings]] = []  # with their Unix times
        self._measured_since = 0.0
        self._left_requests_behind = False

    @property
    def _needs_power(self) -> bool:
        return bool(self._power) and self._asked.required

    def start(self) -> None:
        if not (vendor := self._plan.gpu_vendor) or self._plan.deployment.simulated:
            return
        nodes = self._nodes
        for index, gpus in self._gpus.items():
            command = nodes.script_command(index, "gpu_users.sh", nodes.tag())
            self._users[index] = GpuUserLog(command, gpus, nodes.facts[index])
            if self._asked.enabled:
                self._power[index] = PowerLog(nodes.command(index, power_command(vendor)))

    def wait_for_power(self) -> None:
        """A recipe that requires power fails now, and not after the model has loaded."""
        deadline = time.monotonic() + self._asked.startup_timeout_seconds
        while self._needs_power and (silent := self._without_power()):
            if time.monotonic() > deadline:
                cause = f"The recipe requires telemetry, but node {silent[0]} tells no GPU power."
                advice = "Put nvidia-smi or amd-smi on its PATH, or unset telemetry.required."
                raise Failure(Diagnosis(cause=cause, advice=advice))
            self._watch.pause(0.1)

    def deployment_is_up(self) -> None:
        for log in self._users.values():
            log.deployment_is_up()

    def wait_until_quiet(self, timeout_s: float) -> None:
        """Waits until the last point's requests have ended, and no other process uses the GPUs."""
        deadline = time.monotonic() + timeout_s
        while intruders := self._intruders(time.monotonic()):
            if time.monotonic() > deadline:
                cause = f"For {timeout_s:g} s, {intruders[0]}."
                raise Failure(Diagnosis(cause=cause, advice=OCCUPIED_ADVICE))
            self._watch.pause(0.2)
        self._before = self._engines.drained(self._watch.pause, self._left_requests_behind)

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._when_warm, self._during, self._measured_since = None, [], time.monotonic()
        if not self._asked.enabled:
            yield
            return
        with sampled(lambda: (time.time(), self._engines.read())) as self._during:
            yield

    def end_warmup(self) -> None:
        """The engines' figures count from here."""
        self._when_warm, self._measured_since = self._engines.read(), time.monotonic()
        self._during.clear()

    def findings(
        self, point: Point, records: Records
    ) -> tuple[list[str], Telemetry | None, RoleSeries]:
        """Returns how the point differed from what its recipe describes, and its figures."""
        self._left_requests_behind = bool(records.failures) or not point.sent_load
        if not isinstance(point, Load | Command):  # only speed suffers from these faults
            return [], None, {}
        faults = self._intruders(self._measured_since)
        unchecked = [
            f"other processes on the GPUs of node {index}: its driver lists no processes"
            for index, log in self._users.items()
            if not log.sees_processes(self._measured_since)
        ]
        if self._plan.remote:
            unchecked.append("other users' requests: an endpoint does not tell of them")
        bare = Telemetry(unchecked=unchecked) if unchecked else None
        if not isinstance(point, Load) or not isinstance(records, LoadRecords):
            return faults, bare, {}
        before, during = self._when_warm or self._before, list(self._during)
        timed = [(0.0, before), *during]
        if records.stopped:  # its engines may no longer answer
            return faults, bare, self._role_series(records, timed)
        after = self._engines.read()
        workers = check_workers(self._plan, point, before, after)
        faults += [] if records.failures else workers.faults
        roles = [worker.role for worker in self._plan.workers]
        power = self._power_of(self._plan.deployment.slots)
        readings = [before, *(reading for _, reading in during), after]
        telemetry = point_telemetry(records, roles, readings, power)
        is_long = max(records.sent_s, default=0) > LONG_POINT_S
        if self._needs_power and is_long and not telemetry.watts:
            faults.append("GPU power is required, but was not sampled throughout")
        engine = telemetry.engine | workers.figures
        telemetry = replace(telemetry, engine=engine, unchecked=unchecked + workers.unchecked)
        return faults, telemetry, self._role_series(records, [*timed, (time.time(), after)])

    def stop(self) -> None:
        for power in self._power.values():
            power.close()
        for users in self._users.values():
            users.close()

    def _intruders(self, since: float) -> list[str]:
        return [
            f"another process ({user.pid}) used GPU {user.gpu} of node {index}"
            for index, log in self._users.items()
            for user in log.intruders(since)
        ]

    def _role_series(self, records: LoadRecords, timed: list[tuple[float, Readings]]) -> RoleSeries:
        roles, slots = [worker.role for worker in self._plan.workers], self._plan.deployment.slots
        power = {role: self._power_of([s for s in slots if s.role == role]) for role in set(roles)}
        return role_series(records, roles, [one for one in timed if one[1]], power)

    def _power_of(self, slots: Sequence[Slot]) -> list[tuple[PowerLog, set[int]]]:
        """Lists the log of each node that has one of the slots, with their GPUs there."""
        found = []
        for index, log in self._power.items():
            gpus = (gpu for slot in slots if slot.node_index == index for gpu in slot.gpus)
            found.append((log, set(map(self._nodes.facts[index].smi_index, gpus))))
        return [(log, gpus) for log, gpus in found if gpus]

    def _power_indices(self, index: int) -> set[int]:
        return {self._nodes.facts[index].smi_index(gpu) for gpu in self._gpus[index]}

    def _without_power(self) -> list[int]:
        return [i for i, log in self._power.items() if not self._power_indices(i) <= log.gpus]
