"""Jobs that were rendered and have not been seen to end."""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from servemake.cluster.job_spec import JobSpec
from servemake.cluster.slurm.directives import QueuedJob, queued_jobs
from servemake.errors import InputError
from servemake.formats.results import Diagnosis, JobRecord
from servemake.job.supervisor import RESUME
from servemake.masking.logs import publishable
from servemake.store.files import load, save
from servemake.store.layout import Layout
from servemake.store.locks import is_locked

LONGEST_ENDING_S = 60


@dataclass(frozen=True)
class OpenJob:
    spec: JobSpec
    queued: QueuedJob | None
    supervised: bool

    @property
    def is_live(self) -> bool:
        return bool(self.queued) or self.supervised

    @property
    def state(self) -> str:
        return "queued" if self.queued and self.queued.state == "PENDING" else "running"


def open_jobs(layout: Layout) -> list[OpenJob]:
    specs = list(_open_orders(layout))
    uses_slurm = any(spec.launch.launcher.has_scheduler for spec in specs) and shutil.which(
        "squeue"
    )
    queue = queued_jobs(Path.cwd()) if uses_slurm else {}
    return [
        OpenJob(
            spec,
            queue.get(_output_folder(layout, spec)),
            is_locked(layout.job(spec.id).lock),
        )
        for spec in specs
    ]


def _output_folder(layout: Layout, spec: JobSpec) -> str:
    """The executor names the folder of a job's output after the rule's wildcards."""
    return f"{layout.root}_{spec.id}".replace("/", "_")


def _last_words(layout: Layout, spec: JobSpec) -> list[str]:
    logs = [*Path(".snakemake/slurm_logs").glob(f"*/{_output_folder(layout, spec)}/*.log")]
    logs += layout.job(spec.id).root.glob("supervisor.log")
    lines = [line for log in logs for line in log.read_text(errors="replace").splitlines()]
    errors = [line[:500] for line in lines if re.search("error|not found", line, re.IGNORECASE)]
    return [publishable(re.sub(r" ON \S+", "", line), {}) for line in errors[-5:]]


def _open_orders(layout: Layout) -> Iterator[JobSpec]:
    for marker in sorted(layout.open_jobs.glob("*")):
        with suppress(FileNotFoundError, InputError):
            yield load(layout.job(marker.name).spec, JobSpec)


def settle_ended(layout: Layout) -> list[OpenJob]:
    """Closes the jobs that have ended, and gives the others."""
    jobs = _wait_for_endings(layout)
    for job in jobs:
        if not job.is_live:
            _settle(layout, job.spec)
    return [job for job in jobs if job.is_live]


def record_of(layout: Layout, spec: JobSpec) -> JobRecord:
    path = layout.job_record(spec.key, spec.id)
    any(path.parent.iterdir())  # makes NFS notice that another node has replaced the file
    return load(path, JobRecord)


def _wait_for_endings(layout: Layout) -> list[OpenJob]:
    """Gives a job that was cancelled, or that has lost its controller, time to leave."""
    deadline = time.monotonic() + LONGEST_ENDING_S
    while True:
        jobs = open_jobs(layout)
        ending = any(j.queued.state == "COMPLETING" if j.queued else j.supervised for j in jobs)
        if not ending or time.monotonic() > deadline:
            return jobs
        time.sleep(0.5)


def _settle(layout: Layout, spec: JobSpec) -> None:
    """Closes the record of a job that has ended, if the job could not."""
    with suppress(FileNotFoundError, InputError):
        record = record_of(layout, spec)
        if record.state in ("queued", "running"):
            cause = "The job was cancelled or refused before it started."
            if record.state == "running":
                cause = "The job ended without a word: it was killed, or its first node failed."
            lines = _last_words(layout, spec)
            record.state = "failed"
            record.diagnosis = Diagnosis(cause=cause, log_lines=lines, advice=RESUME)
            save(layout.job_record(spec.key, spec.id), record)
    (layout.open_jobs / spec.id).unlink(missing_ok=True)
