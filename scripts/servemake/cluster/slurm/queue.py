"""Reads this user's jobs from Slurm's queue, in one request however many there are."""

import os
from dataclasses import dataclass
from pathlib import Path

from servemake.cluster.slurm.commands import ask_slurm

# Paths may hold any other character.
_SEPARATOR = "|;|"
_COLUMNS = ("JobID", "State", "Reason", "StartTime", "WorkDir", "STDOUT")


@dataclass(frozen=True)
class QueuedJob:
    slurm_id: str
    state: str
    reason: str
    start_time: str
    study: Path
    output: Path

    def is_named(self, job: str) -> bool:
        """A job's output lies in its folder. Format 1 had it in one called results_JOB."""
        return self.output.parent.name.rpartition("_")[2] == job


def queued_jobs(timeout_s: float = 120) -> list[QueuedJob]:
    columns = ",".join(f"{name}:0{_SEPARATOR}" for name in _COLUMNS)
    listing = ask_slurm(
        *("squeue", "--all", "-h", f"--user={os.getuid()}", "-O", columns),
        # A user's SQUEUE_PARTITION or SQUEUE_STATES would hide jobs.
        env={name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")},
        timeout_s=timeout_s,
    )
    rows = (line.strip().split(_SEPARATOR) for line in listing.splitlines())
    return [
        QueuedJob(row[0], row[1], row[2], row[3], Path(row[4]), Path(row[5]))
        for row in rows
        if len(row) >= len(_COLUMNS)
    ]
