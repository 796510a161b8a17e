"""Observes the conditions that a job really runs under, from where it runs."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from servemake.client.accuracy.evals import with_data
from servemake.cluster.conditions.inspection import Inspector, host_marks
from servemake.cluster.conditions.references import harness_files
from servemake.cluster.job_spec import JobSpec, Task
from servemake.cluster.programs import run_program
from servemake.errors import LaunchError
from servemake.formats.keys import point_key
from servemake.formats.points import Aiperf, Eval, Load, Point, Profile, Search
from servemake.formats.results import Conditions, Provenance
from servemake.recipes.datasets import data_digest
from servemake.store.cache import Cache

_DRIVER = (
    "nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep -m1 '^[0-9]' "
    "|| cat /sys/module/amdgpu/version 2>/dev/null; true"
)


class ConditionObserver:
    """Looks twice: while the model loads, which costs no GPU time, and when it is ready."""

    def __init__(self, spec: JobSpec, hosts: list[str]) -> None:
        self._spec, self._launch, self._hosts = spec, spec.launch, hosts
        self._digests = Cache(Path(os.devnull), "digests", str, None)  # it is never saved
        pool = ThreadPoolExecutor(2)
        self._at_start, self._driver = pool.submit(self._look), pool.submit(self._read_driver)
        pool.shutdown(wait=False)

    def when_ready(self, expected: Provenance) -> Provenance:
        """Returns what was expected at submission, corrected by what the job sees."""
        first, seen = self._at_start.result(), self._look()
        inputs = expected.inputs | seen.inputs | self._driver.result()
        if first.inputs.get("model files") != seen.inputs.get("model files"):
            inputs["model files"] = "changing while they were loaded"
        hosts = {} if self._launch.launcher.is_local else host_marks(self._hosts)
        return replace(
            expected,
            model_revision=seen.model_revision or expected.model_revision,
            image_digest=seen.image_digest or expected.image_digest,
            inputs=inputs,
            circumstances=expected.circumstances | ({"hosts": " ".join(hosts)} if hosts else {}),
        )

    def _look(self) -> Provenance:
        return _inspector(self._spec, self._hosts, self._digests).provenance(self._spec.references)

    def _read_driver(self) -> Conditions:
        plan, launcher = self._launch.plan, self._launch.launcher
        if not plan.gpu_vendor or plan.deployment.simulated:
            return {}
        with suppress(LaunchError):
            lines = run_program(launcher.on_host(self._hosts[0], ["sh", "-c", _DRIVER])).split()
            return {"driver": lines[-1]} if lines else {}
        return {}


def harness_conditions(spec: JobSpec, point: Point) -> Conditions:
    clients = (task.client for task in spec.measuring.tasks if task.point == point)
    scripts = harness_files(next(clients, None))
    return _inspector(spec, []).harness(scripts, spec.references.mounts) if scripts else {}


def with_present_data(point: Point) -> Point:
    """Returns the point with the present digest of its data file, which may have been edited."""
    if isinstance(point, Search | Profile):
        return replace(point, load=with_present_data(point.load))
    if isinstance(point, Load | Aiperf) and point.data_digest:
        digest = data_digest(Path(point.trace or getattr(point, "dataset", "")))
        return replace(point, data_digest=(digest or point.data_digest)[: len(point.data_digest)])
    return with_data(point, None) if isinstance(point, Eval) else point


def for_present_data(deployment_key: str, task: Task) -> Task:
    point = with_present_data(task.point)
    if point == task.point:
        return task
    return replace(task, point=point, key=point_key(deployment_key, point), stored=())


def _inspector(spec: JobSpec, hosts: list[str], digests: Cache[str] | None = None) -> Inspector:
    launch = spec.launch
    files = launch.launcher.files(hosts, digests)
    return Inspector(launch.site, launch.launcher, launch.runtime, files)
