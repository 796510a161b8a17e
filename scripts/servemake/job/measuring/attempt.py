"""Makes one attempt at one point: runs it, judges it, and checks that the deployment lives on."""

import time
from collections.abc import Callable
from typing import NamedTuple

from servemake.client.http.refusals import is_lasting, remedy_for
from servemake.cluster.job_spec import Task
from servemake.formats.labels import label
from servemake.formats.points import Limits, Load, Point
from servemake.formats.records import LoadRecords, Records
from servemake.formats.results import Diagnosis, Measurement
from servemake.job.diagnosis.signatures import recognise
from servemake.job.diagnosis.watch import CULPRIT_WAIT_S
from servemake.job.journal import Journal
from servemake.job.live_deployment import LiveDeployment
from servemake.metrics.kinds import reasons_against
from servemake.metrics.summary import summarize
from servemake.metrics.wording import figure
from servemake.search.observations import as_sent

PROGRESS_EVERY_S = 60
COLUMNS = 80
RECOVERY_S = 30  # for an answer after failed requests, if the workers do nothing meanwhile
SECOND_LOOK_S = 10  # the same after a stall, which has been a long wait already


class Attempt(NamedTuple):
    measurement: Measurement
    reasons: list[str]  # why it is invalid
    cause: Diagnosis | None = None  # what is known about its failed requests
    will_recur: bool = False


def attempt(
    live: LiveDeployment,
    journal: Journal,
    task: Task,
    *,
    is_probe: bool = False,
    limits: Limits = (),
) -> Attempt:
    """A probe, or a point that was given up, only steers a search and is not stored."""
    point, watch = task.point, live.watch
    name = f"probe of {label(point)}" if is_probe else label(point)
    journal.begin("point", name)
    salt = f"{live.nodes.values['RANDOM_HEX']}-{journal.record.id}-{len(journal.record.timeline)}"
    with live.sampler.watching():
        records = live.take(task, salt, _progress(journal, point), limits, is_probe=is_probe)
    journal.begin("idle", ended=None if records.was_cut_short else point)
    if isinstance(point, Load) and isinstance(records, LoadRecords):
        point = as_sent(point, records)
    if records.failures:
        watch.pause(CULPRIT_WAIT_S)  # if a process has died, this raises and nothing is stored

    missing = watch.during(live.readiness.missing_twice)
    faults, telemetry, role_series = live.sampler.findings(point, records)
    faults = [f"after the point, {missing.cause}", *faults] if missing else faults
    measurement = journal.measurement(point, records, faults, telemetry)
    measurement.role_series = role_series
    if not is_probe and point == task.point:
        journal.store(measurement)
    reasons = reasons_against(measurement, live.measuring.max_failed_fraction)
    room = COLUMNS - len(f"[{live.spec.name}] ")  # the workflow puts this before each line
    journal.say(result_lines(name, measurement, reasons, room, is_simulated=journal.is_simulated))
    watch.pause()

    cause, will_recur = _cause_of_failures(live, point, records) if reasons else (None, False)
    if missing:
        live.readiness.wait_for_return(f"After {label(point)}")
    if reasons and not live.plan.client_serves:
        _check_still_serving(live, records)
    live.forget_log_lines()
    return Attempt(measurement, reasons, cause, will_recur)


def result_lines(
    name: str, measurement: Measurement, reasons: list[str], room: int, *, is_simulated: bool
) -> str:
    """The figures of a load point get a line of their own if one line has no room for them."""
    point, records = measurement.point, measurement.records
    if reasons:
        return f"{name}: INVALID: {'; '.join(reasons)}"
    if not (isinstance(point, Load) and isinstance(records, LoadRecords)) or records.stopped:
        return f"{name}: {records.result}"
    metrics = summarize(point, records)
    medians = {"TTFT": metrics.ttft_p50_ms, "TPOT": metrics.tpot_p50_ms}
    latencies = ", ".join(f"{what} {figure(ms)} ms" for what, ms in medians.items() if ms)
    figures = f"{figure(metrics.output_tok_s)} tok/s out" + f", p50 {latencies}" * bool(latencies)
    figures += " (simulated)" * is_simulated
    line = f"{name}: {figures}"
    return line if len(line) <= room else f"{name}:\n  {figures}"


def _cause_of_failures(
    live: LiveDeployment, point: Point, records: Records
) -> tuple[Diagnosis | None, bool]:
    """Failed requests confirm a fatal log line. Only a lack of memory leaves an engine usable."""
    if not (failures := records.failures):
        return None, False
    if logged := live.watch.logged_cause():
        if logged.outlook != "recurs":
            raise live.watch.explain(Diagnosis(cause=f"Requests of {label(point)} failed."))
        return logged, True
    for error in set(failures):
        if (signature := recognise(error)) and signature.outlook == "recurs":
            cause, advice = f"The server {signature.cause}.", signature.advice
            return Diagnosis(cause=cause, log_lines=[error], advice=advice, outlook="recurs"), True
    remedy = remedy_for(failures)
    symptom = Diagnosis(
        cause=f"The first failure of {label(point)}: {failures[0]}.",
        advice=remedy.in_recipe if remedy else None,
    )
    return live.watch.explain(symptom).diagnosis, all(map(is_lasting, failures))


def _check_still_serving(live: LiveDeployment, records: Records) -> None:
    timeouts = live.measuring.timeouts
    idle_s = min(RECOVERY_S, timeouts.token_s)
    if records.stall:
        idle_s = min(SECOND_LOOK_S, timeouts.token_s / 4)
    for _ in range(2):  # one failed probe proves nothing, but a second long wait adds nothing
        asked = time.monotonic()
        if not (failure := live.serving.failure(idle_s, timeouts.start_s)):
            return
        if time.monotonic() - asked > idle_s:
            break
        live.watch.pause(1)
    advice = "Read the workers' logs from the time of the last token."
    cause = f"The deployment stopped serving: {records.stall or failure}."
    raise live.watch.explain(Diagnosis(cause=cause, advice=advice))


def _progress(journal: Journal, point: Point) -> Callable[[int, int], None]:
    said = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal said
        journal.show(requests=(done, total))
        if time.monotonic() - said > PROGRESS_EVERY_S:
            said = time.monotonic()
            journal.say(f"{label(point)}: {done} of {total} requests")

    return report
