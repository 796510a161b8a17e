"""What the workflow tells its user, beside Snakemake's own log."""

import threading
from collections.abc import Iterable
from pathlib import Path

from servemake.cluster.job_spec import JobSpec
from servemake.formats.labels import label
from servemake.messages import print_message
from servemake.study.agenda import Item, cost_of, hours_text
from servemake.study.launches import NewJob
from servemake.study.study import Study
from servemake.study.submission import NOT_SUBMITTED


def agenda_lines(study: Study, agenda: list[Item], launches: list[NewJob]) -> Iterable[str]:
    total = 0.0
    for launch in launches:
        deployment = launch.spec.launch.plan.deployment
        names = ", ".join(item.staleness.variant.name for item in launch.items)
        cost = cost_of(study, launch.items)
        total += 0 if launch.refusal else cost.gpu_hours
        size = f"{deployment.nodes} node{'s' * (deployment.nodes > 1)}, {deployment.gpus} GPU"
        size += "s" * (deployment.gpus > 1)
        simulated = ", simulated" if deployment.simulated else ""
        verb = "cannot run" if launch.refusal else "measure"
        yield f"{verb} {names} ({deployment.topology}): {size}, {cost}{simulated}"
        if launch.refusal:
            yield f"  {launch.recipes[0].path}: {launch.refusal}"
        reasons = dict.fromkeys(reason for item in launch.items for reason in item.reasons)
        yield f"  why: {'; '.join(r for r in reasons if not r.startswith(NOT_SUBMITTED))}"
        yield from (f"  note: {note}" for note in launch.notes)
        if launch.spec.measuring.tasks:
            yield f"  points: {'; '.join(label(t.point) for t in launch.spec.measuring.tasks)}"
    for item in agenda:
        name = item.staleness.variant.name
        for job in item.live:
            yield f"{name} is {job.state}" + (
                f" as Slurm job {job.queued.slurm_id}" if job.queued else ""
            )
        if item.state == "failed" and not item.launches:
            yield f"{name} is not tried again: {'; '.join(item.reasons)}"
    fresh = sum(item.state == "fresh" for item in agenda)
    jobs = sum(not launch.refusal for launch in launches)
    is_free = jobs and not any(_holds_gpus(one.spec) for one in launches if not one.refusal)
    yield f"{fresh} of {len(agenda)} recipes are fresh. New jobs: {jobs}, {hours_text(total)}" + (
        ", none of them on a real GPU." if is_free else "."
    )


def _holds_gpus(spec: JobSpec) -> bool:
    """Under Slurm, a rehearsal makes the recipe's real request."""
    is_real = spec.launch.launcher.has_scheduler or not spec.launch.plan.deployment.simulated
    return bool(spec.launch.plan.gpu_vendor) and is_real


def outcome_lines(study: Study, agenda: list[Item]) -> Iterable[str]:
    for item in agenda:
        staleness = study.staleness(item.staleness.variant)
        name, failure = staleness.variant.name, staleness.failure and staleness.failure.diagnosis
        if failure and not failure.cause.startswith(NOT_SUBMITTED):
            yield f"{name} failed: {failure.cause}"
        if invalid := [p for p, attempts in staleness.counted.items() if not attempts[-1].valid]:
            yield f"{name} has invalid points: {'; '.join(map(label, invalid))}"


class Relay:
    """Repeats the jobs' progress files here: a Slurm job's own output reaches no terminal."""

    def __init__(self, files: dict[Path, str]) -> None:
        self._names = files
        self._offsets = {path: path.stat().st_size if path.exists() else 0 for path in files}
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopped.wait(0.5 + len(self._names) / 100):
            self._repeat()
        self._repeat()

    def _repeat(self) -> None:
        for path in filter(Path.exists, self._names):
            with path.open("rb") as file:
                file.seek(self._offsets[path])
                lines = [line for line in file if line.endswith(b"\n")]
            self._offsets[path] += sum(map(len, lines))
            for line in lines:
                print_message(f"[{self._names[path]}] {line.decode(errors='replace').rstrip()}")
