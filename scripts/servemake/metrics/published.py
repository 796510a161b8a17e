"""Prepares stored deployments and jobs for the tables, with all that is private masked."""

from itertools import starmap

import msgspec
from msgspec.structs import replace

from servemake.formats.deployment import Deployment
from servemake.formats.imports import Setup
from servemake.formats.keys import content_key
from servemake.formats.results import Diagnosis, JobRecord, Provenance
from servemake.masking.published import mask, mask_image, mask_value, model_name, printable
from servemake.metrics.tables import Series


def series_of(name: str, deployment: Deployment, conditions: dict[str, str]) -> Series:
    """Returns a deployment as a series that has no results yet."""
    key, deployment = deployment.key, _public(deployment)
    return Series(
        name=name,
        key=key,
        setup=_setup(deployment),
        cluster=deployment.cluster,
        conditions=public_conditions(conditions),
        deployment=deployment,
        faked=bool(deployment.faked_work),
    )


def public_conditions(conditions: dict[str, str]) -> dict[str, str]:
    """A version such as 0.5.10.1 is no address, so versions stay as they are."""
    return {
        mask(name): printable(value) if name.endswith(" version") else mask(value)
        for name, value in conditions.items()
    }


def _setup(deployment: Deployment) -> Setup:
    gpus = deployment.gpus_by_role
    return Setup(
        model=deployment.model,
        gpus=deployment.gpus or None,
        prefill_gpus=gpus.get("prefill"),
        decode_gpus=gpus.get("decode"),
        topology=deployment.topology,
        gpu_type=deployment.gpu_type,
        engine=deployment.engine,
        precision=deployment.precision,
        speculative=deployment.speculative,
        image=deployment.image,
        simulated=deployment.simulated or deployment.engine == "mocker",
    )


def _public(deployment: Deployment) -> Deployment:
    settings = dict(starmap(_public_setting, deployment.settings.items()))
    model = printable(model_name(deployment.model.removeprefix("hf:")) or "")
    return replace(deployment, settings=settings, model=model, image=mask_image(deployment.image))


def _public_setting(name: str, value: str) -> tuple[str, str]:
    """A mount has a path in its name. Once that is masked, a digest tells it from the others."""
    shown = name if mask(name) == name else f"{mask(name)} #{content_key(name)[:4]}"
    is_image = name.endswith(("image", "container"))
    return shown, mask_image(value) if is_image else mask_value(name, value)


def public_job(job: JobRecord) -> JobRecord:
    return replace(job, diagnosis=public_diagnosis(job.diagnosis)) if job.diagnosis else job


def public_diagnosis(found: Diagnosis) -> Diagnosis:
    lines = [mask(line[:2000]) for line in found.log_lines]
    advice = found.advice and mask(found.advice)
    return replace(found, cause=mask(found.cause), log_lines=lines, advice=advice)


def provenance_of(jobs: list[JobRecord]) -> Provenance:
    """Takes each field's latest value from the jobs that measured something."""
    measuring = [job for job in jobs if any(phase.kind == "point" for phase in job.timeline)]
    told = {
        field: value
        for job in measuring or jobs
        for field, value in msgspec.structs.asdict(job.provenance).items()
        if value
    }
    if digest := told.get("image_digest"):
        told["image_digest"] = mask_image(digest)
    return Provenance(**told)
