"""Takes traces of a deployment that was started under a profiler."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import requests
from msgspec.structs import replace

from servemake.client.http.session import direct_session
from servemake.client.http.target import Target
from servemake.cluster.job_spec import Task
from servemake.errors import LaunchError
from servemake.formats.points import Load, Profile
from servemake.formats.records import ProfileRecords
from servemake.job.diagnosis.watch import Failure
from servemake.job.live_deployment import LiveDeployment

CONTROL_TIMEOUT_S = 1800  # an engine answers only when it has written its trace
QUIET_S = 3  # traces that have not grown for this long are whole
FIRST_TRACE_S = 120


def take_profile(live: LiveDeployment, point: Profile, salt: str) -> ProfileRecords:
    def send(load: Load) -> None:
        live.take(Task(point=load, key="", last_attempt=0), f"{salt}-{time.time_ns()}", _ignore)

    error, load = None, replace(point.load, warmup=0)
    try:
        if point.load.warmup:
            send(replace(load, requests=point.load.warmup))
        if point.ends_after_s is None:
            live.watch.during(lambda: _tell(live, point, "start"))
            send(load)
            with suppress(LaunchError):  # one that has passed its last step has stopped already
                live.watch.during(lambda: _tell(live, point, "stop"))
        else:
            _fill_window(live, point, lambda: send(load))
    except Failure as failure:  # a profiler ends its program with the capture
        error = failure.diagnosis.cause
    except LaunchError as refusal:
        return ProfileRecords(files=[], error=str(refusal))
    files = _wait_for_traces(live, 0 if error else FIRST_TRACE_S)
    if files:
        return ProfileRecords(files=[str(path.relative_to(live.layout.root)) for path in files])
    return ProfileRecords(files=[], error=error or "the profiler wrote no trace")


def _ignore(done: int, total: int) -> None:
    pass


def _tell(live: LiveDeployment, point: Profile, verb: str) -> None:
    plan = live.spec.launch.plan
    controls = {(str(worker.role), worker.index): worker.control for worker in plan.workers}
    prefix = "/engine" if plan.readiness.protocol == "dynamo" else ""
    for role, index, start, stop in point.workers:
        if not (control := controls[role, index]):
            continue
        body = {
            "output_dir": f"{live.log_dir(role)}/profiles/{role}",
            "start_step": start,
            "num_steps": stop - start,
            "activities": ["CPU", "GPU"] if point.profiler == "torch" else ["CUDA_PROFILER"],
        }
        url = live.nodes.url(control, f"{prefix}/{verb}_profile")
        try:
            with direct_session() as http:
                http.post(
                    url,
                    json=body if verb == "start" else {},
                    headers=Target(url).headers,
                    timeout=CONTROL_TIMEOUT_S,
                ).raise_for_status()
        except requests.RequestException as error:
            raise LaunchError(
                f"{role} worker {index} did not {verb} its profiler: {error}"
            ) from None


def _fill_window(live: LiveDeployment, point: Profile, send: Callable[[], None]) -> None:
    """The window counts from a worker's own start, which lies between ours and its readiness."""
    end = time.monotonic() + (point.ends_after_s or 0)
    while time.monotonic() < end and not _traces(live):
        send()
    if point.profiler == "rocprofv3" and not _traces(live):  # it writes when its program ends
        tag = f"{live.nodes.values['RANDOM_HEX']}.worker."
        live.nodes.each(lambda index: live.nodes.run(index, "finish.sh", tag))


def _traces(live: LiveDeployment) -> dict[Path, int]:
    live.nodes.download_logs()
    found = (live.layout.job(live.spec.id).logs / "profiles").rglob("*")
    return {path: size for path in found if path.is_file() and (size := path.stat().st_size)}


def _wait_for_traces(live: LiveDeployment, timeout_s: float) -> list[Path]:
    timeout_s = min(timeout_s, live.spec.measuring.timeouts.token_s)
    deadline, known = time.monotonic() + timeout_s, _traces(live)
    while known or time.monotonic() < deadline:
        time.sleep(0.2 if live.spec.launch.plan.deployment.simulated else QUIET_S)
        before, known = known, _traces(live)
        if known and known == before:
            break
    return sorted(known)
