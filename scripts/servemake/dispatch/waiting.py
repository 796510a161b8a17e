"""Waits for jobs to end. However many there are, they share one request to Slurm's queue."""

import threading
import time

from msgspec.structs import replace

from servemake.cluster.slurm.commands import ask_slurm
from servemake.cluster.slurm.queue import QueuedJob
from servemake.dispatch.records import close_job
from servemake.errors import LaunchError
from servemake.messages import print_message
from servemake.store.claims import Claim, read_claim
from servemake.store.files import write_atomically
from servemake.store.layout import Layout
from servemake.study.open_jobs import OpenJob, is_kept_alive, open_job, read_queue, record_of

LONGEST_POLL_S = 30


class Waiter:
    def __init__(self, layout: Layout, call_id: str, interrupted: threading.Event) -> None:
        self._layout, self._call_id, self._interrupted = layout, call_id, interrupted
        self._lock = threading.Lock()
        self._started, self._read_at = time.monotonic(), float("-inf")
        self._queue: list[QueuedJob] | None = []
        self.watched: dict[str, OpenJob] = {}

    def look(self, claim: Claim, not_before: float) -> OpenJob:
        """Tells a job's state, from a reading of the queue that began after this moment."""
        if claim.call_id == self._call_id and claim.is_submitted:
            claim = replace(claim, call_id="")  # this call knows that it has finished submitting
        is_in_slurm = claim.has_scheduler and claim.is_submitted
        return open_job(self._layout, claim, self.queue(not_before) if is_in_slurm else [])

    def queue(self, not_before: float) -> list[QueuedJob] | None:
        with self._lock:
            if self._read_at < not_before:
                had_answered, self._read_at = self._queue is not None, time.monotonic()
                self._queue = read_queue(timeout_s=120)
                if had_answered and self._queue is None:
                    print_message("Slurm does not answer. The jobs run on, and are waited for.")
            return self._queue

    def wait(self, claim: Claim) -> None:
        """Returns when the job has ended and its record is closed."""
        began = time.monotonic()
        try:
            while (now := read_claim(self._layout, claim.job)) and now.job_id == claim.job_id:
                job = self.watched[claim.job] = self._poll(now, began)
                if not job.is_live:
                    return close_job(self._layout, job)
                is_foreign = now.call_id != self._call_id
                if is_foreign and is_kept_alive(self._layout, now):
                    return None
                if self._interrupted.is_set() and (is_foreign or not job.is_certain):
                    return None
                time.sleep(0.1 + len(self.watched) / 50)
        finally:
            self.watched.pop(claim.job, None)
        return None

    def _poll(self, claim: Claim, began: float) -> OpenJob:
        record, now = record_of(self._layout, claim), time.monotonic()
        if claim.has_scheduler and record and record.state == "finished":
            return OpenJob(claim, is_live=False)
        # A job that has failed is about to leave the queue, unless Slurm runs it again.
        is_ending = self._interrupted.is_set() or (record and not record.is_open)
        pause_s = min(2 + (now - self._started) / 20, LONGEST_POLL_S)
        last = self.watched.get(claim.job)
        if is_ending and not (last and last.state == "queued"):
            pause_s = 0.5
        job = self.look(claim, max(began, now - pause_s))
        return job if job.is_live else self.look(claim, now)


def cancel(layout: Layout, jobs: list[OpenJob]) -> None:
    """A job also ends itself when it finds the request, even if Slurm cannot be reached."""
    for job in jobs:
        write_atomically(layout.job(job.claim.job).cancel_request, b"", durable=False)
    held = [job.queued for job in jobs if job.queued and job.queued.state != "COMPLETING"]
    if ids := [job.slurm_id for job in held]:
        try:
            ask_slurm("scancel", *ids, timeout_s=20)
        except LaunchError as error:
            print_message(f"warning: Slurm jobs {', '.join(ids)} may still be queued: {error}")
