"""`servemake logs` follows a job, and `servemake cancel` stops it."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from servemake.errors import InputError
from servemake.messages import print_message

if TYPE_CHECKING:
    from servemake.formats.results import JobRecord
    from servemake.store.layout import Layout

NameArgument = Annotated[str, typer.Argument(help="A recipe, topology or job. Globs work.")]
RehearseOption = Annotated[
    bool, typer.Option("--rehearse", help="Look among the rehearsals' jobs.")
]
QUEUE_EVERY_S = 10


def logs(
    name: NameArgument,
    process: Annotated[
        str | None,
        typer.Argument(
            help="Such as decode or frontend. Default: the one that failed, or the job's progress."
        ),
    ] = None,
    follow: Annotated[bool, typer.Option(help="Go on printing while the job runs.")] = True,
    rehearse: RehearseOption = False,
) -> None:
    """Print a log of a recipe's latest job, and follow it.

    Example: servemake logs quickstart-1p1d decode
    """
    from servemake.study.named_jobs import last_job_named
    from servemake.study.study import open_study

    study = open_study({"rehearse": True} if rehearse else {})
    job, layout = last_job_named(name, study.snapshot()), study.layout
    process = process or (job.diagnosis and job.diagnosis.process) or None
    path, offset, asked_at = None, 0, 0.0
    is_live = follow and job.is_open
    while True:
        if is_live and time.monotonic() > asked_at + QUEUE_EVERY_S:
            is_live, asked_at = _is_live(layout, job), time.monotonic()
        is_live = is_live and (layout.open_jobs / layout.job(job.id).root.name).exists()
        if not path and (path := _find_log(layout, job, process, may_come=is_live)):
            print_message(f"==> {path} <==")
        if path:
            with path.open("rb") as file:
                file.seek(offset)
                offset += sys.stdout.buffer.write(file.read())
            sys.stdout.buffer.flush()
        if not is_live:
            break
        time.sleep(0.3)
    if not path:
        raise InputError(f"The job {job.id} has no log here. It never started, or ran elsewhere.")


def cancel(name: NameArgument, rehearse: RehearseOption = False) -> None:
    """Cancel a recipe's queued and running jobs. The points that they have measured are kept.

    Example: servemake cancel 'quickstart-*'
    """
    from servemake.dispatch import waiting
    from servemake.study.named_jobs import open_jobs_named
    from servemake.study.open_jobs import open_jobs
    from servemake.study.study import open_study

    study = open_study({"rehearse": True} if rehearse else {})
    jobs = open_jobs_named(name, study.snapshot(), open_jobs(study.layout))
    waiting.cancel(study.layout, jobs)
    for job in jobs:
        print(
            f"Cancelled {job.claim.recipe}" + (f" (Slurm job {job.slurm_id})" * bool(job.slurm_id))
        )


def _is_live(layout: "Layout", job: "JobRecord") -> bool:
    from servemake.study.open_jobs import open_jobs

    return any(one.is_live and one.claim.job_id == job.id for one in open_jobs(layout))


def _find_log(
    layout: "Layout", job: "JobRecord", process: str | None, *, may_come: bool
) -> Path | None:
    folder = layout.job(job.id)
    found = sorted(folder.logs.glob("*.log"))
    names = [path.stem for path in found]
    if not process:
        if names and folder.progress.exists():
            print_message(f"For a process's own log, add one of: {', '.join(names)}")
        return folder.progress if folder.progress.exists() else None
    meant = [path for path in found if path.stem == process]
    meant += [
        path for path in found if path.stem.startswith(process) or path.match(f"{process}.log")
    ]
    if not meant and not may_come:
        raise InputError(f"The job has no process {process}. It has: {', '.join(names) or 'none'}.")
    return meant[0] if meant else None
