"""Tells the state of each job that has been claimed and has not been seen to end."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from servemake.cluster.slurm.commands import SlurmBusy
from servemake.cluster.slurm.queue import QueuedJob, queued_jobs
from servemake.errors import InputError
from servemake.formats.results import JobRecord
from servemake.store.claims import Claim, read_claim, read_claims
from servemake.store.files import load
from servemake.store.layout import Layout
from servemake.store.locks import is_locked


@dataclass(frozen=True)
class OpenJob:
    claim: Claim
    is_live: bool
    state: str = "running"
    queued: QueuedJob | None = None
    stranded: QueuedJob | None = None  # it waits in Slurm for a study that has been moved
    is_certain: bool = True  # false if Slurm did not answer

    @property
    def slurm_id(self) -> str | None:
        return self.queued.slurm_id if self.queued else self.claim.slurm_id


def open_jobs(layout: Layout, timeout_s: float = 15) -> list[OpenJob]:
    claims = read_claims(layout)
    is_needed = any(claim.has_scheduler and claim.is_submitted for claim in claims)
    queue = read_queue(timeout_s) if is_needed else []
    return [open_job(layout, claim, queue) for claim in claims]


def read_queue(timeout_s: float) -> list[QueuedJob] | None:
    """Returns None if Slurm does not answer, or if this machine cannot ask it."""
    with suppress(SlurmBusy):
        return queued_jobs(timeout_s) if shutil.which("squeue") else None
    return None


def open_job(layout: Layout, claim: Claim, queue: list[QueuedJob] | None) -> OpenJob:
    call_is_alive = bool(claim.call_id) and is_locked(layout.call_lock(claim.call_id))
    if not claim.is_submitted:
        return OpenJob(claim, call_is_alive, "waiting")
    if claim.host:
        host, record = read_claim(layout, claim.host), record_of(layout, claim)
        is_up = bool(host and open_job(layout, host, queue).is_live)
        return OpenJob(claim, is_up and bool(record and record.is_open))
    if not claim.has_scheduler:
        is_running = is_locked(layout.job(claim.job).lock)
        return OpenJob(claim, is_running or call_is_alive)
    if queue is None:
        record = record_of(layout, claim)
        state = "running" if record and record.timeline else "queued"
        return OpenJob(claim, not record or record.state != "finished", state, is_certain=False)
    named = [job for job in queue if job.is_named(claim.job)]
    for job in named:
        if job.study.exists() and job.study.samefile(Path.cwd()):
            return OpenJob(claim, True, "queued" if job.state == "PENDING" else "running", job)
    own = [
        job for job in named if claim.slurm_id in (None, job.slurm_id) and not job.study.exists()
    ]
    if own and own[0].state != "PENDING":
        return OpenJob(claim, True, "running", own[0])
    # While its call lives, a job that Slurm does not list yet is still being submitted.
    return OpenJob(claim, call_is_alive and not own, "waiting", stranded=own[0] if own else None)


def is_kept_alive(layout: Layout, claim: Claim) -> bool:
    """Such a job has measured its points, so no other call needs to wait for it."""
    return claim.keeps_alive and layout.job(claim.job).kept_alive.exists()


def record_of(layout: Layout, claim: Claim) -> JobRecord | None:
    path = layout.job_record(claim.deployment_key, claim.job_id)
    with suppress(FileNotFoundError, InputError):
        any(path.parent.iterdir())  # makes NFS notice that another node has replaced the file
        return load(path, JobRecord)
    return None
