"""Jobs that were rendered and have not been seen to end."""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from servemake.errors import InputError
from servemake.launch.order import Order
from servemake.launch.privacy import publishable
from servemake.launch.slurm import QueuedJob, queued_jobs
from servemake.launch.supervisor import RESUME
from servemake.store.files import load, save
from servemake.store.formats import Diagnosis, JobRecord
from servemake.store.layout import Layout
from servemake.store.locks import is_locked

LONGEST_ENDING_S = 60


@dataclass(frozen=True)
class OpenJob:
    order: Order
    queued: QueuedJob | None
    supervised: bool

    @property
    def is_live(self) -> bool:
        return bool(self.queued) or self.supervised

    @property
    def state(self) -> str:
        return "queued" if self.queued and self.queued.state == "PENDING" else "running"


def open_jobs(layout: Layout) -> list[OpenJob]:
    orders = list(_open_orders(layout))
    uses_slurm = any(order.launcher == "srun" for order in orders) and shutil.which("squeue")
    queue = queued_jobs(Path.cwd()) if uses_slurm else {}
    return [
        OpenJob(
            order,
            queue.get(_output_folder(layout, order)),
            is_locked(layout.job(order.id).lock),
        )
        for order in orders
    ]


def _output_folder(layout: Layout, order: Order) -> str:
    """The executor names the folder of a job's output after the rule's wildcards."""
    return f"{layout.root}_{order.id}".replace("/", "_")


def _last_words(layout: Layout, order: Order) -> list[str]:
    logs = [*Path(".snakemake/slurm_logs").glob(f"*/{_output_folder(layout, order)}/*.log")]
    logs += layout.job(order.id).root.glob("supervisor.log")
    lines = [line for log in logs for line in log.read_text(errors="replace").splitlines()]
    errors = [line[:500] for line in lines if re.search("error|not found", line, re.IGNORECASE)]
    return [publishable(re.sub(r" ON \S+", "", line), {}) for line in errors[-5:]]


def _open_orders(layout: Layout) -> Iterator[Order]:
    for marker in sorted(layout.open_jobs.glob("*")):
        with suppress(FileNotFoundError, InputError):
            yield load(layout.job(marker.name).order, Order)


def settle_ended(layout: Layout) -> list[OpenJob]:
    """Closes the jobs that have ended, and gives the others."""
    jobs = _wait_for_endings(layout)
    for job in jobs:
        if not job.is_live:
            _settle(layout, job.order)
    return [job for job in jobs if job.is_live]


def record_of(layout: Layout, order: Order) -> JobRecord:
    path = layout.job_record(order.key, order.id)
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


def _settle(layout: Layout, order: Order) -> None:
    """Closes the record of a job that has ended, if the job could not."""
    with suppress(FileNotFoundError, InputError):
        record = record_of(layout, order)
        if record.state in ("queued", "running"):
            cause = "The job was cancelled or refused before it started."
            if record.state == "running":
                cause = "The job ended without a word: it was killed, or its first node failed."
            lines = _last_words(layout, order)
            record.state = "failed"
            record.diagnosis = Diagnosis(cause=cause, log_lines=lines, advice=RESUME)
            save(layout.job_record(order.key, order.id), record)
    (layout.open_jobs / order.id).unlink(missing_ok=True)
