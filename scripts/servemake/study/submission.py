"""Writes down a launch: its scripts and order, and its records in the store."""

import os
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import replace

from servemake.errors import InputError, LaunchError
from servemake.launch.assets import provide
from servemake.launch.deployment import secret_variable
from servemake.launch.journal import now
from servemake.launch.launchers import run_program
from servemake.launch.privacy import publishable
from servemake.launch.scripts import write_scripts
from servemake.planning.deployment import content_key
from servemake.recipes.site import Site
from servemake.store.files import save, write_atomically
from servemake.store.formats import Diagnosis, JobRecord, RecipeRecord
from servemake.study.catalog import Catalog, Variant
from servemake.study.current import Study
from servemake.study.evaluation import with_lm_eval
from servemake.study.launches import Launch

NOT_SUBMITTED = "Not submitted."


def render(study: Study, launch: Launch) -> None:
    """From here on the job no longer depends on the recipes."""
    layout, folder = study.layout, study.layout.job(launch.order.id)
    order = provide(with_lm_eval(launch.order), folder, launch.disk)
    write_scripts(order, folder)
    save(folder.order, order)
    write_atomically(layout.open_jobs / order.id, b"")
    record_launch(study, launch)
    for name, value in launch.secrets.items():
        os.environ[secret_variable(order.id, name)] = value


def record_launch(study: Study, launch: Launch) -> None:
    order = launch.order
    for item in launch.items:
        record_recipe(study, item.standing.variant)
    record = JobRecord(id=order.id, deployment_key=order.key, state="queued", submitted_at=now())
    if launch.refusal:
        private = dict.fromkeys(order.site.hosts, "<host>")
        cause = publishable(
            launch.refusal, private | {order.plan.allocation.account or "": "<account>"}
        )
        record.state, record.diagnosis = "failed", Diagnosis(cause=f"{NOT_SUBMITTED} {cause}")
        earlier = study.ledger.histories[order.key].jobs
        if earlier and earlier[-1].diagnosis == record.diagnosis:
            return
    else:
        record.provenance = replace(
            order.provenance, git_commit=_git_commit(), servemake_version=version("servemake")
        )
    save(study.layout.job_record(order.key, order.id), record)


def record_recipe(study: Study, variant: Variant) -> None:
    record_key = content_key((variant.selector, variant.points))
    path = study.layout.recipe_record(variant.deployment.key, record_key)
    record = RecipeRecord(
        selector=variant.selector,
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
        return bare.plan(bare.recipe(variant, study.settings.filters)).deployment.key
    return None


def _git_commit() -> str | None:
    with suppress(LaunchError):
        return run_program(["git", "describe", "--always", "--dirty", "--exclude=*"]).strip()
    return None
