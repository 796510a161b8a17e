"""Writes down a launch: its scripts and order, and its records in the store."""

import os
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from servemake.errors import InputError, LaunchError, ServemakeError
from servemake.launch.ahead import prepare_ahead
from servemake.launch.assets import provide
from servemake.launch.deployment import secret_variable
from servemake.launch.journal import now
from servemake.launch.launchers import run_program
from servemake.launch.order import Order
from servemake.launch.privacy import publishable
from servemake.launch.scripts import write_scripts
from servemake.launch.watch import Failure
from servemake.planning.deployment import content_key
from servemake.recipes.site import Site
from servemake.store import selectors
from servemake.store.files import save, write_atomically
from servemake.store.formats import Diagnosis, JobRecord, RecipeRecord
from servemake.study.catalog import Catalog, Variant
from servemake.study.current import Study
from servemake.study.launches import PYTHON, Launch

NOT_SUBMITTED = "Not submitted."


def render(study: Study, launch: Launch) -> None:
    """From here on the job no longer depends on the recipes."""
    try:
        _write_and_prepare(study, launch)
    except ServemakeError as error:
        diagnosis = error.diagnosis if isinstance(error, Failure) else Diagnosis(cause=str(error))
        record_launch(study, launch, diagnosis)
        raise
    write_atomically(study.layout.open_jobs / launch.order.id, b"")
    record_launch(study, launch)


def _write_and_prepare(study: Study, launch: Launch) -> None:
    layout, folder = study.layout, study.layout.job(launch.order.id)
    order = provide(launch.order, folder, launch.disk)
    write_scripts(order, folder)
    save(folder.order, order)
    for name, value in launch.secrets.items():
        os.environ[secret_variable(order.id, name)] = value
    if order.preparation:
        prepare_ahead(order, layout, PYTHON)


def _record_failure(study: Study, launch: Launch, diagnosis: Diagnosis) -> None:
    order = launch.order
    private = dict.fromkeys(order.site.hosts, "<host>")
    private[order.plan.allocation.account or ""] = "<account>"
    diagnosis = replace(
        diagnosis,
        cause=f"{NOT_SUBMITTED} {publishable(diagnosis.cause, private)}",
        log_lines=[publishable(line, private) for line in diagnosis.log_lines],
    )
    earlier = study.ledger.histories[order.key].jobs
    if not earlier or earlier[-1].diagnosis != diagnosis:
        _save_record(study, order, state="failed", diagnosis=diagnosis)


def _save_record(study: Study, order: Order, **fields: Any) -> None:
    record = JobRecord(id=order.id, deployment_key=order.key, submitted_at=now(), **fields)
    save(study.layout.job_record(order.key, order.id), record)


def record_launch(study: Study, launch: Launch, failure: Diagnosis | None = None) -> None:
    for item in launch.items:
        record_recipe(study, item.standing.variant)
    if failure or launch.refusal:
        _record_failure(study, launch, failure or Diagnosis(cause=str(launch.refusal)))
        return
    provenance = replace(
        launch.order.provenance, git_commit=_git_commit(), servemake_version=version("servemake")
    )
    _save_record(study, launch.order, state="queued", provenance=provenance)


def record_recipe(study: Study, variant: Variant) -> None:
    record_key = content_key((variant.selector, variant.points))
    path = study.layout.recipe_record(variant.deployment.key, record_key)
    record = RecipeRecord(
        selector=selectors.hide(study.layout, variant.selector),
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
