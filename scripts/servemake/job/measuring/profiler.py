"""Takes traces of a deployment that was started under a profiler."""

import time
from collections.abc import Callable, Iterable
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
DYNAMO_PREFIXES = ("/engine/control", "/engine")  # from version 1.3, and before it


def take_profile(live: LiveDeployment, point: Profile, salt: str) -> ProfileRecords:
    def send(load: Load, progress: Callable[[int, int], None] = lambda *_: None) -> None:
        live.take(Task(point=load, key="", last_attempt=0), f"{salt}-{time.time_ns()}", progress)

    def start_late_windows(done: int, _: int) -> None:
        if done >= load.concurrency and late:
            _tell(live, point, "start", [late.pop() for _ in list(late)])

    error, load, engine = None, replace(point.load, warmup=0), live.plan.deployment.engine
    # SGLang counts a window's first step from its own start, which lies far back by now. So a
    # window that should skip the ramp is opened when the first round of requests has ended.
    can_wait = engine == "sglang" and load.requests >= 2 * load.concurrency
    late = [window for window in point.workers if can_wait and window[2]]
    try:
        # TensorRT-LLM counts from its own start too, and cannot be told when to begin.
        if point.load.warmup and (engine != "trtllm" or point.ends_after_s is not None):
            send(replace(load, requests=point.load.warmup))
        if point.ends_after_s is None:
            early = [window for window in point.workers if window not in late]
            live.watch.during(lambda: _tell(live, point, "start", early))
            send(load, start_late_windows)
            with suppress(LaunchError):  # one that has passed its last step has stopped already
                live.watch.during(lambda: _tell(live, point, "stop", point.workers))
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


def _tell(
    live: LiveDeployment, point: Profile, verb: str, windows: Iterable[tuple[str, int, int, int]]
) -> None:
    plan = live.plan
    controls = {(str(worker.role), worker.index): worker.control for worker in plan.workers}
    prefixes = DYNAMO_PREFIXES if plan.readiness.protocol == "dynamo" else ("",)
    for role, index, start, stop in windows:
        if not (control := controls[role, index]):
            continue
        body = {
            "output_dir": f"{live.log_dir(role)}/profiles/{role}",
            "start_step": start,
            "num_steps": stop - start,
            "activities": ["CPU", "GPU"] if point.profiler == "torch" else ["CUDA_PROFILER"],
        }
        try:
            with direct_session() as http:
                for prefix in prefixes:
                    url = live.nodes.url(control, f"{prefix}/{verb}_profile")
                    response = http.post(
                        url,
                        json=body if verb == "start" else {},
                        headers=Target(url).headers,
                        timeout=CONTROL_TIMEOUT_S,
                    )
                    if response.status_code != requests.codes.not_found:
                        break
                response.raise_for_status()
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
        live.nodes.finish_workers()


def _traces(live: LiveDeployment) -> dict[Path, int]:
    live.nodes.download_logs()
    found = (live.layout.job(live.spec.id).logs / "profiles").rglob("*")
    return {path: size for path in found if path.is_file() and (size := path.stat().st_size)}


def _wait_for_traces(live: LiveDeployment, timeout_s: float) -> list[Path]:
    timeout_s = min(timeout_s, live.measuring.timeouts.token_s)
    deadline, known = time.monotonic() + timeout_s, _traces(live)
    while known or time.monotonic() < deadline:
        time.sleep(0.2 if live.plan.deployment.simulated else QUIET_S)
        before, known = known, _traces(live)
        if known and known == before:
            break
    return sorted(known)
