"""Writes down a launch: its scripts and order, and its records in the store."""

import os
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from servemake.cluster.assets.resolve import provide
from servemake.cluster.job_spec import JobSpec
from servemake.cluster.programs import run_program
from servemake.cluster.scripts.render import write_scripts
from servemake.errors import InputError, LaunchError, ServemakeError
from servemake.formats.keys import content_key
from servemake.formats.results import Diagnosis, JobRecord, RecipeRecord
from servemake.job.diagnosis.watch import Failure
from servemake.job.environment import secret_variable
from servemake.job.journal import now
from servemake.job.preparation.before_queue import prepare_ahead
from servemake.masking.logs import publishable
from servemake.recipes.schema.site import Site
from servemake.store import recipe_paths
from servemake.store.files import save, write_atomically
from servemake.study.catalog import Catalog, Variant
from servemake.study.launches import PYTHON, NewJob
from servemake.study.study import Study

NOT_SUBMITTED = "Not submitted."


def render(study: Study, launch: NewJob) -> None:
    """From here on the job no longer depends on the recipes."""
    try:
        _write_and_prepare(study, launch)
    except ServemakeError as error:
        diagnosis = error.diagnosis if isinstance(error, Failure) else Diagnosis(cause=str(error))
        record_launch(study, launch, diagnosis)
        raise
    write_atomically(study.layout.open_jobs / launch.spec.id, b"")
    record_launch(study, launch)


def _write_and_prepare(study: Study, launch: NewJob) -> None:
    layout, folder = study.layout, study.layout.job(launch.spec.id)
    spec = replace(launch.spec, launch=provide(launch.spec.launch, folder, launch.disk))
    write_scripts(spec.launch, folder)
    save(folder.spec, spec)
    for name, value in launch.secrets.items():
        os.environ[secret_variable(spec.id, name)] = value
    if spec.launch.preparation:
        prepare_ahead(spec, layout, PYTHON)


def _record_failure(study: Study, launch: NewJob, diagnosis: Diagnosis) -> None:
    spec = launch.spec
    private = dict.fromkeys(spec.launch.site.hosts, "<host>")
    private[spec.launch.plan.allocation.account or ""] = "<account>"
    diagnosis = replace(
        diagnosis,
        cause=f"{NOT_SUBMITTED} {publishable(diagnosis.cause, private)}",
        log_lines=[publishable(line, private) for line in diagnosis.log_lines],
    )
    earlier = study.ledger.histories[spec.key].jobs
    if not earlier or earlier[-1].diagnosis != diagnosis:
        _save_record(study, spec, state="failed", diagnosis=diagnosis)


def _save_record(study: Study, spec: JobSpec, **fields: Any) -> None:
    record = JobRecord(id=spec.id, deployment_key=spec.key, submitted_at=now(), **fields)
    save(study.layout.job_record(spec.key, spec.id), record)


def record_launch(study: Study, launch: NewJob, failure: Diagnosis | None = None) -> None:
    for item in launch.items:
        record_recipe(study, item.staleness.variant)
    if failure or launch.refusal:
        _record_failure(study, launch, failure or Diagnosis(cause=str(launch.refusal)))
        return
    provenance = replace(
        study.provenance(launch.items[0].staleness.variant),
        git_commit=_git_commit(),
        servemake_version=version("servemake"),
    )
    _save_record(study, launch.spec, state="queued", provenance=provenance)


def record_recipe(study: Study, variant: Variant) -> None:
    record_key = content_key((variant.selector, variant.points))
    path = study.layout.recipe_record(variant.deployment.key, record_key)
    record = RecipeRecord(
        selector=recipe_paths.hide(study.layout, variant.selector),
        name=variant.name,
        deployment=variant.deployment,
        points=variant.points,
        recorded_at=now(),
        key_without_site=_key_without_site(study, variant),
    )
    save(path, record)


def _key_without_site(study: Study, variant: Variant) -> str | None:
    if study.site_file is None:
        return None
    bare = Catalog(Path(os.devnull), Site(), rehearse=study.settings.rehearse)
    with suppress(InputError, KeyError):
        filters = study.settings.filters
        return bare.plan(bare.recipe(variant, filters), filters).deployment.key
    return None


def _git_commit() -> str | None:
    with suppress(LaunchError):
        return run_program(["git", "describe", "--always", "--dirty", "--exclude=*"]).strip()
    return None
