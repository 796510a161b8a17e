"""Finds the jobs that a name on the command line stands for."""

from servemake.errors import InputError, suggestion
from servemake.formats.results import JobRecord
from servemake.store.layout import job_name
from servemake.study.catalog import suffixed
from servemake.study.open_jobs import OpenJob
from servemake.study.selection import matches_glob
from servemake.study.snapshot import Snapshot


def open_jobs_named(name: str, snapshot: Snapshot, jobs: list[OpenJob]) -> list[OpenJob]:
    """The name may be a glob. It is that of a recipe, a topology, a job or a Slurm job."""
    keys = _deployments_named(name, snapshot)

    def is_meant(job: OpenJob) -> bool:
        words = (job.claim.recipe, job.claim.job, job.slurm_id or "")
        return job.claim.deployment_key in keys or any(matches_glob(word, name) for word in words)

    live = [job for job in jobs if job.is_live]
    if not (meant := list(filter(is_meant, live))):
        hint = suggestion(name, (job.claim.recipe for job in live)) if live else ""
        raise InputError(f"No job of {name} is queued or running. {hint}".strip())
    return meant


def last_job_named(name: str, snapshot: Snapshot) -> JobRecord:
    """Returns the latest job whose folder is in this clone."""
    keys = _deployments_named(name, snapshot)
    every = (job for history in snapshot.histories.values() for job in history.jobs)
    meant = [job for job in every if job.deployment_key in keys or job_name(job.id) == name]
    if here := [job for job in meant if snapshot.layout.job(job.id).root.exists()]:
        return max(here, key=lambda job: job.submitted_at)
    if meant:
        raise InputError(f"{name} has no logs here: it was refused, or it ran in another clone.")
    known = {records[-1].name for records in snapshot.records.values()}
    raise InputError(f"No recipe called {name} has had a job. {suggestion(name, sorted(known))}")


def _deployments_named(name: str, snapshot: Snapshot) -> set[str]:
    return {
        record.deployment.key
        for selector, records in snapshot.records.items()
        for record in records
        for word in (record.name, record.deployment.topology, suffixed(record.name, selector))
        if matches_glob(word, name)
    }
