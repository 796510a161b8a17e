"""Stores the records of a launch: its recipes, its job, and how it ended if it could not say."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

from msgspec.structs import replace

from servemake.cluster.endings import RESUME, STOPPED
from servemake.cluster.programs import run_program
from servemake.cluster.slurm.commands import ask_slurm
from servemake.dispatch.new_jobs import NewJob
from servemake.dispatch.reproduction import private_words, reproduction_of
from servemake.errors import LaunchError
from servemake.formats.results import Diagnosis, JobRecord, RecipeRecord
from servemake.masking.logs import publishable
from servemake.store import recipe_paths
from servemake.store.claims import Claim, lock_claims, read_claim, release_claim
from servemake.store.files import save
from servemake.store.history import read_history, save_recipe
from servemake.store.layout import Layout
from servemake.study.catalog import Variant
from servemake.study.open_jobs import OpenJob, record_of
from servemake.study.study import Study

NOT_SUBMITTED = "Not submitted."


def record_recipe(study: Study, variant: Variant) -> None:
    filters, layout = study.settings.filters, study.layout
    record = RecipeRecord(
        selector=recipe_paths.hide(layout, variant.selector),
        name=variant.name,
        deployment=variant.deployment,
        points=variant.points,
        recorded_at=datetime.now(UTC),
        key_without_site=study.catalog.key_without_site(variant, filters)
        if study.site_file
        else None,
        partition=variant.partition,
        is_candidate=bool(variant.tuning),
        image_given=variant.image_given and recipe_paths.hide(layout, variant.image_given),
        reproduction=reproduction_of(study, variant),
    )
    save_recipe(layout, record)


def record_submission(study: Study, job: NewJob) -> None:
    """Saves the job before its recipes: a recipe owns the jobs that are older than its record."""
    provenance = replace(
        job.expected, git_commit=_git_commit(), servemake_version=version("servemake")
    )
    _save_job(study.layout, job, state="queued", provenance=provenance)
    for state in job.states:
        record_recipe(study, state.variant)


def record_refusal(study: Study, job: NewJob, diagnosis: Diagnosis) -> None:
    """A refusal that only repeats the last one is not stored again."""
    launch, layout = job.spec.launch, study.layout
    private = private_words(launch.site, launch.plan)
    diagnosis = replace(
        diagnosis,
        cause=f"{NOT_SUBMITTED} {publishable(diagnosis.cause, private)}",
        log_lines=[publishable(line, private) for line in diagnosis.log_lines],
    )
    history = read_history(layout, job.spec.key)
    is_new = not history.jobs or history.jobs[-1].diagnosis != diagnosis
    if is_new:
        _save_job(layout, job, state="failed", diagnosis=diagnosis, provenance=job.expected)
    recorded = {(record.name, record.points) for record in history.recipes}
    for variant in (state.variant for state in job.states):
        if is_new or (variant.name, variant.points) not in recorded:
            record_recipe(study, variant)


def close_job(layout: Layout, job: OpenJob) -> None:
    """Releases the claim of a job that has ended, and closes its record if it could not."""
    claim = job.claim
    if job.stranded:
        with suppress(LaunchError):  # it cannot start anyway, since its folder is gone
            ask_slurm("scancel", job.stranded.slurm_id)
    with lock_claims(layout):
        if not (present := read_claim(layout, claim.job)) or present.job_id != claim.job_id:
            return
        if (record := record_of(layout, claim)) and record.is_open:
            save(
                layout.job_record(claim.deployment_key, claim.job_id),
                _closed(layout, claim, record),
            )
        release_claim(layout, claim)


def _closed(layout: Layout, claim: Claim, record: JobRecord) -> JobRecord:
    lines = _last_errors(layout, claim)
    was_cancelled = layout.job(claim.job).cancel_request.exists()
    if was_cancelled or not (record.timeline or lines):
        return replace(record, state="cancelled", diagnosis=STOPPED)
    cause = "The job could not start."
    if record.timeline:
        cause = "The job ended without a word: it was killed, or its first node failed."
    return replace(
        record, state="failed", diagnosis=Diagnosis(cause=cause, log_lines=lines, advice=RESUME)
    )


def _last_errors(layout: Layout, claim: Claim) -> list[str]:
    output = layout.job(claim.job).output
    lines = output.read_text(errors="replace").splitlines() if output.exists() else []
    errors = [line[:500] for line in lines if re.search("error|not found", line, re.IGNORECASE)]
    return [publishable(re.sub(r" ON \S+", "", line), {}) for line in errors[-5:]]


def _save_job(layout: Layout, job: NewJob, **fields: Any) -> None:
    spec = job.spec
    record = JobRecord(
        id=spec.id,
        deployment_key=spec.key,
        submitted_at=datetime.now(UTC),
        asked=tuple(task.point for task in spec.measuring.tasks),
        partition=job.partition,
        rerun_at=next((state.rerun_at for state in job.states if state.rerun_at), None),
        **fields,
    )
    save(layout.job_record(spec.key, spec.id), record)


@cache
def _git_commit() -> str | None:
    with suppress(LaunchError):
        return run_program(["git", "describe", "--always", "--dirty", "--exclude=*"]).strip()
    return None
